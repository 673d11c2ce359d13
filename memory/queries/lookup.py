"""Look up items by date or by ref, in chronological order. `memory.recall` searches by relevance."""

import datetime as dt
from collections.abc import Iterable

from django.db.models import Q
from django.utils import timezone

from memory.models import DiaryLine, Message
from memory.queries.audience import Item, Scope
from memory.queries.formatting import format_diary_line, format_memory, format_message
from memory.queries.staleness import StaleMark, get_stale_marks

MAX_NEIGHBORS_PER_SIDE = 10
# More than any budget holds, so that truncation happens in `format_items`, where callers can detect it.
MAX_ITEMS = 800


def get_items_for_days(scope: Scope, first_day: dt.date, last_day: dt.date) -> list[Item]:
    """Return the diary lines of the inclusive range, then its messages that the diary does not cover."""
    lines = scope.get_diary_lines().filter(entry__day__range=(first_day, last_day)).select_related("entry")
    messages = scope.get_messages().sent_between(first_day, last_day)
    uncovered_messages = messages.exclude(diary_status=Message.DiaryStatus.WRITTEN)
    return [*lines.order_by("entry__day", "pk")[:MAX_ITEMS], *uncovered_messages.chronological()[:MAX_ITEMS]]


def get_item_context(scope: Scope, ref: str) -> list[Item]:
    """Return the item with `ref` and the related items in `scope`.

    A message comes with its neighbors, a diary line with its source messages, and a memory with its
    previous and next versions and its source messages.
    """
    item = scope.get_item(ref)
    messages = scope.get_messages().chronological()
    if isinstance(item, Message):
        conversation_messages = messages.filter(conversation=item.conversation_id)
        previous_messages = conversation_messages.before(item).reverse()[:MAX_NEIGHBORS_PER_SIDE]
        next_messages = conversation_messages.after(item)[:MAX_NEIGHBORS_PER_SIDE]
        return [*reversed(previous_messages), item, *next_messages]
    if isinstance(item, DiaryLine):
        return [item, *messages.filter(lines=item)[:MAX_ITEMS]]
    versions = scope.get_memories().filter(Q(replaced_by=item) | Q(pk=item.replaced_by_id))
    return [item, *versions, *messages.filter(evidence__memory=item)[:MAX_ITEMS]]


def format_items(items: Iterable[Item], scope: Scope, budget: int) -> dict[Item, str]:
    """Map each item to its prompt line, stopping at the first that would exceed `budget` characters in total."""
    items = list(items)
    marks = get_stale_marks(items, timezone.localdate(), scope)
    lines: dict[Item, str] = {}
    remaining_budget = budget
    for item in items:
        line = _format_item(item, marks.get(item.ref))
        if len(line) > remaining_budget:
            break
        lines[item] = line
        remaining_budget -= len(line)
    return lines


def _format_item(item: Item, mark: StaleMark | None) -> str:
    if isinstance(item, Message):
        return format_message(item, mark=mark)
    if isinstance(item, DiaryLine):
        return format_diary_line(item, mark)
    return format_memory(item, mark)
