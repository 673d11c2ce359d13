"""The two retrievers: BM25 over keywords, and cosine similarity over embeddings."""

import numpy as np

from memory.embedding.types import Vectors
from memory.index import embedding_client, keywords, vectors
from memory.index.model_files import ModelFile
from memory.models import VectorSpace
from memory.nlp.date_parser import DAY_TERM_PREFIX
from memory.nlp.tokenizer import FRAGMENT_PREFIX
from memory.recall.chunk_cache import ChunkCache, Mask, Rows, Scores, parse_ids
from memory.recall.filters import build_membership_mask
from memory.recall.query_parser import ParsedQuery

MAX_QUERY_TERMS = 64  # Each term takes one bit of a uint64.
BM25_K1 = 0.9  # term frequency saturation
BM25_B = 0.6  # length normalization
# Per requested candidate, how many of the nearest rows by sign bits are rescored with the float query vector.
OVERSAMPLING_FACTOR = 10
# The share of dimensions, those nearest zero in the query vector, whose signs are ignored as noise.
IGNORED_DIMENSION_RATIO = 0.4
# Enough chunks to estimate the centroid of an archive.
CENTROID_SAMPLE_SIZE = 300


def select_top_rows(scores: np.ndarray, rows: Rows, count: int) -> Rows:
    """Return the `count` highest-scoring of `rows`, unordered. `scores[i]` is the score of `rows[i]`."""
    return rows if len(rows) <= count else rows[np.argpartition(scores, -count)[-count:]]


class KeywordSearch:
    """BM25 over the visible chunks. The public arrays are indexed by row.

    FTS5's bm25() is slower, and its statistics would include the chunks that the scope hides.
    """

    def __init__(self, cache: ChunkCache, visible: Mask, query: ParsedQuery) -> None:
        self.scores = np.zeros(len(cache), np.float32)
        self.matched_weights = np.zeros(len(cache), np.float32)  # total query weight of the matched terms
        self.mentions_person = np.zeros(len(cache), np.bool_)  # a person that the query names
        self.mentions_day = np.zeros(len(cache), np.bool_)  # a day that the query names
        self.is_by_person = visible & build_membership_mask(cache["author_id"], query.person_ids)
        self._word_bits = np.zeros(len(cache), np.uint64)  # one bit per matched term, except fragments
        self._postings: list[tuple[Rows, float]] = []  # per term: its rows and its weighted idf

        visible_count = np.count_nonzero(visible)
        authored_count = np.count_nonzero(self.is_by_person)
        average_length = (cache["length"] * visible).sum() / visible_count
        terms_by_weight = sorted(query.term_weights.items(), key=lambda item: -item[1])
        for term_index, (term, weight) in enumerate(terms_by_weight[:MAX_QUERY_TERMS]):
            occurrences = cache.get_rows(parse_ids(keywords.get_occurrences(term)))
            occurrences = occurrences[(occurrences >= 0) & visible[occurrences]]
            rows, term_frequencies = np.unique(occurrences, return_counts=True)
            is_name = term in query.name_terms
            # A person's own messages count as occurrences of the name, so a frequent author has a low idf.
            document_frequency = min(visible_count, len(rows) + is_name * authored_count)
            weighted_idf = weight * _compute_idf(int(document_frequency), int(visible_count))
            length_norm = 1 - BM25_B + BM25_B * cache["length"][rows] / average_length
            self.scores[rows] += weighted_idf * term_frequencies / (term_frequencies + BM25_K1 * length_norm)
            self.matched_weights[rows] += weight
            if term.startswith(DAY_TERM_PREFIX):
                self.mentions_day[rows] = True
            if not term.startswith(FRAGMENT_PREFIX):
                self._word_bits[rows] |= np.uint64(1 << term_index)
                self.mentions_person[rows] |= is_name
            self._postings.append((rows, weighted_idf))
        self._matching_rows = np.flatnonzero(self.matched_weights > 0)

    def find_candidate_rows(self, group: Mask, count: int) -> Rows:
        """Return up to `count` matching rows of `group` with the highest BM25 scores, unordered."""
        rows = self._matching_rows[group[self._matching_rows]]
        return select_top_rows(self.scores[rows], rows, count)

    def compute_coverage(self, windows: Rows) -> Scores:
        """Return a matrix whose [i, j] is the idf-weighted share of query terms in `windows[: i + 1, j]`."""
        covered_idf = np.zeros(windows.shape)
        for rows, weighted_idf in self._postings:
            has_term = np.zeros(len(self.scores) + 1, np.bool_)  # The extra element is row -1.
            has_term[rows] = True
            covered_idf += weighted_idf * np.logical_or.accumulate(has_term[windows])
        total_idf = sum(weighted_idf for _rows, weighted_idf in self._postings)
        return covered_idf / (total_idf or 1)

    def rank_duplicates(self, rows: Rows, scores: Scores) -> Rows:
        """Return each row's 1-based rank by `scores` among the `rows` that match the same set of words.

        A row that matches no whole word has rank 1.
        """
        word_bits = self._word_bits[rows]
        order = np.lexsort((-scores, word_bits))
        ranks = np.argsort(order) - np.searchsorted(word_bits[order], word_bits) + 1
        return np.where(word_bits > 0, ranks, 1)


