import pytest

from agent.discord import streaming
from agent.models import Reply
from memory.models import Message, Person
from memory.services.messages import store_messages
from memory.utils.keys import build_discord_key
from tests.agent.discord.helpers import get_stored_texts
from tests.fakes.claude import ErrorResponse, make_text_response, make_tool_call, serialize_request


def test_reply_to_mention_shows_typing_and_is_stored(discord, ask_bot, claude):
    lobby = discord.create_channel("lobby")

    def respond_after_typing(request):
        discord.wait_until(lambda: lobby.typing_count)
        return make_text_response("Two nights.")

    claude.enqueue_responses(respond_after_typing)
    [reply] = ask_bot(lobby, "How long?")

    assert reply.text == "Two nights."
    assert [message.key for message in Reply.objects.get().messages.all()] == [build_discord_key(reply.id)]


def test_confirmation_card_is_sent_when_claude_fails_after_tool_call(discord, ask_bot, claude):
    claude.enqueue_responses(
        make_tool_call("remember", text="The owner likes udon", quote="I like udon"), ErrorResponse(401)
    )
    notice, card = ask_bot(discord.create_channel("lobby"), "I like udon")

    assert notice.text == "Claude refused the API key."
    assert "udon" in card.text
    assert "Undo" in card.buttons


@pytest.mark.parametrize(
    "response",
    [ErrorResponse(401), make_text_response("x" * 900, stop_reason=None, delta_delay=0.03)],
    ids=["invalid_api_key", "truncated_stream"],
)
def test_only_an_unstored_error_notice_remains_when_claude_fails(
    discord, ask_bot, claude, monkeypatch, response
):
    monkeypatch.setattr(streaming, "EDIT_INTERVAL_SECONDS", 0.01)
    claude.enqueue_responses(response)
    [notice] = ask_bot(discord.create_channel("lobby"), "hello")

    assert notice.text in ("Claude refused the API key.", "Claude's answer was cut off on its way here.")
    assert get_stored_texts() == ["hello"]


def test_request_includes_replied_to_message_that_was_not_stored(discord, bot, ask_bot, claude):
    channel = discord.create_channel("old")
    discord.deny_access(channel, discord.bot)
    unstored_message = discord.send_message(discord.owner, channel, "ZX-81 is the code")
    discord.allow_access(channel, discord.bot)
    ask_bot(channel, "what about this?", reply_to=unstored_message)

    assert "ZX-81" in claude.last_request_text


def test_starter_message_is_fetched_once_when_thread_has_none(discord, ask_bot, claude):
    thread = discord.create_thread(discord.create_channel("lobby"), "aside")

    assert ask_bot(thread, "one")
    assert ask_bot(thread, "two")
    assert discord.requests.count(("GET", f"channels/{thread.parent.id}/messages/{thread.id}")) == 1


def test_request_has_starter_message_and_bounded_recall_in_thread_of_large_channel(
    discord, ask_bot, get_conversation, claude
):
    lobby = discord.create_channel("lobby")
    conversation = get_conversation(lobby)
    owner = Person.get_owner()
    store_messages(
        [
            Message(key=f"old:{index}", conversation=conversation, author=owner, text=f"旅行の宿 {index}")
            for index in range(10_000)
        ]
    )
    discord.deny_access(lobby, discord.bot)
    starter_message = discord.send_message(discord.owner, lobby, "ZX-81 is the code")
    discord.allow_access(lobby, discord.bot)
    ask_bot(discord.create_thread(lobby, "aside", starter_message=starter_message), "旅行の宿は?")

    assert "ZX-81" in claude.last_request_text
    assert 0 < len(Reply.objects.get().recall_context) <= 4000
    assert len(serialize_request(claude.requests[-1]["messages"])) < 6000
