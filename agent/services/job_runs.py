"""Claims, executes and retries job runs, and notifies the owner of repeated failures.

There is one `JobRun` per job and due time. An attempt is counted before it starts, so a job that crashes
the worker also runs out of attempts.
"""

import datetime as dt
import logging
from typing import Protocol, runtime_checkable

from django.db.models import F
from django.db.models.functions import Least
from django.utils import timezone
from django.utils.translation import gettext as _

from agent.models import JobRun
from agent.services import outbox
from memory.models import Memory, MemoryStatus
from memory.utils import locks
from memory.utils.errors import ApplicationError

logger = logging.getLogger(__name__)

# The delay after each attempt. Its length is the maximum number of attempts.
RETRY_DELAYS = [dt.timedelta(minutes=minutes) for minutes in (2, 10, 30, 120, 120)]
MIN_FAILED_ATTEMPTS_TO_NOTIFY = 2
MIN_FAILED_DAYS_TO_REVIEW_MUTE = 3


class Job(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def label(self) -> str: ...

    def get_last_due_time(self, now: dt.datetime) -> dt.datetime | None: ...

    def get_next_due_time(self, now: dt.datetime) -> dt.datetime | None: ...

    def execute(self, run: JobRun) -> None: ...


@runtime_checkable
class MuteableJob(Protocol):
    """A job that the owner can pause, and whose failure notifications they can mute."""

    @property
    def mute(self) -> Memory | None: ...

    def skip_if_paused(self, due_at: dt.datetime) -> bool: ...


def run_if_due(job: Job) -> None:
    """Attempt the run for the latest due time of `job`, unless it is paused, finished or waiting for a retry.

    Earlier due times are skipped: each job finds its own pending work.
    """
    now = timezone.now()
    if not (due_at := job.get_last_due_time(now)):
        return
    if isinstance(job, MuteableJob) and job.skip_if_paused(due_at):
        return
    run, _created = JobRun.objects.get_or_create(
        job=job.name, due_at=due_at, defaults={"next_attempt_at": due_at, "label": job.label}
    )
    if run.next_attempt_at is None or run.next_attempt_at > now:
        return
    try:
        # An attempt can outlast its retry delay. The lock distinguishes a slow worker from a dead one.
        with locks.acquire_lock_nowait(f"job-{job.name}"):
            _attempt_run(job, run)
    except locks.LockHeldError:
        logger.debug("run %s is locked by another worker", run.pk)


def mark_run_done(run: JobRun) -> None:
    """Set the state of `run` to DONE and store `run.outcome`.

    A job that must not be repeated calls this itself, in the transaction that saves its results.
    """
    _finish_run(run, JobRun.State.DONE, outcome=run.outcome)


def schedule_retry(run: JobRun) -> None:
    """Retry a failed `run` at the next tick, even if it has no attempts left.

    The retry does not happen if the job has a later due time by then.
    """
    JobRun.objects.filter(pk=run.pk, state=JobRun.State.FAILED).update(
        next_attempt_at=timezone.now(), attempts=Least(F("attempts"), len(RETRY_DELAYS) - 1)
    )


def get_consecutive_failures(job_name: str) -> list[JobRun]:
    """Return the job's failed runs since its last success, oldest first."""
    runs = JobRun.objects.filter(job=job_name).order_by("due_at")
    if last_success := runs.filter(state=JobRun.State.DONE).last():
        runs = runs.filter(due_at__gt=last_success.due_at)
    return list(runs.filter(state=JobRun.State.FAILED))


def _attempt_run(job: Job, run: JobRun) -> None:
    """Claim and execute `run`, and store the result. The caller must hold the job's lock."""
    # While the lock is held, a RUNNING row can only belong to a worker that died.
    for interrupted_run in JobRun.objects.filter(job=job.name, state=JobRun.State.RUNNING).order_by("due_at"):
        _record_failure(job, interrupted_run, _("The worker stopped in the middle of it."))
    superseded_runs = JobRun.objects.filter(job=job.name, due_at__lt=run.due_at)
    superseded_runs.exclude(next_attempt_at=None).update(next_attempt_at=None)
    if not _claim_run(run):
        return
    run.refresh_from_db()
    try:
        job.execute(run)
    except (ApplicationError, OSError) as error:
        _record_failure(job, run, str(error))
    except Exception as error:
        logger.exception("run %s failed", run.pk)
        cause = _("An unexpected %(error)s; the log has the details.") % {"error": type(error).__name__}
        _record_failure(job, run, cause)
    else:
        mark_run_done(run)


def _claim_run(run: JobRun) -> bool:
    """Count an attempt and schedule the next. Return False if none is left, or if the row has changed."""
    if run.attempts >= len(RETRY_DELAYS):
        return False
    unchanged_run = JobRun.objects.filter(
        pk=run.pk, attempts=run.attempts, next_attempt_at=run.next_attempt_at
    )
    updated_count = unchanged_run.update(
        state=JobRun.State.RUNNING,
        attempts=F("attempts") + 1,
        next_attempt_at=timezone.now() + RETRY_DELAYS[run.attempts],
    )
    return updated_count > 0


def _finish_run(
    run: JobRun, state: JobRun.State, *, outcome: str = "", error: str = "", next_attempt_at: F | None = None
) -> None:
    """Update the row but not the `run` instance, which would keep the values after a rollback."""
    JobRun.objects.filter(pk=run.pk).update(
        state=state, finished_at=timezone.now(), outcome=outcome, error=error, next_attempt_at=next_attempt_at
    )


def _record_failure(job: Job, run: JobRun, cause: str) -> None:
    """Set the state of `run` to FAILED, and notify the owner if `job` keeps failing."""
    next_attempt_at = F("next_attempt_at") if run.attempts < len(RETRY_DELAYS) else None
    _finish_run(run, JobRun.State.FAILED, error=cause, next_attempt_at=next_attempt_at)
    failures = get_consecutive_failures(job.name)
    mute = job.mute if isinstance(job, MuteableJob) else None
    if mute and mute.get_status() == MemoryStatus.IN_FORCE:
        _request_mute_review(job, mute, failures, cause)
    elif sum(failure.attempts for failure in failures) >= MIN_FAILED_ATTEMPTS_TO_NOTIFY:
        # Keyed by the first failure, so an outage of any length sends one message, and one more after a mute.
        key = f"failing:{failures[0].pk}" + (f":{mute.applies_until}" if mute else "")
        text = _("%(job)s keeps failing: %(cause)s") % {"job": job.label, "cause": cause}
        outbox.enqueue_owner_message(key, text)


def _request_mute_review(job: Job, mute: Memory, failures: list[JobRun], cause: str) -> None:
    """Ask the owner to confirm `mute`, once `job` has failed on MIN_FAILED_DAYS_TO_REVIEW_MUTE muted days."""
    failed_days = {timezone.localdate(failure.due_at) for failure in failures}
    muted_day_count = sum(day >= mute.applies_from for day in failed_days)
    if muted_day_count >= MIN_FAILED_DAYS_TO_REVIEW_MUTE:
        if mute.applies_until:
            template = _(
                "%(job)s has failed %(days)d days running: %(cause)s\n"
                "You muted its failures until %(until)s. Does that still stand?"
            )
        else:
            template = _(
                "%(job)s has failed %(days)d days running: %(cause)s\n"
                "You muted its failures with no end date. Does that still stand?"
            )
        text = template % {
            "job": job.label,
            "days": muted_day_count,
            "cause": cause,
            "until": mute.applies_until,
        }
        outbox.enqueue_owner_message(f"mute:{mute.pk}:{failures[0].pk}", text, memory=mute)
