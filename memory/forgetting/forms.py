"""The form with which the web app and the admin confirm a deletion. Its template is forget_plan.html."""

from typing import Any

from django import forms

from memory.forgetting.plan import DeletionPlan, DeletionTarget
from memory.forgetting.preview import build_preview, get_plan_digest
from memory.forgetting.selection import build_selected_plan

MAX_EXAMPLES = 10


class RefListField(forms.Field):
    widget = forms.MultipleHiddenInput


class DeletionForm(forms.Form):
    # The likely answers that were listed, and the related rows that are checked.
    likely = RefListField(required=False)
    selected = RefListField(required=False)
    digest = forms.CharField(required=False)
    refresh = forms.BooleanField(required=False)

    def build_plan(self, *targets: DeletionTarget) -> DeletionPlan:
        self.full_clean()
        likely_refs = set(self.cleaned_data["likely"] or ())
        selected_refs = set(self.cleaned_data["selected"] or ())
        return build_selected_plan(targets, likely_refs, selected_refs)

    def is_confirmation_of(self, plan: DeletionPlan) -> bool:
        """Return whether the owner confirmed a preview of exactly the rows that `plan` affects."""
        return not self.cleaned_data["refresh"] and self.cleaned_data.get("digest") == get_plan_digest(plan)

    def get_preview_context(self, plan: DeletionPlan) -> dict[str, Any]:
        return {
            "preview": build_preview(plan, MAX_EXAMPLES),
            "digest": get_plan_digest(plan),
            "has_changed": bool(self.cleaned_data.get("digest")) and not self.cleaned_data["refresh"],
        }
