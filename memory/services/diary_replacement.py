"""Replace generated diary lines with newer ones, keeping the links that point to them."""

from collections.abc import Collection, Iterator
from difflib import SequenceMatcher

from django.db import transaction
from django.db.models import Count, ManyToManyRel

from memory.lineage import lineage
from memory.models import DiaryLine, Evidence, Message
from memory.services.memory_validation import MAX_MEMORY_LENGTH
from memory.services.messages import delete_evidence
from memory.utils.text import contains_text


@transaction.atomic
def replace_diary_lines(old_lines: Collection[DiaryLine]) -> None:
    """Delete `old_lines`, after moving the links of each to the lines that now cite its messages.

    A line without a successor stays if it is evidence, unless it has a stale source.
    """
    old_ids = [line.pk for line in old_lines]
    for line in old_lines:
        stored_line = DiaryLine.objects.filter(pk=line.pk)
        lineage.inherit_citations(stored_line)
        successors = list(_iter_successors(line, old_ids))
        if line.has_stale_source:
            # These quotes may come from the deleted text.
            new_text = "\n".join(successor.text for successor in successors)
            citations = line.evidence.all()
            delete_evidence([item.pk for item in citations if not contains_text(new_text, item.quote)])
        if successors:
            _move_links(line, successors)
        if line.evidence.exists():
            stored_line.update(origin=DiaryLine.Origin.WRITTEN)
        else:
            stored_line.delete()


def _iter_successors(line: DiaryLine, old_ids: list[int]) -> Iterator[DiaryLine]:
    """Yield newer lines until they cover the messages of `line`. There are several if a rewrite split it."""
    messages = set(line.messages.all())
    while successor := _find_successor(line, messages, old_ids):
        yield successor
        messages.difference_update(successor.messages.all())


def _find_successor(line: DiaryLine, messages: set[Message], old_ids: list[int]) -> DiaryLine | None:
    """Return the newer line that cites the most `messages`. The text most similar to `line` breaks a tie."""
    candidates = (
        DiaryLine.objects.filter(
            entry=line.entry_id,
            origin=DiaryLine.Origin.WRITTEN,
            pk__gt=line.pk,
            messages__in=messages,
        )
        .exclude(pk__in=old_ids)
        .annotate(shared_source_count=Count("messages"))
        .order_by("pk")
    )
    return max(
        candidates,
        key=lambda other: (other.shared_source_count, SequenceMatcher(None, line.text, other.text).ratio()),
        default=None,
    )


def _move_links(line: DiaryLine, successors: list[DiaryLine]) -> None:
    """Point the evidence, recall hits and many-to-many links of `line`, in any app, to `successors`."""
    for citation in line.evidence.all():
        _move_evidence(citation, successors)
    line.recall_hits.update(line=successors[0])
    for relation in DiaryLine._meta.related_objects:
        if isinstance(relation, ManyToManyRel):
            # The forward manager, because a relation whose `related_name` is "+" has no reverse one.
            field = relation.field
            for row in field.model._default_manager.filter(**{field.name: line}).only("pk"):
                getattr(row, field.name).add(*successors)


def _move_evidence(citation: Evidence, successors: list[DiaryLine]) -> None:
    """Move `citation` to a successor that contains its quote. Failing that, any may be its source."""
    quote = citation.quote
    matches = [line for line in successors if quote and contains_text(line.text, quote)]
    citations = Evidence.objects.filter(memory=citation.memory_id, candidate=citation.candidate_id)
    new_lines = [line for line in matches[:1] or successors if not citations.filter(line=line).exists()]
    if not new_lines:
        citation.delete()
    for line in new_lines:
        citation.line = line
        citation.quote = line.text[:MAX_MEMORY_LENGTH] if quote and not matches else quote
        citation.save()
        citation.pk = None  # The next line gets a copy.
