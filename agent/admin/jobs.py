"""Read-only admin pages for job runs, the outbox and replies."""

# These two imports register the models that are unregistered below.
import django.contrib.auth.admin  # noqa: F401
import django_q.admin  # noqa: F401
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django_q.models import Failure, OrmQ, Schedule, Success

from agent.models import JobRun, OutboxMessage, Reply
from memory.admin.base import ReadOnlyAdmin

# Editing a Schedule would allow running any Python function, and JobRun already shows what the queue does.
# Users and groups need no page, because there is only one account.
admin.site.unregister([Schedule, Success, Failure, OrmQ, Group, User])


@admin.register(JobRun)
class JobRunAdmin(ReadOnlyAdmin[JobRun]):
    list_display = ["label", "due_at", "state", "attempts", "next_attempt_at", "error"]
    list_filter = ["state", "label"]
    ordering = ["-due_at"]


@admin.register(OutboxMessage)
class OutboxMessageAdmin(ReadOnlyAdmin[OutboxMessage]):
    list_display = ["__str__", "conversation", "created_at", "sent_at"]
    list_select_related = ["conversation"]


@admin.register(Reply)
class ReplyAdmin(ReadOnlyAdmin[Reply]):
    list_display = ["__str__", "conversation", "created_at"]
    search_fields = ["text"]
