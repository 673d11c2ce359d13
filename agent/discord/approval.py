"""Ask the owner to confirm an irreversible action by clicking a button."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from functools import partial

from django.utils.translation import gettext as _

from agent.discord.buttons import ButtonHandler, ButtonSpec, Card, button_handler
from agent.discord.splitting import format_code_block
from agent.discord.streaming import StreamingReply
from agent.turn import Decision

APPROVAL_TIMEOUT_SECONDS = 300

# By request id. A request does not outlive its turn, so it needs no database row.
# Button handlers run in a worker thread, so these are thread-safe futures.
_pending_decisions: dict[int, Future[Decision]] = {}


async def request_tool_approval(streaming_reply: StreamingReply, description: str) -> bool | None:
    """Show the tool call `description` in a code block, where no markup can hide an argument."""
    question = _("May I do this?") + "\n" + format_code_block(description)
    return await request_confirmation(streaming_reply.send_card, question, _("Allow"), _("Deny"))


async def request_deletion_approval(streaming_reply: StreamingReply, preview: str) -> bool | None:
    """Show `preview`, which quotes the text to be erased, until the reply ends."""
    send_card = partial(streaming_reply.send_card, is_temporary=True)
    return await request_confirmation(
        send_card, format_code_block(preview), _("Forget for good"), _("Cancel")
    )


async def request_search_approval(streaming_reply: StreamingReply, description: str) -> Decision | None:
    """Show `description`, which has private terms, until the reply ends, so that no later reader sees it."""
    send_card = partial(streaming_reply.send_card, is_temporary=True)
    handlers_by_label = {
        _("Allow"): handle_allow_button,
        _("Always allow these terms"): handle_always_allow_button,
        _("Deny"): handle_deny_button,
    }
    question = _("May I do this?") + "\n" + format_code_block(description)
    return await _request_decision(send_card, question, handlers_by_label)


async def request_confirmation(
    send_card: Callable[[Card], Awaitable[object]], question: str, allow_label: str, deny_label: str
) -> bool | None:
    """Return whether the owner confirms `question`, or None after APPROVAL_TIMEOUT_SECONDS."""
    handlers_by_label = {allow_label: handle_allow_button, deny_label: handle_deny_button}
    decision = await _request_decision(send_card, question, handlers_by_label)
    return None if decision is None else decision == Decision.ALLOW


async def _request_decision(
    send_card: Callable[[Card], Awaitable[object]],
    question: str,
    handlers_by_label: Mapping[str, ButtonHandler],
) -> Decision | None:
    request_id = secrets.randbits(60)
    buttons = [ButtonSpec(label, handler, request_id) for label, handler in handlers_by_label.items()]
    _pending_decisions[request_id] = decision = Future[Decision]()
    try:
        await send_card(Card(question, buttons))
        return await asyncio.wait_for(asyncio.wrap_future(decision), APPROVAL_TIMEOUT_SECONDS)
    except TimeoutError:
        return None
    finally:
        del _pending_decisions[request_id]


@button_handler(action_id="allow")
def handle_allow_button(request_id: int) -> Card:
    return _resolve_request(request_id, Decision.ALLOW)


@button_handler(action_id="always_allow")
def handle_always_allow_button(request_id: int) -> Card:
    return _resolve_request(request_id, Decision.ALWAYS_ALLOW)


@button_handler(action_id="deny")
def handle_deny_button(request_id: int) -> Card:
    return _resolve_request(request_id, Decision.DENY)


def _resolve_request(request_id: int, decision: Decision) -> Card:
    try:
        _pending_decisions[request_id].set_result(decision)
    except (KeyError, InvalidStateError):
        return Card(_("That question is no longer open."))
    return Card(_("Nothing was done.") if decision == Decision.DENY else _("Going ahead."))
