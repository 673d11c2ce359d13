import datetime as dt

import pytest

from memory.models import Conversation, Person, Problem
from memory.utils.keys import build_discord_key
from tests.agent.discord.helpers import get_stored_texts
from tests.fakes.discord.entities import CATEGORY, FORUM, VOICE


def test_catch_up_fetches_no_history_from_before_first_connection(discord, stopped_bot):
    sent_at = dt.datetime.now(dt.UTC) - dt.timedelta(minutes=1)
    channel = discord.create_channel("old")
    discord.send_message(discord.owner, channel, "before opoo", mention=True, sent_at=sent_at)
    discord.send_message(discord.owner, discord.get_dm_channel(discord.owner), "before opoo", sent_at=sent_at)
    for _ in range(2):
        stopped_bot.start()
        stopped_bot.stop()

    assert get_stored_texts() == []


def test_catch_up_stores_and_answers_missed_messages_once(discord, bot, claude):
    lobby = discord.create_channel("lobby")
    bot.wait_until_idle()
    bot.stop()
    discord.send_message(discord.owner, lobby, "one")
    discord.send_message(discord.owner, lobby, "two")
    question = discord.send_message(discord.owner, lobby, "three", mention=True)
    bot.start()
    discord.emit_message(question)
    bot.wait_until_idle()
    bot.restart()

    assert get_stored_texts() == ["one", "two", "three", "OK"]
    assert len(discord.get_bot_messages(lobby)) == 1
    assert len(claude.requests) == 1


@pytest.mark.parametrize("resumable", [True, False], ids=["resumed_session", "new_session"])
def test_message_sent_during_outage_is_stored_after_reconnection(discord, bot, resumable):
    lobby = discord.create_channel("lobby")
    bot.wait_until_idle()
    with discord.simulate_outage(resumable):
        discord.send_message(discord.owner, lobby, "meanwhile")
    discord.wait_until(get_stored_texts)

    assert get_stored_texts() == ["meanwhile"]


def test_catch_up_stores_all_messages_when_gap_spans_several_pages(discord, bot):
    lobby = discord.create_channel("lobby")
    texts = [str(number) for number in range(250)]
    bot.stop()
    for text in texts:
        discord.send_message(discord.owner, lobby, text)
    bot.start()

    assert get_stored_texts() == texts


def test_catch_up_includes_channels_created_and_threads_archived_while_offline(discord, bot, claude):
    bot.stop()
    lobby = discord.create_channel("lobby")
    threads = [
        discord.create_thread(lobby, "open"),
        discord.create_thread(lobby, "private", visible_to=[discord.owner]),
    ]
    for channel in (lobby, *threads, discord.get_dm_channel(discord.owner)):
        discord.send_message(discord.owner, channel, f"in {channel.name or 'DM'}")
    for thread in threads:
        discord.archive_thread(thread)
    bot.start()

    assert get_stored_texts() == ["in lobby", "in open", "in private", "in DM", "OK"]


def test_live_message_does_not_advance_cursor_after_failed_catch_up(discord, bot):
    lobby = discord.create_channel("lobby")
    bot.stop()
    discord.send_message(discord.owner, lobby, "missed")
    discord.injected_errors["GET", "/messages$"] = 503
    bot.start()
    discord.send_message(discord.owner, lobby, "live")
    bot.wait_until_idle()
    assert get_stored_texts() == ["live"]

    discord.injected_errors.clear()
    bot.restart()
    assert get_stored_texts() == ["missed", "live"]


def test_catch_up_applies_recent_edits_and_deletions(discord, bot):
    lobby = discord.create_channel("lobby")
    first, second, _ = [discord.send_message(discord.owner, lobby, text) for text in ("one", "two", "three")]
    bot.wait_until_idle()
    bot.stop()
    discord.delete_messages(first)
    discord.edit_message(second, "dos")
    bot.start()

    assert get_stored_texts() == ["dos", "three"]


