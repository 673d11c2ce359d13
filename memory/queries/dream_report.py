"""The contents of a dream's report. It is built on each read, so it stores no text and is never indexed."""

from collections import defaultdict

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _

from memory.models import Dream, DreamingCandidate, Memory, MemoryChange
from memory.queries.candidate_explanations import (
    CandidateExplanation,
    explain_candidates,
    format_comparisons,
    format_score_components,
)
from memory.utils.text import collapse_whitespace

Action = MemoryChange.Action


def get_reported_changes(dream: Dream) -> QuerySet[MemoryChange]:
    """Return the changes of `dream`, and the supersessions that followed edits since the previous dream.

    Undone changes are excluded.
    """
    follows_edit = Q(
        action=Action.SUPERSEDED,
        actor=MemoryChange.Actor.SYSTEM,
        dream=None,
        created_at__lte=dream.created_at,
    )
    if previous_dream := Dream.objects.filter(created_at__lt=dream.created_at).first():
        follows_edit &= Q(created_at__gt=previous_dream.created_at)
    changes = MemoryChange.objects.filter(Q(dream=dream) | follows_edit, undone=False)
    return changes.select_related("memory__replaced_by")


def get_confirmed_memories(dream: Dream) -> QuerySet[Memory]:
    """Return the memories to which `dream` added evidence, except those that it created."""
    created_ids = dream.changes.filter(action=Action.CREATED).values("memory")
    return Memory.objects.filter(evidence__dream=dream).exclude(pk__in=created_ids).distinct().order_by("pk")


def count_unlisted_findings(dream: Dream) -> int:
    """Return how many of the findings in `dream.rejected_count` have no candidate row."""
    listed_count = dream.candidates.filter(reason=DreamingCandidate.Reason.UNQUOTED).count()
    return max(dream.rejected_count - listed_count, 0)


def format_dream_report(dream: Dream) -> str:
    """Return the report of `dream` as Markdown."""
    heading = f"{dream} ({_('undone')})" if dream.undone else str(dream)
    lines = [f"# {heading}", "", *_format_counts(dream)]
    for title, items in _build_sections(dream).items():
        lines += ["", f"## {title}", "", *items]
    return "\n".join(lines) + "\n"


def _format_counts(dream: Dream) -> list[str]:
    if not (dream.input_count or dream.call_count):
        return [_("Nothing was new, so no model was called.")]
    counts = {
        "gathered": dream.input_count,
        "dropped": dream.dropped_count,
        "calls": dream.call_count,
        "refused": dream.rejected_count,
        "count": count_unlisted_findings(dream),
    }
    lines = [
        _("Light: %(gathered)d gathered, %(dropped)d dropped as noise or repeats.") % counts,
        _("REM: model calls: %(calls)d; findings refused for lack of evidence: %(refused)d.") % counts,
    ]
    if counts["count"]:
        lines.append(
            _("Refused findings that are not listed, such as those that named no real source: %(count)s.")
            % counts
        )
    return lines


def _build_sections(dream: Dream) -> dict[str, list[str]]:
    """Return the Markdown list items of the report by section title."""
    sections = defaultdict(list)
    explanations = explain_candidates(dream.candidates.select_related("superseded_by"))
    statuses = DreamingCandidate.Status.values
    for explanation in sorted(explanations, key=lambda item: statuses.index(item.candidate.status)):
        sections[explanation.status.label].append(_format_candidate(explanation))
    for memory in get_confirmed_memories(dream):
        sections[_("Confirmed again")].append(_format_item(memory.text))
    for change in get_reported_changes(dream):
        memory = change.memory
        if change.action in (Action.SUPERSEDED, Action.REPLACED):
            item = _format_item(_format_replacement(memory.text, memory.replaced_by))
            sections[change.get_action_display()].append(item)
        elif change.action == Action.FLAGGED:
            sections[change.get_action_display()].append(_format_item(memory.text, memory.review_reason))
    return sections


def _format_candidate(explanation: CandidateExplanation) -> str:
    candidate = explanation.candidate
    is_superseded = candidate.status == DreamingCandidate.Status.SUPERSEDED
    return _format_item(
        _format_replacement(candidate.text, candidate.superseded_by if is_superseded else None),
        explanation.status.reason,
        candidate.verification,
        format_comparisons(explanation.comparisons),
        format_score_components(candidate),
    )


def _format_replacement(text: str, replacement: Memory | None) -> str:
    return f"{text} → {replacement.text}" if replacement else text


def _format_item(*lines: str) -> str:
    """Format the non-empty `lines` as one list item."""
    return "- " + "\n  ".join(collapse_whitespace(line) for line in lines if line)
