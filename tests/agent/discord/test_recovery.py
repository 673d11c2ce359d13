from unittest.mock import AsyncMock

import pytest

from agent.discord import reply_queue, streaming
from memory.models import Message
from tests.agent.discord.helpers import get_bot_texts
from tests.fakes.claude import make_text_response


def test_stored_unanswered_question_is_answered_after_restart(discord, bot, claude, monkeypatch):
    lobby = discord.create_channel("lobby")
    with monkeypatch.context() as patch:
        patch.setattr(reply_queue, "DEBOUNCE_SECONDS", 60)
        discord.send_message(discord.owner, lobby, "still there?", mention=True)
        discord.wait_until(lambda: lobby.typing_count and Message.objects.exists())
        bot.stop()
    bot.start()

    assert get_bot_texts(discord, lobby) == ["OK"]


def test_partial_reply_is_deleted_and_regenerated_after_shutdown(discord, bot, claude, monkeypatch):
    monkeypatch.setattr(streaming, "EDIT_INTERVAL_SECONDS", 0.01)
    lobby = discord.create_channel("lobby")
    claude.enqueue_responses(make_text_response("x" * 2000, delta_delay=0.3))
    discord.send_message(discord.owner, lobby, "tell all", mention=True)
    discord.wait_until(lambda: any(message.previous_texts for message in discord.get_bot_messages(lobby)))
    bot.restart()

    assert get_bot_texts(discord, lobby) == ["OK"]


def test_partial_reply_is_deleted_and_regenerated_after_crash(discord, bot, claude, monkeypatch):
    lobby = discord.create_channel("lobby")
    with monkeypatch.context() as patch:
        patch.setattr(streaming, "EDIT_INTERVAL_SECONDS", 0.01)
        # A crash skips the cleanup that a shutdown performs.
        patch.setattr(streaming, "_delete_messages", AsyncMock())
        claude.enqueue_responses(make_text_response("x" * 2000, delta_delay=0.3))
        discord.send_message(discord.owner, lobby, "tell all", mention=True)
        discord.wait_until(lambda: discord.get_bot_messages(lobby))
        bot.stop()
    assert discord.get_bot_messages(lobby)
    bot.start()

    assert get_bot_texts(discord, lobby) == ["OK"]


@pytest.mark.parametrize("was_sent", [True, False], ids=["crash_after_send", "crash_before_send"])
def test_generated_reply_is_sent_and_stored_once_after_crash(discord, bot, ask_bot, claude, was_sent):
    dm_channel = discord.get_dm_channel(discord.owner)
    [reply] = ask_bot(dm_channel, "still there?")
    bot.stop()
    Message.objects.filter(text="OK").delete()
    if not was_sent:
        discord.delete_messages(reply)
    bot.start()

    assert get_bot_texts(discord, dm_channel) == ["OK"]
    assert Message.objects.get(text="OK").source_replies.exists()
