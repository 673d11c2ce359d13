"""Store and compare vectors. Stored vectors are centered and have unit length."""

import json
import math
from collections.abc import Iterable

import numpy as np
from django.db import connection

from memory.embedding.types import Vectors
from memory.models import VectorSpace


def normalize_vectors(vectors: Vectors) -> Vectors:
    unit_vectors: Vectors = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return unit_vectors


def center_vectors(vectors: Vectors, space: VectorSpace) -> Vectors:
    """Subtract `space.centroid` and normalize, so that unrelated texts score near 0 and sign bits are informative."""
    return normalize_vectors(vectors - np.frombuffer(space.centroid, np.float32))


def pack_bits(bits: np.ndarray) -> bytes:
    """Pack a boolean array into bytes, zero-padded to whole 64-bit words."""
    word_count = math.ceil(len(bits) / 64)
    return np.packbits(bits).tobytes().ljust(word_count * 8, b"\0")


def store_vectors(space: VectorSpace, vectors: Iterable[tuple[int, Vectors]]) -> None:
    """Insert (chunk id, vector) pairs. Skip chunks that have been deleted or already have a vector in `space`."""
    rows = [(space.pk, pack_bits(vector > 0), vector.tobytes(), chunk_id) for chunk_id, vector in vectors]
    with connection.cursor() as cursor:
        cursor.executemany(
            'INSERT OR IGNORE INTO memory_vector(chunk_id, space_id, sign_bits, "values")'
            " SELECT id, %s, %s, %s FROM memory_chunk WHERE id = %s",
            rows,
        )


def delete_other_spaces(space: VectorSpace) -> None:
    """Delete every vector space except `space`, with its vectors."""
    VectorSpace.objects.exclude(pk=space.pk).delete()


def get_vectors_by_digest(space: VectorSpace, digests: Iterable[int]) -> dict[int, Vectors]:
    """Return the stored vector for each of `digests` that has one in `space`."""
    with connection.cursor() as cursor:
        cursor.execute(
            'SELECT requested.value, (SELECT "values" FROM memory_chunk c CROSS JOIN memory_vector'
            " ON chunk_id = c.id AND space_id = %s WHERE digest = requested.value)"
            " FROM json_each(%s) requested",
            [space.pk, json.dumps(list(digests))],
        )
        return {digest: np.frombuffer(values, np.float32) for digest, values in cursor if values}


def compute_similarities(query: Vectors, vector_ids: list[int]) -> Vectors:
    """Return the exact cosine similarity of `query` to each of `vector_ids`, or 0 for an unknown id."""
    with connection.cursor() as cursor:
        cursor.execute(
            'SELECT coalesce((SELECT 1 - vec_distance_cosine("values", %s) FROM memory_vector'
            " WHERE id = requested.value), 0) FROM json_each(%s) requested",
            [query.tobytes(), json.dumps(vector_ids)],
        )
        return np.array([row[0] for row in cursor.fetchall()], np.float32)
