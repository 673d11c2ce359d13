"""Keep chunks and keywords consistent with the stored messages, diary lines and memories."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet

from memory.index import keywords
from memory.index.chunking import build_chunks
from memory.models import Chunk, DiaryLine, Memory, Message, Vector
from memory.queries.audience import OWNER_SCOPE, Item
from memory.utils.iterables import BATCH_SIZE, split_batches

CHUNK_FIELD_BY_MODEL = {Message: "message_id", DiaryLine: "line_id", Memory: "memory_id"}

_get_chunk_identity = attrgetter("digest", "start", "scope_id", "author_id", "timestamp", "is_question")


class _ChunkDiff(NamedTuple):
    """An item's stored chunks, and the unsaved chunks that its current state yields."""

    item: Item
    stored: list[Chunk]
    expected: list[Chunk]

    def has_changes(self) -> bool:
        return list(map(_get_chunk_identity, self.stored)) != list(map(_get_chunk_identity, self.expected))


def index_items(items: Iterable[Item]) -> None:
    """Update the chunks and keywords of saved `items`. Their vectors are computed in the background."""
    for batch in split_batches(items, BATCH_SIZE):
        with transaction.atomic(savepoint=False):
            _replace_chunks([diff for diff in _diff_chunks(batch) if diff.has_changes()])


def rebuild_index() -> Iterator[int]:
    """Recompute all chunks and keywords, and replace those that differ. Yield each batch's item count."""
    keywords.repair_index()
    for queryset in get_indexable_querysets():
        for item_ids in split_batches(list(queryset.values_list("pk", flat=True)), BATCH_SIZE):
            # Compared outside a transaction, because the bot needs the write lock meanwhile.
            if stale_ids := _find_stale_item_ids(list(queryset.filter(pk__in=item_ids))):
                with keywords.suspend_secure_delete():
                    _replace_chunks(_diff_chunks(list(queryset.filter(pk__in=stale_ids))))
            yield len(item_ids)
    keywords.optimize_index()


def get_indexable_querysets() -> tuple[QuerySet[Message], QuerySet[DiaryLine], QuerySet[Memory]]:
    return (
        OWNER_SCOPE.get_messages(),
        OWNER_SCOPE.get_diary_lines().select_related("entry"),
        OWNER_SCOPE.get_memories(),
    )


def _diff_chunks(items: list[Item]) -> list[_ChunkDiff]:
    """Return one diff per distinct item."""
    stored_chunks = defaultdict(list)
    for model, field in CHUNK_FIELD_BY_MODEL.items():
        if item_ids := [item.pk for item in items if isinstance(item, model)]:
            for chunk in Chunk.objects.filter(**{f"{field}__in": item_ids}).order_by("pk"):
                stored_chunks[model, getattr(chunk, field)].append(chunk)
    return [
        _ChunkDiff(item, stored_chunks[type(item), item.pk], list(build_chunks(item)))
        for item in dict.fromkeys(items)
    ]


def _find_stale_item_ids(items: list[Item]) -> list[int]:
    """Return the ids of the items whose stored chunks or keywords differ from recomputed ones."""
    diffs = _diff_chunks(items)
    stored_tokens = keywords.get_stored_tokens(chunk for diff in diffs for chunk in diff.stored)
    return [
        diff.item.pk
        for diff in diffs
        if diff.has_changes()
        or list(map(stored_tokens.get, diff.stored)) != list(map(keywords.tokenize_chunk, diff.expected))
    ]


def _replace_chunks(diffs: list[_ChunkDiff]) -> None:
    new_chunks = Chunk.objects.bulk_create(chunk for diff in diffs for chunk in diff.expected)
    keywords.insert_keywords(new_chunks)
    if old_chunks := [chunk for diff in diffs for chunk in diff.stored]:
        _copy_vectors(old_chunks, new_chunks)
        Chunk.objects.filter(pk__in=[chunk.pk for chunk in old_chunks]).delete()


def _copy_vectors(old_chunks: list[Chunk], new_chunks: list[Chunk]) -> None:
    """Give each new chunk the vectors, one per space, of an old chunk with the same digest."""
    digest_by_chunk_id = {chunk.pk: chunk.digest for chunk in old_chunks}
    vectors_by_digest: dict[int, dict[int, Vector]] = defaultdict(dict)
    for vector in Vector.objects.filter(chunk__in=digest_by_chunk_id):
        vectors_by_digest[digest_by_chunk_id[vector.chunk_id]][vector.space_id] = vector
    Vector.objects.bulk_create(
        Vector(chunk=chunk, space_id=space_id, sign_bits=vector.sign_bits, values=vector.values)
        for chunk in new_chunks
        for space_id, vector in vectors_by_digest[chunk.digest].items()
    )
