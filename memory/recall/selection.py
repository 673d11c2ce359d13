"""Select the ranked chunks that fit the budget, order them, and add the chunks that explain them."""

import datetime as dt
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from memory.models import Chunk, DiaryLine, Memory, MemoryStatus
from memory.nlp.tokenizer import extract_index_terms
from memory.queries.audience import Item, Scope
from memory.queries.staleness import get_stale_marks
from memory.recall.chunk_cache import ChunkCache, Mask
from memory.recall.context_builder import ContextBuilder, TextSpan
from memory.recall.ranking import Ranking
from memory.recall.span_loader import load_spans

# Within these gaps from the top score, a diary line or a memory in force precedes the messages it summarizes.
MAX_DIARY_SCORE_GAP = 5.5
MAX_MEMORY_SCORE_GAP = 8.0
# This many top hits get their question or answer, and this many top diary lines their cited messages.
TOP_HIT_COUNT = 2
MAX_CITATIONS_PER_LINE = 2
# A chunk up to this length gets its question or answer at any rank, because it says little alone.
MAX_SHORT_CHUNK_LENGTH = 30
# The first hit is expanded to its whole item, if that is no longer than this.
MAX_WHOLE_ITEM_LENGTH = 1000
# In characters: the formatting that a line adds to its text, and that an excerpt adds to its lines.
MIN_LINE_OVERHEAD = 12
HEADING_OVERHEAD = 20
# More rows are loaded than fit the budget, because some turn out to be duplicates or too long.
OVERFETCH_RATIO = 1.1
OVERFETCH_ROW_COUNT = 5
# A sentence that exceeds the budget is shortened by this many characters at a time.
TRUNCATION_STEP = 20
SENTENCE_PATTERN = re.compile(r".+?(?:[。！？\n]|[.!?]\s|$)", re.DOTALL)


@dataclass(frozen=True)
class Hit:
    item: Item
    text: str  # the chunk that matched
    score: float
    reasons: dict[str, float]  # the components of `score`, by the names in docs/recall.md

    @property
    def ref(self) -> str:
        return self.item.ref


