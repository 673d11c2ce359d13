"""In-memory arrays of the chunk metadata that filtering and ranking read: about 130 bytes per chunk.

A "row" is an index into these arrays, and row -1 means "no chunk".
A "session" is a run of messages in one conversation with no gap over MAX_SESSION_GAP_SECONDS.
"""

import math
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from django.db import connection
from numpy.typing import NDArray

from memory.models import Chunk, VectorSpace

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
Scores = NDArray[np.floating[Any]]

# The cached columns of the memory_chunk table.
CHUNK_DTYPE = np.dtype(
    [
        ("id", "i8"),
        ("source", "i1"),
        ("scope_id", "i4"),
        ("author_id", "i4"),
        ("timestamp", "i8"),
        ("length", "i2"),
        ("is_question", "?"),
    ]
)
MAX_SESSION_GAP_SECONDS = 30 * 60


@dataclass(frozen=True)
class Timeline:
    """The chunks sorted by conversation, then by timestamp, and divided into sessions."""

    rows: Rows  # indexed by position
    positions: Rows  # indexed by row
    session_ids: NDArray[np.int32]  # indexed by row

    @cached_property
    def session_sizes(self) -> NDArray[np.int32]:
        """The number of chunks in each row's session."""
        return np.bincount(self.session_ids).astype(np.int32).take(self.session_ids)

    def get_neighbors(self, rows: Rows, offsets: list[int]) -> Rows:
        """Return a matrix whose [i, j] is the row at `offsets[i]` from `rows[j]`, or -1 outside its session."""
        positions = self.positions[rows] + np.array(offsets)[:, None]
        neighbors = self.rows.take(positions, mode="clip")
        is_in_bounds = self.positions[neighbors] == positions
        is_same_session = self.session_ids[neighbors] == self.session_ids[rows]
        return np.where(is_in_bounds & is_same_session, neighbors, -1)


@dataclass(frozen=True)
class ChunkCache:
    """An immutable snapshot of the index, which threads can share without a lock."""

    columns: dict[str, NDArray[Any]]
    timeline: Timeline
    vector_ids: NDArray[np.int64]  # 0 for a chunk that has no vector yet
    sign_bits: NDArray[np.uint64]  # shape: (one word per 64 dimensions, chunk count)
    last_chunk_id: int = 0
    last_vector_id: int = 0

    def __len__(self) -> int:
        return len(self.vector_ids)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.columns[column]

    @cached_property
    def _row_by_id(self) -> NDArray[np.int32]:
        # Ids above `last_chunk_id` are clipped to the final element, which stays -1.
        rows = np.full(self.last_chunk_id + 2, -1, np.int32)
        rows[self["id"]] = np.arange(len(self))
        return rows

    def get_rows(self, chunk_ids: NDArray[np.int64]) -> Rows:
        """Return the row of each of `chunk_ids`, or -1 for a chunk that is not cached."""
        return self._row_by_id.take(chunk_ids, mode="clip").astype(np.intp)


_cache_lock = threading.Lock()
# Holds at most one entry, keyed by database path and vector space id.
_latest_cache: dict[tuple[str, int | None], ChunkCache] = {}


def get_chunk_cache(space: VectorSpace | None) -> ChunkCache:
    """Return a cache that matches the database, reading only what changed since the previous call."""
    key = str(connection.settings_dict["NAME"]), space.pk if space else None
    with _cache_lock, connection.cursor() as cursor:
        cursor.execute(
            "SELECT (SELECT count(*) FROM memory_chunk),"
            " coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'memory_chunk'), 0),"
            " coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'memory_vector'), 0)"
        )
        chunk_count, last_chunk_id, last_vector_id = cursor.fetchone()
        cache = _latest_cache.get(key)
        # The id sequences decrease when a backup is restored.
        if cache is None or cache.last_chunk_id > last_chunk_id or cache.last_vector_id > last_vector_id:
            cache = _create_empty_cache(space)
        if (len(cache), cache.last_chunk_id) != (chunk_count, last_chunk_id):
            cache = _refresh_chunks(cache, chunk_count, last_chunk_id)
        if space and cache.last_vector_id != last_vector_id:
            cache = _refresh_vectors(cache, space, last_vector_id)
        _latest_cache.clear()
        _latest_cache[key] = cache
        return cache


def parse_ids(text: str) -> NDArray[np.int64]:
    """Parse comma-separated integers, as SQLite's group_concat returns them."""
    return np.fromstring(text, np.int64, sep=",")


