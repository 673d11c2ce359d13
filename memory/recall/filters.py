"""The visibility mask: the chunks that a search may read. Every later stage is limited to them."""

import datetime as dt
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from django.db.models import Q, QuerySet
from django.utils import timezone

from memory.index.sync import CHUNK_FIELD_BY_MODEL
from memory.models import Chunk
from memory.queries.audience import Item, Scope
from memory.recall.chunk_cache import ChunkCache, Mask, Rows
from memory.utils.dates import get_day_start


@dataclass(frozen=True)
class SearchFilters:
    """Hard filters. An empty field filters nothing; `conversations` and `people` match only messages."""

    since: dt.date | None = None
    until: dt.date | None = None  # inclusive
    conversations: Collection[int] = ()
    people: Collection[int] = ()
    sources: Collection[str] = ()  # "message", "diary" or "memory"


def build_visibility_mask(
    cache: ChunkCache, scope: Scope, filters: SearchFilters, exclude: Iterable[Item]
) -> Mask:
    """Return a mask of the chunks that `scope` allows and `filters` match, except those of `exclude`."""
    # The scope_id of a message's chunk is a conversation id; that of any other chunk is an audience id.
    is_message = cache["source"] == Chunk.Source.MESSAGE.value
    mask = np.ones(len(cache), np.bool_)
    if scope.conversation_ids is not None:
        mask &= ~is_message | build_membership_mask(cache["scope_id"], scope.conversation_ids)
    if scope.audience_ids is not None:
        mask &= is_message | build_membership_mask(cache["scope_id"], scope.audience_ids)
    if scope.extended_conversation_ids:
        direct_only_chunks = Chunk.objects.filter(
            message__is_direct_only=True, message__conversation__in=scope.extended_conversation_ids
        )
        mask[_get_chunk_rows(cache, direct_only_chunks)] = False
    if scope.withdrawn_memory_ids:
        mask[_get_chunk_rows(cache, Chunk.objects.filter(memory__in=scope.withdrawn_memory_ids))] = False
    if filters.conversations:
        mask &= is_message & build_membership_mask(cache["scope_id"], filters.conversations)
    if filters.people:
        mask &= build_membership_mask(cache["author_id"], filters.people)
    if filters.sources:
        sources = [Chunk.Source[name.upper()] for name in filters.sources]
        mask &= build_membership_mask(cache["source"], sources)
    if filters.since or filters.until:
        mask &= build_date_mask(
            cache["timestamp"], filters.since or dt.date.min, filters.until or dt.date.max
        )
    mask[_get_item_rows(cache, exclude)] = False
    return mask


def build_membership_mask(values: np.ndarray, members: Collection[int] | np.ndarray) -> Mask:
    """Return `np.isin(values, members)` through a lookup table, which is several times faster for ids."""
    if not len(members):
        return np.zeros(len(values), np.bool_)
    lookup_table = np.zeros(int(values.max(initial=0)) + 1, np.bool_)
    member_ids = members if isinstance(members, np.ndarray) else np.fromiter(members, np.int64)
    lookup_table[member_ids[(member_ids >= 0) & (member_ids < len(lookup_table))]] = True
    return lookup_table.take(values)


def build_date_mask(timestamps: np.ndarray, first_day: dt.date, last_day: dt.date) -> Mask:
    """Return a mask of the `timestamps` from `first_day` through `last_day`, in local time."""
    start = get_day_start(first_day).timestamp()
    # The start of the next day would overflow for date.max.
    end = timezone.make_aware(dt.datetime.combine(last_day, dt.time(23, 59, 59))).timestamp()
    return (timestamps >= int(start)) & (timestamps <= int(end))


def _get_item_rows(cache: ChunkCache, items: Iterable[Item]) -> Rows:
    """Return the rows of every cached chunk of `items`."""
    items = list(items)
    if not items:
        return np.empty(0, np.intp)
    condition = Q()
    for model, field in CHUNK_FIELD_BY_MODEL.items():
        condition |= Q(**{f"{field}__in": [item.pk for item in items if isinstance(item, model)]})
    return _get_chunk_rows(cache, Chunk.objects.filter(condition))


def _get_chunk_rows(cache: ChunkCache, chunks: QuerySet[Chunk]) -> Rows:
    """Return the rows of those `chunks` that are cached."""
    rows = cache.get_rows(np.fromiter(chunks.values_list("pk", flat=True), np.int64))
    return rows[rows >= 0]
