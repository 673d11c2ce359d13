"""The recall pipeline: parse the query, filter, rank, and build the context."""

import datetime as dt
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from django.utils import timezone

from memory.index.model_files import ModelFile, get_current_model
from memory.models import Settings, VectorSpace
from memory.queries.audience import Item, Scope
from memory.recall.chunk_cache import get_chunk_cache
from memory.recall.filters import SearchFilters, build_visibility_mask
from memory.recall.matching import PendingQueryVector
from memory.recall.query_parser import parse_query
from memory.recall.ranking import Ranker
from memory.recall.selection import Hit, HitSelector

QUERY_EMBEDDING_TIMEOUT_SECONDS = 0.7
# In characters. A remark asks for nothing, so it gets only a line or two of context.
MAX_REMARK_BUDGET = 500


@dataclass(frozen=True)
class RecallResult:
    context: str = ""  # the exact text that Claude receives
    hits: list[Hit] = field(default_factory=list)  # in order of priority
    items: list[Item] = field(default_factory=list)  # every item in `context`, whether a hit or not


def load_index() -> None:
    """Load the chunk cache, so that the first search of this process does not wait for it."""
    get_chunk_cache(_get_vector_space(get_current_model()))


def recall_context(
    query: str,
    scope: Scope,
    *,
    budget: int | None = None,
    at: dt.datetime | None = None,
    recent: Sequence[str] = (),
    exclude: Iterable[Item] = (),
    filters: SearchFilters | None = None,
    timeout: float = QUERY_EMBEDDING_TIMEOUT_SECONDS,
) -> RecallResult:
    """Search the items that `scope` allows for `query`, and format them in at most `budget` characters.

    `budget` defaults to `Settings.recall_budget`. `at` is the time of the query, `recent` the turns
    before it, oldest first, and `exclude` the items that the prompt already contains. Passing
    `filters`, even empty ones, makes the search explicit: `query` is never classified as small talk.
    If embedding `query` takes more than `timeout` seconds, the search uses keywords only.
    """
    now = at or timezone.now()
    today = timezone.localdate(now)
    parsed_query = parse_query(query, today, recent, is_explicit_search=filters is not None)
    if parsed_query is None:
        return RecallResult()
    model = get_current_model()
    space = _get_vector_space(model)
    cache = get_chunk_cache(space)
    visible = build_visibility_mask(cache, scope, filters or SearchFilters(), exclude)
    if not visible.any():
        return RecallResult()

    # The embedder runs in another process while Ranker() does the keyword search.
    pending_vector = PendingQueryVector(parsed_query, model, space, timeout) if model and space else None
    ranker = Ranker(cache, visible, parsed_query)
    query_vector = pending_vector.wait_for_vector() if pending_vector else None
    ranking = ranker.rank_chunks(query_vector, now)

    if budget is None:
        budget = Settings.load().recall_budget
    if parsed_query.is_remark:
        budget = min(budget, MAX_REMARK_BUDGET)
    selector = HitSelector(cache, visible, ranking, budget)
    builder, hits = selector.build_context(
        scope, parsed_query.get_as_of_day(today), parsed_query.term_weights
    )
    items = list(dict.fromkeys(span.item for span in builder))
    return RecallResult(str(builder), hits, items)


def _get_vector_space(model: ModelFile | None) -> VectorSpace | None:
    return VectorSpace.objects.filter(key=model.key).first() if model else None
