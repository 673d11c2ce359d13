"""Reconciles the memories that were written without a model call, such as in a form or in Review."""

import datetime as dt

from asgiref.sync import async_to_sync
from django.db.models import Max
from django.utils.translation import gettext as _

from agent.models import JobRun
from memory.models import Memory
from opoo.config import load_config

# A chat turn reconciles what it writes, and has this long to do so.
DELAY = dt.timedelta(seconds=30)


class ReconciliationJob:
    name = "reconciliation"

    @property
    def label(self) -> str:
        return _("Reconciliation")

    def get_last_due_time(self, now: dt.datetime) -> dt.datetime | None:
        memories = Memory.objects.in_force_or_upcoming().filter(needs_reconciliation=True)
        changed_at = memories.aggregate(time=Max("history__created_at"))["time"]
        is_due = changed_at and changed_at + DELAY <= now and load_config().anthropic_api_key
        return changed_at + DELAY if is_due else None

    def get_next_due_time(self, now: dt.datetime) -> None:
        return None

    def execute(self, run: JobRun) -> None:
        # Deferred, so that an idle worker does not load the Anthropic SDK.
        from agent.reconciliation import get_unreconciled_statements, reconcile_statements  # noqa: PLC0415

        async_to_sync(reconcile_statements)(get_unreconciled_statements())
