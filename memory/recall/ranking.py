"""Select candidate chunks and score them. A score is a sum of components, weighted by weights.py.

A "summary" is a diary line or a memory. `windows` is a matrix with one column per candidate: its
context window, as the rows at WINDOW_OFFSETS, with -1 where there is no visible chunk.
"""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from memory.embedding.types import Vectors
from memory.models import Chunk, Person
from memory.recall import weights
from memory.recall.chunk_cache import ChunkCache, Mask, Rows, Scores
from memory.recall.filters import build_date_mask, build_membership_mask
from memory.recall.matching import KeywordSearch, VectorSearch, select_top_rows
from memory.recall.query_parser import ParsedQuery

# The keys are documented: they become the keys of `Hit.reasons`.
ScoreComponents = dict[str, Scores]

KEYWORD_CANDIDATE_COUNT = 100
VECTOR_CANDIDATE_COUNT = 300
DATE_ONLY_CANDIDATE_COUNT = 500
# Each boosted group adds its own candidates: the keyword and vector counts, divided by this.
BOOSTED_GROUP_DIVISOR = 4
# A group with a larger share of the visible chunks is skipped: its top rows are already candidates.
MAX_BOOSTED_GROUP_RATIO = 0.75
# The neighbors of this many top candidates, at these offsets, are candidates too.
EXPANDED_CANDIDATE_COUNT = 40
EXPANSION_OFFSETS = [-2, -1, 1, 2, 3]

# The context window of a chunk, nearest first: 0, -1, 1, -2, 2, ... 8.
WINDOW_OFFSETS = [0, *(offset for distance in range(1, 9) for offset in (-distance, distance))]
# Indexes into WINDOW_OFFSETS.
PREVIOUS_INDEX = WINDOW_OFFSETS.index(-1)
NEXT_INDEX = WINDOW_OFFSETS.index(1)
THIRD_PREVIOUS_INDEX = WINDOW_OFFSETS.index(-3)
SELF_AND_PRECEDING_INDEXES = [WINDOW_OFFSETS.index(offset) for offset in (0, -1, -2, -3, -4)]
INNER_WINDOW_SLICE = slice(WINDOW_OFFSETS.index(3) + 1)

# A chunk that scores this far below the top score is dropped.
MAX_SCORE_GAP = 17.0
# Up to this many chunks with the same words may be versions of one fact; the rest are penalized as duplicates.
MAX_VERSION_COUNT = 3
# Within this gap from the top score, the later version is preferred.
MAX_NEAR_TIE_GAP = 3.0
# A match below both thresholds is noise.
MIN_MATCHED_WEIGHT = 0.3
MIN_COSINE = 0.15
# Above this ratio of mentions to the person's own messages, a name is a form of address and not a subject.
MAX_MENTION_RATIO = 0.2
# An event is often reported some days after it happened.
DATE_GRACE_PERIOD = dt.timedelta(days=7)
RECENCY_SCALE_SECONDS = 91 * 24 * 3600

# Lengths in characters.
LINE_LENGTH = 25
MIN_INFORMATIVE_QUESTION_LENGTH = 40  # A shorter question contains no answer.
MAX_REWARDED_LENGTH = 60  # for a date-only query

# Session sizes. The short-session boost falls from its maximum at MIN to zero at LONG.
MIN_SESSION_CHUNKS = 2
SHORT_SESSION_CHUNKS = 8
LONG_SESSION_CHUNKS = 30


@dataclass(frozen=True)
class Ranking:
    """Parallel arrays, in descending order of score."""

    rows: Rows
    scores: Scores
    components: ScoreComponents

    def find_near_ties(self) -> list[int]:
        """Return the top row and its near ties, except those with a worse date, person or source match."""
        components = self.components
        boosts = (components["date"] + components["person"] + components["source"])[:MAX_VERSION_COUNT]
        has_close_score = self.scores[:MAX_VERSION_COUNT] >= self.scores[:1] - MAX_NEAR_TIE_GAP
        has_close_boost = boosts >= boosts[:1] - weights.SUMMARY_BOOST
        return list(self.rows[:MAX_VERSION_COUNT][has_close_score & has_close_boost])

    def get_reasons(self, row: int) -> dict[str, float]:
        """Return the nonzero score components of `row`, rounded to two decimals."""
        values = self._rounded_components[(self.rows == row).argmax()].tolist()
        return {name: value for name, value in zip(self.components, values, strict=True) if value}

    @cached_property
    def _rounded_components(self) -> Scores:
        return np.stack([*self.components.values()], axis=1, dtype=float).round(2)


