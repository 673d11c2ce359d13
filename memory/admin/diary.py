"""Admin pages for diary entries and lines."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from memory.admin.base import BaseAdmin, ReadOnlyAdmin, ReadOnlyInline, forget_selected
from memory.forms import DiaryLineForm
from memory.models import DiaryEntry, DiaryLine
from memory.services.candidates import promote_diary_line
from memory.services.diary import edit_diary_line


class DiaryLineInline(ReadOnlyInline[DiaryLine]):
    model = DiaryLine
    fields = ["text", "origin", "audience", "sensitivity"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[DiaryLine]:
        return super().get_queryset(request).select_related("audience")


@admin.register(DiaryEntry)
class DiaryEntryAdmin(ReadOnlyAdmin[DiaryEntry]):
    list_display = ["day", "reviewed_at"]
    date_hierarchy = "day"
    inlines = [DiaryLineInline]
    actions = [forget_selected]


@admin.register(DiaryLine)
class DiaryLineAdmin(BaseAdmin[DiaryLine]):
    form = DiaryLineForm
    list_display = ["__str__", "entry", "origin", "audience", "sensitivity"]
    list_filter = ["origin", "sensitivity", "has_stale_source"]
    search_fields = ["text"]
    ordering = ["-pk"]
    readonly_fields = ["entry", "origin", "messages", "has_stale_source"]
    fields = ["text", "audience", "sensitivity", "confirmed", *readonly_fields]
    actions = ["promote_lines", forget_selected]

    def save_model(self, request: HttpRequest, obj: DiaryLine, form: Any, change: bool) -> None:
        edit_diary_line(obj, obj.text, audience=obj.audience, sensitivity=obj.sensitivity)

    @admin.action(description=_("Promote to a memory"))
    def promote_lines(self, request: HttpRequest, lines: QuerySet[DiaryLine]) -> None:
        self.apply_action(request, lines, promote_diary_line)
