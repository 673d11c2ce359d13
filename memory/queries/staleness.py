"""Detect ended and replaced statements and the texts that state them, so that prompts and pages can label them."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from django.db.models import Q, QuerySet, TextChoices
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from memory.lineage import Relation, lineage
from memory.models import Basis, DiaryLine, DreamingCandidate, Evidence, Memory, MemoryStatus, Message, Person
from memory.nlp.similarity import has_distinguishing_words
from memory.queries.audience import Item, MemoryOrCandidate, Scope


class Staleness(TextChoices):
    ENDED = "ended", _("Ended")
    OUTDATED = "outdated", _("Outdated")
    PARTLY_ENDED = "partly ended", _("Partly ended")
    POSSIBLY_OUTDATED = "may be outdated", _("May be outdated")
    SOURCE_CHANGED = "source changed", _("Source changed")
    # Says only that the owner edited a line that cites the message. The edit may be a mere typo fix.
    DIARY_EDITED = "diary edited", _("Diary line edited")
    # Stale for a reason that the readers may not know. It does not say how or since when.
    UNCONFIRMED = "unconfirmed", _("Unconfirmed")


STALENESS_BY_STATUS = {MemoryStatus.ENDED: Staleness.ENDED, MemoryStatus.REPLACED: Staleness.OUTDATED}


@dataclass(frozen=True)
class StaleMark:
    staleness: Staleness
    # The version that applies instead, if there is one and the reader may see it.
    current_memory: Memory | None = None
    # For PARTLY_ENDED, the memories that state the parts that ended.
    ended_memories: tuple[Memory, ...] = ()
    # The owner's edited diary lines, which take precedence over the marked message where they differ.
    edited_lines: tuple[DiaryLine, ...] = ()

    @property
    def pointers(self) -> list[tuple[str, str]]:
        """The label and the ref of each item that explains this mark, for prompts."""
        return [
            *(("ended part", memory.ref) for memory in self.ended_memories),
            *([("current version", self.current_memory.ref)] if self.current_memory else []),
            *(("owner's version", line.ref) for line in self.edited_lines),
        ]


def get_stale_marks(items: Iterable[Item], day: dt.date, scope: Scope) -> dict[str, StaleMark]:
    """Map the ref of each item that is stale on `day` to its mark.

    A message or diary line is marked for the statements that it is evidence for, and an answer for those that
    it was shown and seems to repeat. If `scope` hides such a statement or its replacement, the mark is
    UNCONFIRMED, and is evaluated for today: otherwise varying `day` would reveal the date of the change.
    """
    today = timezone.localdate()
    items = list(items)
    statements_by_ref = _get_statements_by_ref(items)
    repeated_statements = _find_repeated_statements(items, day if scope.is_unrestricted else today)
    marks = {}
    for item in items:
        statements = statements_by_ref[item.ref]
        has_hidden_statement = any(_is_hidden(statement, scope) for statement in statements)
        staleness, statement = _compute_staleness(item, statements, today if has_hidden_statement else day)
        if not staleness and (statement := repeated_statements.get(item)):
            staleness = Staleness.POSSIBLY_OUTDATED
        if statement and _is_hidden(statement, scope):
            marks[item.ref] = StaleMark(Staleness.UNCONFIRMED)
        elif staleness:
            current_memory = _get_current_version(statement, day) if statement else None
            is_visible = current_memory and scope.allows(current_memory)
            is_partial = staleness == Staleness.PARTLY_ENDED
            ended_memories = _get_ended_memories(statements, day, scope) if is_partial else ()
            marks[item.ref] = StaleMark(staleness, current_memory if is_visible else None, ended_memories)
    _add_diary_edits(marks, items, scope)
    return marks


def _get_ended_memories(statements: set[MemoryOrCandidate], day: dt.date, scope: Scope) -> tuple[Memory, ...]:
    memories = (item for item in statements if isinstance(item, Memory) and _get_staleness(item, day))
    visible_memories = (memory for memory in memories if not _is_hidden(memory, scope))
    return tuple(sorted(visible_memories, key=lambda memory: memory.pk))


def _add_diary_edits(marks: dict[str, StaleMark], items: list[Item], scope: Scope) -> None:
    """Add to `marks` the messages whose diary line the owner has edited, and each line that `scope` allows."""
    messages = [item for item in items if isinstance(item, Message)]
    links = DiaryLine.amended_messages.through.objects.filter(message__in=messages)
    lines_by_ref = defaultdict(list)
    for link in links.select_related("diaryline").order_by("diaryline"):
        lines_by_ref[f"m{link.message_id}"].append(link.diaryline)
    for ref, lines in lines_by_ref.items():
        visible_lines = tuple(filter(scope.allows, lines))
        default_mark = StaleMark(Staleness.DIARY_EDITED if visible_lines else Staleness.UNCONFIRMED)
        marks[ref] = replace(marks.get(ref, default_mark), edited_lines=visible_lines)


def _is_hidden(statement: MemoryOrCandidate, scope: Scope) -> bool:
    """Return whether `scope` hides `statement` or what replaces it."""
    if scope.is_unrestricted:
        return False
    replacement = statement.replaced_by if isinstance(statement, Memory) else statement.superseded_by
    if replacement is None:
        # Nothing records where the owner withdrew a candidate.
        return not (isinstance(statement, Memory) and scope.allows(statement))
    # A replacement that was withdrawn later is still known to the readers.
    return not (scope.allows(statement) and replacement.audience_id in (scope.audience_ids or ()))


def _compute_staleness(
    item: Item, statements: set[MemoryOrCandidate], day: dt.date
) -> tuple[Staleness | None, MemoryOrCandidate | None]:
    """Return the staleness of `item`, which states `statements`, and the stale statement that causes it."""
    valid_statements = {statement for statement in statements if not _get_staleness(statement, day)}
    # An item that supports both a statement and its current version is not outdated.
    stale_statements = [
        statement
        for statement in sorted(statements - valid_statements, key=lambda item: (item.created_at, item.pk))
        if _get_current_version(statement, day) not in valid_statements
    ]
    if stale_statements and not valid_statements:
        return _get_staleness(stale_statements[-1], day), stale_statements[-1]
    # A diary line can summarize only the part of a message that still applies.
    valid_text = " ".join(statement.text for statement in valid_statements)
    for statement in reversed(stale_statements):
        if isinstance(item, Message) or has_distinguishing_words(item.text, statement.text, valid_text):
            return Staleness.PARTLY_ENDED, statement
    if isinstance(item, DiaryLine) and item.has_stale_source:
        return Staleness.SOURCE_CHANGED, None
    return None, None


def _get_staleness(statement: MemoryOrCandidate, day: dt.date) -> Staleness | None:
    if isinstance(statement, Memory):
        return STALENESS_BY_STATUS.get(statement.get_status(day))
    return Staleness.OUTDATED


def _get_current_version(statement: MemoryOrCandidate, day: dt.date) -> Memory | None:
    """Return the later version of `statement` that is in force on `day`, if there is one."""
    memory = statement if isinstance(statement, Memory) else statement.superseded_by
    while memory and memory.get_status(day) == MemoryStatus.REPLACED:
        memory = memory.replaced_by
    return memory if memory and not _get_staleness(memory, day) else None


def _get_superseded_candidates() -> QuerySet[DreamingCandidate]:
    # One that was never verified may misread its evidence, which is then not outdated.
    return DreamingCandidate.objects.filter(
        status=DreamingCandidate.Status.SUPERSEDED, basis=Basis.STATED, expires_target=False
    )


def _get_statements_by_ref(items: list[Item]) -> dict[str, set[MemoryOrCandidate]]:
    """Map each item's ref to the memories and superseded candidates that quote it or one of its messages.

    A memory maps to itself.
    """
    message_ids = [item.pk for item in items if isinstance(item, Message)]
    line_ids = [item.pk for item in items if isinstance(item, DiaryLine)]
    line_refs_by_message_id: dict[int | None, list[str]] = defaultdict(list)
    links = DiaryLine.messages.through.objects.filter(diaryline__in=line_ids)
    for line_id, message_id in links.values_list("diaryline", "message"):
        line_refs_by_message_id[message_id].append(f"d{line_id}")

    statements_by_ref: dict[str, set[MemoryOrCandidate]] = defaultdict(set)
    statements_by_ref.update({item.ref: {item} for item in items if isinstance(item, Memory)})
    citations = Evidence.objects.filter(
        Q(message__in=[*message_ids, *line_refs_by_message_id]) | Q(line__in=line_ids),
        Q(memory__isnull=False) | Q(candidate__in=_get_superseded_candidates()),
    )
    for citation in citations.select_related("memory", "candidate"):
        source_ref = f"m{citation.message_id}" if citation.message_id else f"d{citation.line_id}"
        for ref in (source_ref, *line_refs_by_message_id[citation.message_id]):
            statements_by_ref[ref].update(filter(None, [citation.memory, citation.candidate]))
    return statements_by_ref


def _find_repeated_statements(items: list[Item], day: dt.date) -> dict[Item, MemoryOrCandidate]:
    """Map each answer in `items` to a stale statement that it cites, or that it was shown and shares words with."""
    answers = {
        item.pk: item
        for item in items
        if isinstance(item, Message) and item.author.role == Person.Role.ASSISTANT
    }
    if not answers:
        return {}
    stale_memories = Memory.objects.filter(Q(applies_until__lt=day) | Q(replaced_on__lte=day))
    repeated_statements: dict[Item, MemoryOrCandidate] = {}
    for answer_id, statement, relation in chain(
        _iter_answer_sources(answers, stale_memories, "evidence__memory"),
        _iter_answer_sources(answers, _get_superseded_candidates(), "evidence__candidate"),
    ):
        answer = answers[answer_id]
        current_memory = _get_current_version(statement, day)
        current_text = current_memory.text if current_memory else ""
        is_repeated = relation == Relation.STATES or has_distinguishing_words(
            answer.text, statement.text, current_text
        )
        if is_repeated and not has_distinguishing_words(answer.text, current_text, statement.text):
            repeated_statements[answer] = statement
    return repeated_statements


def _iter_answer_sources(
    answer_ids: Collection[int], statements: QuerySet[Any], evidence_lookup: str
) -> Iterator[tuple[int, MemoryOrCandidate, Relation]]:
    """Yield each answer with each of `statements` that it derives from, directly or through its evidence."""
    if not statements.exists():
        return
    links: list[tuple[int, int, Relation]] = []
    for edge in lineage.edges:
        if edge.model is Message and edge.source in (Message, statements.model):
            lookup = f"{edge.lookup}__{evidence_lookup}" if edge.source is Message else edge.lookup
            answers = Message.objects.filter(pk__in=answer_ids, **{f"{lookup}__in": statements})
            links += [
                (pk, statement_id, edge.relation) for pk, statement_id in answers.values_list("pk", lookup)
            ]
    statements_by_id = statements.in_bulk({statement_id for _pk, statement_id, _relation in links})
    yield from ((pk, statements_by_id[statement_id], relation) for pk, statement_id, relation in links)
