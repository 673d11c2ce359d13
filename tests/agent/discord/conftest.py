"""Run the real bot in a thread of the test process, connected to the fake Discord."""

import asyncio
import threading

import pytest

from agent.discord import history_check, poller, reply_queue, streaming
from memory.models import Conversation, Person
from memory.utils.keys import build_discord_key
from tests.agent.discord.fast_bot import HANDLER_TASK_PREFIXES, FastTestBot
from tests.fakes.discord import FakeDiscord, redirect_client

TIMEOUT_SECONDS = 30


class BotRunner:
    """Start and stop a bot on an event loop in another thread. Each start simulates a new process."""

    def __init__(self, discord):
        self.discord = discord
        self.client = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def start(self):
        self.client = FastTestBot()
        self._poller = poller.Poller(self.client)
        self._run_coroutine(self.client.login(self.discord.token))
        self._connection = asyncio.run_coroutine_threadsafe(self.client.connect(), self._loop)
        self.wait_until_idle()

    def stop(self):
        if self.client:
            self._run_coroutine(self._close_client())
            self._connection.result(TIMEOUT_SECONDS)
            self.client = None

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        """Stop the bot, the event loop and its thread."""
        self.stop()
        self._run_coroutine(self._loop.shutdown_default_executor())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def wait_until_idle(self):
        """Wait until the bot has handled every event so far."""
        self.discord.wait_until(lambda: self._run_coroutine(self._is_idle()))

    def poll_outbox(self):
        self.wait_until_idle()
        self._run_coroutine(self._poller.poll_once())
        self.wait_until_idle()

    def check_history(self):
        self._run_coroutine(history_check.run_due_checks(self.client))

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(TIMEOUT_SECONDS)

    async def _close_client(self):
        """Close the client and cancel its running handlers, as the end of a process does."""
        self.discord.session = None
        self._cancel_handlers()
        await self.client.close()
        self._cancel_handlers()

    def _cancel_handlers(self):
        for task in asyncio.all_tasks():
            # discord.py does not name the task that waits for the timeout of a view.
            is_view_timeout = task.get_coro().__qualname__.startswith("BaseView.")
            if is_view_timeout or task.get_name().startswith(HANDLER_TASK_PREFIXES):
                task.cancel()

    async def _is_idle(self):
        session = self.discord.session
        return session and self.client.is_idle() and self.client.ws.sequence == len(session)


async def skip_polling(gateway):
    """Replace `poll_forever`, so that a test decides when to call `BotRunner.poll_outbox`."""


@pytest.fixture
def discord():
    with FakeDiscord() as fake_discord:
        yield fake_discord


@pytest.fixture
def stopped_bot(discord, monkeypatch, caplog):
    """A BotRunner that is not started. A logged error fails the test, unless it injected a Discord error."""
    redirect_client(discord.url)
    monkeypatch.setattr(reply_queue, "DEBOUNCE_SECONDS", 0.01)
    monkeypatch.setattr(streaming, "EDIT_INTERVAL_SECONDS", 60)
    monkeypatch.setattr(poller, "poll_forever", skip_polling)
    runner = BotRunner(discord)
    yield runner
    runner.close()
    # discord.py logs a handler's exception instead of raising it.
    error_records = [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
    has_injected_error = any(reason == "Fault" for *_request, reason in discord.rejected_requests)
    assert not error_records or has_injected_error, error_records[0].exc_text


@pytest.fixture
def bot(stopped_bot):
    stopped_bot.start()
    return stopped_bot


@pytest.fixture
def get_conversation(bot):
    """`get_conversation(channel)` waits until the bot is idle, and returns the channel's Conversation."""

    def get_conversation(channel):
        bot.wait_until_idle()
        return Conversation.objects.get(key=build_discord_key(channel.id))

    return get_conversation


@pytest.fixture
def ask_bot(discord, bot):
    """`ask_bot(channel, text)` mentions the bot, and returns the messages that it then sends there."""

    def ask_bot(channel, text, author=None, **message_options):
        earlier_messages = discord.get_bot_messages(channel)
        discord.send_message(author or discord.owner, channel, text, mention=True, **message_options)
        bot.wait_until_idle()
        return [message for message in discord.get_bot_messages(channel) if message not in earlier_messages]

    return ask_bot


@pytest.fixture
def add_member(discord, bot):
    """`add_member(name, role)` adds a user to the guild, with that `Person.role`."""

    def add_member(name, role):
        user = discord.add_user(name, bot=role in Person.BOT_ROLES)
        bot.wait_until_idle()
        Person.objects.update_or_create(key=build_discord_key(user.id), defaults={"name": name, "role": role})
        return user

    return add_member


@pytest.fixture
def click_button(discord, bot):
    """`click_button(message, label)` returns the interaction, after the bot has acknowledged it."""

    def click_button(message, label, user=None):
        interaction = discord.click_button(user or discord.owner, message, label)
        bot.wait_until_idle()
        assert interaction.is_acknowledged
        return interaction

    return click_button


@pytest.fixture
def deliver_direct_messages(discord, bot):
    """`deliver_direct_messages()` polls the outbox once, and returns the new DMs to the owner."""

    def deliver_direct_messages():
        dm_channel = discord.get_dm_channel(discord.owner)
        earlier_count = len(discord.get_bot_messages(dm_channel))
        bot.poll_outbox()
        return discord.get_bot_messages(dm_channel)[earlier_count:]

    return deliver_direct_messages
