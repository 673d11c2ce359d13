"""Stream a reply into a channel by editing messages, for as long as the channel gains no reader."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import discord
from django.utils.translation import gettext as _

from agent.discord.buttons import Card
from agent.discord.gateway import DiscordGateway
from agent.discord.permissions import NETWORK_ERRORS
from agent.discord.splitting import MAX_DISCORD_MESSAGE_LENGTH, split_message
from agent.utils.threads import run_in_thread
from memory.models import Conversation
from memory.queries.audience import Scope, get_conversation_scope
from memory.utils.errors import ApplicationError
from memory.utils.keys import parse_discord_id
from memory.utils.text import sanitize_text

# Discord allows about five edits in five seconds.
EDIT_INTERVAL_SECONDS = 1.2
# Appended to every part of a partial reply, so that `recovery` can identify those parts after a crash.
STREAMING_SUFFIX = " ▍"


class ReadersChangedError(ApplicationError):
    def __init__(self) -> None:
        super().__init__(
            _("Who can read this changed while I was writing, so I held my answer back; please ask again.")
        )


class StreamingReply:
    """The Discord messages of a reply that is generated from `scope`. It shows typing until the first is sent."""

    def __init__(
        self, gateway: DiscordGateway, conversation: Conversation, scope: Scope, commit_event: asyncio.Event
    ) -> None:
        self.gateway = gateway
        self.conversation = conversation
        self.commit_event = commit_event
        self.channel = gateway.get_conversation_channel(conversation)
        self._initial_scope = scope
        self._initial_reader_gain_count = self._get_reader_gain_count()
        self._partial_text = ""
        self._sent_parts: list[discord.Message] = []
        self._temporary_messages: list[discord.Message] = []
        self._typing_task = gateway.start_task(_show_typing(self.channel))

    @asynccontextmanager
    async def show_progress(self, *, enabled: bool) -> AsyncIterator[None]:
        """Show the latest partial text every EDIT_INTERVAL_SECONDS while the block runs, if `enabled`."""
        stop_event = asyncio.Event()
        if not enabled:
            stop_event.set()
        update_task = self.gateway.start_task(self._show_partial_text_until(stop_event))
        try:
            yield
        finally:
            stop_event.set()
            await update_task  # Cancelling it during a send would lose the reference to that message.

    async def set_partial_text(self, text: str) -> None:
        self._partial_text = text

    async def send_final_text(self, text: str) -> list[discord.Message]:
        """Replace the partial text with `text`, and return its messages, which `close` leaves in place."""
        await self._show_text(text)
        final_parts = self._sent_parts
        self._sent_parts = []
        return final_parts

    async def send_card(self, card: Card, *, is_temporary: bool = False) -> None:
        """Send `card` to the channel, or to the owner by DM if the readers have changed.

        `close` deletes the card if `is_temporary`.
        """
        channel = self.channel
        try:
            await self.check_readers()
        except ReadersChangedError:
            channel = self.gateway.owner
        parts = split_message(card.text)
        for part_number, part in enumerate(parts, start=1):
            message = await send_message(
                channel, part, card.build_view() if part_number == len(parts) else None
            )
            if is_temporary:
                self._temporary_messages.append(message)

    async def check_readers(self) -> None:
        """Raise ReadersChangedError if the channel gained a reader or its scope shrank since the start."""
        await self.gateway.wait_for_current_readers()
        scope = await run_in_thread(get_conversation_scope, self.conversation)
        has_new_readers = self._get_reader_gain_count() != self._initial_reader_gain_count
        if has_new_readers or not _is_subscope(self._initial_scope, scope):
            raise ReadersChangedError

    async def close(self) -> None:
        """Stop the typing indicator and delete any partial text and temporary cards."""
        self._typing_task.cancel()
        await _delete_messages(self._sent_parts)
        await _delete_messages(self._temporary_messages)

    def _get_reader_gain_count(self) -> int:
        return self.gateway.channel_tracker.get_reader_gain_count(parse_discord_id(self.conversation.key))

    async def _show_partial_text_until(self, stop_event: asyncio.Event) -> None:
        # These errors recur in `send_final_text`, whose caller reports them.
        with suppress(ReadersChangedError, *NETWORK_ERRORS):
            while not stop_event.is_set():
                try:
                    await asyncio.wait_for(stop_event.wait(), EDIT_INTERVAL_SECONDS)
                except TimeoutError:
                    if self.commit_event.is_set():
                        await self._show_text(sanitize_text(self._partial_text), STREAMING_SUFFIX)

    async def _show_text(self, text: str, suffix: str = "") -> None:
        """Send, edit and delete messages until they show `text`, with `suffix` after each part."""
        parts = split_message(text, MAX_DISCORD_MESSAGE_LENGTH - len(suffix))
        for index, part in enumerate(parts):
            content = (part + suffix).strip()  # Discord strips it too, which would defeat the comparison.
            if index == len(self._sent_parts) or self._sent_parts[index].content != content:
                await self.check_readers()
                await self._send_or_edit_part(index, content)
        await _delete_messages(self._sent_parts, keep_count=len(parts))

    async def _send_or_edit_part(self, index: int, content: str) -> None:
        if index < len(self._sent_parts):
            self._sent_parts[index] = await self._sent_parts[index].edit(content=content, suppress=True)
        else:
            self._sent_parts.append(await send_message(self.channel, content))
            # A new message clears the typing indicator. If it were renewed, no edit would clear it.
            self._typing_task.cancel()


async def send_message(
    channel: discord.abc.Messageable, text: str, view: discord.ui.View | None = None, **options: Any
) -> discord.Message:
    """Send `text` without link previews: fetching a URL would leak any remembered text embedded in it."""
    if view and view.children:
        options["view"] = view
    return await channel.send(text, suppress_embeds=True, **options)


async def _delete_messages(messages: list[discord.Message], keep_count: int = 0) -> None:
    """Delete all but the first `keep_count` of `messages`, and remove them from the list."""
    while len(messages) > keep_count:
        with suppress(discord.NotFound, discord.Forbidden):
            await messages.pop().delete()


async def _show_typing(channel: discord.abc.Messageable) -> None:
    """Show the typing indicator until cancelled."""
    with suppress(*NETWORK_ERRORS):
        async with channel.typing():
            await asyncio.Future()


def _is_subscope(inner: Scope, outer: Scope) -> bool:
    """Return whether `outer` allows all that `inner` does. An id set of None allows everything."""
    id_sets = [(inner.conversation_ids, outer.conversation_ids), (inner.audience_ids, outer.audience_ids)]
    lost_direct_ids = outer.extended_conversation_ids - inner.extended_conversation_ids
    return lost_direct_ids.isdisjoint(inner.conversation_ids or ()) and all(
        outer_ids is None or (inner_ids is not None and inner_ids <= outer_ids)
        for inner_ids, outer_ids in id_sets
    )
