"""Send each outbox message exactly once, even if the bot crashed while sending it."""

import datetime as dt
from http import HTTPStatus

import discord
from django.db import transaction
from django.db.models import Max
from django.utils import timezone
from django.utils.translation import gettext as _

from agent.discord import daily_review, message_store
from agent.discord.buttons import Card
from agent.discord.gateway import DiscordGateway
from agent.discord.permissions import PERMANENT_ERROR_STATUSES, check_can_post
from agent.discord.splitting import split_message
from agent.discord.streaming import send_message
from agent.models import OutboxMessage
from agent.services import outbox
from agent.utils.threads import run_in_thread
from memory.models import Conversation
from memory.queries.audience import get_conversation_scope, get_untrusted_readers
from memory.utils.keys import DISCORD_KEY_PREFIX
from memory.utils.text import hash_text

# Discord drops a message whose nonce it has seen "within the past few minutes".
NONCE_LIFETIME = dt.timedelta(minutes=1)
MAX_NONCE_LENGTH = 25


async def deliver_channel_messages(gateway: DiscordGateway) -> None:
    """Send the messages addressed to a conversation, and redirect undeliverable ones to the owner."""
    unsent_messages = outbox.get_unsent_messages().filter(conversation__key__startswith=DISCORD_KEY_PREFIX)
    for outbox_message in await run_in_thread(lambda: list(unsent_messages)):
        conversation = outbox_message.conversation
        if conversation and not await _deliver_to_conversation(gateway, outbox_message, conversation):
            await run_in_thread(_redirect_to_owner, outbox_message, conversation)


async def deliver_owner_messages(gateway: DiscordGateway) -> None:
    """Send the messages without a conversation to the owner by DM."""
    unsent_messages = outbox.get_unsent_messages().filter(conversation=None)
    for outbox_message in await run_in_thread(lambda: list(unsent_messages)):
        try:
            sent_messages = await _send_parts(gateway, gateway.owner, outbox_message)
        except discord.HTTPException as error:
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
            # If this notice can be sent, the message itself is invalid and must not block later ones.
            notice = _(
                "Discord refused a message for you (%(reason)s). It is under Outgoing posts in the admin."
            )
            await send_message(gateway.owner, notice % {"reason": error.text})
            sent_messages = []
        # A routine's output is stored in the DM conversation. opoo's notices and withheld answers are not.
        conversation = None
        is_withheld = outbox_message.key.startswith(outbox.WITHHELD_KEY_PREFIX)
        if sent_messages and outbox_message.reply_id and not is_withheld:
            channel_id = sent_messages[0].channel.id
            conversation = await gateway.channel_tracker.resolve_conversation(channel_id, gateway.owner)
        await run_in_thread(_record_delivery, outbox_message, conversation, sent_messages, gateway.user_id)


def format_redirected_text(conversation: Conversation, text: str) -> str:
    note = _("This was for %(conversation)s, but I cannot post there, or its readers have changed:")
    return f"{note % {'conversation': conversation}}\n{text}"


def _redirect_to_owner(outbox_message: OutboxMessage, conversation: Conversation) -> None:
    text = format_redirected_text(conversation, outbox_message.text)
    OutboxMessage.objects.filter(pk=outbox_message.pk).update(conversation=None, text=text)


async def _deliver_to_conversation(
    gateway: DiscordGateway, outbox_message: OutboxMessage, conversation: Conversation
) -> bool:
    """Return False if the message cannot go to `conversation`. A transient error is raised, for a retry."""
    await gateway.wait_for_current_readers()
    channel = gateway.get_conversation_channel(conversation)
    is_permitted = await run_in_thread(_is_permitted_for_readers, outbox_message, conversation)
    if not (is_permitted and await check_can_post(channel)):
        return await _recover_earlier_delivery(gateway, outbox_message, conversation)
    try:
        sent_messages = await _send_parts(gateway, channel, outbox_message)
    except discord.HTTPException as error:
        if error.status in PERMANENT_ERROR_STATUSES:
            return False
        raise
    await run_in_thread(_record_delivery, outbox_message, conversation, sent_messages, gateway.user_id)
    return True


