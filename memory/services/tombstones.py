"""Create and match tombstones: hashes that stop forgotten keys and texts from being stored again."""

import datetime as dt
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from memory.models import DiaryLine, Message, Settings, Tombstone
from memory.queries.audience import Item
from memory.utils.text import hash_text, is_word_fragment, normalize_for_matching

# A 16-bit checksum reveals little about the text, yet makes most SHA-256 comparisons unnecessary.
_CHECKSUM_MODULUS = 65521
_CHECKSUM_BASE = 257
# Only a prefix is checksummed. Matching makes one pass per prefix length, however many tombstones exist.
_MAX_PREFIX_LENGTH = 8
# These never change. They distinguish two rows that got one id because the database file was replaced.
_IDENTITY_FIELDS = ("key", "created_at")


def build_line_source_key(message: Message) -> str:
    """Return the key that marks the diary line about `message` as forgotten, so that a rewrite omits it."""
    return f"line:{message.key}"


def build_line_text_key(day: dt.date, text: str) -> str:
    """Return the key that identifies a diary line by its content, as the import of an export does."""
    return f"line:{day}:{text}"


def build_memory_key(text: str) -> str:
    return f"memory:{text}"


def build_revocation_key(tombstone: Tombstone) -> str:
    """Return the key that marks `tombstone` as reverted by a restore. It does not cover a later deletion."""
    return f"revoked:{tombstone.digest}:{tombstone.created_at.isoformat()}"


def build_item_key(item: Item) -> str:
    """Return a key that has a tombstone once `item` is forgotten."""
    if isinstance(item, Message):
        return item.key
    return (
        build_line_text_key(item.day, item.text)
        if isinstance(item, DiaryLine)
        else build_memory_key(item.text)
    )


def iter_row_keys(rows: QuerySet[Any]) -> Iterator[tuple[int, str]]:
    """Yield the id of each of `rows` with a key that identifies it in this installation's backups, even if edited."""
    options = rows.model._meta
    prefix = f"row:{Settings.load().installed_at.isoformat()}:{options.db_table}"
    field_names = {field.name for field in options.fields}
    for values in rows.values_list("pk", *(name for name in _IDENTITY_FIELDS if name in field_names)):
        yield values[0], ":".join([prefix, *map(str, values)])


def create_key_tombstones(keys: Iterable[str]) -> None:
    Tombstone.objects.bulk_create(
        (Tombstone(digest=hash_text(key)) for key in keys if key), ignore_conflicts=True
    )


def create_text_tombstone(text: str) -> None:
    """Create a tombstone that matches any text containing `text`, or renew its `created_at`."""
    normalized_text = normalize_for_matching(text)
    prefix = normalized_text[:_MAX_PREFIX_LENGTH]
    defaults = {
        "length": len(normalized_text),
        "checksum": next(_iter_checksums(prefix, len(prefix))),
        "created_at": timezone.now(),
    }
    Tombstone.objects.update_or_create(digest=hash_text(normalized_text), defaults=defaults)


def get_tombstoned_keys(keys: Iterable[str]) -> set[str]:
    keys_by_digest = {hash_text(key): key for key in keys}
    return {keys_by_digest[digest] for digest in Tombstone.objects.in_bulk(list(keys_by_digest))}


def find_tombstoned_texts(normalized_text: str, tombstones: Iterable[Tombstone]) -> set[str]:
    """Return the substrings that the text tombstones `tombstones` match. For megabytes, unlike `TombstoneMatcher`."""
    import numpy as np  # noqa: PLC0415  # most commands do not need numpy

    code_points = np.frombuffer(normalized_text.encode("utf-32-le", errors="replace"), dtype="<u4")
    checksums = np.zeros(len(code_points), dtype=np.uint32)
    index = _build_index(tombstones)
    texts = set()
    for prefix_length in range(1, max(index, default=0) + 1):
        last_characters = code_points[prefix_length - 1 :]
        checksums = (checksums[: len(last_characters)] * _CHECKSUM_BASE + last_characters) % _CHECKSUM_MODULUS
        tombstones_by_checksum = index.get(prefix_length, {})
        for start in np.flatnonzero(np.isin(checksums, list(tombstones_by_checksum))).tolist():
            for tombstone in tombstones_by_checksum[int(checksums[start])]:
                if tombstone.digest == hash_text(text := normalized_text[start : start + tombstone.length]):
                    texts.add(text)
    return texts


class TombstoneMatcher:
    """Finds forgotten substrings: `text in matcher` is true if `text` contains one.

    An instance loads the tombstones once, on first use.
    """

    @cached_property
    def _index(self) -> dict[int, dict[int, list[Tombstone]]]:
        return _build_index(Tombstone.objects.filter(length__gt=0))

    def __contains__(self, text: str) -> bool:
        return next(self.find_matches(text), None) is not None

    def contains_forgotten_text(self, text: str, sources: Iterable[str]) -> bool:
        """Return whether generated `text` contains forgotten text that is in none of its `sources`."""
        return bool(set(self.find_matches(text)).difference(*map(self.find_matches, sources)))

    def find_matches(self, text: str) -> Iterator[Tombstone]:
        """Yield a tombstone for each occurrence of a forgotten text in `text`."""
        if not self._index:
            return
        normalized_text = normalize_for_matching(text)
        for prefix_length, tombstones_by_checksum in self._index.items():
            for start, checksum in enumerate(_iter_checksums(normalized_text, prefix_length)):
                for tombstone in tombstones_by_checksum.get(checksum, ()):
                    end = start + tombstone.length
                    is_match = tombstone.digest == hash_text(normalized_text[start:end])
                    if is_match and not is_word_fragment(text, start, end):
                        yield tombstone


def _build_index(tombstones: Iterable[Tombstone]) -> dict[int, dict[int, list[Tombstone]]]:
    """Group text tombstones by prefix length, then by checksum."""
    index: dict[int, dict[int, list[Tombstone]]] = {}
    for tombstone in tombstones:
        prefix_length = min(tombstone.length, _MAX_PREFIX_LENGTH)
        index.setdefault(prefix_length, {}).setdefault(tombstone.checksum, []).append(tombstone)
    return index


def _iter_checksums(text: str, window_length: int) -> Iterator[int]:
    """Yield the Rabin-Karp rolling checksum of each substring of `window_length` characters."""
    outgoing_weight = pow(_CHECKSUM_BASE, window_length, _CHECKSUM_MODULUS)
    checksum = 0
    for index, character in enumerate(text):
        checksum = checksum * _CHECKSUM_BASE + ord(character)
        if index >= window_length:
            checksum -= outgoing_weight * ord(text[index - window_length])
        checksum %= _CHECKSUM_MODULUS
        if index >= window_length - 1:
            yield checksum
