"""The admin page of the terms that the owner allows in web searches."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from agent.models import AllowedSearchTerm
from memory.admin.base import BaseAdmin


@admin.register(AllowedSearchTerm)
class AllowedSearchTermAdmin(BaseAdmin[AllowedSearchTerm]):
    allowed_operations = ["delete"]
    list_display = fields = ("text", "created_at")
    ordering = ["-created_at"]
    search_fields = ["text"]

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """List only the terms, without the rows that link them to their sources."""
        labels = list(map(str, objs))
        return labels, {self.opts.verbose_name_plural: len(labels)}, set(), []

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        """Log nothing, because a log entry would keep a copy of the term that is not linked to its sources."""
        return []
