import threading

from agent.discord import streaming
from agent.models import Reply
from memory.models import Message
from tests.agent.discord.helpers import get_bot_texts
from tests.fakes.claude import make_text_response, make_tool_call

SUPPRESS_EMBEDS_FLAG = 4


def test_long_reply_is_split_without_mentions_or_link_previews(discord, ask_bot, claude):
    text = f"@everyone {discord.owner.mention} https://example.com\n" + "宿は二泊です。" * 700
    claude.enqueue_responses(make_text_response(text))
    parts = ask_bot(discord.create_channel("lobby"), "tell all")

    assert len(parts) == 3
    assert Reply.objects.get().messages.count() == 3
    assert not any(part.mentions or part.mentions_everyone for part in parts)
    assert all(part.flags & SUPPRESS_EMBEDS_FLAG for part in parts)


def test_reply_is_streamed_by_edits_and_stored_once(discord, ask_bot, claude, monkeypatch):
    monkeypatch.setattr(streaming, "EDIT_INTERVAL_SECONDS", 0.05)
    text = "宿は二泊です。" * 400
    claude.enqueue_responses(make_text_response(text, delta_delay=0.04))
    parts = ask_bot(discord.create_channel("lobby"), "tell all")

    partial_texts = [version.removesuffix(streaming.STREAMING_SUFFIX) for version in parts[0].previous_texts]
    stored_parts = Message.objects.filter(author__role="assistant").chronological()
    assert partial_texts
    assert all(text.startswith(partial_text) for partial_text in partial_texts)
    assert "".join(part.text for part in parts) == text
    assert "".join(part.text for part in stored_parts) == text


def test_typing_stops_when_partial_reply_is_sent(discord, bot, claude, monkeypatch):
    monkeypatch.setattr(streaming, "EDIT_INTERVAL_SECONDS", 0.01)
    lobby = discord.create_channel("lobby")
    resume_event = threading.Event()
    first_response = make_tool_call("memory_search", query="inn")
    first_response.blocks.insert(0, {"type": "text", "text": "Beginning"})
    claude.enqueue_responses(
        first_response, lambda request: resume_event.wait(30) and make_text_response("Done")
    )
    discord.send_message(discord.owner, lobby, "hello", mention=True)
    discord.wait_until(lambda: discord.get_bot_messages(lobby))
    discord.wait_until(lambda: not bot.client.is_typing(), timeout=5)
    resume_event.set()
    bot.wait_until_idle()

    assert get_bot_texts(discord, lobby) == ["Beginning\n\nDone"]
