"""Compares a deletion's preview with the difference between snapshots of the database."""

import re

from agent.models import OutboxMessage, Reply
from memory.models import DiaryLine, DreamingCandidate, Evidence, Memory, MemoryChange, Message
from tests.privacy.model import MARKER_PATTERN

# The preview lists the rows of these models, and only counts those of COUNTED_MODELS.
MODELS_BY_REF_PREFIX = {"m": Message, "d": DiaryLine, "k": Memory, "c": DreamingCandidate}
COUNTED_MODELS = [Reply, Evidence, MemoryChange, OutboxMessage]
WEAKENED_MEMORIES_LABEL = "memories that stay, lose a quote and go to review"


def snapshot_rows():
    """Return the values of every row, by model and id."""
    models = [*MODELS_BY_REF_PREFIX.values(), *COUNTED_MODELS]
    return {model: {row["id"]: row for row in model.objects.values()} for model in models}


def check_preview(preview, before, after):
    """Assert that `preview` lists exactly what differs between the snapshots `before` and `after`."""
    removed_rows = {
        model: [row for pk, row in rows.items() if pk not in after[model]] for model, rows in before.items()
    }
    listed = {group.label: (group.row_count, _extract_markers(group.examples)) for group in preview.removed}
    removed = {
        _get_label(model): (len(rows), _extract_markers(row["text"] for row in rows))
        for model in MODELS_BY_REF_PREFIX.values()
        if (rows := removed_rows[model])
    }
    assert listed == removed, f"preview: it lists {listed} as removed, but the effect is {removed}"

    for model in COUNTED_MODELS:
        match = re.search(rf"{_get_label(model)} \((\d+)\)", " ".join(preview.notes))
        listed_count, removed_count = int(match[1]) if match else 0, len(removed_rows[model])
        assert listed_count == removed_count, (
            f"preview: it counts {listed_count} {_get_label(model)}, but {removed_count} are removed"
        )

    for row in preview.related:
        is_removed = int(row.ref[1:]) not in after[MODELS_BY_REF_PREFIX[row.ref[0]]]
        assert row.is_selected == is_removed, f"preview: {row}, but is_removed={is_removed}"

    listed = {group.label: group.row_count for group in preview.changed}
    changed = _count_changed_rows(before, after, removed_rows[Evidence])
    assert listed == changed, f"preview: it lists {listed} as changed, but the effect is {changed}"


def _count_changed_rows(before, after, removed_evidence):
    counts = {
        WEAKENED_MEMORIES_LABEL: len({row["memory_id"] for row in removed_evidence} & after[Memory].keys())
    }
    text_fields = [(model, "text") for model in [*MODELS_BY_REF_PREFIX.values(), Reply]]
    for model, name in [*text_fields, (Reply, "recall_context"), (Reply, "tool_calls")]:
        label = f"{_get_label(model)} that stay and lose “{model._meta.get_field(name).verbose_name}”"
        counts[label] = sum(row[name] != before[model][pk][name] for pk, row in after[model].items())
    return {label: count for label, count in counts.items() if count}


def _extract_markers(texts):
    return sorted(MARKER_PATTERN.findall(" ".join(texts)))


def _get_label(model):
    return str(model._meta.verbose_name_plural)
