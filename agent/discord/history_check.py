"""Compare all stored messages with Discord's history, because Discord replays no edit or deletion.

After each connection, a background pass covers every conversation from its newest stored message to its
oldest. It never takes the lock that orders events, so no reply waits for it.
"""

import asyncio
import datetime as dt
import logging

import discord
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from agent.discord import message_store
from agent.discord.gateway import DiscordGateway
from agent.discord.permissions import NETWORK_ERRORS, check_can_read_history
from agent.utils.threads import run_in_thread
from memory.models import Conversation, ImportRun, Message
from memory.models.conversations import MessageQuerySet
from memory.services.messages import delete_messages_by_key
from memory.utils.keys import DISCORD_KEY_REGEX, build_discord_key, parse_discord_id

logger = logging.getLogger(__name__)

HISTORY_PAGE_SIZE = 100
# The start of `ImportRun.source` for history that the bot fetched itself.
BACKFILL_SOURCE_PREFIX = "Discord "
UNKNOWN_MESSAGE_CODE = 10008
MAX_LOOKUPS_PER_PAGE = 10
# Discord allows a bot 50 requests per second in total. discord.py waits for each route's own limit.
REQUEST_INTERVAL_SECONDS = 1
IDLE_INTERVAL_SECONDS = 30
BUSY_RETRY_DELAY = dt.timedelta(seconds=30)
# Discord bans an address for too many 403 responses, so a failed conversation is retried rarely.
ERROR_RETRY_DELAY = dt.timedelta(minutes=30)


def schedule_checks() -> None:
    """Start a pass over each conversation. An unfinished pass continues first, and is then repeated."""
    conversations = Conversation.objects.filter(key__regex=DISCORD_KEY_REGEX)
    conversations.update(
        history_check_due_at=timezone.now(), history_check_needs_repeat=Q(history_check_cursor__isnull=False)
    )


async def check_history_forever(gateway: DiscordGateway) -> None:
    while True:
        await asyncio.sleep(IDLE_INTERVAL_SECONDS)
        try:
            await run_due_checks(gateway)
        except Exception:
            logger.exception("The history check failed and will be retried")


async def run_due_checks(gateway: DiscordGateway) -> None:
    """Check one page of each due conversation in turn, until none is due."""
    due_conversations = Conversation.objects.filter(reader_ids__isnull=False).order_by("history_check_due_at")
    while conversation := await run_in_thread(
        due_conversations.filter(history_check_due_at__lte=timezone.now()).first
    ):
        await gateway.wait_until_online()
        if gateway.is_replying(conversation):
            await run_in_thread(_postpone_check, conversation, BUSY_RETRY_DELAY)
            continue
        # Postponed first, so that a page that always fails does not block the other conversations.
        await run_in_thread(_postpone_check, conversation, ERROR_RETRY_DELAY)
        try:
            await _check_next_page(gateway, conversation)
        except NETWORK_ERRORS as error:
            logger.warning("The history of conversation %d is not checked yet: %s", conversation.pk, error)


async def fetch_page(channel: discord.abc.Messageable, last_id: int) -> list[discord.Message]:
    """Return up to HISTORY_PAGE_SIZE messages with ids up to `last_id`, newest first."""
    history = channel.history(limit=HISTORY_PAGE_SIZE, before=discord.Object(last_id + 1))
    return [discord_message async for discord_message in history]


async def reconcile_page(
    gateway: DiscordGateway,
    conversation: Conversation,
    page: list[discord.Message],
    last_id: int,
    request_interval: float = 0,
) -> int | None:
    """Edit and delete stored messages to match `page`, the result of `fetch_page` for `last_id`.

    Return the newest id that is still unchecked, or None if there is none.
    """
    for discord_message in page:
        await _apply_edit(gateway, discord_message)
    is_full_page = len(page) == HISTORY_PAGE_SIZE
    first_id = page[-1].id if is_full_page else 0
    stored_ids = await run_in_thread(_list_stored_ids, conversation, first_id, last_id)
    page_ids = {discord_message.id for discord_message in page}
    missing_ids = [message_id for message_id in stored_ids if message_id not in page_ids]
    if is_full_page:
        for message_id in missing_ids:
            await run_in_thread(delete_messages_by_key, [build_discord_key(message_id)])
        return first_id - 1

    # A shorter page proves nothing: without Read Message History, Discord returns an empty one and no error.
    for message_id in missing_ids[:MAX_LOOKUPS_PER_PAGE]:
        await asyncio.sleep(request_interval)
        await _reconcile_message(gateway, conversation, message_id)
    return next(iter(missing_ids[MAX_LOOKUPS_PER_PAGE:]), None)


