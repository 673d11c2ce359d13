"""Compute a channel's readers from Discord's permissions, and store them for the audience rule."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import discord
from django.db import transaction
from django.db.models import Q

from agent.discord import message_store
from agent.discord.message_store import DiscordUser
from agent.discord.permissions import get_history_permissions
from memory.models import Conversation
from memory.services import tombstones
from memory.services.conversations import set_readers, upsert_conversation
from memory.utils.keys import build_discord_key, parse_discord_id
from memory.utils.text import sanitize_text

GuildChannel = discord.TextChannel | discord.VoiceChannel | discord.StageChannel | discord.ForumChannel


@dataclass(frozen=True)
class ChannelSnapshot:
    name: str
    kind: str
    guild_id: str = ""
    parent_id: int | None = None
    readers: frozenset[DiscordUser] | None = None  # None if they are unknown.
    readers_without_history: frozenset[DiscordUser] = frozenset()
    thread_managers: frozenset[DiscordUser] = frozenset()  # They can read every private thread.

    def has_new_readers(self, previous: "ChannelSnapshot | None") -> bool:
        """Return whether a reader was added since `previous`. With unknown readers, any change counts."""
        if previous is None or previous.readers is None or self.readers is None:
            return previous != self
        return not self.readers <= previous.readers


def snapshot_channel(channel: GuildChannel) -> ChannelSnapshot:
    """Return the channel's snapshot, whose readers are unknown while the member list is incomplete."""
    guild = channel.guild
    snapshot = ChannelSnapshot(channel.name, Conversation.Kind.CHANNEL, str(guild.id))
    # `guild.chunked` is unusable: it stays False once a repeated event has lowered `member_count`.
    if not guild.member_count or len(guild.members) < guild.member_count:
        return snapshot
    permissions = {member: channel.permissions_for(member) for member in guild.members if member != guild.me}
    readers = frozenset(member for member, granted in permissions.items() if granted.view_channel)
    history_permissions = discord.Permissions(**dict.fromkeys(get_history_permissions(channel), True))
    return replace(
        snapshot,
        readers=readers,
        readers_without_history=frozenset(
            member for member in readers if not permissions[member].is_superset(history_permissions)
        ),
        thread_managers=frozenset(member for member in readers if permissions[member].manage_threads),
    )


def snapshot_thread(
    thread: discord.Thread, parent: ChannelSnapshot, member_ids: Collection[int] | None
) -> ChannelSnapshot:
    """Return the thread's snapshot. A private one needs `member_ids`, which `permissions_for` ignores."""
    snapshot = replace(parent, name=thread.name, kind=Conversation.Kind.THREAD, parent_id=thread.parent_id)
    if not thread.is_private():
        return snapshot
    if member_ids is None or parent.readers is None:
        return replace(snapshot, readers=None)
    members = {user for user in parent.readers if user.id in member_ids}
    return replace(snapshot, readers=parent.thread_managers | members)


def snapshot_dm(user: DiscordUser) -> ChannelSnapshot:
    name = message_store.get_display_name(user)
    return ChannelSnapshot(name, Conversation.Kind.DM, readers=frozenset([user]))


@transaction.atomic
def save_snapshots(snapshots: Mapping[int, ChannelSnapshot]) -> None:
    """Store `snapshots`, keyed by channel id, as conversations. A parent must precede its threads."""
    reader_sets = {snapshot.readers for snapshot in snapshots.values() if snapshot.readers}
    people = message_store.get_or_create_people(frozenset().union(*reader_sets))
    forgotten_texts = tombstones.TombstoneMatcher()
    for channel_id, snapshot in snapshots.items():
        parent = None
        if snapshot.parent_id:
            parent = Conversation.objects.filter(key=build_discord_key(snapshot.parent_id)).first()
        conversation = upsert_conversation(
            build_discord_key(channel_id),
            name="…" if snapshot.name in forgotten_texts else sanitize_text(snapshot.name),
            kind=snapshot.kind,
            guild_id=snapshot.guild_id,
            parent=parent,
        )
        readers = None if snapshot.readers is None else [people[user.id] for user in snapshot.readers]
        # A private thread inherits this set from its parent, which has more readers.
        without_history = snapshot.readers_without_history.intersection(snapshot.readers or ())
        set_readers(conversation, readers, [people[user.id] for user in without_history])


def clear_inaccessible_channels(visible_ids: Collection[int], hidden_ids: Collection[int]) -> None:
    """Mark the readers of guild conversations outside `visible_ids` as unknown.

    Also clear the sync cursors of `hidden_ids` and their threads, so that a catch-up does not fetch
    what was posted while they were hidden from the bot.
    """
    for conversation in Conversation.objects.exclude(guild_id="").filter(reader_ids__isnull=False):
        if parse_discord_id(conversation.key) not in visible_ids:
            set_readers(conversation, None)
    hidden_keys = [build_discord_key(channel_id) for channel_id in hidden_ids]
    hidden_conversations = Conversation.objects.filter(
        Q(key__in=hidden_keys) | Q(parent__key__in=hidden_keys)
    )
    hidden_conversations.exclude(sync_cursor="").update(sync_cursor="")
