"""Select the memories that every prompt includes. The others are reachable only through recall."""

from dataclasses import dataclass

from django.db.models import Case, Count, OuterRef, Prefetch, Subquery, When
from django.db.models.functions import Coalesce

from memory.models import Evidence, Memory, MemoryKind, Sensitivity
from memory.queries.audience import Scope
from memory.queries.formatting import format_memory

# A lower bound on the length of a formatted memory, which limits the number of rows to load.
MIN_LINE_LENGTH = 30


@dataclass(frozen=True)
class PromptMemories:
    lines: dict[Memory, str]
    omitted_count: int


def select_prompt_memories(scope: Scope, budget: int) -> PromptMemories:
    """Fill `budget` characters with memories in force or upcoming, skipping any that does not fit whole.

    The order is critical memories, pinned memories, decisions, preferences, health facts, then the rest.
    Within each group, those that the owner has stated most often come first, then the newest.
    """
    memories = scope.get_memories().in_force_or_upcoming()
    priority = Case(
        When(kind=MemoryKind.DECISION, then=0),
        When(kind=MemoryKind.PREFERENCE, then=1),
        When(sensitivity=Sensitivity.HEALTH, then=2),
        default=3,
    )
    # Neither the order nor `repetition_summary` may count evidence outside `scope`: even the count is private.
    evidence = Evidence.objects.all()
    if scope.conversation_ids is not None:
        evidence = evidence.filter(message__conversation__in=scope.conversation_ids)
    owner_evidence = evidence.filter(memory=OuterRef("pk"), from_owner=True)
    evidence_counts = owner_evidence.values("memory").annotate(count=Count("pk")).values("count")
    # A memory that was entered in a form has no evidence, but was stated once.
    statement_count = Coalesce(Subquery(evidence_counts), 1)
    ranked_memories = memories.order_by("-is_critical", "-pinned", priority, statement_count.desc(), "-pk")
    ranked_memories = ranked_memories.prefetch_related(Prefetch("evidence", evidence))
    lines = {}
    remaining_budget = budget
    for memory in ranked_memories[: budget // MIN_LINE_LENGTH]:
        line = format_memory(memory, repetition_summary=memory.repetition_summary)
        if len(line) < remaining_budget:
            lines[memory] = line
            remaining_budget -= len(line) + 1  # Includes the newline.
    return PromptMemories(lines, memories.count() - len(lines))