def _compute_idf(document_frequency: int, document_count: int) -> float:
    return float(np.log(1 + (document_count - document_frequency + 0.5) / (document_frequency + 0.5)))


class PendingQueryVector:
    """The embedding of a query, which the constructor requests in the background."""

    def __init__(self, query: ParsedQuery, model: ModelFile, space: VectorSpace, timeout: float) -> None:
        weight_by_text = {query.history_text: query.history_weight, query.subject: 1}
        weight_by_text.pop("", None)
        texts = [model.query_prefix + text for text in weight_by_text]
        self._space = space
        self._text_weights = np.array([*weight_by_text.values()], np.float32)
        self._wait_for_embeddings = (
            embedding_client.start_embedding(model, texts, timeout) if texts else lambda: None
        )

    def wait_for_vector(self) -> Vectors | None:
        """Return the weighted unit vector, or None if there is no text to embed or embedding failed."""
        embeddings = self._wait_for_embeddings()
        if embeddings is None:
            return None
        return vectors.normalize_vectors(self._text_weights @ vectors.center_vectors(embeddings, self._space))


class VectorSearch:
    """Approximate search on the cached sign bits, with exact cosines from sqlite-vec for the candidates."""

    def __init__(self, cache: ChunkCache, query_vector: Vectors) -> None:
        self.cache = cache
        self.query_vector = query_vector
        self.has_vector = cache.vector_ids > 0
        self._cosines = np.full(len(cache), np.nan, np.float32)  # NaN until computed

        magnitudes = abs(query_vector)
        min_magnitude = np.sort(magnitudes)[int(IGNORED_DIMENSION_RATIO * len(query_vector))]
        dimension_masks = np.frombuffer(vectors.pack_bits(magnitudes >= min_magnitude), np.uint64)
        # XOR with the inverted query signs sets the bits on which a chunk agrees with the query.
        inverted_signs = np.frombuffer(vectors.pack_bits(query_vector <= 0), np.uint64)
        self._equal_sign_counts = np.zeros(len(cache), np.int16)
        for chunk_words, query_word, mask in zip(
            cache.sign_bits, inverted_signs, dimension_masks, strict=True
        ):
            self._equal_sign_counts += np.bitwise_count((chunk_words ^ query_word) & mask)

    def find_candidate_rows(self, group: Mask, count: int) -> Rows:
        """Return the approximate `count` nearest rows of `group`, unordered; more above 100,000 rows."""
        rows = np.flatnonzero(group & self.has_vector)
        # A larger group has more false positives near the true nearest neighbors.
        scaled_count = int(count * max(1, len(rows) / 100_000) ** 0.25)
        shortlist = select_top_rows(self._equal_sign_counts[rows], rows, scaled_count * OVERSAMPLING_FACTOR)
        scores = np.einsum("ij,j->i", self._unpack_sign_bits(shortlist), self.query_vector)
        return select_top_rows(scores, shortlist, scaled_count)

    def compute_cosines(self, rows: Rows) -> Scores:
        """Return the exact cosine of each of `rows` with the query vector. Results are memoized."""
        missing_rows = np.sort(rows[np.isnan(self._cosines[rows])])
        if len(missing_rows):
            vector_ids = self.cache.vector_ids[missing_rows].tolist()
            self._cosines[missing_rows] = vectors.compute_similarities(self.query_vector, vector_ids)
        return self._cosines[rows]

    def compute_sign_similarity(self, rows: Rows, neighbors: Rows) -> Scores:
        """Return a matrix whose [i, j] is the sign similarity, -1 to 1, of `rows[j]` and `neighbors[i, j]`.

        It is 0 where the neighbor is row -1 or either chunk has no vector.
        """
        sign_bits = self.cache.sign_bits
        hamming_distances = np.bitwise_count(sign_bits[:, None, rows] ^ sign_bits[:, neighbors]).sum(axis=0)
        is_comparable = self.has_vector[rows] & self.has_vector[neighbors] & (neighbors >= 0)
        return np.where(is_comparable, 1 - 2 * hamming_distances / len(self.query_vector), 0)

    def compute_typicality(self, rows: Rows, group: Mask) -> Scores:
        """Return the cosine of each row's signs with the centroid of the signs in `group`.

        Return zeros if `group` has fewer than CENTROID_SAMPLE_SIZE vectors, too few for a stable centroid.
        """
        group_rows = np.flatnonzero(group & self.has_vector)
        if len(group_rows) < CENTROID_SAMPLE_SIZE:
            return np.zeros(len(rows))
        sample_bits = self._unpack_sign_bits(group_rows[:: len(group_rows) // CENTROID_SAMPLE_SIZE])
        centroid = vectors.normalize_vectors(sample_bits.mean(axis=0, dtype=np.float32) - 0.5)
        # Equal to (2 * bits - 1) @ centroid, with the bits as signs of ±1.
        dot_products = 2 * np.einsum("ij,j->i", self._unpack_sign_bits(rows), centroid) - centroid.sum()
        return np.where(self.has_vector[rows], dot_products / np.sqrt(len(centroid)), 0)

    def _unpack_sign_bits(self, rows: Rows) -> np.ndarray:
        """Return a matrix of 0 and 1 with the shape (len(rows), dimensions)."""
        packed_bits = self.cache.sign_bits[:, rows].T.copy().view(np.uint8)
        return np.unpackbits(packed_bits, axis=1, count=len(self.query_vector))