def test_catch_up_deletes_stored_messages_when_channel_was_emptied(discord, bot):
    message = discord.send_message(discord.owner, discord.create_channel("lobby"), "one")
    bot.wait_until_idle()
    bot.stop()
    discord.delete_messages(message)
    bot.start()

    assert get_stored_texts() == []


def test_catch_up_keeps_stored_messages_without_history_permission(discord, bot):
    lobby = discord.create_channel("lobby")
    discord.send_message(discord.owner, lobby, "one")
    bot.wait_until_idle()
    bot.stop()
    discord.set_overwrite(lobby, discord.bot, deny=["read_message_history"])
    bot.start()

    assert get_stored_texts() == ["one"]


def test_catch_up_skips_messages_sent_while_channel_was_hidden(discord, bot):
    lobby = discord.create_channel("lobby")
    other_channel = discord.create_channel("other")
    discord.send_message(discord.owner, lobby, "seen")
    bot.wait_until_idle()
    discord.deny_access(lobby, discord.bot)
    discord.send_message(discord.owner, lobby, "hidden")
    discord.send_message(discord.owner, other_channel, "later")
    bot.wait_until_idle()
    discord.allow_access(lobby, discord.bot)
    bot.restart()

    assert get_stored_texts() == ["seen", "later"]


def test_catch_up_includes_forum_threads_and_voice_channel_chat(discord, bot):
    discord.create_channel("category", type=CATEGORY)
    discord.create_channel("silent", type=VOICE)
    forum = discord.create_channel("forum", type=FORUM)
    voice_channel = discord.create_channel("voice", type=VOICE)
    bot.stop()
    discord.send_message(discord.owner, discord.create_thread(forum, "topic"), "in a forum")
    discord.send_message(discord.owner, voice_channel, "in a call")
    bot.start()

    assert get_stored_texts() == ["in a forum", "in a call"]
    assert set(Conversation.objects.values_list("name", flat=True)) == {"forum", "topic", "voice", "owner"}
    assert not discord.rejected_requests


def test_catch_up_retries_failed_channel_without_blocking_others(discord, bot, monkeypatch):
    monkeypatch.setattr("agent.discord.bot.RETRY_SECONDS", 0.2)
    failing_channel = discord.create_channel("failing")
    working_channel = discord.create_channel("working")
    bot.stop()
    discord.send_message(discord.owner, failing_channel, "one")
    discord.send_message(discord.owner, working_channel, "two")
    discord.injected_errors["GET", f"{failing_channel.id}/messages$"] = 503
    bot.start()
    assert get_stored_texts() == ["two"]

    discord.injected_errors.clear()
    assert discord.wait_until(lambda: get_stored_texts() == ["one", "two"])


def test_catch_up_completes_when_a_dm_channel_cannot_be_opened(discord, bot):
    lobby = discord.create_channel("lobby")
    other_bot = discord.add_user("claw", bot=True)
    bot.wait_until_idle()
    bot.stop()
    Person.objects.filter(key=build_discord_key(other_bot.id)).update(role="allowed")
    discord.send_message(discord.owner, lobby, "missed")
    bot.start()

    assert get_stored_texts() == ["missed"]
    assert bot.client.caught_up


def test_catch_up_reports_missing_connect_permission_in_voice_channel(discord, bot):
    voice_channel = discord.create_channel("voice", type=VOICE)
    bot.stop()
    discord.set_overwrite(voice_channel, discord.bot, deny=["connect"])
    discord.send_message(discord.owner, voice_channel, "in a call")
    bot.start()

    assert "“Connect” in #voice" in Problem.objects.get().message
    assert not discord.rejected_requests


def test_catch_up_includes_unjoined_private_threads_when_bot_manages_threads(discord, bot):
    discord.grant_permissions(discord.bot_role, "manage_threads")
    bot.stop()
    thread = discord.create_thread(discord.create_channel("lobby"), "private", visible_to=[discord.owner])
    discord.remove_from_thread(thread, discord.bot)
    discord.send_message(discord.owner, thread, "missed")
    discord.archive_thread(thread)
    bot.start()

    assert get_stored_texts() == ["missed"]
