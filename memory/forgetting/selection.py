"""Applies the owner's selection among the related rows of a preview."""

from collections.abc import Collection, Iterable

from memory.forgetting.plan import DeletionPlan, DeletionTarget, build_deletion_plan
from memory.lineage import lineage


def build_selected_plan(
    targets: Iterable[DeletionTarget], likely_refs: Collection[str], selected_refs: Collection[str]
) -> DeletionPlan:
    """Build the plan for a preview that listed `likely_refs`, and in which `selected_refs` are selected.

    A selected row that was deleted after the preview is skipped.
    """
    return build_deletion_plan(
        *targets,
        include=[ref for ref in selected_refs if ref not in likely_refs and lineage.find_row(ref)],
        keep=[ref for ref in likely_refs if ref not in selected_refs],
    )
