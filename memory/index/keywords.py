"""The FTS5 keyword index. It stores hashes of terms, because FTS5's page headers can retain a deleted term."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from django.db import connection, transaction
from django.db.models.expressions import RawSQL

from memory.models import Chunk, Keywords
from memory.nlp.date_parser import build_day_terms, find_periods
from memory.nlp.tokenizer import extract_index_terms
from memory.utils.text import normalize_unicode


@lru_cache(maxsize=20_000)
def _hash_term(term: str) -> str:
    return f"{zlib.crc32(term.encode()):x}"


def tokenize_chunk(chunk: Chunk) -> str:
    """Return the space-separated hashes of the chunk's terms and of the days that its text refers to."""
    periods = list(find_periods(normalize_unicode(chunk.text), chunk.item.day))
    return " ".join(map(_hash_term, extract_index_terms(chunk.text) + build_day_terms(periods)))


def insert_keywords(chunks: Iterable[Chunk]) -> None:
    rows = [(chunk.pk, tokenize_chunk(chunk)) for chunk in chunks]
    with connection.cursor() as cursor:
        cursor.executemany("INSERT INTO memory_keywords(rowid, terms) VALUES (%s, %s)", rows)


def get_stored_tokens(chunks: Iterable[Chunk]) -> dict[Chunk, str]:
    """Return the stored result of `tokenize_chunk` for each chunk that has one."""
    chunk_by_id = {chunk.pk: chunk for chunk in chunks}
    rows = Keywords.objects.filter(pk__in=chunk_by_id).values_list("pk", "terms")
    return {chunk_by_id[chunk_id]: tokens for chunk_id, tokens in rows}


@contextmanager
def suspend_secure_delete() -> Iterator[None]:
    """Open a transaction in which deleted keywords remain in the file until `optimize_index` runs.

    A secure delete takes at least 0.4 ms per row, whereas optimizing a million rows takes a second.
    """
    with transaction.atomic():
        _execute_fts_command("secure-delete", 0)
        yield
        _execute_fts_command("secure-delete", 1)


def optimize_index() -> None:
    """Rewrite the inverted index as one segment, which removes deleted keywords from the file."""
    _execute_fts_command("optimize")


def repair_index() -> None:
    """Rebuild the inverted index if it fails the integrity check. The check takes no write lock."""
    with connection.cursor() as cursor:
        if cursor.execute("PRAGMA integrity_check(memory_keywords)").fetchall() != [("ok",)]:
            _execute_fts_command("rebuild")


def get_occurrences(term: str) -> str:
    """Return one chunk id per occurrence of `term`, ascending and comma-separated, which numpy parses fastest."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT group_concat(doc) FROM memory_occurrences WHERE term = %s", [_hash_term(term)])
        return cursor.fetchone()[0] or ""


def find_message_ids(term: str) -> set[int]:
    chunk_ids = RawSQL("SELECT doc FROM memory_occurrences WHERE term = %s", [_hash_term(term)])
    return set(
        Chunk.objects.filter(pk__in=chunk_ids, message__isnull=False).values_list("message", flat=True)
    )


def _execute_fts_command(command: str, value: int | None = None) -> None:
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO memory_keywords(memory_keywords, rank) VALUES (%s, %s)", [command, value])
