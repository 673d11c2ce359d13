"""Ask a small model call how new statements relate to the stored ones, and apply the answer.

The call sees statements of every audience, so its response holds only ids and relations, never text.
"""

import json
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel

from agent.llm.client import request_structured_output
from agent.llm.errors import InvalidResponseError
from agent.models import ApiCall, RoutineMute
from agent.prompts import render_prompt
from agent.utils.threads import run_in_thread
from memory.models import Dream, DreamingCandidate, Memory
from memory.queries.audience import MemoryOrCandidate
from memory.recall.related_statements import find_related_candidates, find_related_memories
from memory.services.reconciliation import Relation, apply_relation, mark_reconciled
from memory.utils.iterables import split_batches

MAX_NEW_STATEMENTS_PER_CALL = 10


# The "reconciliation" prompt defines the fields of these two models.
class Pair(BaseModel):
    earlier: str
    later: str
    relation: Relation


class Pairs(BaseModel):
    pairs: list[Pair]


class RelatedPair(NamedTuple):
    earlier: MemoryOrCandidate
    later: MemoryOrCandidate
    relation: Relation


def get_unreconciled_statements() -> list[MemoryOrCandidate]:
    candidates = DreamingCandidate.objects.filter(status__in=DreamingCandidate.OPEN_STATUSES)
    return [
        *Memory.objects.in_force_or_upcoming().filter(needs_reconciliation=True),
        *candidates.filter(needs_reconciliation=True),
    ]


async def reconcile_statements(
    statements: Sequence[MemoryOrCandidate], dream: Dream | None = None
) -> list[ApiCall]:
    """Reconcile the stored `statements` with the related ones, and return the rows of the calls made.

    Raise ClaudeError if a call fails. The statements that it covered keep `needs_reconciliation`, except after an
    invalid response in `dream`: otherwise they would cost a failing call every night.
    """
    api_calls: list[ApiCall] = []
    last_error = None
    for batch in split_batches(statements, MAX_NEW_STATEMENTS_PER_CALL):
        try:
            await _reconcile_batch(batch, dream, api_calls)
        except InvalidResponseError as error:
            last_error = error
            if dream:
                await run_in_thread(_apply_pairs, batch, [], dream)
    if last_error:
        raise last_error
    return api_calls


async def _reconcile_batch(
    batch: list[MemoryOrCandidate], dream: Dream | None, api_calls: list[ApiCall]
) -> None:
    memories, candidates = await run_in_thread(_find_related_statements, batch)
    # A candidate can hold a guest's text. It gets a separate call, which cannot affect a memory.
    memory_pairs = await _request_pairs(batch, memories, api_calls)
    candidate_pairs = await _request_pairs(batch, candidates, api_calls) if candidates else []
    pairs = memory_pairs + [
        pair for pair in candidate_pairs if pair.earlier in candidates and pair.later in batch
    ]
    await run_in_thread(_apply_pairs, batch, pairs, dream)


def _find_related_statements(
    statements: list[MemoryOrCandidate],
) -> tuple[set[MemoryOrCandidate], set[MemoryOrCandidate]]:
    """Return the memories and the candidates that relate to `statements`, without `statements` themselves."""
    memories: set[MemoryOrCandidate] = set()
    candidates: set[MemoryOrCandidate] = set()
    for statement in statements:
        memories.update(find_related_memories(statement))
        candidates.update(find_related_candidates(statement))
    return memories.difference(statements), candidates.difference(statements)


async def _request_pairs(
    new_statements: list[MemoryOrCandidate], related: set[MemoryOrCandidate], api_calls: list[ApiCall]
) -> list[RelatedPair]:
    """Return the pairs that the model reports, if they are in order of time and one of the two is new."""
    statements = [*new_statements, *related]
    if len(statements) < 2:
        return []
    entries = await run_in_thread(_build_entries, statements, new_statements)
    response, api_call = await request_structured_output(
        ApiCall.Purpose.RECONCILIATION,
        render_prompt("reconciliation"),
        json.dumps(list(entries.values()), ensure_ascii=False),
        Pairs,
    )
    api_calls.append(api_call)
    relations = {(pair.earlier, pair.later): pair.relation for pair in response.pairs}
    return [
        RelatedPair(earlier, later, relation)
        for earlier, later in combinations(entries, 2)
        if (relation := relations.get((earlier.ref, later.ref)))
        and (earlier in new_statements or later in new_statements)
    ]


def _build_entries(
    statements: list[MemoryOrCandidate], new_statements: list[MemoryOrCandidate]
) -> dict[MemoryOrCandidate, dict[str, object]]:
    """Map each statement to its JSON object, in the order in which the owner stated them."""
    stated_times = {statement: statement.stated_at for statement in statements}
    entries = {}
    for statement in sorted(statements, key=lambda item: (stated_times[item], item.created_at, item.pk)):
        stated_on = timezone.localdate(stated_times[statement])
        starts_later = statement.applies_from and statement.applies_from > stated_on
        values = {
            "id": statement.ref,
            "new": statement in new_statements,
            "stated": str(stated_on),
            "subject": statement.subject,
            "text": statement.text,
            "starts": starts_later and str(statement.applies_from),
            "until": statement.applies_until and str(statement.applies_until),
        }
        entries[statement] = {key: value for key, value in values.items() if value}
    return entries


@transaction.atomic
def _apply_pairs(statements: list[MemoryOrCandidate], pairs: list[RelatedPair], dream: Dream | None) -> None:
    for statement in statements:
        mark_reconciled(statement)
    # Superseding a routine's pause would resume the routine, which takes an explicit request.
    mutes = RoutineMute.objects.select_related("memory")
    routine_mutes = {period.memory for mute in mutes for period in mute.iter_periods()}
    for pair in pairs:
        if pair.earlier not in routine_mutes:
            apply_relation(pair.earlier, pair.later, pair.relation, dream)
