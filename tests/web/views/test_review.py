import datetime as dt

import pytest
from django.utils import timezone

from memory.models import DreamingCandidate, Memory
from memory.queries.audience import OWNER_SCOPE
from memory.queries.review import get_due_memories, get_waiting_candidates
from memory.queries.staleness import Staleness, get_stale_marks
from memory.services.candidates import propose_candidate
from memory.services.evidence import build_evidence
from memory.services.memories import correct_memory, create_memory, edit_memory


@pytest.fixture
def expiring_memory():
    return create_memory("No meetings.", kind="decision", applies_until=timezone.localdate())


@pytest.mark.parametrize(("action", "expected_offset_days"), [("keep", 0), ("extend", 7), ("expire", -1)])
def test_review_action_clears_due_memory_and_can_be_undone(
    owner_client, expiring_memory, action, expected_offset_days
):
    today = timezone.localdate()
    owner_client.post_htmx(f"/review/memories/{expiring_memory.pk}/{action}/")
    assert Memory.objects.get().applies_until == today + dt.timedelta(expected_offset_days)
    assert "Nothing to review" in owner_client.get_html("/review/")
    owner_client.post_htmx("/review/undo/")
    assert get_due_memories().get().applies_until == today


def test_revise_edits_memory_in_place_when_only_date_changes(owner_client, expiring_memory):
    new_end_date = timezone.localdate() + dt.timedelta(30)
    owner_client.post_htmx(
        f"/review/memories/{expiring_memory.pk}/revise/",
        text=expiring_memory.text,
        kind="decision",
        applies_until=new_end_date,
    )
    assert list(Memory.objects.values_list("pk", "applies_until")) == [(expiring_memory.pk, new_end_date)]
    owner_client.post_htmx("/review/undo/")
    assert get_due_memories().get() == expiring_memory


def test_undo_reverts_review_actions_in_reverse_order(owner_client):
    tea = propose_candidate("Likes tea.")
    coffee = propose_candidate("Likes coffee.")
    owner_client.post_htmx(
        f"/review/candidates/{tea.pk}/promote/", text="Likes green tea.", kind="preference"
    )
    owner_client.post_htmx(f"/review/candidates/{coffee.pk}/reject/")
    assert Memory.objects.get().text == "Likes green tea."

    owner_client.post_htmx("/review/undo/")
    assert list(get_waiting_candidates()) == [coffee]
    owner_client.post_htmx("/review/undo/")
    assert not Memory.objects.exists()
    assert owner_client.post_htmx("/review/undo/").text == "There is nothing to undo."


def test_undo_is_rejected_when_memory_changed_after_action(owner_client, expiring_memory):
    owner_client.post_htmx(f"/review/memories/{expiring_memory.pk}/extend/")
    edit_memory(expiring_memory, pinned=True)
    assert owner_client.post_htmx("/review/undo/").status_code == 422
    assert Memory.objects.get().pinned


def test_undo_promotion_is_rejected_when_memory_was_edited(owner_client):
    owner_client.post_htmx(f"/review/candidates/{propose_candidate('Likes tea.').pk}/promote/")
    edit_memory(Memory.objects.get(), text="Likes tea, with milk.")
    assert owner_client.post_htmx("/review/undo/").status_code == 422
    assert Memory.objects.get().text == "Likes tea, with milk."


def test_promote_creates_one_memory_when_submitted_twice(owner_client):
    url = f"/review/candidates/{propose_candidate('Likes tea.').pk}/promote/"
    assert [owner_client.post_htmx(url).status_code, owner_client.post_htmx(url).status_code] == [302, 422]
    assert Memory.objects.count() == 1


def test_revise_clears_end_date_and_is_undone_in_one_step(owner_client):
    original_memory = create_memory("On leave.", applies_until=timezone.localdate())
    owner_client.post_htmx(
        f"/review/memories/{original_memory.pk}/revise/", text="Retired.", kind="fact", applies_until=""
    )
    assert Memory.objects.in_force().get().applies_until is None
    assert "Retired." in owner_client.get_html(f"/memories/{original_memory.pk}/correction/")
    owner_client.post_htmx("/review/undo/")
    assert list(Memory.objects.all()) == [original_memory]


