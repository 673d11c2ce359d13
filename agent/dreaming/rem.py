"""REM phase: Claude compares the new sources with existing memories and candidates, and returns findings."""

from collections import Counter
from dataclasses import dataclass, field
from heapq import nlargest

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import BaseModel, Field

from agent.dreaming.light import Source, strip_machine_output
from agent.llm.client import call_model_structured
from agent.llm.errors import InvalidResponseError
from agent.models import ApiCall
from agent.prompts import render_prompt
from agent.statements import Interpretation
from agent.verification import Verification
from memory.models import DreamingCandidate, Memory, MemoryKind, Message, Sensitivity
from memory.nlp.tokenizer import extract_index_terms
from memory.queries.audience import OWNER_SCOPE, MemoryOrCandidate, Scope, get_readers_scope
from memory.queries.formatting import MAX_MESSAGE_LENGTH, format_memory
from memory.queries.prompt_memories import select_prompt_memories
from memory.queries.staleness import get_stale_marks
from memory.utils.dates import ONE_DAY
from memory.utils.text import indent_continuation_lines, truncate_text

MEMORY_BUDGET_CHARACTERS = 12_000
# Applies separately to open candidates, rejected candidates and recently ended memories.
MAX_PROMPT_CANDIDATES = 100
MAX_RELATED_MEMORIES = 100
# A response that replaces more memories than this is implausible, and is discarded.
MAX_REPLACED_MEMORIES = 5


# The class names, field names and any docstrings of these four models are part of the JSON schema that
# Claude receives. The "dream" prompt defines the fields.
class Quote(BaseModel):
    source: str
    words: str


class Finding(Interpretation):
    text: str
    kind: MemoryKind
    quotes: list[Quote]
    lasting: bool = False
    relevance: float = Field(0.5, description="From 0 to 1.")
    review_when: str = ""
    sensitivity: Sensitivity | None = None
    same_as: str = ""
    replaces: str = ""
    ends: bool = False


class ConditionMet(BaseModel):
    memory: str
    quote: Quote


class Findings(BaseModel):
    candidates: list[Finding]
    conditions_met: list[ConditionMet]


@dataclass(frozen=True)
class RemResult:
    """The input of one model call, keyed by ref, and its response."""

    sources: dict[str, Source]
    statements: dict[str, MemoryOrCandidate]
    findings: Findings
    # Keyed by index in `findings.candidates`. A finding that does not quote the owner has no entry.
    verifications: dict[int, Verification] = field(default_factory=dict)

    @property
    def context_items(self) -> list[Source | MemoryOrCandidate]:
        return [*self.sources.values(), *self.statements.values()]


def format_source(source: Source) -> str:
    label = "owner" if isinstance(source, Message) else "diary"
    text = truncate_text(strip_machine_output(source), MAX_MESSAGE_LENGTH)
    return f"[{source.ref} {source.day:%F %a}] {label}: {indent_continuation_lines(text)}"


def extract_findings(reader_ids: frozenset[int], batch: list[Source]) -> list[RemResult]:
    """Call Claude with `batch` and the memories and candidates that `reader_ids` may see.

    A message in a shared conversation can correct a private memory. If there are private memories, a second
    call receives them, and only its findings that replace one are kept.
    """
    scope = get_readers_scope(reader_ids)
    shared_result = _request_findings(batch, scope, _select_memories(scope, batch), _select_candidates(scope))
    messages: list[Source] = [source for source in batch if isinstance(source, Message)]
    if scope.is_unrestricted or not messages:
        return [shared_result]
    private_memories = [
        memory
        for memory in _select_memories(OWNER_SCOPE, messages)
        if memory.is_current and not scope.allows(memory)
    ]
    if not private_memories:
        return [shared_result]
    private_result = _request_findings(messages, OWNER_SCOPE, private_memories, [])
    findings = private_result.findings
    findings.candidates = [
        finding for finding in findings.candidates if finding.replaces in private_result.statements
    ]
    return [shared_result, private_result]


def _request_findings(
    batch: list[Source], scope: Scope, memories: list[Memory], candidates: list[DreamingCandidate]
) -> RemResult:
    marks = get_stale_marks(memories, timezone.localdate(), scope)
    user_content = render_prompt(
        "dream_input",
        today=f"{timezone.localdate():%F %A}",
        memories=[
            (format_memory(memory, marks.get(memory.ref)), indent_continuation_lines(memory.review_condition))
            for memory in memories
        ],
        candidates=[_format_candidate(candidate) for candidate in candidates],
        sources=[format_source(source) for source in batch],
    )
    findings = call_model_structured(ApiCall.Purpose.DREAM, render_prompt("dream"), user_content, Findings)
    replaced_refs = {finding.replaces for finding in findings.candidates if finding.replaces}
    if len(replaced_refs) > MAX_REPLACED_MEMORIES:
        raise InvalidResponseError(
            _("The dream would have overturned too many memories at once, so it was discarded.")
        )
    statements: list[MemoryOrCandidate] = [*memories, *candidates]
    return RemResult(
        sources={source.ref: source for source in batch},
        statements={statement.ref: statement for statement in statements},
        findings=findings,
    )


def _format_candidate(candidate: DreamingCandidate) -> str:
    text = indent_continuation_lines(candidate.text)
    return f"[{candidate.ref} {candidate.kind}, {candidate.status}] {text}"


def _select_memories(scope: Scope, batch: list[Source]) -> list[Memory]:
    """Return the memories that fit the budget, have a review condition, relate to `batch`, or just ended."""
    prompt_memories = select_prompt_memories(scope, MEMORY_BUDGET_CHARACTERS)
    memories = [*prompt_memories.lines, *scope.get_memories().in_force().exclude(review_condition="")]
    if prompt_memories.omitted_count:
        memories += _find_related_memories(list(scope.get_memories().in_force()), batch)
    # The owner may have ended these after stating them in `batch`, which must not revive them.
    first_day = min(source.day for source in batch) - ONE_DAY
    ended_memories = scope.get_memories().filter(
        Q(applies_until__range=(first_day, timezone.localdate() - ONE_DAY))
        | Q(replaced_on__range=(first_day, timezone.localdate()))
    )
    return list(dict.fromkeys([*memories, *ended_memories.order_by("-pk")[:MAX_PROMPT_CANDIDATES]]))


def _find_related_memories(memories: list[Memory], batch: list[Source]) -> list[Memory]:
    """Return the `memories` that share terms with `batch`, ranked with more weight on rare terms.

    A search per source would make the duration of a dream grow with the size of the archive.
    """
    batch_terms = {term for source in batch for term in extract_index_terms(source.text)}
    shared_terms = {memory: batch_terms.intersection(extract_index_terms(memory.text)) for memory in memories}
    term_counts = Counter(term for terms in shared_terms.values() for term in terms)
    scores = {
        memory: sum(1 / term_counts[term] for term in terms)
        for memory, terms in shared_terms.items()
        if terms
    }
    return nlargest(MAX_RELATED_MEMORIES, scores, key=lambda memory: scores[memory])


def _select_candidates(scope: Scope) -> list[DreamingCandidate]:
    """Return the newest open and rejected candidates in `scope` that have no off-record evidence."""
    candidates = (
        scope.get_candidates()
        .exclude(evidence__message__diary_status=Message.DiaryStatus.OFF_RECORD)
        .order_by("-pk")
    )
    return [
        *candidates.filter(status__in=DreamingCandidate.OPEN_STATUSES)[:MAX_PROMPT_CANDIDATES],
        *candidates.filter(status=DreamingCandidate.Status.REJECTED)[:MAX_PROMPT_CANDIDATES],
    ]
