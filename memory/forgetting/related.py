"""Finds the rows that a `DeletionPlan` keeps, but that may say the same thing."""

from collections.abc import Iterator
from itertools import islice

from django.db.models import Model, Q

from memory.forgetting.plan import DeletionPlan
from memory.lineage import lineage
from memory.models import DiaryLine, Memory, Message
from memory.nlp.similarity import extract_words
from memory.queries.audience import OWNER_SCOPE, Item

MAX_RELATED_ROWS = 10
MAX_QUERIES = 3
MAX_QUERY_LENGTH = 400
SEARCH_BUDGET = 6000
# The best hit is usually the target itself. Hits far below it are noise.
MIN_SCORE_RATIO = 0.4
# Nodes with a ref that are in neither the index nor the plan are compared directly, if they have few rows.
MAX_UNINDEXED_ROWS = 500


def find_related_rows(plan: DeletionPlan) -> list[Model]:
    """Return the rows to offer: sources and versions of the targets, then matches by words and by meaning."""
    queries = list(islice(_iter_queries(plan), MAX_QUERIES))
    likely_ids = set(plan.likely_answer_ids)
    rows = dict.fromkeys([*_iter_neighbors(plan), *_iter_unindexed_matches(queries), *_search_index(queries)])
    offered_rows = (
        row
        for row in rows
        if row.pk not in plan.ids[type(row)] or lineage.get_ref(row) in plan.included_refs
        if not (isinstance(row, Message) and row.pk in likely_ids)
    )
    return list(islice(offered_rows, MAX_RELATED_ROWS))


def _iter_queries(plan: DeletionPlan) -> Iterator[str]:
    """Yield the text of each target. A day or a conversation is represented by its memories and diary lines."""
    for target in plan.targets:
        if isinstance(target, str | Item):
            yield (target if isinstance(target, str) else target.text)[:MAX_QUERY_LENGTH]
        else:
            for rows in (plan.get_rows(Memory), plan.get_rows(DiaryLine)):
                yield from (row.text[:MAX_QUERY_LENGTH] for row in rows[:MAX_QUERIES])


def _iter_neighbors(plan: DeletionPlan) -> Iterator[Model]:
    memories = plan.get_rows(Memory)
    yield from plan.get_weakened_memories()[:MAX_RELATED_ROWS]
    yield from Memory.objects.filter(Q(replaced_by__in=memories) | Q(replaces__in=memories))[
        :MAX_RELATED_ROWS
    ]
    for target in plan.targets[:MAX_QUERIES]:
        if isinstance(target, DiaryLine):
            yield from target.messages.all()[:MAX_RELATED_ROWS]
        elif isinstance(target, Message):  # The search returns only one of several equal messages.
            yield from Message.objects.filter(text=target.text)[:MAX_RELATED_ROWS]


def _iter_unindexed_matches(queries: list[str]) -> Iterator[Model]:
    query_words = set().union(*map(extract_words, queries))
    for node in lineage.nodes.values():
        if node.ref_prefix and not issubclass(node.model, Item):
            for row in node.model._default_manager.order_by("-pk")[:MAX_UNINDEXED_ROWS]:
                words = extract_words(" ".join(getattr(row, name) for name in node.text_fields))
                if len(words & query_words) >= min(2, len(query_words)) > 0:
                    yield row


def _search_index(queries: list[str]) -> Iterator[Item]:
    # Deferred, because only a preview needs numpy.
    from memory.recall import SearchFilters, recall_context  # noqa: PLC0415

    for query in queries:
        hits = recall_context(query, OWNER_SCOPE, budget=SEARCH_BUDGET, filters=SearchFilters()).hits
        # The total score also rewards a message for its neighbors, which says nothing of its own text.
        scores = {hit.item: hit.reasons.get("keyword", 0) + hit.reasons.get("meaning", 0) for hit in hits}
        min_score = MIN_SCORE_RATIO * max(scores.values(), default=0)
        yield from (item for item, score in scores.items() if score >= min_score)