class HitSelector:
    """Fills a context of at most `budget` characters from `ranking`."""

    def __init__(self, cache: ChunkCache, visible: Mask, ranking: Ranking, budget: int) -> None:
        self.cache = cache
        self.visible = visible
        self.ranking = ranking
        self.budget = budget
        self.score_by_row: dict[int, float] = dict(
            zip(ranking.rows.tolist(), ranking.scores.tolist(), strict=True)
        )
        self.rows = self._select_rows()

    def build_context(
        self, scope: Scope, as_of: dt.date, term_weights: dict[str, float]
    ) -> tuple[ContextBuilder, list[Hit]]:
        """Add spans in order of priority until the budget is used. Return the builder and one hit per item."""
        paired_rows = self._find_paired_rows()
        cited_rows = self._find_cited_rows()
        spans = load_spans(self.cache, chain(self.rows, *paired_rows.values(), *cited_rows.values()), scope)
        marks = get_stale_marks({span.item for span in spans.values()}, as_of, scope)
        builder = ContextBuilder(self.budget, as_of, marks)
        hits: dict[Item, Hit] = {}
        seen_keys = set()
        for row in self._sort_rows(spans, as_of):
            if builder.remaining_budget < MIN_LINE_OVERHEAD:
                break
            span = spans[row]
            paired_spans = [spans[paired_row] for paired_row in paired_rows[row] if paired_row in spans]
            # The key includes the question, so that "Yes" to a different question is not a duplicate.
            questions = (paired.text for paired in paired_spans if paired.position < span.position)
            duplicate_key = (type(span.item), span.text, *questions)
            if duplicate_key in seen_keys:
                continue
            if hits:
                is_added = builder.add_spans([span, *paired_spans]) or builder.add_spans([span])
            else:
                is_added = _add_first_hit(builder, span, paired_spans, term_weights)
            if not is_added:
                continue
            seen_keys.add(duplicate_key)
            hit = Hit(span.item, span.text, self.score_by_row[row], self.ranking.get_reasons(row))
            hits.setdefault(span.item, hit)
            for cited_row in cited_rows[row]:
                if cited_row in spans:
                    builder.add_spans([spans[cited_row]])
        return builder, list(hits.values())

    def _select_rows(self) -> list[int]:
        """Return the top rows that are estimated to fill the budget, then the top diary lines and memories."""
        rows = self.ranking.rows
        estimated_lengths = self.cache["length"][rows] + MIN_LINE_OVERHEAD
        _session_ids, first_indexes = np.unique(self.cache.timeline.session_ids[rows], return_index=True)
        estimated_lengths[first_indexes] += HEADING_OVERHEAD
        fitting_count = np.searchsorted(np.cumsum(estimated_lengths), OVERFETCH_RATIO * self.budget)
        top_rows = rows[: fitting_count + OVERFETCH_ROW_COUNT]
        summary_rows = rows[self.cache["source"][rows] != Chunk.Source.MESSAGE.value][:OVERFETCH_ROW_COUNT]
        return list(dict.fromkeys([*top_rows.tolist(), *summary_rows.tolist()]))

    def _sort_rows(self, spans: dict[int, TextSpan], as_of: dt.date) -> list[int]:
        """Return the rows that have `spans`, in order of priority.

        Memories in force come first, then near ties, latest first, then the rest by score. The top
        diary lines move up to follow the first row after those memories.
        """
        rows = [row for row in self.rows if row in spans]
        near_ties = self.ranking.find_near_ties()

        def get_score_gap(row: int) -> float:
            return self.score_by_row[rows[0]] - self.score_by_row[row]

        def is_priority_memory(row: int) -> bool:
            item = spans[row].item
            return (
                isinstance(item, Memory)
                and item.get_status(as_of) == MemoryStatus.IN_FORCE
                and get_score_gap(row) <= MAX_MEMORY_SCORE_GAP
            )

        memory_rows = [row for row in rows if is_priority_memory(row)]
        other_rows = sorted(
            (row for row in rows if row not in memory_rows),
            key=lambda row: (0, -spans[row].day.toordinal()) if row in near_ties else (1, 0),
        )
        diary_rows = [row for row in rows if isinstance(spans[row].item, DiaryLine)][:TOP_HIT_COUNT]
        priority_diary_rows = [row for row in diary_rows if get_score_gap(row) <= MAX_DIARY_SCORE_GAP]
        return list(dict.fromkeys([*memory_rows, *other_rows[:1], *priority_diary_rows, *other_rows]))

    def _find_paired_rows(self) -> dict[int, list[int]]:
        """Map each top or short row to the question before it and, if it is a question, the answer after it."""
        is_question = self.cache["is_question"]
        lengths = self.cache["length"]
        previous_rows, next_rows = self.cache.timeline.get_neighbors(
            np.array(self.rows, np.intp), [-1, 1]
        ).tolist()
        paired_rows: dict[int, list[int]] = defaultdict(list)
        for rank, (row, previous_row, next_row) in enumerate(
            zip(self.rows, previous_rows, next_rows, strict=True)
        ):
            if rank < TOP_HIT_COUNT or lengths[row] <= MAX_SHORT_CHUNK_LENGTH:
                if is_question[previous_row] and self._is_visible(previous_row):
                    paired_rows[row].append(previous_row)
                if is_question[row] and self._is_visible(next_row):
                    paired_rows[row].append(next_row)
        return paired_rows

    def _find_cited_rows(self) -> dict[int, list[int]]:
        """Map each top diary row to the highest-scoring visible rows of the messages that it cites."""
        cited_rows: dict[int, list[int]] = defaultdict(list)
        diary_rows = [row for row in self.rows if self.cache["source"][row] == Chunk.Source.DIARY.value]
        for diary_row in diary_rows[:TOP_HIT_COUNT]:
            chunks = Chunk.objects.filter(message__lines__chunks=int(self.cache["id"][diary_row]))
            chunk_ids = np.fromiter(chunks.values_list("pk", flat=True), np.int64)
            rows = [row for row in self.cache.get_rows(chunk_ids).tolist() if self._is_visible(row)]
            rows.sort(key=lambda row: -self.score_by_row.get(row, -np.inf))
            cited_rows[diary_row] = rows[:MAX_CITATIONS_PER_LINE]
        return cited_rows

    def _is_visible(self, row: int) -> bool:
        return row >= 0 and bool(self.visible[row])


def _add_first_hit(
    builder: ContextBuilder, span: TextSpan, paired_spans: list[TextSpan], term_weights: dict[str, float]
) -> bool:
    """Add the first that fits: the whole item if it is short, `span`, or the best sentence of `span`.

    The sentence is truncated if necessary. Return False if nothing fits.
    """
    item_length = len(span.item.text)
    expanded_span = span if item_length > MAX_WHOLE_ITEM_LENGTH else replace(span, start=0, end=item_length)
    alternatives = ([expanded_span, *paired_spans], [span, *paired_spans], [span])
    if any(builder.add_spans(spans) for spans in alternatives):
        return True
    if isinstance(span.item, Memory):  # Truncation could change the meaning of a memory.
        return False
    start, end = _find_best_sentence(span, term_weights)
    return any(
        builder.add_spans([replace(span, start=start, end=truncated_end)])
        for truncated_end in range(end, start, -TRUNCATION_STEP)
    )


def _find_best_sentence(span: TextSpan, term_weights: dict[str, float]) -> tuple[int, int]:
    """Return the start and end offsets of the sentence in `span` with the highest total of `term_weights`."""

    def score_sentence(sentence: re.Match[str]) -> float:
        return sum(term_weights.get(term, 0) for term in set(extract_index_terms(sentence[0])))

    return max(SENTENCE_PATTERN.finditer(span.item.text, span.start, span.end), key=score_sentence).span()
