"""Decide which messages get a reply. Replies in a conversation are sequential, and a burst gets one."""

import asyncio
from collections import Counter
from collections.abc import Iterable

import discord

from agent.discord import attachments, onboarding, responder
from agent.discord.gateway import DiscordGateway
from agent.discord.message_store import IncomingMessage
from agent.discord.permissions import check_can_post
from agent.utils.threads import run_in_thread
from memory.models import Conversation, Person

ALLOWED_HUMAN_ROLES = (Person.Role.OWNER, Person.Role.ALLOWED)

DEBOUNCE_SECONDS = 1.0
MAX_DEBOUNCE_INTERVALS = 10
# Stops two bots that mention each other.
MAX_CONSECUTIVE_BOT_TURNS = 3


class ReplyQueue:
    def __init__(self, gateway: DiscordGateway) -> None:
        self._gateway = gateway
        # By conversation id. An entry exists, even if empty, while a task is replying there.
        self._pending: dict[int, list[IncomingMessage]] = {}
        # By conversation id: replies to bots since an allowed person last wrote anywhere.
        self._bot_turn_counts: Counter[int] = Counter()
        self._download_lock = asyncio.Lock()

    def handle_message(self, incoming: IncomingMessage) -> None:
        """Queue a reply to a new message, or only store its attachments if it gets none."""
        author = incoming.message.author
        if author.role in ALLOWED_HUMAN_ROLES:
            self._bot_turn_counts.clear()
        is_dm = incoming.message.conversation.kind == Conversation.Kind.DM
        if is_dm and not author.is_onboarded and not incoming.discord_message.author.bot:
            self._gateway.start_task(onboarding.send_privacy_notice(incoming.discord_message, author))
        if self._should_reply(incoming):
            self._enqueue_message(incoming)
        elif files := attachments.list_attachments(incoming):
            self._gateway.start_task(attachments.store_attachments(files, self._download_lock))

    def resume_replies(self, unanswered: Iterable[IncomingMessage]) -> None:
        """Queue replies to people's messages that an earlier process stored but did not answer."""
        for incoming in unanswered:
            if incoming.message.author.role in ALLOWED_HUMAN_ROLES and self._should_reply(incoming):
                self._enqueue_message(incoming)

    def is_replying(self, conversation: Conversation) -> bool:
        return conversation.pk in self._pending

    def _should_reply(self, incoming: IncomingMessage) -> bool:
        author = incoming.message.author
        conversation = incoming.message.conversation
        reply_mode = _get_reply_mode(conversation)
        if reply_mode == Conversation.ReplyMode.NEVER:
            return False
        if author.role == Person.Role.OWN_BOT:
            return (
                self._is_addressed_to_bot(incoming.discord_message)
                and self._bot_turn_counts[conversation.pk] < MAX_CONSECUTIVE_BOT_TURNS
            )
        return author.role in ALLOWED_HUMAN_ROLES and (
            reply_mode == Conversation.ReplyMode.ALWAYS
            or conversation.kind == Conversation.Kind.DM
            # The rest of a burst needs no mention.
            or any(queued.message.author == author for queued in self._pending.get(conversation.pk, ()))
            or self._is_addressed_to_bot(incoming.discord_message)
        )

    def _is_addressed_to_bot(self, discord_message: discord.Message) -> bool:
        """Return whether `discord_message` mentions the bot or its role, or replies to one of its messages."""
        bot_user_id = self._gateway.user_id
        replied_to = discord_message.reference.resolved if discord_message.reference else None
        return (
            any(user.id == bot_user_id for user in discord_message.mentions)
            # Discord's autocomplete lists the bot's role under the bot's name, so people pick either.
            or any(role.tags and role.tags.bot_id == bot_user_id for role in discord_message.role_mentions)
            or (isinstance(replied_to, discord.Message) and replied_to.author.id == bot_user_id)
        )

    def _enqueue_message(self, incoming: IncomingMessage) -> None:
        conversation = incoming.message.conversation
        if not self.is_replying(conversation):
            self._gateway.start_task(self._drain_queue(conversation))
        self._pending.setdefault(conversation.pk, []).append(incoming)

    async def _drain_queue(self, conversation: Conversation) -> None:
        queue = self._pending[conversation.pk]
        try:
            while queue and await check_can_post(self._gateway.get_conversation_channel(conversation)):
                if queue[0].message.author.role in Person.BOT_ROLES:
                    self._bot_turn_counts[conversation.pk] += 1
                await self._reply_to_next_batch(queue)
        finally:
            del self._pending[conversation.pk]

    async def _reply_to_next_batch(self, queue: list[IncomingMessage]) -> None:
        """Reply to the first author's messages, and remove them from `queue`.

        The reply starts speculatively, to hide the debounce delay. It restarts if a message is added, edited
        or deleted within DEBOUNCE_SECONDS, and has no side effects until `commit_event` is set.
        """
        await self._gateway.wait_for_current_readers()
        batch = _get_next_batch(queue)
        commit_event = asyncio.Event()
        async with asyncio.TaskGroup() as task_group:
            speculative_task = task_group.create_task(
                responder.send_reply(self._gateway, batch, commit_event)
            )
            await asyncio.sleep(DEBOUNCE_SECONDS)
            if await run_in_thread(responder.has_changed, batch) or batch != _get_next_batch(queue):
                speculative_task.cancel()
                await _wait_for_end_of_burst(queue)
                await self._gateway.wait_for_current_readers()
                batch = _get_next_batch(queue)
                task_group.create_task(responder.send_reply(self._gateway, batch, commit_event))
            queue[:] = [incoming for incoming in queue if incoming not in batch]
            commit_event.set()


def _get_next_batch(queue: list[IncomingMessage]) -> list[IncomingMessage]:
    """Return the first author's messages. A turn has one author, because its permissions depend on them."""
    return [incoming for incoming in queue if incoming.message.author == queue[0].message.author]


def _get_reply_mode(conversation: Conversation) -> str:
    """Return the conversation's reply mode. A thread left at MENTION inherits its parent's."""
    if conversation.reply_mode == Conversation.ReplyMode.MENTION and conversation.parent:
        return conversation.parent.reply_mode
    return conversation.reply_mode


async def _wait_for_end_of_burst(queue: list[IncomingMessage]) -> None:
    """Wait until `queue` does not grow for DEBOUNCE_SECONDS, at most MAX_DEBOUNCE_INTERVALS times."""
    for _ in range(MAX_DEBOUNCE_INTERVALS):
        previous_length = len(queue)
        await asyncio.sleep(DEBOUNCE_SECONDS)
        if len(queue) == previous_length:
            return