class Ranker:
    """Ranks the visible chunks for one query. The constructor does the work that needs no query vector."""

    def __init__(self, cache: ChunkCache, visible: Mask, query: ParsedQuery) -> None:
        self.cache = cache
        self.visible = visible
        self.query = query
        self.keyword_search = KeywordSearch(cache, visible, query)
        self.vector_search: VectorSearch | None = None
        # The boosted groups, as masks indexed by row.
        self.is_summary = visible & (cache["source"] != Chunk.Source.MESSAGE.value)
        self.involves_owner = self.is_summary | (visible & _build_owner_session_mask(cache))
        self.is_in_short_session = visible & (cache.timeline.session_sizes <= SHORT_SESSION_CHUNKS)
        self.matches_person = self._build_person_mask()
        self.matches_date = self.keyword_search.mentions_day
        for period in query.periods:
            self.matches_date |= visible & build_date_mask(
                cache["timestamp"], period.first_day, period.last_day
            )

    def rank_chunks(self, query_vector: Vectors | None, now: dt.datetime) -> Ranking:
        """Score and sort the candidates. If `query_vector` is None, match by keyword only."""
        self.vector_search = None if query_vector is None else VectorSearch(self.cache, query_vector)
        rows, components = self._match_periods() if self.query.is_date_only else self._match_subject()
        components |= {
            "date": self._score_date(rows),
            "person": self._score_person(rows),
            "source": self._score_source(rows),
            "recency": self._score_recency(rows, now),
        }
        components["form"] += self._score_session_size(rows)
        components["form"] -= self._compute_duplicate_penalty(rows, _sum_components(components))
        scores = _sum_components(components)
        order = np.lexsort((-rows, -scores))
        order = order[scores[order] > scores.max(initial=0) - MAX_SCORE_GAP]
        return Ranking(
            rows[order], scores[order], {name: values[order] for name, values in components.items()}
        )

    def _build_person_mask(self) -> Mask:
        """Return a mask of the chunks written by, or mentioning, a person that the query names."""
        is_by_person = self.keyword_search.is_by_person
        mentions_person = self.keyword_search.mentions_person
        mention_count = np.count_nonzero(mentions_person & ~self.is_summary)
        is_form_of_address = mention_count > MAX_MENTION_RATIO * np.count_nonzero(is_by_person)
        return is_by_person | (mentions_person & self.is_summary if is_form_of_address else mentions_person)

    def _match_periods(self) -> tuple[Rows, ScoreComponents]:
        """Return the candidates for a date-only query, preferring summaries and then longer messages."""
        rows = np.flatnonzero(self.matches_date)
        form_scores = np.log(self.cache["length"][rows].clip(max=MAX_REWARDED_LENGTH))
        form_scores += weights.DATE_ONLY_SUMMARY_BOOST * self.is_summary[rows]
        estimated_scores = (
            form_scores + self._score_source(rows) + self._score_session_size(rows) + self._score_person(rows)
        )
        top_indexes = select_top_rows(estimated_scores, np.arange(len(rows)), DATE_ONLY_CANDIDATE_COUNT)
        return rows[top_indexes], {"form": form_scores[top_indexes]}

    def _match_subject(self) -> tuple[Rows, ScoreComponents]:
        """Return the candidates within three chunks of a significant match, and their match components."""
        rows = self._find_candidate_rows()
        bm25_scores, cosines = self._compute_match_scores(rows)
        windows = self.cache.timeline.get_neighbors(rows, WINDOW_OFFSETS)
        windows[~self.visible[windows]] = -1
        chunk_coverage, neighbor_coverage = self._score_coverage(windows)
        cosine_scores = weights.COSINE_WEIGHT * cosines
        has_vector = (
            self.vector_search.has_vector[rows] if self.vector_search else np.zeros(len(rows), np.bool_)
        )
        components = {
            "keyword": weights.BM25_WEIGHT * bm25_scores + chunk_coverage + cosine_scores * ~has_vector,
            "meaning": cosine_scores * has_vector,
            "context": neighbor_coverage + self._score_context(windows, bm25_scores, cosines),
            "form": self._score_form(windows),
        }
        is_significant = self._build_significance_mask(rows)
        is_relevant = self._gather_window_values(windows[INNER_WINDOW_SLICE], is_significant).any(axis=0)
        return rows[is_relevant], {name: values[is_relevant] for name, values in components.items()}

    def _find_candidate_rows(self) -> Rows:
        """Return the top rows overall and of each boosted group, and the neighbors of the best of those."""
        boosted_groups = [
            self.matches_date,
            self.matches_person,
            self.involves_owner,
            self.is_summary,
            self.is_in_short_session,
        ]
        max_group_size = MAX_BOOSTED_GROUP_RATIO * np.count_nonzero(self.visible)
        results = self._search_group(self.visible)
        for group in boosted_groups:
            if 0 < np.count_nonzero(group) < max_group_size:
                results += self._search_group(group, BOOSTED_GROUP_DIVISOR)
        rows = np.unique(np.concatenate(results))
        boosts = self._score_date(rows) + self._score_source(rows) + self._score_session_size(rows)
        bm25_scores, cosines = self._compute_match_scores(rows)
        estimated_scores = weights.COSINE_WEIGHT * (bm25_scores + cosines) + boosts
        top_rows = select_top_rows(estimated_scores, rows, EXPANDED_CANDIDATE_COUNT)
        neighbors = self.cache.timeline.get_neighbors(top_rows, EXPANSION_OFFSETS).ravel()
        return np.union1d(rows, neighbors[(neighbors >= 0) & self.visible[neighbors]])

    def _search_group(self, group: Mask, divisor: int = 1) -> list[Rows]:
        """Return the candidate rows of `group` from each available retriever."""
        results = [self.keyword_search.find_candidate_rows(group, KEYWORD_CANDIDATE_COUNT // divisor)]
        if self.vector_search:
            results.append(self.vector_search.find_candidate_rows(group, VECTOR_CANDIDATE_COUNT // divisor))
        return results

    def _compute_match_scores(self, rows: Rows) -> tuple[Scores, Scores]:
        """Return the BM25 scores and the cosines of `rows`, each scaled to a maximum of 1.

        The BM25 score substitutes for the cosine where the query or the chunk has no vector.
        """
        bm25_scores = _normalize_scores(self.keyword_search.scores[rows])
        if not self.vector_search:
            return bm25_scores, bm25_scores
        cosines = _normalize_scores(self.vector_search.compute_cosines(rows))
        return bm25_scores, np.where(self.vector_search.has_vector[rows], cosines, bm25_scores)

    def _build_significance_mask(self, rows: Rows) -> Mask:
        """Return which of `rows` match the query's date, or reach MIN_MATCHED_WEIGHT or MIN_COSINE."""
        mask = (self.keyword_search.matched_weights[rows] >= MIN_MATCHED_WEIGHT) | self.matches_date[rows]
        if self.vector_search:
            mask |= self.vector_search.compute_cosines(rows) >= MIN_COSINE
        return mask

    def _score_coverage(self, windows: Rows) -> tuple[Scores, Scores]:
        """Return the term coverage score of each candidate alone, and the amount that its neighbors add."""
        coverage = self.keyword_search.compute_coverage(windows[: max(weights.COVERAGE_WEIGHTS)])
        chunk_scores = sum(weights.COVERAGE_WEIGHTS.values()) * coverage[0]
        window_scores = sum(weight * coverage[size - 1] for size, weight in weights.COVERAGE_WEIGHTS.items())
        return chunk_scores, window_scores - chunk_scores

    def _score_context(self, windows: Rows, bm25_scores: Scores, cosines: Scores) -> Scores:
        """Score the matches in each candidate's context window."""
        # Squared, so that one strong match outweighs several weak ones.
        strengths = self._gather_window_values(windows, ((bm25_scores + cosines) / 2) ** 2)
        follows_question = self.cache["is_question"][windows[PREVIOUS_INDEX]]
        scores: Scores = (
            weights.PRECEDING_QUESTION_WEIGHT * strengths[PREVIOUS_INDEX] * follows_question
            + weights.PRECEDING_MATCH_WEIGHT * strengths[SELF_AND_PRECEDING_INDEXES].max(axis=0)
            + weights.NEARBY_MATCH_WEIGHT * strengths.max(axis=0)
            + weights.REPLY_COSINE_WEIGHT * self._gather_window_values(windows, cosines)[NEXT_INDEX]
        )
        return scores

    def _score_form(self, windows: Rows) -> Scores:
        """Return the query-independent prior that each candidate states a fact."""
        rows = windows[0]
        lengths = self.cache["length"][rows]
        start_boosts = weights.SESSION_START_BOOST * (windows[THIRD_PREVIOUS_INDEX] < 0)
        scores: Scores = start_boosts - weights.LENGTH_PENALTY * np.log1p(lengths / LINE_LENGTH)
        scores -= self.cache["is_question"][rows] * np.where(
            lengths < MIN_INFORMATIVE_QUESTION_LENGTH,
            weights.SHORT_QUESTION_PENALTY,
            weights.QUESTION_PENALTY,
        )
        if self.vector_search:
            adjacent_rows = windows[[PREVIOUS_INDEX, NEXT_INDEX]]
            similarities = self.vector_search.compute_sign_similarity(rows, adjacent_rows).sum(axis=0)
            scores -= weights.NEIGHBOR_SIMILARITY_PENALTY * similarities
            scores -= weights.TYPICALITY_PENALTY * self.vector_search.compute_typicality(rows, self.visible)
        return scores

    def _score_session_size(self, rows: Rows) -> Scores:
        sizes = self.cache.timeline.session_sizes[rows].clip(MIN_SESSION_CHUNKS, LONG_SESSION_CHUNKS)
        scores: Scores = weights.SHORT_SESSION_BOOST * np.log(LONG_SESSION_CHUNKS / sizes)
        return scores

    def _score_person(self, rows: Rows) -> Scores:
        return weights.PERSON_BOOST * self.matches_person[rows]

    def _score_source(self, rows: Rows) -> Scores:
        owner_idf = self._compute_group_idf(self.involves_owner, *weights.OWNER_SESSION_IDF_BOUNDS)
        scores: Scores = owner_idf * self.involves_owner[rows] + weights.SUMMARY_BOOST * self.is_summary[rows]
        return scores

    def _score_date(self, rows: Rows) -> Scores:
        """Boost the rows in a period of the query, and less so those up to DATE_GRACE_PERIOD after it."""
        is_within_grace = np.zeros(len(rows), np.bool_)
        for period in self.query.periods:
            is_within_grace |= build_date_mask(
                self.cache["timestamp"][rows], period.first_day, period.last_day + DATE_GRACE_PERIOD
            )
        # A memory matches any period: it applies to its whole lifespan, not to the day of its creation.
        is_in_period = self.matches_date[rows] | (self.cache["source"][rows] == Chunk.Source.MEMORY.value)
        row_weights = np.where(
            is_in_period, weights.IN_PERIOD_WEIGHT, weights.GRACE_PERIOD_WEIGHT * is_within_grace
        )
        return self._compute_group_idf(self.matches_date, *weights.PERIOD_IDF_BOUNDS) * row_weights

    def _score_recency(self, rows: Rows, now: dt.datetime) -> Scores:
        ages = abs(now.timestamp() - self.cache["timestamp"][rows])
        scores: Scores = weights.RECENCY_WEIGHT / (1 + ages / RECENCY_SCALE_SECONDS)
        return scores

    def _compute_duplicate_penalty(self, rows: Rows, scores: Scores) -> Scores:
        """Penalize the messages ranked below MAX_VERSION_COUNT among the rows that match the same words."""
        ranks = self.keyword_search.rank_duplicates(rows, scores)
        is_message = ~self.is_summary[rows]
        penalties: Scores = (
            weights.DUPLICATE_PENALTY * np.log((ranks / MAX_VERSION_COUNT).clip(1)) * is_message
        )
        return penalties

    def _compute_group_idf(self, group: Mask, min_idf: float, max_idf: float) -> float:
        """Return log(visible chunks / chunks in `group`), clipped to the bounds, or 0 if `group` is empty."""
        group_size = np.count_nonzero(group)
        if not group_size:
            return 0
        return float(np.log(np.count_nonzero(self.visible) / group_size).clip(min_idf, max_idf))

    def _gather_window_values(self, windows: Rows, values: np.ndarray) -> np.ndarray:
        """Replace each row in `windows` with its entry in the per-candidate `values`, or 0 if it has none."""
        value_by_row = np.zeros(len(self.cache) + 1, values.dtype)  # The extra element is row -1.
        value_by_row[windows[0]] = values
        return value_by_row.take(windows)


def _sum_components(components: ScoreComponents) -> Scores:
    scores: Scores = np.sum([*components.values()], axis=0)
    return scores


def _normalize_scores(scores: Scores) -> Scores:
    """Clip negative scores to 0, and scale the maximum to 1."""
    normalized_scores: Scores = scores.clip(0) / (scores.max(initial=0) or 1)
    return normalized_scores


def _build_owner_session_mask(cache: ChunkCache) -> Mask:
    """Return a mask of the chunks in sessions in which the owner wrote.

    The bot records whole servers, but most queries are about these sessions.
    """
    is_by_owner = np.zeros(len(cache), np.bool_)
    for owner_id in Person.objects.filter(role=Person.Role.OWNER).values_list("pk", flat=True):
        is_by_owner |= cache["author_id"] == owner_id
    session_ids = cache.timeline.session_ids
    return build_membership_mask(session_ids, session_ids[is_by_owner])
