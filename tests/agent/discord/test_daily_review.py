import datetime as dt

import pytest

from memory.models import DreamingCandidate, Memory
from memory.services.candidates import propose_candidate
from memory.services.memories import create_memory, flag_for_review


@pytest.fixture
def deliver_review(set_time, deliver_direct_messages):
    """`deliver_review(day)` polls the outbox on that day of January 2027, and returns the new DMs."""

    def deliver_review(day, time="08:00"):
        set_time(f"2027-01-{day:02} {time}")
        return deliver_direct_messages()

    return deliver_review


@pytest.fixture
def expiring_decision(set_time):
    """A decision whose last day is January 8."""
    return create_memory(
        "Stop telling me about the mail job", kind="decision", applies_until=dt.date(2027, 1, 8)
    )


@pytest.fixture
def flagged_memory(set_time):
    return flag_for_review(create_memory("Lives in Osaka"), "Its message was deleted.")


@pytest.fixture
def submit_fix_form(discord, bot, click_button):
    def submit_fix_form(card, text):
        discord.submit_modal(click_button(card, "Fix"), text)
        bot.wait_until_idle()

    return submit_fix_form


def test_review_is_not_sent_when_there_are_no_items(deliver_review):
    assert deliver_review(2) == []


def test_review_sends_five_items_per_day_and_repeats_unanswered_ones_next_week(deliver_review, bot):
    for number in range(7):
        propose_candidate(f"Candidate {number}")
    assert deliver_review(5, "07:59") == []
    _greeting, *cards = deliver_review(5)
    assert [list(card.buttons) for card in cards] == [["Keep", "Fix", "Reject"]] * 5

    bot.restart()
    assert deliver_review(5, "09:00") == []
    # Each count includes the greeting.
    assert len(deliver_review(6)) == 3
    assert deliver_review(7) == []
    assert len(deliver_review(12)) == 6


def test_review_mentions_decision_once_before_and_once_after_expiry(expiring_decision, deliver_review):
    headings_by_day = {
        day: [card.text.splitlines()[0] for card in deliver_review(day)[1:]] for day in range(6, 12)
    }

    assert {day: headings for day, headings in headings_by_day.items() if headings} == {
        7: ["**This is about to end**"],
        9: ["**This has ended**"],
    }


@pytest.mark.parametrize(("label", "expected_last_day"), [("Keep", 8), ("Extend", 15), ("End", 6)])
def test_review_button_sets_applies_until(
    expiring_decision, deliver_review, click_button, label, expected_last_day
):
    card = deliver_review(7)[-1]
    click_button(card, label)

    assert Memory.objects.get().applies_until == dt.date(2027, 1, expected_last_day)
    assert f"2027-01-{expected_last_day:02}" in card.text.splitlines()[-1]
    assert not card.buttons


def test_review_warns_again_before_extended_decision_expires(expiring_decision, deliver_review, click_button):
    click_button(deliver_review(7)[-1], "Extend")

    assert deliver_review(9) == []
    assert "about to end" in deliver_review(14)[-1].text


def test_review_card_shows_why_memory_was_flagged(flagged_memory, deliver_review):
    assert "Its message was deleted." in deliver_review(2)[-1].text


def test_fix_form_replaces_memory_when_text_is_changed(flagged_memory, deliver_review, submit_fix_form):
    card = deliver_review(2)[-1]
    submit_fix_form(card, "Lives in Kobe")

    replacement = Memory.objects.in_force().get()
    flagged_memory.refresh_from_db()
    assert replacement.text == "Lives in Kobe"
    assert flagged_memory.text == "Lives in Osaka"
    assert flagged_memory.replaced_by == replacement
    assert not card.buttons


def test_fix_form_clears_review_in_place_when_text_is_unchanged(
    flagged_memory, deliver_review, submit_fix_form
):
    card = deliver_review(2)[-1]
    submit_fix_form(card, "Lives in Osaka")

    memory = Memory.objects.get()
    assert memory.pk == flagged_memory.pk
    assert memory.replaced_on is None
    assert memory.review_on is None
    assert memory.review_reason == ""
    assert not card.buttons


def test_candidate_buttons_promote_correct_and_reject(deliver_review, click_button, submit_fix_form):
    for text in ("Likes tea", "Likes cofee", "Likes noise"):
        propose_candidate(text)
    _greeting, tea_card, coffee_card, noise_card = deliver_review(2)
    click_button(tea_card, "Keep")
    submit_fix_form(coffee_card, "Likes coffee")
    click_button(noise_card, "Reject")

    assert sorted(Memory.objects.values_list("text", flat=True)) == ["Likes coffee", "Likes tea"]
    assert DreamingCandidate.objects.get(status="rejected").text == "Likes noise"