def _fetch_array(sql: str, params: list[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return np.fromiter(cursor.cursor, dtype)


def _create_empty_cache(space: VectorSpace | None) -> ChunkCache:
    word_count = math.ceil(space.dimensions / 64) if space else 0
    no_rows = np.empty(0, np.intp)
    return ChunkCache(
        columns={name: np.empty(0, CHUNK_DTYPE[name]) for name in CHUNK_DTYPE.names or ()},
        timeline=Timeline(rows=no_rows, positions=no_rows, session_ids=np.empty(0, np.int32)),
        vector_ids=np.empty(0, np.int64),
        sign_bits=np.empty((word_count, 0), np.uint64),
    )


def _refresh_chunks(cache: ChunkCache, chunk_count: int, last_chunk_id: int) -> ChunkCache:
    """Return a copy of `cache` without deleted chunks, and with new chunks up to `last_chunk_id`."""
    sql = f"SELECT {', '.join(cache.columns)} FROM memory_chunk WHERE id > %s AND id <= %s ORDER BY id"
    new_chunks = _fetch_array(sql, [cache.last_chunk_id, last_chunk_id], CHUNK_DTYPE)
    retained: Mask | slice = slice(None)
    sorted_rows = cache.timeline.rows
    has_deletions = len(cache) + len(new_chunks) != chunk_count
    if has_deletions:
        with connection.cursor() as cursor:
            cursor.execute("SELECT coalesce(group_concat(id), '') FROM memory_chunk")
            retained = np.isin(cache["id"], parse_ids(cursor.fetchone()[0]))
        renumbered_rows = np.cumsum(retained) - 1
        sorted_rows = renumbered_rows[sorted_rows[retained[sorted_rows]]]
    columns = {
        name: np.concatenate([values[retained], new_chunks[name]]) for name, values in cache.columns.items()
    }
    new_rows = np.arange(len(sorted_rows), len(sorted_rows) + len(new_chunks))
    return ChunkCache(
        columns=columns,
        timeline=_build_timeline(columns, np.concatenate([sorted_rows, new_rows])),
        vector_ids=np.pad(cache.vector_ids[retained], (0, len(new_chunks))),
        sign_bits=np.pad(cache.sign_bits[:, retained], ((0, 0), (0, len(new_chunks)))),
        last_chunk_id=last_chunk_id,
        last_vector_id=cache.last_vector_id,
    )


def _build_timeline(columns: dict[str, NDArray[Any]], nearly_sorted_rows: Rows) -> Timeline:
    """Sort the rows and number their sessions. The stable sort is fast on `nearly_sorted_rows`."""
    # Diary lines and memories get conversation id 0, in which every chunk is a session of its own.
    is_message = columns["source"] == Chunk.Source.MESSAGE
    conversation_ids = np.where(is_message, columns["scope_id"], 0).astype(np.int64)
    # The timestamp of any year fits in 40 bits.
    sort_keys = (conversation_ids << 40) + columns["timestamp"]
    rows = nearly_sorted_rows[np.argsort(sort_keys[nearly_sorted_rows], kind="stable")]
    follows_gap = np.diff(sort_keys[rows], prepend=0) > MAX_SESSION_GAP_SECONDS
    starts_session = follows_gap | (conversation_ids[rows] == 0)
    positions = np.empty_like(rows)
    positions[rows] = np.arange(len(rows))
    session_ids = np.cumsum(starts_session, dtype=np.int32)[positions]
    return Timeline(rows, positions, session_ids)


def _refresh_vectors(cache: ChunkCache, space: VectorSpace, last_vector_id: int) -> ChunkCache:
    """Return a copy of `cache` with the new vectors of `space` up to `last_vector_id`."""
    word_count = len(cache.sign_bits)
    new_vectors = _fetch_array(
        "SELECT id, chunk_id, sign_bits FROM memory_vector WHERE space_id = %s AND id > %s AND id <= %s",
        [space.pk, cache.last_vector_id, last_vector_id],
        np.dtype([("id", "i8"), ("chunk_id", "i8"), ("sign_bits", f"S{8 * word_count}")]),
    )
    new_vectors = new_vectors[cache.get_rows(new_vectors["chunk_id"]) >= 0]
    rows = cache.get_rows(new_vectors["chunk_id"])
    vector_ids = cache.vector_ids.copy()
    vector_ids[rows] = new_vectors["id"]
    sign_bits = cache.sign_bits.copy()
    sign_bits[:, rows] = new_vectors["sign_bits"].copy().view(np.uint64).reshape(-1, word_count).T
    return replace(cache, vector_ids=vector_ids, sign_bits=sign_bits, last_vector_id=last_vector_id)
