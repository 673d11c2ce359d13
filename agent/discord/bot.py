"""The Discord client, which handles gateway events one at a time and in order."""

import asyncio
import json
import logging
from collections.abc import Collection, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import Any

import discord

from agent.discord import buttons, catchup, history_check, message_store, poller
from agent.discord.channel_tracker import READER_EVENT_PREFIXES, ChannelTracker
from agent.discord.commands import OwnerCommandTree
from agent.discord.message_store import DiscordUser, IncomingMessage
from agent.discord.permissions import INTENTS, check_intents, fetch_owner
from agent.discord.reply_queue import ReplyQueue
from agent.utils.threads import run_in_thread
from memory.health import ProblemKey, clear_problem
from memory.models import Conversation
from memory.services.messages import delete_messages_by_key
from memory.utils.keys import build_discord_key, parse_discord_id
from opoo.config import load_config

logger = logging.getLogger(__name__)

# The delay before an incomplete catch-up is repeated.
RETRY_SECONDS = 60


class Bot(discord.Client):
    """The implementation of `DiscordGateway`, which documents the operations."""

    user_id: int
    owner: discord.User

    def __init__(self, **options: Any) -> None:
        super().__init__(
            intents=INTENTS,
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            enable_debug_events=True,
            **options,
        )
        self.channel_tracker = ChannelTracker(self)
        self._reply_queue = ReplyQueue(self)
        self._online = asyncio.Event()
        # discord.py runs each event in its own task. This FIFO lock orders an edit after its message,
        # and a message after any change of readers that preceded it.
        self._event_lock = asyncio.Lock()
        self._is_caught_up = False
        self._tasks: set[asyncio.Task[Any]] = set()

    # Lifecycle

    async def setup_hook(self) -> None:
        assert self.application
        assert self.user
        check_intents(self.application.flags)
        self.user_id = self.user.id
        team = self.application.team
        owner_id = load_config().owner_id or (team.owner_id if team else self.application.owner.id)
        self.owner = await fetch_owner(self, int(owner_id or 0))
        await run_in_thread(message_store.set_owner, self.owner)
        await run_in_thread(clear_problem, ProblemKey.DISCORD_CONNECTION)
        self.add_dynamic_items(buttons.PersistentButton)
        self.start_task(OwnerCommandTree(self).publish_commands())
        self.start_task(poller.poll_forever(self))
        self.start_task(history_check.check_history_forever(self))
        self.start_task(self._retry_catch_up_forever())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.channel_tracker.release_readers_lock()
        await super().close()

    async def _retry_catch_up_forever(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            if self._online.is_set() and not self._is_caught_up and not self._event_lock.locked():
                self.dispatch("connect")

    # DiscordGateway

    def start_task(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._handle_task_done)
        return task

    def _handle_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            logger.error("A background task of the bot failed", exc_info=task.exception())

    def get_conversation_channel(self, conversation: Conversation) -> discord.abc.Messageable:
        channel_id = parse_discord_id(conversation.key)
        channel = self.get_channel(channel_id) or self.channel_tracker.get_thread(channel_id)
        if isinstance(channel, discord.abc.Messageable):
            return channel
        return self.get_partial_messageable(channel_id)

    def is_forum(self, conversation: Conversation) -> bool:
        return isinstance(self.get_channel(parse_discord_id(conversation.key)), discord.ForumChannel)

    async def wait_until_online(self) -> None:
        await self._online.wait()

    async def wait_for_current_readers(self) -> None:
        # The readers are unknown while offline, and the connection can drop at any await.
        while True:
            await self._online.wait()
            async with self._event_lock:
                if self._online.is_set():
                    await self.channel_tracker.refresh_readers()
                if self._online.is_set():
                    self.channel_tracker.acquire_readers_lock()
                    return

    async def resolve_visible_conversation(
        self, channel_id: int, dm_user: DiscordUser | None
    ) -> Conversation | None:
        async with self._event_lock:
            with suppress(discord.Forbidden):
                conversation = await self.channel_tracker.resolve_conversation(channel_id, dm_user)
                if dm_user or self.channel_tracker.is_tracked(channel_id):
                    return conversation
        return None

    async def track_threads(self, threads: Iterable[discord.Thread]) -> None:
        async with self._event_lock:
            await self.channel_tracker.track_threads(threads)

    async def store_own_message(self, discord_message: discord.Message) -> None:
        async with self._event_lock:
            if conversation := await self.channel_tracker.resolve_conversation(discord_message.channel.id):
                await run_in_thread(
                    message_store.store_discord_messages, conversation, [discord_message], self.user_id
                )

    async def receive_messages(
        self, conversation: Conversation, discord_messages: Sequence[discord.Message]
    ) -> None:
        # The bot's replies are stored when they are sent, and its notices and cards never are.
        received = [message for message in discord_messages if message.author.id != self.user_id]
        if not received:
            return
        new_messages = await run_in_thread(
            message_store.store_discord_messages, conversation, received, self.user_id
        )
        for discord_message in received:
            if message := new_messages.get(discord_message.id):
                self._reply_queue.handle_message(IncomingMessage(discord_message, message))

    def is_replying(self, conversation: Conversation) -> bool:
        return self._reply_queue.is_replying(conversation)

    def resume_replies(self, unanswered: Iterable[IncomingMessage]) -> None:
        self._reply_queue.resume_replies(unanswered)

    # Connection events

    async def on_connect(self) -> None:
        self._is_caught_up = False
        async with self._event_lock:
            await self._online.wait()
            self._is_caught_up = await catchup.catch_up(self)
        await self.wait_for_current_readers()
        logger.info("Connected to Discord as %s", self.user)

    async def on_ready(self) -> None:
        self._online.set()

    async def on_resumed(self) -> None:
        self._online.set()
        await self.wait_for_current_readers()

    async def on_disconnect(self) -> None:
        self._online.clear()
        self.channel_tracker.release_readers_lock()

    async def on_guild_available(self, guild: discord.Guild) -> None:
        if self._online.is_set():  # Only `guild` had an outage.
            await self.on_connect()

    async def on_error(self, event_method: str, /, *args: Any, **kwargs: Any) -> None:
        # Stop advancing sync cursors until a catch-up has fetched whatever the failed handler lost.
        self._is_caught_up = False
        await super().on_error(event_method)

    # Message and channel events

    async def on_message(self, discord_message: discord.Message) -> None:
        dm_user = None
        if isinstance(discord_message.channel, discord.DMChannel):
            # An ephemeral response in a guild also arrives as a DM from the bot.
            if discord_message.author.id == self.user_id:
                return
            # Another app can respond to a user's command in that user's DM with the bot.
            interaction = discord_message.interaction_metadata
            dm_user = interaction.user if interaction else discord_message.author
        async with self._event_lock:
            conversation = await self.channel_tracker.resolve_conversation(
                discord_message.channel.id, dm_user
            )
            if conversation:
                await self.receive_messages(conversation, [discord_message])
                if self._is_caught_up:
                    await run_in_thread(catchup.advance_cursor, conversation, discord_message.id)

    async def on_raw_message_edit(self, event: discord.RawMessageUpdateEvent) -> None:
        discord_message = event.message
        if discord_message.author.id == self.user_id:
            return
        async with self._event_lock:
            await run_in_thread(message_store.apply_edit, discord_message)
        # A bot's deferred response to a command is empty until it is edited.
        if discord_message.interaction_metadata:
            await self.on_message(discord_message)

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        await self._delete_messages([event.message_id])

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        await self._delete_messages(event.message_ids)

    async def _delete_messages(self, message_ids: Collection[int]) -> None:
        keys = [build_discord_key(message_id) for message_id in message_ids]
        async with self._event_lock:
            await run_in_thread(delete_messages_by_key, keys)

    async def on_socket_raw_receive(self, payload: str) -> None:
        """Refresh the readers from raw events, because discord.py discards those of an uncached thread."""
        event = json.loads(payload)
        if (event.get("t") or "").startswith(READER_EVENT_PREFIXES):
            self.channel_tracker.invalidate_readers(event["t"], event["d"])
            await self.wait_for_current_readers()
