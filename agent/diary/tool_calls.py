"""Summarize each reply's tool calls, so that the diary can distinguish an action from a promise.

Arguments and results are never included: the conversation's readers have not seen them, and they can hold
private or external content.
"""

import re
from collections import Counter
from typing import Any

from django.db.models import Count, Exists, Max, OuterRef

from agent.models import Reply
from memory.models.conversations import MessageQuerySet

MAX_LISTED_TOOL_CALLS = 20
# The log also has the names of tools that do not exist, which are arbitrary model output.
TOOL_NAME_PATTERN = re.compile(r"[\w-]{1,128}", re.ASCII)
OUTCOMES_BY_IS_ERROR = {False: "succeeded", True: "failed", None: "outcome unknown"}


def summarize_tool_calls(messages: MessageQuerySet) -> dict[int, str]:
    """Map the id of each reply's last message in `messages` to a `<tool_calls>` line."""
    same_reply = Reply.objects.filter(pk=OuterRef("pk"))
    replies = (
        Reply.objects.filter(messages__in=messages)
        .only("tool_calls", "fetched_external_content")
        .annotate(
            last_message_id=Max("messages"),
            api_call_count=Count("api_calls", distinct=True),
            has_changed_memory=Exists(same_reply.filter(changed_memories__isnull=False)),
            has_proposal=Exists(same_reply.filter(proposals__isnull=False)),
        )
    )
    summaries = {}
    for reply in replies:
        parts = _format_tool_calls(reply.tool_calls)
        if not parts:
            # Deleting or editing a context item clears `tool_calls`, so an empty log does not prove "none".
            may_have_used_tools = reply.api_call_count > 1 or reply.fetched_external_content
            parts.append("unknown" if may_have_used_tools else "none")
        if reply.has_changed_memory:
            parts.append("memory changed")
        if reply.has_proposal:
            parts.append("memory change only proposed")
        summaries[reply.last_message_id] = f"<tool_calls>{'; '.join(parts)}</tool_calls>"
    return summaries


def _format_tool_calls(tool_calls: list[dict[str, Any]]) -> list[str]:
    """Format each distinct name and outcome once, with its count if it is repeated."""
    counts = Counter(map(_format_tool_call, tool_calls))
    parts = [label if count == 1 else f"{label} ({count} times)" for label, count in counts.items()]
    if len(parts) > MAX_LISTED_TOOL_CALLS:
        parts[MAX_LISTED_TOOL_CALLS:] = [f"{len(parts) - MAX_LISTED_TOOL_CALLS} more"]
    return parts


def _format_tool_call(tool_call: dict[str, Any]) -> str:
    name = tool_call["name"] if TOOL_NAME_PATTERN.fullmatch(tool_call["name"]) else "invalid tool"
    return f"{name}: {OUTCOMES_BY_IS_ERROR[tool_call.get('is_error')]}"
