"""Admin pages for problems and tombstones."""

from django.contrib import admin

from memory.admin.base import BaseAdmin
from memory.models import Problem, Tombstone


@admin.register(Problem)
class ProblemAdmin(BaseAdmin[Problem]):
    allowed_operations = ["delete"]
    list_display = ["message", "fix", "since"]


@admin.register(Tombstone)
class TombstoneAdmin(BaseAdmin[Tombstone]):
    """Deleting a tombstone allows its key or text to be imported again."""

    allowed_operations = ["delete"]
    list_display = ["__str__", "created_at"]
    fields = ["digest", "created_at"]
    ordering = ["-created_at"]
