"""Admin pages for dreams and candidates."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from memory.admin.base import BaseAdmin, ReadOnlyAdmin
from memory.admin.memories import EvidenceInline
from memory.forms import CandidateForm
from memory.models import Dream, DreamingCandidate
from memory.queries.candidate_explanations import (
    describe_status,
    explain_candidates,
    format_comparisons,
    format_score_components,
)
from memory.queries.dream_report import format_dream_report
from memory.services.candidates import promote_candidate, reject_candidate, reopen_candidate, undo_dream


@admin.register(DreamingCandidate)
class CandidateAdmin(BaseAdmin[DreamingCandidate]):
    form = CandidateForm
    list_display = ["__str__", "subject", "kind", "format_status", "score", "format_reason"]
    list_filter = ["status", "kind", "sensitivity"]
    search_fields = ["text", "subject"]
    actions = ["promote_candidates", "reject_candidates", "reopen_candidates"]
    inlines = [EvidenceInline]
    readonly_fields = [
        "format_status",
        "format_reason",
        "verification",
        "basis",
        "format_thresholds",
        "format_components",
        "replaces",
        "superseded_by",
        "memory",
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[DreamingCandidate]:
        return super().get_queryset(request).prefetch_related("evidence")

    def get_fields(self, request: HttpRequest, obj: DreamingCandidate | None = None) -> list[Any]:
        fields = [
            "text",
            "subject",
            "kind",
            "is_critical",
            "is_mute",
            "applies_until",
            "audience",
            "sensitivity",
        ]
        if self.has_change_permission(request, obj):
            fields.append("confirmed")
        return [*fields, *self.readonly_fields]

    def has_change_permission(self, request: HttpRequest, obj: DreamingCandidate | None = None) -> bool:
        # Only open candidates are editable: an edit after promotion would not change the memory.
        return obj is None or obj.status in DreamingCandidate.OPEN_STATUSES

    def save_model(self, request: HttpRequest, obj: DreamingCandidate, form: Any, change: bool) -> None:
        update_fields = set(form.changed_data) - {"confirmed"}
        if update_fields & {"applies_until", "is_mute"}:
            # Otherwise promotion would replace an empty date with a default or inherited one.
            obj.is_permanent = obj.applies_until is None
            update_fields |= {"applies_until", "is_permanent"}
        obj.save(update_fields=update_fields)

    @admin.display(description=_("status"), ordering="status")
    def format_status(self, candidate: DreamingCandidate) -> str:
        return describe_status(candidate).label

    @admin.display(description=_("why"), ordering="reason")
    def format_reason(self, candidate: DreamingCandidate) -> str:
        return describe_status(candidate).reason

    @admin.display(description=_("thresholds"))
    def format_thresholds(self, candidate: DreamingCandidate) -> str:
        [explanation] = explain_candidates([candidate])
        return format_comparisons(explanation.comparisons)

    @admin.display(description=_("signals"))
    def format_components(self, candidate: DreamingCandidate) -> str:
        return format_score_components(candidate)

    @admin.action(description=_("Promote"))
    def promote_candidates(self, request: HttpRequest, candidates: QuerySet[DreamingCandidate]) -> None:
        self.apply_action(request, candidates, promote_candidate)

    @admin.action(description=_("Reject"))
    def reject_candidates(self, request: HttpRequest, candidates: QuerySet[DreamingCandidate]) -> None:
        self.apply_action(request, candidates, reject_candidate)

    @admin.action(description=_("Undo promotion or rejection"))
    def reopen_candidates(self, request: HttpRequest, candidates: QuerySet[DreamingCandidate]) -> None:
        decided_statuses = [DreamingCandidate.Status.PROMOTED, DreamingCandidate.Status.REJECTED]
        self.apply_action(request, candidates.filter(status__in=decided_statuses), reopen_candidate)


@admin.register(Dream)
class DreamAdmin(ReadOnlyAdmin[Dream]):
    list_display = ["created_at", "input_count", "dropped_count", "call_count", "rejected_count", "undone"]
    fields = ["render_report"]
    actions = ["undo_dreams"]

    @admin.display(description=_("report"))
    def render_report(self, dream: Dream) -> str:
        return format_html("<pre>{}</pre>", format_dream_report(dream))

    @admin.action(description=_("Undo this night"))
    def undo_dreams(self, request: HttpRequest, dreams: QuerySet[Dream]) -> None:
        self.apply_action(request, dreams.order_by("-created_at"), undo_dream)
