"""The cards that follow a reply, and their buttons."""

import datetime as dt

import pytest
from django.utils import timezone

from memory.models import Audience, DreamingCandidate, Memory, Message
from memory.services.memories import edit_memory
from memory.utils.keys import build_discord_key
from tests.fakes.claude import make_tool_call


@pytest.fixture
def create_confirmation_card(discord, ask_bot, claude):
    """Make Claude call the `remember` tool with the given arguments, and return the resulting card."""

    def create_confirmation_card(**tool_arguments):
        claude.enqueue_responses(
            make_tool_call("remember", text="Prefers tea", quote="I prefer tea", **tool_arguments)
        )
        return ask_bot(discord.create_channel("lobby"), "Remember that I prefer tea")[-1]

    return create_confirmation_card


def test_confirmation_card_shows_expiry_date_and_is_not_stored(create_confirmation_card):
    card = create_confirmation_card(kind="decision", is_mute=True)

    assert str(timezone.localdate() + dt.timedelta(days=7)) in card.text
    assert not Message.objects.filter(key=build_discord_key(card.id)).exists()


def test_undo_button_deletes_memory_after_restart(bot, create_confirmation_card, click_button):
    card = create_confirmation_card()
    bot.restart()
    click_button(card, "Undo")

    assert not Memory.objects.exists()
    assert card.text.endswith("Undone.")
    assert not card.buttons


def test_button_is_rejected_when_clicked_by_non_owner(create_confirmation_card, click_button, add_member):
    interaction = click_button(create_confirmation_card(), "Undo", user=add_member("partner", "allowed"))

    assert interaction.responses[0].is_ephemeral
    assert Memory.objects.exists()


def test_undo_button_restores_audience_after_apply_everywhere(create_confirmation_card, click_button):
    card = create_confirmation_card()
    click_button(card, "Apply everywhere")
    assert Memory.objects.get().audience == Audience.get_everyone()

    click_button(card, "Undo")
    assert Memory.objects.get().audience != Audience.get_everyone()
    assert list(card.buttons) == ["Undo", "Apply everywhere"]


def test_apply_everywhere_requires_confirmation_for_sensitive_memory(create_confirmation_card, click_button):
    card = create_confirmation_card(sensitivity="health")
    click_button(card, "Apply everywhere")
    assert Memory.objects.get().audience != Audience.get_everyone()

    click_button(card, "Yes, everywhere")
    assert Memory.objects.get().audience == Audience.get_everyone()


def test_undo_button_is_rejected_after_a_later_change(create_confirmation_card, click_button):
    card = create_confirmation_card()
    edit_memory(Memory.objects.get(), pinned=True)

    assert "has changed since" in click_button(card, "Undo").text
    assert Memory.objects.get().pinned


def test_button_reports_missing_memory_when_it_was_deleted(create_confirmation_card, click_button):
    card = create_confirmation_card()
    Memory.objects.all().delete()
    click_button(card, "Apply everywhere")

    assert card.text.endswith("That no longer exists.")


def test_memory_requested_by_non_owner_is_created_only_when_owner_keeps_it(
    discord, ask_bot, add_member, claude, click_button
):
    claude.enqueue_responses(make_tool_call("remember", text="Dinner is at six", quote="dinner is at six"))
    _reply, card = ask_bot(
        discord.create_channel("lobby"), "Remember: dinner is at six", author=add_member("partner", "allowed")
    )
    assert not Memory.objects.exists()

    click_button(card, "Keep")
    assert DreamingCandidate.objects.get().memory.text == "Dinner is at six"


@pytest.mark.parametrize("sensitivity", [None, "health"])
def test_share_button_obeys_only_owner_survives_restart_and_can_be_undone(
    discord, bot, ask_bot, add_member, claude, click_button, sensitivity
):
    partner = add_member("partner", "allowed")
    discord.create_channel("family")
    bot.wait_until_idle()
    claude.enqueue_responses(
        make_tool_call(
            "remember", text="No soba", quote="no soba", matters_to_others=True, sensitivity=sensitivity
        )
    )
    card = ask_bot(discord.get_dm_channel(discord.owner), "Remember: no soba")[-1]
    assert "Share this with every conversation" in card.text
    assert ("sensitive" in card.text) == bool(sensitivity)
    assert list(card.buttons) == ["Share", "Undo"]

    bot.restart()
    click_button(card, "Share", user=partner)
    assert Memory.objects.get().audience != Audience.get_everyone()

    click_button(card, "Share")
    assert Memory.objects.get().audience == Audience.get_everyone()
    assert card.text.endswith("It now applies everywhere.")

    click_button(card, "Undo")
    assert Memory.objects.get().audience != Audience.get_everyone()