@pytest.mark.parametrize("action", ["reject", "promote"])
def test_undo_restores_reason_and_verification(owner_client, action):
    candidate = propose_candidate("Likes tea.", reason="outside", verification="A guest said it.")
    owner_client.post_htmx(f"/review/candidates/{candidate.pk}/{action}/")
    owner_client.post_htmx("/review/undo/")
    html = owner_client.get_html("/review/")
    assert "It does not rest on your own words." in html
    assert "A guest said it." in html


def test_promote_stores_edited_wording_in_candidate(owner_client):
    candidate = propose_candidate("Likes tea.")
    owner_client.post_htmx(f"/review/candidates/{candidate.pk}/promote/", text="Likes mate.", kind="lesson")
    assert DreamingCandidate.objects.values_list("text", "kind").get() == ("Likes mate.", "lesson")
    assert "Likes tea." not in owner_client.get_html("/review/")


@pytest.mark.parametrize("is_mute", [True, False], ids=["default_date", "inherited_date"])
def test_promote_form_shows_end_date_and_can_clear_it(owner_client, is_mute):
    end_date = timezone.localdate() + dt.timedelta(7)
    target = None if is_mute else create_memory("No meetings.", applies_until=end_date)
    candidate = propose_candidate("No alerts.", kind="decision", is_mute=is_mute, replaces=target)
    assert f'value="{end_date}"' in owner_client.get_html("/review/")
    owner_client.post_htmx(
        f"/review/candidates/{candidate.pk}/promote/", text=candidate.text, kind="decision", is_mute=is_mute
    )
    assert Memory.objects.in_force().get().applies_until is None


@pytest.mark.parametrize("text", ["No alerts.", "No backup alerts."])
@pytest.mark.parametrize(
    ("values", "expected_error"),
    [
        ({"applies_until": "2001-01-01"}, "has already passed"),
        ({"applies_until": "2098-01-01"}, "is before the start date"),
        ({"kind": "fact"}, "must be a standing decision"),
    ],
)
def test_review_forms_reject_values_that_cannot_be_stored(owner_client, text, values, expected_error):
    fields = {"kind": "decision", "is_mute": True, "applies_from": dt.date(2099, 1, 1)}
    memory = create_memory("No alerts.", **fields)
    candidate = propose_candidate("No alerts.", replaces=memory, **fields)
    for url in (f"/review/memories/{memory.pk}/revise/", f"/review/candidates/{candidate.pk}/promote/"):
        data = {"text": text, "kind": "decision", "is_mute": "on"} | values
        assert expected_error in owner_client.post_htmx(url, **data).text
    assert Memory.objects.get().history.count() == 1


def test_reworded_memory_shows_earlier_evidence_whose_source_is_outdated(owner_client, scenario):
    today = timezone.localdate()
    message = scenario.create_message(scenario.dm, "We stay for two nights")
    memory = create_memory("2 nights.", applies_until=today, evidence=[build_evidence(message, message.text)])
    memory = correct_memory(correct_memory(memory, "3 nights."), "4 nights.")
    for url in ("/review/", f"/admin/memory/memory/{memory.pk}/change/"):
        html = owner_client.get_html(url)
        assert "Evidence for the earlier wording" in html
        assert message.text in html
    assert get_stale_marks([message], today, OWNER_SCOPE)[message.ref].staleness == Staleness.OUTDATED


@pytest.mark.parametrize("is_mute", [True, False])
def test_promote_form_sets_and_clears_mute(owner_client, is_mute):
    candidate = propose_candidate("Don't report the backup.", kind="decision", is_mute=not is_mute)
    assert ('name="is_mute" checked' in owner_client.get_html("/review/")) == candidate.is_mute
    data = {"text": candidate.text, "kind": "decision"} | ({"is_mute": "on"} if is_mute else {})
    owner_client.post_htmx(f"/review/candidates/{candidate.pk}/promote/", **data)
    assert Memory.objects.values_list("is_mute", "applies_until").get() == (is_mute, None)


def test_promote_without_edits_preserves_mute(owner_client):
    candidate = propose_candidate("Don't report the backup.", kind="decision", is_mute=True)
    owner_client.post_htmx(f"/review/candidates/{candidate.pk}/promote/")
    assert Memory.objects.get().is_mute


def test_review_card_shows_subject_as_text(owner_client):
    propose_candidate("Likes tea.", subject="<b>drinks</b>")
    assert "Subject: &lt;b&gt;drinks&lt;/b&gt;" in owner_client.get_html("/review/")
