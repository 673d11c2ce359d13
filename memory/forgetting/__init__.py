"""Forgetting: `build_deletion_plan` finds the rows, `execute_plan` deletes them, `forget_targets` does both."""

from memory.forgetting.execute import execute_plan, forget_targets, format_deletion_result
from memory.forgetting.plan import DeletionPlan, DeletionTarget, build_deletion_plan
from memory.forgetting.preview import Preview, build_preview, get_plan_digest

__all__ = [
    "DeletionPlan",
    "DeletionTarget",
    "Preview",
    "build_deletion_plan",
    "build_preview",
    "execute_plan",
    "forget_targets",
    "format_deletion_result",
    "get_plan_digest",
]
