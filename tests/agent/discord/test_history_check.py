import asyncio
import datetime as dt
import time

import pytest

from agent.discord import history_check
from memory.models import Conversation, ImportRun, Message
from tests.agent.discord.helpers import get_stored_texts
from tests.fakes.discord.rest import RETRY_AFTER_SECONDS


@pytest.fixture(autouse=True)
def shorten_pages_and_intervals(monkeypatch):
    monkeypatch.setattr(history_check, "HISTORY_PAGE_SIZE", 5)
    monkeypatch.setattr(history_check, "REQUEST_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(history_check, "IDLE_INTERVAL_SECONDS", 3600)


@pytest.fixture
def lobby(discord, bot):
    return discord.create_channel("lobby")


@pytest.fixture
def sent_messages(discord, bot, lobby):
    """Eighteen stored messages with the texts "0" to "17". The bot is stopped afterwards."""
    messages = [discord.send_message(discord.owner, lobby, str(index)) for index in range(18)]
    bot.wait_until_idle()
    bot.stop()
    return messages


def get_stored_numbers():
    return set(map(int, get_stored_texts()))


def get_history_requests(discord):
    return [path for method, path in discord.requests if method == "GET" and "/messages" in path]


def test_background_task_applies_old_edits_and_deletions(discord, bot, sent_messages, monkeypatch):
    monkeypatch.setattr(history_check, "IDLE_INTERVAL_SECONDS", 0.05)
    discord.delete_messages(sent_messages[0], sent_messages[7])
    discord.edit_message(sent_messages[4], "400")
    bot.start()
    discord.wait_until(lambda: not Conversation.objects.exclude(history_check_due_at=None).exists())

    assert get_stored_numbers() == set(range(18)) - {0, 4, 7} | {400}


def test_check_deletes_every_message_of_emptied_channel(discord, bot, sent_messages, monkeypatch):
    monkeypatch.setattr(history_check, "MAX_LOOKUPS_PER_PAGE", 3)
    discord.delete_messages(*sent_messages)
    bot.start()
    assert len(get_stored_numbers()) == 15
    bot.check_history()

    assert get_stored_numbers() == set()


def test_check_deletes_nothing_when_pages_are_partial(discord, bot, sent_messages):
    discord.max_page_size = 2
    discord.delete_messages(sent_messages[3])
    bot.start()
    bot.check_history()

    assert get_stored_numbers() == set(range(18)) - {3}


@pytest.mark.parametrize("is_permission_cached", [True, False])
def test_check_deletes_nothing_without_history_permission(
    discord, bot, lobby, sent_messages, monkeypatch, is_permission_cached
):
    discord.set_overwrite(lobby, discord.bot, deny=["read_message_history"])
    if not is_permission_cached:
        monkeypatch.setattr("agent.discord.permissions._has_permission", lambda *args: True)
    bot.start()
    bot.check_history()

    assert get_stored_numbers() == set(range(18))
    assert Conversation.objects.get(name="lobby").history_check_due_at


@pytest.mark.parametrize("status", [403, 404, 503])
@pytest.mark.parametrize("path_pattern", ["/messages$", r"/messages/\d+$"], ids=["page", "lookup"])
def test_check_deletes_nothing_on_error_and_resumes_later(discord, bot, sent_messages, status, path_pattern):
    discord.delete_messages(sent_messages[0])
    bot.start()
    discord.injected_errors["GET", path_pattern] = status
    bot.check_history()
    assert get_stored_numbers() == set(range(18))

    discord.injected_errors.clear()
    bot.restart()
    bot.check_history()
    assert get_stored_numbers() == set(range(1, 18))


def test_check_resumes_at_cursor_after_restart_and_then_repeats(discord, bot, sent_messages, monkeypatch):
    fetch_page = history_check.fetch_page
    requested_ids = []

    async def fail_on_third_page(channel, last_id):
        requested_ids.append(last_id)
        if len(requested_ids) == 3:
            raise ConnectionResetError
        return await fetch_page(channel, last_id)

    bot.start()
    monkeypatch.setattr(history_check, "fetch_page", fail_on_third_page)
    bot.check_history()
    bot.stop()
    discord.delete_messages(sent_messages[1], sent_messages[10])
    bot.start()
    request_count = len(requested_ids)
    bot.check_history()

    assert sent_messages[7].id <= requested_ids[request_count] < sent_messages[8].id
    assert get_stored_numbers() == set(range(18)) - {1, 10}
    assert Conversation.objects.get(name="lobby").history_check_due_at is None


def test_check_spaces_requests_and_waits_after_rate_limit(discord, bot, sent_messages, monkeypatch):
    discord.delete_messages(sent_messages[7])
    bot.start()
    monkeypatch.setattr(history_check, "REQUEST_INTERVAL_SECONDS", 0.1)
    discord.requests.clear()
    discord.rate_limited_request_count = 1
    started_at = time.monotonic()
    bot.check_history()

    assert time.monotonic() - started_at >= 4 * 0.1 + RETRY_AFTER_SECONDS
    assert len(get_history_requests(discord)) == 5
    assert get_stored_numbers() == set(range(18)) - {7}


def test_bot_replies_while_page_request_is_pending(discord, bot, claude, lobby, sent_messages, monkeypatch):
    fetch_page = history_check.fetch_page

    async def fetch_page_after_reply(channel, last_id):
        if not discord.get_bot_messages(lobby):
            await asyncio.to_thread(discord.send_message, discord.owner, lobby, "hello", mention=True)
            await asyncio.to_thread(discord.wait_until, lambda: discord.get_bot_messages(lobby))
        return await fetch_page(channel, last_id)

    bot.start()
    monkeypatch.setattr(history_check, "fetch_page", fetch_page_after_reply)
    bot.check_history()
    bot.wait_until_idle()

    assert [message.text for message in discord.get_bot_messages(lobby)] == ["OK"]


def test_check_keeps_edit_that_is_newer_than_page(discord, bot, sent_messages):
    discord.edit_message(sent_messages[1], "100")
    edited_at = sent_messages[1].edited_at + dt.timedelta(seconds=1)
    Message.objects.filter(text="1").update(text="200", edited_at=edited_at)
    bot.start()
    bot.check_history()

    assert get_stored_numbers() == set(range(18)) - {1} | {200}


@pytest.mark.parametrize(("source", "is_kept"), [("Discord #lobby", False), ("archive/lobby.json", True)])
def test_check_covers_backfilled_history_but_not_imported_files(discord, bot, sent_messages, source, is_kept):
    Message.objects.filter(text="1").update(import_run=ImportRun.objects.create(source=source))
    discord.delete_messages(sent_messages[1])
    bot.start()
    bot.check_history()

    assert (1 in get_stored_numbers()) == is_kept
