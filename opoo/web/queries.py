"""Read-only queries that several pages share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import Prefetch, QuerySet

from agent.models import Reply
from memory.models import Conversation, Dream, Evidence, Memory, MemoryChange, Message

MESSAGES_PER_PAGE = 40
# For each query parameter that names an anchor message: how many messages on the page precede the anchor.
PRECEDING_COUNT_BY_PARAMETER = {"at": MESSAGES_PER_PAGE // 4, "before": MESSAGES_PER_PAGE, "after": 0}
MAX_ID_DIGITS = 18  # fits in a SQLite integer
MAX_QUOTES = 4


@dataclass(frozen=True)
class MessagePage:
    messages: list[Message]
    has_earlier: bool
    next_message: Message | None


def get_message_page(conversation: Conversation, query_params: Mapping[str, Any]) -> MessagePage:
    """Return the page that `at`, `before` or `after` in `query_params` selects, or else the latest page.

    Each parameter is a message id; the page `after` a message starts with it. The pagination is by keyset, so
    it needs no COUNT or OFFSET.
    """
    replies = Prefetch("source_replies", Reply.objects.only("pk"), to_attr="prefetched_replies")
    messages = Message.objects.filter(conversation=conversation).chronological().prefetch_related(replies)

    anchor = None
    preceding_count = MESSAGES_PER_PAGE
    for parameter, count in PRECEDING_COUNT_BY_PARAMETER.items():
        message_id = query_params.get(parameter, "")[:MAX_ID_DIGITS]
        if message_id.isdecimal() and (message := messages.filter(pk=message_id).first()):
            anchor = message
            preceding_count = count
    following_count = MESSAGES_PER_PAGE - preceding_count

    # Each list has one extra message if there is another page in its direction.
    earlier = messages.before(anchor) if anchor else messages
    preceding = list(earlier.reverse()[: preceding_count + 1])
    following = [anchor, *messages.after(anchor)[:following_count]] if anchor else []
    return MessagePage(
        messages=[*reversed(preceding[:preceding_count]), *following[:following_count]],
        has_earlier=len(preceding) > preceding_count,
        next_message=following[following_count] if len(following) > following_count else None,
    )


def prefetch_quotes() -> Prefetch[Any]:
    """Prefetch the latest MAX_QUOTES `Evidence` rows of each memory or candidate into `quotes`."""
    return Prefetch("evidence", _select_latest_quotes(Evidence.objects.all()), to_attr="quotes")


def get_earlier_quotes(memory: Memory) -> QuerySet[Evidence]:
    """Return the latest MAX_QUOTES `Evidence` rows of the earlier versions of `memory`."""
    return _select_latest_quotes(memory.get_earlier_evidence())


def _select_latest_quotes(evidence: QuerySet[Evidence]) -> QuerySet[Evidence]:
    evidence = evidence.select_related("message__conversation", "message__author", "line__entry")
    return evidence.order_by("-day", "-pk")[:MAX_QUOTES]


def get_dream_changes(dream: Dream) -> QuerySet[MemoryChange]:
    return dream.changes.filter(undone=False).select_related("memory")