async def _check_next_page(gateway: DiscordGateway, conversation: Conversation) -> None:
    cursor = None
    if last_id := await run_in_thread(_find_next_id, conversation):
        channel = gateway.get_conversation_channel(conversation)
        if not await check_can_read_history(channel):
            return
        await asyncio.sleep(REQUEST_INTERVAL_SECONDS)
        page = await fetch_page(channel, last_id)
        cursor = await reconcile_page(gateway, conversation, page, last_id, REQUEST_INTERVAL_SECONDS)
    await run_in_thread(_save_cursor, conversation, cursor)


async def _reconcile_message(gateway: DiscordGateway, conversation: Conversation, message_id: int) -> None:
    """Delete the stored message only if Discord reports that this message, not its channel, is unknown."""
    try:
        discord_message = await gateway.get_conversation_channel(conversation).fetch_message(message_id)
    except discord.NotFound as error:
        if error.code != UNKNOWN_MESSAGE_CODE:
            raise
        await run_in_thread(delete_messages_by_key, [build_discord_key(message_id)])
    else:
        await _apply_edit(gateway, discord_message)


async def _apply_edit(gateway: DiscordGateway, discord_message: discord.Message) -> None:
    if discord_message.edited_at and discord_message.author.id != gateway.user_id:
        await run_in_thread(_store_newer_version, discord_message)


@transaction.atomic
def _store_newer_version(discord_message: discord.Message) -> None:
    """Apply the edit of `discord_message`, unless an event has stored the same or a later one."""
    message = Message.objects.filter(key=build_discord_key(discord_message.id))
    if message.filter(Q(edited_at=None) | Q(edited_at__lt=discord_message.edited_at)).exists():
        message_store.apply_edit(discord_message)


def _get_fetched_messages(conversation: Conversation) -> MessageQuerySet:
    """Return the messages that came from Discord, newest first, without attachments.

    Those imported from files are omitted, because an archive may be the only copy of a purged channel.
    """
    backfills = ImportRun.objects.filter(source__startswith=BACKFILL_SOURCE_PREFIX, files=None)
    messages = Message.objects.filter(conversation=conversation, key__regex=DISCORD_KEY_REGEX)
    return messages.filter(Q(import_run=None) | Q(import_run__in=backfills)).order_by("-sent_at", "-key")


def _list_stored_ids(conversation: Conversation, first_id: int, last_id: int) -> list[int]:
    """Return the Discord ids of the fetched messages from `first_id` to `last_id` inclusive, newest first."""
    time_range = (discord.utils.snowflake_time(first_id), discord.utils.snowflake_time(last_id))
    keys = _get_fetched_messages(conversation).filter(sent_at__range=time_range).values_list("key", flat=True)
    message_ids = sorted(map(parse_discord_id, keys), reverse=True)
    return [message_id for message_id in message_ids if first_id <= message_id <= last_id]


def _find_next_id(conversation: Conversation) -> int | None:
    """Return the Discord id of the newest unchecked message, so that the pass skips unstored history."""
    messages = _get_fetched_messages(conversation)
    if cursor := conversation.history_check_cursor:
        messages = messages.filter(sent_at__lte=discord.utils.snowflake_time(cursor))
    message = messages.only("key").first()
    if message is None:
        return None
    # Messages of the same millisecond as `cursor` can have greater ids.
    return min(parse_discord_id(message.key), cursor) if cursor else parse_discord_id(message.key)


def _postpone_check(conversation: Conversation, delay: dt.timedelta) -> None:
    Conversation.objects.filter(pk=conversation.pk).update(history_check_due_at=timezone.now() + delay)


@transaction.atomic
def _save_cursor(conversation: Conversation, cursor: int | None) -> None:
    """Store `cursor`. None ends the pass, and starts another if the bot was offline during it."""
    row = Conversation.objects.filter(pk=conversation.pk)
    row.update(history_check_cursor=cursor, history_check_due_at=timezone.now())
    if cursor is None:
        row.filter(history_check_needs_repeat=False).update(history_check_due_at=None)
        row.update(history_check_needs_repeat=False)
