"""Keep the stored readers of every conversation in sync with Discord."""

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import discord

from agent.discord import readers
from agent.discord.message_store import DiscordUser
from agent.discord.permissions import NETWORK_ERRORS, refresh_permission_problems
from agent.utils.threads import run_in_thread
from memory.models import Conversation
from memory.utils import locks
from memory.utils.keys import build_discord_key

logger = logging.getLogger(__name__)

# The gateway events that can change who reads a channel.
READER_EVENT_PREFIXES = ("GUILD_", "CHANNEL_", "THREAD_")


class ChannelTracker:
    def __init__(self, client: discord.Client) -> None:
        self._client = client
        self._is_stale = True
        self._is_incomplete = False  # The last refresh failed to fetch a thread's members.
        self._snapshots: dict[int, readers.ChannelSnapshot] = {}
        self._reader_gain_counts: Counter[int] = Counter()
        # discord.py evicts a thread when it is archived, and does not track its members.
        self._threads: dict[int, discord.Thread] = {}
        self._thread_member_ids: dict[int, set[int]] = {}
        self._stale_thread_ids: set[int] = set()  # Their members must be fetched again.
        self._readers_lock: ExitStack | None = None

    def list_channels(self, *, visible: bool = True) -> list[readers.GuildChannel]:
        """Return the guild channels that the bot can view, or with `visible=False` those that it cannot."""
        return [
            channel
            for guild in self._client.guilds
            if not guild.unavailable and guild.me
            for channel in guild.channels
            if isinstance(channel, readers.GuildChannel)
            and channel.permissions_for(guild.me).view_channel == visible
        ]

    def get_thread(self, thread_id: int) -> discord.Thread | None:
        return self._threads.get(thread_id)

    def is_tracked(self, channel_id: int) -> bool:
        return channel_id in self._snapshots

    def get_reader_gain_count(self, channel_id: int) -> int:
        """Return the number of refreshes in which the channel may have gained a reader."""
        return self._reader_gain_counts[channel_id]

    def acquire_readers_lock(self) -> None:
        """Signal to other processes that the stored readers are current. A crash releases the lock too."""
        if not self._readers_lock:
            self._readers_lock = ExitStack()
            self._readers_lock.enter_context(locks.acquire_lock_nowait("readers"))

    def release_readers_lock(self) -> None:
        if self._readers_lock:
            self._readers_lock.close()
        self._readers_lock = None

    def invalidate_readers(self, event_name: str, event_data: dict[str, Any]) -> None:
        """Mark the stored readers as stale after an event in READER_EVENT_PREFIXES."""
        self._is_stale = True
        self.release_readers_lock()
        if event_name == "THREAD_LIST_SYNC":
            # A channel became visible, and the bot received no events for its threads while it was hidden.
            self._stale_thread_ids.update(self._thread_member_ids)
        elif event_name == "THREAD_DELETE":
            self._threads.pop(int(event_data["id"]), None)
        elif event_name.startswith("THREAD_"):
            self._stale_thread_ids.add(int(event_data["id"]))

    def clear_threads(self) -> None:
        self._threads = {}
        self._thread_member_ids = {}
        self._is_stale = True

    async def track_threads(self, threads: Iterable[discord.Thread]) -> None:
        """Keep the readers of `threads` current, even if they are archived."""
        self._threads |= {thread.id: thread for thread in threads}
        self._is_stale = True
        await self.refresh_readers()

    async def refresh_readers(self) -> None:
        """Store the current readers if they are stale, repeating if an event arrives in the meantime."""
        self._is_stale |= self._is_incomplete
        self._is_incomplete = False
        while self._is_stale:
            self._is_stale = False
            try:
                await self._save_snapshots(await self._take_snapshots())
            except BaseException:
                self._is_stale = True
                raise

    async def resolve_conversation(
        self, channel_id: int, dm_user: DiscordUser | None = None
    ) -> Conversation | None:
        """Return the channel's conversation with current readers, creating it if the bot can see the channel.

        For a DM channel, `dm_user` is the other participant.
        """
        if dm_user:
            await run_in_thread(readers.save_snapshots, {channel_id: readers.snapshot_dm(dm_user)})
        else:
            if not self.is_tracked(channel_id) or not await run_in_thread(_find_conversation, channel_id):
                await self._discover_channel(channel_id)
            await self.refresh_readers()
        return await run_in_thread(_find_conversation, channel_id)

    async def _discover_channel(self, channel_id: int) -> None:
        """Make the next refresh store the channel, even if its snapshot has not changed."""
        self._snapshots.pop(channel_id, None)
        self._is_stale = True
        channel = self._client.get_channel(channel_id) or await self._client.fetch_channel(channel_id)
        if isinstance(channel, discord.Thread):
            self._threads[channel_id] = channel

    async def _take_snapshots(self) -> dict[int, readers.ChannelSnapshot]:
        """Snapshot every visible channel and thread, except voice channels without messages."""
        snapshots = {
            channel.id: readers.snapshot_channel(channel)
            for channel in self.list_channels()
            if channel.last_message_id or not isinstance(channel, discord.VoiceChannel | discord.StageChannel)
        }
        self._threads |= {thread.id: thread for guild in self._client.guilds for thread in guild.threads}
        for thread in list(self._threads.values()):
            if parent := snapshots.get(thread.parent_id):
                member_ids = await self._fetch_member_ids(thread) if thread.is_private() else None
                snapshots[thread.id] = readers.snapshot_thread(thread, parent, member_ids)
        return snapshots

    async def _fetch_member_ids(self, thread: discord.Thread) -> set[int] | None:
        """Return the members of `thread`, from the cache unless it is stale, or None if they are unknown."""
        if thread.id in self._stale_thread_ids or thread.id not in self._thread_member_ids:
            self._stale_thread_ids.discard(thread.id)
            self._thread_member_ids.pop(thread.id, None)
            try:
                self._thread_member_ids[thread.id] = {member.id for member in await thread.fetch_members()}
            except (discord.Forbidden, discord.NotFound):
                self._threads.pop(thread.id, None)
            except NETWORK_ERRORS as error:
                logger.warning("The members of thread %d are unknown: %s", thread.id, error)
                self._is_incomplete = True
        return self._thread_member_ids.get(thread.id)

    async def _save_snapshots(self, snapshots: dict[int, readers.ChannelSnapshot]) -> None:
        changed_snapshots = {
            channel_id: snapshot
            for channel_id, snapshot in snapshots.items()
            if snapshot != self._snapshots.get(channel_id)
        }
        if changed_snapshots:
            await run_in_thread(readers.save_snapshots, changed_snapshots)
        # Channels may have disappeared before the first refresh too, while the bot was not running.
        if not self._snapshots or self._snapshots.keys() - snapshots.keys():
            hidden_ids = [channel.id for channel in self.list_channels(visible=False)]
            await run_in_thread(readers.clear_inaccessible_channels, snapshots.keys(), hidden_ids)
        self._reader_gain_counts.update(
            channel_id
            for channel_id, snapshot in changed_snapshots.items()
            if snapshot.has_new_readers(self._snapshots.get(channel_id))
        )
        self._snapshots = snapshots
        await refresh_permission_problems(self._client)


def _find_conversation(channel_id: int) -> Conversation | None:
    return Conversation.objects.select_related("parent").filter(key=build_discord_key(channel_id)).first()
