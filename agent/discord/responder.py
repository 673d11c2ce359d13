"""Run one turn: load its context, then generate, send and store the reply."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

import discord
from django.db.models import Q

from agent.chat.reply import answer_messages
from agent.discord import approval, attachments, cards, delivery, handoff, message_store
from agent.discord.attachments import AttachedFile
from agent.discord.buttons import Card, format_error
from agent.discord.gateway import DiscordGateway
from agent.discord.message_store import IncomingMessage
from agent.discord.streaming import ReadersChangedError, StreamingReply, send_message
from agent.services import outbox
from agent.utils.threads import run_in_thread
from memory.models import Conversation, Message, Person
from memory.queries.audience import get_conversation_scope
from memory.utils.keys import build_discord_key, parse_discord_id


async def send_reply(
    gateway: DiscordGateway, questions: Sequence[IncomingMessage], commit_event: asyncio.Event
) -> None:
    """Reply to `questions`, or send an error. Nothing is sent and no tool runs until `commit_event` is set."""
    conversation = questions[0].message.conversation
    scope = await run_in_thread(get_conversation_scope, conversation)
    streaming_reply = StreamingReply(gateway, conversation, scope, commit_event)
    try:
        try:
            # Shielded, because a cancelled request can block its route in discord.py for 30 seconds.
            files = await asyncio.shield(gateway.start_task(_load_context(gateway, questions)))
            await _stream_reply(streaming_reply, questions, files)
        finally:
            await streaming_reply.close()
    except Exception as error:
        await commit_event.wait()
        await send_message(streaming_reply.channel, format_error(error))
    else:
        await asyncio.gather(*map(attachments.describe_attachment, files))


def has_changed(questions: Sequence[IncomingMessage]) -> bool:
    """Return whether any of `questions` was edited or deleted, or lost a file, since it arrived."""
    original_texts = {question.message.pk: question.message.text for question in questions}
    current_texts = dict(Message.objects.filter(pk__in=original_texts).values_list("pk", "text"))
    return current_texts != original_texts or any(file.is_tombstoned() for file in _list_files(questions))


def _list_files(incoming_messages: Iterable[IncomingMessage]) -> list[AttachedFile]:
    return [file for incoming in incoming_messages for file in attachments.list_attachments(incoming)]


async def _stream_reply(
    streaming_reply: StreamingReply, questions: Sequence[IncomingMessage], files: list[AttachedFile]
) -> None:
    if not (messages := await run_in_thread(_reload_messages, questions)):
        return
    conversation = streaming_reply.conversation
    author = questions[0].message.author
    # Another bot would act on the first partial message.
    async with streaming_reply.show_progress(enabled=author.role not in Person.BOT_ROLES):
        reply = await answer_messages(
            conversation,
            messages,
            on_text=streaming_reply.set_partial_text,
            commit_event=streaming_reply.commit_event,
            approve=partial(approval.request_tool_approval, streaming_reply),
            approve_deletion=partial(approval.request_deletion_approval, streaming_reply),
            approve_search=partial(approval.request_search_approval, streaming_reply),
            attachments=[file.parsed.content_block for file in files if file.parsed.content_block],
            extra_tools=await handoff.build_handoff_tools(streaming_reply) if author.is_owner else [],
        )
    reply_cards = await run_in_thread(cards.build_reply_cards, reply)
    try:
        sent_messages = await streaming_reply.send_final_text(reply.text)
    except ReadersChangedError:
        withheld_text = "\n".join([reply.text, *(card.text for card in reply_cards)])
        redirected_text = delivery.format_redirected_text(conversation, withheld_text)
        await run_in_thread(outbox.enqueue_withheld_answer, reply, redirected_text)
        raise
    bot_user_id = streaming_reply.gateway.user_id
    await run_in_thread(
        message_store.store_reply_messages, conversation, sent_messages, bot_user_id, reply.pk
    )
    error_cards = [
        Card(f"📎 {file.attachment.filename}: {file.error_message}") for file in files if file.error_message
    ]
    for card in [*error_cards, *reply_cards]:
        await streaming_reply.send_card(card)


async def _load_context(gateway: DiscordGateway, questions: Sequence[IncomingMessage]) -> list[AttachedFile]:
    """Store the messages that `questions` refer to, which may predate the bot, and load all their files."""
    conversation = questions[0].message.conversation
    messages_by_id = {question.discord_message.id: question for question in questions}
    for question in questions:
        if replied_to := _get_replied_to_message(question.discord_message):
            message = await run_in_thread(_get_or_store_message, conversation, replied_to, gateway.user_id)
            if message:
                messages_by_id[replied_to.id] = IncomingMessage(replied_to, message)
    files = [
        file for file in _list_files(messages_by_id.values()) if not await run_in_thread(file.is_tombstoned)
    ]
    await attachments.load_attachments(files)
    await _store_starter_message(gateway, conversation)
    return files


def _get_replied_to_message(discord_message: discord.Message) -> discord.Message | None:
    referenced = discord_message.reference.resolved if discord_message.reference else None
    # A forward has a reference too, possibly to a channel with different readers.
    if isinstance(referenced, discord.Message) and referenced.channel.id == discord_message.channel.id:
        return referenced
    return None


async def _store_starter_message(gateway: DiscordGateway, conversation: Conversation) -> None:
    """Fetch and store the message that a thread was started from, before the thread's first reply.

    That message has the thread's id. It is in the parent channel, or in the thread itself in a forum.
    """
    if not (parent := conversation.parent):
        return
    starter_messages = Message.objects.filter(key=conversation.key)
    if await run_in_thread(lambda: conversation.replies.exists() or starter_messages.exists()):
        return
    source = conversation if gateway.is_forum(parent) else parent
    channel = gateway.get_conversation_channel(source)
    with suppress(discord.NotFound, discord.Forbidden):
        starter_message = await channel.fetch_message(parse_discord_id(conversation.key))
        await run_in_thread(message_store.store_discord_messages, source, [starter_message], gateway.user_id)


def _get_or_store_message(
    conversation: Conversation, discord_message: discord.Message, bot_user_id: int
) -> Message | None:
    """Return the row for `discord_message`, or None if it cannot be stored, as when it was forgotten."""
    message_store.store_discord_messages(conversation, [discord_message], bot_user_id)
    return conversation.messages.filter(key=build_discord_key(discord_message.id)).chronological().first()


def _reload_messages(questions: Sequence[IncomingMessage]) -> list[Message]:
    """Return the current rows of `questions`, with their attachments and those of their reply targets.

    Return an empty list if every question has been deleted.
    """
    question_ids = [question.message.pk for question in questions]
    replied_to_keys = [question.message.reply_to for question in questions]
    messages = questions[0].message.conversation.messages
    is_question = Q(pk__in=question_ids)
    if not messages.filter(is_question).exists():
        return []
    is_attachment = Q(parent_message__in=question_ids) | Q(parent_message__key__in=replied_to_keys)
    return list(messages.filter(is_question | is_attachment).chronological())