async def _recover_earlier_delivery(
    gateway: DiscordGateway, outbox_message: OutboxMessage, conversation: Conversation
) -> bool:
    """Record the delivery and return True if every part of the message is already in the channel.

    The bot may have sent it while that was permitted, and crashed before recording that.
    """
    channel = gateway.get_conversation_channel(conversation)
    try:
        sent_by_text = await _fetch_sent_parts(gateway, channel, outbox_message)
    except (discord.Forbidden, discord.NotFound):
        return False
    parts = [part.strip() for part in split_message(outbox_message.text)]
    if not all(part in sent_by_text for part in parts):
        return False
    sent_messages = [sent_by_text[part] for part in parts]
    await run_in_thread(_record_delivery, outbox_message, conversation, sent_messages, gateway.user_id)
    return True


async def _send_parts(
    gateway: DiscordGateway, channel: discord.abc.Messageable, outbox_message: OutboxMessage
) -> list[discord.Message]:
    """Send the parts that no earlier attempt sent, and return the Discord messages of all parts.

    Within NONCE_LIFETIME Discord drops duplicates itself. After it, they are found in the channel's history.
    """
    is_nonce_valid = timezone.now() - outbox_message.created_at < NONCE_LIFETIME
    sent_by_text = {} if is_nonce_valid else await _fetch_sent_parts(gateway, channel, outbox_message)
    parts = split_message(outbox_message.text)
    # An attempt that started on time had no "late" note, and must be continued with the same split.
    if not (parts and parts[0].strip() in sent_by_text):
        parts = split_message(outbox_message.delivery_text)
    buttons = await run_in_thread(daily_review.build_buttons, outbox_message)
    view = Card(outbox_message.text, buttons).build_view()
    sent_messages = []
    for index, part in enumerate(parts):
        discord_message = sent_by_text.pop(part.strip(), None) or await send_message(
            channel, part, view, nonce=_build_nonce(outbox_message, index), silent=outbox_message.is_silent
        )
        sent_messages.append(discord_message)
    return sent_messages


def _build_nonce(outbox_message: OutboxMessage, part_index: int) -> str:
    # Nonces are scoped to the author, not to the channel, so a redirected message needs a different one.
    return hash_text(f"{outbox_message.key}:{outbox_message.conversation_id}:{part_index}")[:MAX_NONCE_LENGTH]


async def _fetch_sent_parts(
    gateway: DiscordGateway, channel: discord.abc.Messageable, outbox_message: OutboxMessage
) -> dict[str, discord.Message]:
    """Return the bot's messages in `channel` that an earlier attempt may have sent, keyed by their text."""
    same_destination = OutboxMessage.objects.filter(conversation=outbox_message.conversation)
    aggregates = await run_in_thread(same_destination.aggregate, last_sent_at=Max("sent_at"))
    last_sent_at = aggregates["last_sent_at"] or outbox_message.created_at
    return {
        discord_message.content.strip(): discord_message
        async for discord_message in channel.history(after=max(outbox_message.created_at, last_sent_at))
        if discord_message.author.id == gateway.user_id
    }


def _is_permitted_for_readers(outbox_message: OutboxMessage, conversation: Conversation) -> bool:
    """Return whether `conversation` has no new untrusted reader, and may still see the message's sources."""
    conversation.refresh_from_db()
    if conversation.reader_ids is None:
        return False
    if reply := outbox_message.reply:
        scope = get_conversation_scope(conversation)
        sources = [*reply.shown_messages.all(), *reply.shown_lines.all(), *reply.shown_memories.all()]
        if not all(map(scope.allows, sources)):
            return False
    return (
        outbox_message.reader_ids is None
        or not get_untrusted_readers(conversation).exclude(pk__in=outbox_message.reader_ids).exists()
    )


@transaction.atomic
def _record_delivery(
    outbox_message: OutboxMessage,
    conversation: Conversation | None,
    sent_messages: list[discord.Message],
    bot_user_id: int,
) -> None:
    if conversation:
        message_store.store_reply_messages(conversation, sent_messages, bot_user_id, outbox_message.reply_id)
    outbox.mark_sent(outbox_message)
