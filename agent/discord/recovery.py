"""Complete the replies that a shutdown or a crash interrupted."""

import datetime as dt

import discord
from django.db.models import Q
from django.utils import timezone

from agent.discord import message_store
from agent.discord.gateway import DiscordGateway
from agent.discord.message_store import IncomingMessage
from agent.discord.splitting import split_message
from agent.discord.streaming import STREAMING_SUFFIX
from agent.utils.threads import run_in_thread
from memory.models import Conversation
from memory.utils.keys import build_discord_key

# Older unanswered messages get no reply after a restart.
MAX_QUESTION_AGE = dt.timedelta(hours=1)


async def recover_replies(
    gateway: DiscordGateway, conversation: Conversation, page: list[discord.Message]
) -> None:
    """Delete partial replies, store complete ones, and queue the unanswered messages in `page` again.

    `page` is ordered newest first and ends at the sync cursor. The bot's last reply may be newer than that.
    """
    if not page or gateway.is_replying(conversation):
        return
    channel = gateway.get_conversation_channel(conversation)
    newer_messages = [discord_message async for discord_message in channel.history(after=page[0])]
    bot_messages = []
    for discord_message in (*page, *newer_messages):
        if discord_message.author.id != gateway.user_id:
            continue
        if discord_message.content.endswith(STREAMING_SUFFIX):
            await discord_message.delete()
        else:
            bot_messages.append(discord_message)
    await run_in_thread(_store_sent_replies, conversation, page, bot_messages, gateway.user_id)

    last_bot_message_id = max((discord_message.id for discord_message in bot_messages), default=0)
    cutoff = timezone.now() - MAX_QUESTION_AGE
    recent_messages = [
        discord_message
        for discord_message in page
        if discord_message.id > last_bot_message_id and discord_message.created_at > cutoff
    ]
    gateway.resume_replies(await run_in_thread(_find_unanswered_messages, conversation, recent_messages))


def _store_sent_replies(
    conversation: Conversation,
    page: list[discord.Message],
    bot_messages: list[discord.Message],
    bot_user_id: int,
) -> None:
    """Store the `bot_messages` of replies that were sent just before a crash, matching them by text."""
    ids_by_key = {build_discord_key(discord_message.id): discord_message.id for discord_message in page}
    replies = conversation.replies.filter(messages=None, question__key__in=ids_by_key)
    for reply_id, text, question_key in replies.values_list("pk", "text", "question__key"):
        sent_by_text = {
            discord_message.content.strip(): discord_message
            for discord_message in bot_messages
            if discord_message.id > ids_by_key[question_key]
        }
        parts = [part.strip() for part in split_message(text)]
        sent_messages = [sent_by_text[part] for part in parts if part in sent_by_text]
        message_store.store_reply_messages(conversation, sent_messages, bot_user_id, reply_id)


def _find_unanswered_messages(
    conversation: Conversation, discord_messages: list[discord.Message]
) -> list[IncomingMessage]:
    """Return the stored `discord_messages` that are newer than the last question with a sent reply."""
    discord_messages_by_key = {build_discord_key(message.id): message for message in discord_messages}
    # A reply that was deleted has no text. One with text but no messages was never sent.
    sent_replies = conversation.replies.filter(Q(text="") | Q(messages__isnull=False))
    messages = conversation.messages.filter(key__in=discord_messages_by_key, import_run=None).chronological()
    return [
        IncomingMessage(discord_messages_by_key[message.key], message)
        for message in messages.select_related("conversation__parent")
        if not sent_replies.filter(question__sent_at__gte=message.sent_at).exists()
    ]
