"""Lists the scheduled jobs and runs those that are due."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass

from django.utils import timezone
from django.utils.translation import gettext as _

from agent.jobs.reconciliation_job import ReconciliationJob
from agent.jobs.routine_job import get_routine_jobs
from agent.models import JobRun
from agent.services import job_runs, outbox
from agent.utils.cron import get_last_occurrence, get_next_occurrence
from memory.exports import is_nightly_export_enabled, run_nightly_export
from memory.health import URGENT_KEY_PREFIX, ProblemKey, clear_problem
from memory.models import Problem, Settings
from memory.services.messages import purge_off_record_messages
from memory.storage import backups, integrity
from memory.utils.dates import ONE_DAY


@dataclass(frozen=True)
class DailyJob:
    """A built-in job. `cron` is in the owner's time zone; `action` receives the local date of the due time."""

    name: str
    label: str
    cron: str
    action: Callable[[dt.date], object]

    def get_last_due_time(self, now: dt.datetime) -> dt.datetime | None:
        due_at = get_last_occurrence(self.cron, timezone.get_current_timezone(), now)
        return due_at if due_at and due_at >= Settings.load().installed_at else None

    def get_next_due_time(self, now: dt.datetime) -> dt.datetime | None:
        return get_next_occurrence(self.cron, timezone.get_current_timezone(), now)

    def execute(self, run: JobRun) -> None:
        self.action(timezone.localdate(run.due_at))


def get_all_jobs() -> list[job_runs.Job]:
    """Return the daily jobs, then the active routines, in execution order."""
    daily_jobs = [
        DailyJob("diary", _("The diary"), "0 22 * * *", _write_pending_diaries),
        DailyJob("dream", _("Dreaming"), "0 3 * * *", _run_nightly_dream),
        DailyJob("backup", _("The backup"), "0 4 * * *", lambda day: backups.run_nightly_backup()),
    ]
    if is_nightly_export_enabled():
        daily_jobs.append(DailyJob("export", _("The export"), "0 4 * * *", lambda day: run_nightly_export()))
    return [*daily_jobs, *get_routine_jobs()]


def run_due_jobs() -> None:
    """Run each due job, purge off-record messages, check for data loss, and send urgent problems to the owner.

    django-q2 calls this every minute, by a dotted path that is stored in the database.
    """
    if not is_nightly_export_enabled():
        # No export will run to clear it.
        clear_problem(ProblemKey.EXPORT)
    for job in get_all_jobs():
        job_runs.run_if_due(job)
    job_runs.run_if_due(ReconciliationJob())
    purge_off_record_messages()
    integrity.check_row_counts()
    for problem in Problem.objects.filter(key__startswith=URGENT_KEY_PREFIX):
        outbox.enqueue_owner_message(f"{problem.key}:{problem.since:%s}", str(problem))


# The imports below are deferred, so that an idle worker does not load the Anthropic SDK.


def _write_pending_diaries(last_day: dt.date) -> None:
    from agent.diary.pipeline import get_pending_days, write_diaries  # noqa: PLC0415

    write_diaries(get_pending_days(last_day))


def _run_nightly_dream(day: dt.date) -> None:
    """Complete the diary up to the day before `day`, then dream, even if the diary fails."""
    from agent.dreaming.pipeline import run_dream  # noqa: PLC0415

    try:
        _write_pending_diaries(day - ONE_DAY)
    finally:
        run_dream()
