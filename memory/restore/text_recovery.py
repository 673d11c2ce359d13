"""Recovers forgotten texts from a database that still holds them. A tombstone has only the hash."""

from collections.abc import Iterator, Sequence

from memory.lineage import lineage
from memory.models import Tombstone
from memory.services.tombstones import find_tombstoned_texts
from memory.utils.iterables import split_batches
from memory.utils.text import normalize_for_matching

VALUES_PER_BATCH = 1000


def recover_texts(tombstones: Sequence[Tombstone]) -> set[str]:
    """Return the normalized text of each of `tombstones` that occurs in a text field of any model."""
    text_tombstones = [tombstone for tombstone in tombstones if tombstone.length]
    texts: set[str] = set()
    if text_tombstones:
        for batch in split_batches(_iter_stored_strings(), VALUES_PER_BATCH):
            # Normalized text has no line break, so no match spans two values.
            texts |= find_tombstoned_texts("\n".join(map(normalize_for_matching, batch)), text_tombstones)
    return texts


def _iter_stored_strings() -> Iterator[str]:
    for node in lineage.nodes.values():
        if fields := [*node.text_fields, *node.replaceable_fields]:
            for row in node.model._default_manager.values_list(*fields).iterator():
                yield from _iter_strings(row)


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(member)
