"""The websocket of the web chat. It streams replies from the same agent as in Discord."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

from django.utils.translation import gettext as _

from agent.models import Reply
from agent.turn import Decision
from agent.utils.threads import run_in_thread
from memory.models import Message
from memory.utils.errors import ApplicationError
from opoo.web.consumers.base import OwnerConsumer
from opoo.web.message_store import store_question, store_reply_message
from opoo.web.middleware import activate_configured_locale
from opoo.web.rendering import render_markdown

logger = logging.getLogger(__name__)

MIN_STREAM_INTERVAL_SECONDS = 0.08
APPROVAL_TIMEOUT_SECONDS = 300

# Module-level, because a reply must outlive its socket: a phone disconnects when its screen turns off.
_reply_tasks: set[asyncio.Task[None]] = set()


class ChatConsumer(OwnerConsumer):
    """Receive {"text": str} and {"allow": bool | "always"}. Send the events asked, text, approve, done and error."""

    pending_approval: asyncio.Future[Decision] | None = None
    is_open = False
    last_streamed_at = 0.0
    unsent_text = ""

    async def on_accept(self) -> None:
        self.is_open = True

    async def disconnect(self, code: int) -> None:
        self.is_open = False
        self._resolve_approval(Decision.DENY)

    async def receive_json(self, content: Any, **kwargs: Any) -> None:
        if not await self.check_login():
            return
        with activate_configured_locale():
            match content:
                case {"allow": bool(is_approved)}:
                    self._resolve_approval(Decision.ALLOW if is_approved else Decision.DENY)
                case {"allow": "always"}:
                    self._resolve_approval(Decision.ALWAYS_ALLOW)
                case {"text": str()} if _reply_tasks:
                    await self._send_event("error", text=_("Wait for the answer that is being written."))
                case {"text": str(text)}:
                    task = asyncio.create_task(self._handle_question(text))
                    _reply_tasks.add(task)
                    task.add_done_callback(_reply_tasks.discard)

    async def _handle_question(self, text: str) -> None:
        try:
            question = await run_in_thread(store_question, text)
            await self._send_event("asked")
            reply = await self._generate_reply(question)
            await run_in_thread(store_reply_message, reply)
        except ApplicationError as error:
            await self._send_event("error", text=str(error))
        except Exception:
            logger.exception("Failed to reply in the web chat")
            await self._send_event("error", text=_("Something went wrong on my side, and is in my log."))
        else:
            await self._send_event("done")

    async def _generate_reply(self, question: Message) -> Reply:
        from agent.chat.reply import answer_messages  # noqa: PLC0415

        self.unsent_text = ""
        return await answer_messages(
            question.conversation,
            [question],
            on_text=self._stream_text,
            approve=self._request_approval,
            approve_deletion=self._request_approval,
            approve_search=partial(self._request_decision, offers_always=True),
        )

    async def _stream_text(self, text: str) -> None:
        """Send the reply so far as HTML, at most once per MIN_STREAM_INTERVAL_SECONDS."""
        self.unsent_text = text
        if time.monotonic() - self.last_streamed_at >= MIN_STREAM_INTERVAL_SECONDS:
            await self._flush_text()

    async def _flush_text(self) -> None:
        if self.unsent_text:
            await self._send_event("text", html=render_markdown(self.unsent_text))
            self.unsent_text = ""
            self.last_streamed_at = time.monotonic()

    async def _request_approval(self, description: str) -> bool | None:
        decision = await self._request_decision(description)
        return None if decision is None else decision == Decision.ALLOW

    async def _request_decision(self, description: str, *, offers_always: bool = False) -> Decision | None:
        """Ask the owner to approve a tool call. Return None on timeout, and DENY if the socket closes."""
        await self._flush_text()
        self.pending_approval = asyncio.get_running_loop().create_future()
        await self._send_event("approve", text=description, offersAlways=offers_always)
        if not self.is_open:
            return Decision.DENY
        try:
            return await asyncio.wait_for(self.pending_approval, APPROVAL_TIMEOUT_SECONDS)
        except TimeoutError:
            await self._send_event("text", html="")  # hides the approval prompt
            return None

    def _resolve_approval(self, decision: Decision) -> None:
        if self.pending_approval and not self.pending_approval.done():
            self.pending_approval.set_result(decision)

    async def _send_event(self, event: str, **payload: str | bool) -> None:
        if self.is_open:
            # The server raises one of these if the client has disconnected and `disconnect` has not run yet.
            with suppress(OSError, RuntimeError):
                await self.send_json({"event": event, **payload})
