"""Channel names in mentions, and corrections typed in a DM, stay out of shared channels."""

import pytest

from memory.models import Memory, Message
from memory.queries.audience import derive_audience
from memory.services.memories import create_memory
from tests.fakes.claude import make_tool_call

PRIVATE_CHANNEL_FACTORIES = {
    "private_channel": lambda discord, partner: discord.create_channel("divorce", visible_to=[]),
    "thread_of_private_channel": lambda discord, partner: discord.create_thread(
        discord.create_channel("private", visible_to=[]), "divorce"
    ),
    "private_thread": lambda discord, partner: discord.create_thread(
        discord.create_channel("public"), "divorce", visible_to=[discord.owner, discord.bot]
    ),
}


@pytest.mark.parametrize("kind", PRIVATE_CHANNEL_FACTORIES)
def test_private_name_is_resolved_only_for_its_readers(discord, bot, ask_bot, add_member, claude, kind):
    partner = add_member("partner", "allowed")
    family = discord.create_channel("family")
    channel = PRIVATE_CHANNEL_FACTORIES[kind](discord, partner)
    bot.wait_until_idle()
    ask_bot(family, f"what is <#{channel.id}>?", author=partner)
    assert "divorce" not in claude.last_request_text

    ask_bot(discord.create_channel("study", visible_to=[]), f"what is <#{channel.id}>?")
    assert "#divorce" in claude.last_request_text
    assert not Message.objects.filter(text__contains="divorce").exists()


def test_name_of_channel_hidden_from_one_member_is_not_stored(discord, bot, add_member):
    party, family = discord.create_channel("party"), discord.create_channel("family")
    discord.deny_access(party, add_member("partner", "allowed"))
    discord.send_message(discord.owner, family, f"<#{party.id}> <#{family.id}>")
    bot.wait_until_idle()

    assert Message.objects.get().text == f"<#{party.id}> #family"


@pytest.mark.parametrize("method", ["form", "chat"])
def test_correction_in_dm_is_private_until_shared(
    discord,
    bot,
    ask_bot,
    add_member,
    get_conversation,
    click_button,
    deliver_direct_messages,
    claude,
    set_time,
    method,
):
    partner = add_member("partner", "allowed")
    family = discord.create_channel("family")
    audience = derive_audience([], get_conversation(family))
    memory = create_memory("Skips Friday dinners.", kind="decision", audience=audience)
    text = "Skips Friday dinners to see the lawyer."
    if method == "form":
        set_time("2027-02-05 08:00")
        card = deliver_direct_messages()[-1]
        assert "Audience: #family." in card.text
        discord.submit_modal(click_button(card, "Fix"), text)
        bot.wait_until_idle()
    else:
        claude.enqueue_responses(make_tool_call("revise", id=memory.ref, text=text, quote="the lawyer"))
        messages = ask_bot(discord.get_dm_channel(discord.owner), "It is to see the lawyer")
        card = next(message for message in messages if "Share as before" in message.buttons)
    assert "no longer known in: #family" in card.text
    ask_bot(family, "what about Friday dinners?", author=partner)
    assert "Skips" not in claude.last_request_text

    click_button(card, "Share as before")
    bot.wait_until_idle()
    assert Memory.objects.in_force().get(text=text).audience == audience
