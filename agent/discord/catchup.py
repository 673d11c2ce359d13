"""Fetch the messages, edits and deletions that the bot missed while it was offline."""

import asyncio
import datetime as dt
import logging
from contextlib import suppress
from itertools import chain

import discord
from django.db.models import QuerySet
from django.utils import timezone

from agent.discord import history_check, readers, recovery
from agent.discord.gateway import DiscordGateway
from agent.discord.history_check import HISTORY_PAGE_SIZE
from agent.discord.permissions import NETWORK_ERRORS, PERMANENT_ERROR_STATUSES, check_can_read_history
from agent.utils.threads import run_in_thread
from memory.models import Conversation, Person
from memory.utils.keys import DISCORD_KEY_PREFIX, DISCORD_KEY_REGEX, parse_discord_id

logger = logging.getLogger(__name__)

# Before replies resume, the last page is checked in conversations with a message this recent.
RECENT_ACTIVITY_PERIOD = dt.timedelta(days=7)


async def catch_up(gateway: DiscordGateway) -> bool:
    """Synchronize every visible conversation. Return False if a network error left a gap."""
    await run_in_thread(history_check.schedule_checks)
    last_seen_id, stored_channel_ids = await run_in_thread(_load_sync_state)
    tracker = gateway.channel_tracker
    tracker.clear_threads()
    threads_by_channel = await asyncio.gather(*map(fetch_archived_threads, tracker.list_channels()))
    await tracker.track_threads(
        thread
        for thread in chain.from_iterable(threads_by_channel)
        if thread.id in stored_channel_ids or (thread.last_message_id or 0) > last_seen_id
    )
    for user_id in await run_in_thread(_list_dm_user_ids):
        await _open_dm(gateway, user_id)
    conversations = await run_in_thread(_prepare_conversations, last_seen_id)
    # A list, so that one failure does not skip the remaining conversations.
    return all([await _sync_conversation(gateway, conversation) for conversation in conversations])


def advance_cursor(conversation: Conversation, message_id: int) -> None:
    if message_id > int(conversation.sync_cursor or 0):
        conversation.sync_cursor = str(message_id)
        conversation.save(update_fields=["sync_cursor"])


async def fetch_archived_threads(channel: readers.GuildChannel) -> list[discord.Thread]:
    threads = []
    with suppress(discord.Forbidden, discord.NotFound):
        if isinstance(channel, discord.TextChannel | discord.ForumChannel):
            threads += [thread async for thread in channel.archived_threads(limit=None)]
        if isinstance(channel, discord.TextChannel) and not channel.is_news():
            joined_only = not channel.permissions_for(channel.guild.me).manage_threads
            private_threads = channel.archived_threads(private=True, joined=joined_only, limit=None)
            threads += [thread async for thread in private_threads]
    return threads


async def _open_dm(gateway: DiscordGateway, user_id: int) -> None:
    try:
        dm_channel = await gateway.create_dm(discord.Object(user_id))
    except discord.HTTPException as error:
        if error.status not in PERMANENT_ERROR_STATUSES:
            raise
    else:
        await gateway.channel_tracker.resolve_conversation(dm_channel.id, dm_channel.recipient)


async def _sync_conversation(gateway: DiscordGateway, conversation: Conversation) -> bool:
    """Apply what `conversation` missed. Return False after a network error."""
    if gateway.is_forum(conversation):
        return True
    try:
        with suppress(discord.Forbidden, discord.NotFound):
            await _reconcile_last_page(gateway, conversation)
            await _fetch_missed_messages(gateway, conversation)
    except NETWORK_ERRORS as error:
        logger.warning("Conversation %d is not caught up yet: %s", conversation.pk, error)
        return False
    return True


async def _fetch_missed_messages(gateway: DiscordGateway, conversation: Conversation) -> None:
    channel = gateway.get_conversation_channel(conversation)
    cursor = int(conversation.sync_cursor)
    # A DM channel has no `last_message_id`, so its history is always fetched.
    last_message_id = getattr(channel, "last_message_id", cursor + 1) or 0
    if last_message_id > cursor and await check_can_read_history(channel):
        history = channel.history(after=discord.Object(cursor), limit=None)
        async for page in discord.utils.as_chunks(history, HISTORY_PAGE_SIZE):
            await gateway.receive_messages(conversation, page)
            await run_in_thread(advance_cursor, conversation, page[-1].id)


async def _reconcile_last_page(gateway: DiscordGateway, conversation: Conversation) -> None:
    """Compare the page that ends at the sync cursor with the database: Discord replays no edit or deletion."""
    active_since = timezone.now() - RECENT_ACTIVITY_PERIOD
    live_messages = conversation.messages.filter(key__regex=DISCORD_KEY_REGEX, import_run=None)
    if not await run_in_thread(live_messages.filter(sent_at__gte=active_since).exists):
        return
    channel = gateway.get_conversation_channel(conversation)
    if await check_can_read_history(channel):
        last_id = int(conversation.sync_cursor)
        page = await history_check.fetch_page(channel, last_id)
        await history_check.reconcile_page(gateway, conversation, page, last_id)
        await recovery.recover_replies(gateway, conversation, page)


def _load_sync_state() -> tuple[int, set[int]]:
    """Return the newest sync cursor, or the current time's snowflake if none, and the stored channel ids."""
    conversations = list(_get_discord_conversations().only("key", "sync_cursor"))
    cursors = [int(conversation.sync_cursor) for conversation in conversations if conversation.sync_cursor]
    last_seen_id = max(cursors, default=discord.utils.time_snowflake(timezone.now()))
    return last_seen_id, {parse_discord_id(conversation.key) for conversation in conversations}


def _list_dm_user_ids() -> list[int]:
    """Return the users whose DMs get replies. Discord has no endpoint that lists a bot's DM channels."""
    people = Person.objects.filter(
        key__startswith=DISCORD_KEY_PREFIX, role__in=[Person.Role.OWNER, Person.Role.ALLOWED]
    )
    return [parse_discord_id(person.key) for person in people]


def _prepare_conversations(default_cursor: int) -> list[Conversation]:
    """Return the conversations with known readers, after setting each empty cursor to `default_cursor`."""
    conversations = _get_discord_conversations().filter(reader_ids__isnull=False)
    conversations.filter(sync_cursor="").update(sync_cursor=str(default_cursor))
    return list(conversations.select_related("parent"))


def _get_discord_conversations() -> QuerySet[Conversation]:
    return Conversation.objects.filter(key__regex=DISCORD_KEY_REGEX)
