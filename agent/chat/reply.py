"""Generate a reply by calling Claude and running its tool calls in a loop."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from anthropic.types import Message as Response
from django.utils.translation import gettext as _

from agent.chat.request_builder import CACHE_CONTROL, ContentBlock, build_chat_request
from agent.citations import extract_cited_refs, strip_citations
from agent.llm import cost
from agent.llm.client import TextCallback, build_assistant_message, call_model, extract_text, get_model_name
from agent.llm.errors import ClaudeError, InvalidResponseError
from agent.mcp.tool_provider import open_mcp_tools
from agent.models import Reply
from agent.tools import CHAT_TOOLS, Tool, forget_items, handle_tool_use, web
from agent.tools.search_guard import EXEMPT_TOOL_NAMES
from agent.tools.web_search import search_web
from agent.turn import ApprovalCallback, DecisionCallback, Turn, TurnInput, save_reply
from agent.utils.threads import run_in_thread
from memory.health import ProblemKey, clear_problem
from memory.models import Conversation, Message, Settings
from memory.queries.audience import get_conversation_scope
from memory.utils.masking import MASK

MAX_ROUNDS = 12


async def answer_messages(
    conversation: Conversation,
    messages: Sequence[Message],
    *,
    on_text: TextCallback | None = None,
    attachments: Sequence[ContentBlock] = (),
    extra_tools: Sequence[Tool[Turn]] = (),
    approve: ApprovalCallback | None = None,
    approve_deletion: ApprovalCallback | None = None,
    approve_search: DecisionCallback | None = None,
    commit_event: asyncio.Event | None = None,
) -> Reply:
    """Generate and save a reply to the stored `messages`.

    The caller sends the text, stores it as a message and passes that to `link_reply_messages`.
    `approve` shows the owner a description and waits for their decision; without it, tool calls that need
    approval fail. `approve_deletion` does the same for the preview of a deletion, and `approve_search` for a
    search query with private terms.
    Until `commit_event` is set, no tool runs and no reply is saved, so the turn can be canceled.
    """
    scope = await run_in_thread(get_conversation_scope, conversation)
    turn = Turn(
        TurnInput(
            conversation,
            messages,
            scope,
            approve=approve,
            approve_deletion=approve_deletion,
            approve_search=approve_search,
        )
    )
    if attachments or any(message.kind == Message.Kind.EXTERNAL for message in messages):
        turn.context.mark_external_content()
    request = await run_in_thread(build_chat_request, turn, attachments)
    try:
        await run_tool_loop(turn, request, [*CHAT_TOOLS, *extra_tools], on_text, commit_event)
        if turn.effects.has_deletion:  # Claude had no chance to report the other actions.
            turn.effects.answer_parts.append("\n".join(_format_completed_actions(turn)))
        if not (text := turn.effects.format_answer()):
            raise InvalidResponseError(_("Claude finished without an answer."))
    except ClaudeError as error:
        if not (turn.effects.has_changes or turn.effects.format_answer()):
            raise
        # The tools' changes are not rolled back. Report them, so that the user does not request them again.
        text = turn.effects.format_answer("\n".join([str(error), *_format_completed_actions(turn)]))
    if await run_in_thread(_has_masked_owner_text, messages):
        notice = _(
            "(%(mask)s in your message stands for a password, key or card number, which opoo does not keep.)"
        )
        text += "\n\n" + notice % {"mask": MASK}
    return await run_in_thread(save_reply, turn, text)


def _has_masked_owner_text(messages: Sequence[Message]) -> bool:
    return any(MASK in message.text and message.author.is_owner for message in messages)


async def run_tool_loop(
    turn: Turn,
    request: dict[str, Any],
    base_tools: Sequence[Tool[Turn]],
    on_text: TextCallback | None = None,
    commit_event: asyncio.Event | None = None,
) -> str:
    """Call Claude until it stops using tools, at most MAX_ROUNDS times, and return its last response's text.

    Claude is offered `base_tools`, the web tools and the tools of the owner's MCP servers.
    The text of every response is added to `turn.effects.answer_parts`; `on_text` receives all of it so far.
    """

    async def stream_answer(partial_text: str) -> None:
        if on_text:
            await on_text(turn.effects.format_answer(strip_citations(partial_text, is_partial=True)))

    purpose = turn.input.purpose
    settings = await run_in_thread(Settings.load)
    has_web_access = settings.web_tools and cost.is_claude_model(get_model_name(purpose, settings))
    if not settings.web_tools:
        await run_in_thread(clear_problem, ProblemKey.WEB_SEARCH)
    web_tools = [search_web, web.list_links] if has_web_access else []
    server_tool_definitions = [web.FETCH_TOOL_DEFINITION] if has_web_access else []
    async with open_mcp_tools(turn.input) as mcp_tools:
        tools_by_name = {tool.name: tool for tool in (*base_tools, *web_tools, *mcp_tools)}
        request["tools"] = [*(tool.definition for tool in tools_by_name.values()), *server_tool_definitions]
        text = ""
        for round_number in range(1, MAX_ROUNDS + 1):
            is_last_round = round_number == MAX_ROUNDS
            if is_last_round:
                request["tool_choice"] = {"type": "none"}
            response, api_call = await call_model(purpose, on_text=stream_answer, **request)
            if commit_event:
                await commit_event.wait()
            turn.effects.api_calls.append(api_call)
            web.record_server_tool_use(turn, response)
            turn.effects.cited_refs |= extract_cited_refs(extract_text(response))
            text = _format_response(response)
            turn.effects.answer_parts.append(text)
            if response.stop_reason not in ("tool_use", "pause_turn") or is_last_round:
                break
            # `messages` is append-only, because a thinking block is bound to everything before it.
            request["messages"].append(build_assistant_message(response))
            request |= CACHE_CONTROL
            if response.stop_reason == "tool_use":
                results = await _run_tool_calls(turn, tools_by_name, response)
                request["messages"].append({"role": "user", "content": results})
            if turn.effects.is_finished:
                break
    return text


async def _run_tool_calls(
    turn: Turn, tools_by_name: Mapping[str, Tool[Turn]], response: Response
) -> list[dict[str, Any]]:
    """Run the tool calls in `response`, and return their `tool_result` blocks.

    If one fails, add a notice after the text of `response`, which may claim that the call succeeded.
    """
    await run_in_thread(turn.context.detect_external_content)
    tool_uses = [block for block in response.content if block.type == "tool_use"]
    # `forget` runs last, so that no other call can store the erased text again.
    tool_uses.sort(key=lambda block: block.name == forget_items.name)
    results = [await handle_tool_use(turn, tools_by_name, block) for block in tool_uses]
    turn.context.private_texts += [
        result["content"]
        for block, result in zip(tool_uses, results, strict=True)
        if block.name not in EXEMPT_TOOL_NAMES
    ]
    failed_names = [
        block.name for block, result in zip(tool_uses, results, strict=True) if result["is_error"]
    ]
    if failed_names and (extract_text(response) or turn.effects.has_deletion):
        notice = _("(This attempt did not succeed: %(tools)s.)") % {"tools": ", ".join(failed_names)}
        turn.effects.answer_parts.append(notice)
    return results


def _format_completed_actions(turn: Turn) -> list[str]:
    return [_("Already done: %(action)s") % {"action": action} for action in turn.effects.completed_actions]


def _format_response(response: Response) -> str:
    """Return the text of `response`, with a notice if it is truncated, and the URLs that it cites."""
    text = strip_citations(extract_text(response))
    if text and response.stop_reason in ("max_tokens", "model_context_window_exceeded"):
        text += "\n" + _("(Cut short at the limit on length.)")
    return web.append_source_urls(text, response)
