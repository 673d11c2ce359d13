"""The preview of a `DeletionPlan`: what is removed, what is changed, and what is related and can be selected."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from django.contrib.admin.models import LogEntry
from django.db.models import Model, QuerySet
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from memory.forgetting.plan import DeletionPlan, filter_by_ids
from memory.forgetting.related import MAX_RELATED_ROWS, find_related_rows
from memory.lineage import lineage
from memory.models import Message
from memory.queries.audience import Item
from memory.utils.text import collapse_whitespace, hash_text, truncate_text

MAX_EXAMPLES = 5
MAX_TEXT_LENGTH = 100
MAX_LISTED_ANSWERS = 15


@dataclass(frozen=True)
class PreviewGroup:
    label: str
    row_count: int
    examples: list[str]

    @property
    def omitted_text(self) -> str:
        """The line that follows `examples` if they are truncated, otherwise ""."""
        omitted_count = self.row_count - len(self.examples)
        return _("and %(count)d more") % {"count": omitted_count} if self.examples and omitted_count else ""


@dataclass(frozen=True)
class RelatedRow:
    ref: str
    label: str
    text: str
    is_selected: bool
    # A likely row is deleted unless its ref is in `keep`. Any other is deleted if its ref is in `include`.
    is_likely: bool


@dataclass(frozen=True)
class Preview:
    removed: list[PreviewGroup]
    changed: list[PreviewGroup]
    related: list[RelatedRow]
    # What else the deletion does, in sentences.
    notes: list[str]

    def __str__(self) -> str:
        lines = []
        for heading, groups in [(_("Removed"), self.removed), (_("Changed"), self.changed)]:
            lines += [f"{heading}:"] if groups else []
            for group in groups:
                lines += [f"  {group.label}: {group.row_count}", *(f"  - {text}" for text in group.examples)]
                lines += [f"    {group.omitted_text}"] if group.omitted_text else []
        if self.related:
            lines.append(_("Related (those with [x] are removed too):"))
            lines += [f"  [{'x' if row.is_selected else ' '}] {row.ref} {row.text}" for row in self.related]
        return "\n".join([*lines, *self.notes]) or _("Nothing matches.")

    def limit_examples(self, max_examples: int) -> "Preview":
        removed, changed = (
            [replace(group, examples=group.examples[:max_examples]) for group in groups]
            for groups in (self.removed, self.changed)
        )
        return replace(self, removed=removed, changed=changed)


def build_preview(
    plan: DeletionPlan, max_examples: int = MAX_EXAMPLES, *, offer_rows: bool = True
) -> Preview:
    """Describe `plan`. Without `offer_rows`, skip the search for rows that the owner could add to it."""
    if not (plan or plan.likely_answer_ids):
        return Preview([], [], [], [])
    removed = [
        _build_group(_get_plural_label(model), plan.get_rows(model), max_examples)
        for model, node in lineage.nodes.items()
        if plan.ids[model] and node.ref_prefix
    ]
    changed = list(_iter_changed_groups(plan, max_examples))
    related = _list_likely_answers(plan)
    if offer_rows:
        related += [_build_related_row(plan, row, is_likely=False) for row in _list_offered_rows(plan)]
    return Preview(removed, changed, related, list(_iter_notes(plan)))


def get_plan_digest(plan: DeletionPlan) -> str:
    """Return a hash of the rows that `plan` removes or changes. A confirmation sends it back as proof."""
    removed_ids = [sorted(plan.ids[model]) for model in lineage.nodes if model is not LogEntry]
    changed_ids = sorted(
        (model._meta.label, name, pk) for (model, name), ids in plan.changed_ids.items() for pk in ids
    )
    return hash_text(repr([removed_ids, changed_ids]))


def _iter_notes(plan: DeletionPlan) -> Iterator[str]:
    if unlisted_count := len(plan.ids[Message].intersection(plan.likely_answer_ids[MAX_LISTED_ANSWERS:])):
        yield ngettext(
            "The removed messages include %(count)d more answer that probably repeats it.",
            "The removed messages include %(count)d more answers that probably repeat it.",
            unlisted_count,
        ) % {"count": unlisted_count}
    # Rows without a ref are internal, and mostly repeat the text of a listed row, so they are only counted.
    record_counts = [
        f"{_get_plural_label(model)} ({len(plan.ids[model])})"
        for model, node in lineage.nodes.items()
        if plan.ids[model] and not node.ref_prefix and model is not LogEntry
    ]
    if record_counts:
        yield _("Records that are removed too: %(records)s") % {"records": ", ".join(record_counts)}
    if plan.texts:
        yield _("Imports will skip older messages that contain this text.")


def _iter_changed_groups(plan: DeletionPlan, max_examples: int) -> Iterator[PreviewGroup]:
    if memories := plan.get_weakened_memories():
        yield _build_group(_("memories that stay, lose a quote and go to review"), memories, max_examples)
    for rows, field_name in plan.iter_changed_rows():
        label = _("%(rows)s that stay and lose “%(field)s”") % {
            "rows": _get_plural_label(rows.model),
            "field": rows.model._meta.get_field(field_name).verbose_name,
        }
        # Examples of a row that has text of its own would suggest that this text changes.
        yield _build_group(label, rows, 0 if lineage.nodes[rows.model].text_fields else max_examples)


def _list_likely_answers(plan: DeletionPlan) -> list[RelatedRow]:
    answer_ids = plan.likely_answer_ids[:MAX_LISTED_ANSWERS]
    answers = filter_by_ids(Message, answer_ids).in_bulk()
    return [_build_related_row(plan, answers[pk], is_likely=True) for pk in answer_ids]


def _list_offered_rows(plan: DeletionPlan) -> list[Model]:
    """Return the result of `find_related_rows` with every included row, so that the owner can deselect it."""
    included_rows = [row for ref in sorted(plan.included_refs) if (row := lineage.find_row(ref))]
    found_rows = find_related_rows(plan)
    other_rows = [row for row in found_rows if row not in included_rows]
    excess_rows = other_rows[max(0, MAX_RELATED_ROWS - len(included_rows)) :]
    missing_rows = [row for row in included_rows if row not in found_rows]
    return missing_rows + [row for row in found_rows if row not in excess_rows]


def _build_related_row(plan: DeletionPlan, row: Model, *, is_likely: bool) -> RelatedRow:
    return RelatedRow(
        ref=lineage.get_ref(row),
        label=_("Answer that probably repeats it") if is_likely else str(capfirst(row._meta.verbose_name)),
        text=_format_row(row),
        is_selected=row.pk in plan.ids[type(row)],
        is_likely=is_likely,
    )


def _build_group(label: str, rows: QuerySet[Any], max_examples: int) -> PreviewGroup:
    return PreviewGroup(label, rows.count(), [_format_row(row) for row in rows[:max_examples]])


def _format_row(row: Model) -> str:
    return truncate_text(
        collapse_whitespace(row.text if isinstance(row, Item) else str(row)), MAX_TEXT_LENGTH
    )


def _get_plural_label(model: type[Model]) -> str:
    return str(model._meta.verbose_name_plural)
