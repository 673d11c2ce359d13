"""Collects counts, job states and problems for the `status` command, /status and the dashboard. Read-only."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Subquery
from django.utils import timezone
from django.utils.translation import gettext as _

from agent.jobs.routine_job import RoutineJob
from agent.jobs.scheduler import get_all_jobs
from agent.llm import cost
from agent.models import JobRun, MuteKind, Routine
from memory.health import ProblemKey
from memory.index.statistics import get_index_statistics
from memory.models import DiaryEntry, DiaryLine, Memory, Message, Problem
from memory.queries.audience import get_restricted_channels
from memory.storage.integrity import get_loss_problem
from memory.utils import locks
from opoo.config import get_data_directory, load_config

MAX_LISTED_NAMES = 5


@dataclass(frozen=True)
class JobStatus:
    """A job's latest run and next due time."""

    name: str
    label: str
    last_run: JobRun | None
    next_due_at: dt.datetime | None


def get_job_statuses() -> list[JobStatus]:
    """Return the status of each job, except the routines that are paused today."""
    now = timezone.now()
    jobs = [job for job in get_all_jobs() if not (isinstance(job, RoutineJob) and job.routine.is_paused)]
    latest_run_ids = [
        Subquery(JobRun.objects.filter(job=job.name).order_by("-due_at").values("pk")[:1]) for job in jobs
    ]
    latest_runs = {run.job: run for run in JobRun.objects.filter(pk__in=latest_run_ids)}
    return [
        JobStatus(job.name, job.label, latest_runs.get(job.name), job.get_next_due_time(now)) for job in jobs
    ]


def get_problems() -> list[Problem]:
    """Return the problems that this process detects, unsaved, then those that other processes stored."""
    problems = [*_detect_service_problems(), *_detect_job_problems()]
    if loss_problem := get_loss_problem():
        problems.append(loss_problem)
    # The stored data loss row is only as recent as the last call of `check_row_counts`.
    return [*problems, *Problem.objects.exclude(key=ProblemKey.DATA_LOSS).order_by("since")]


def get_status() -> dict[str, Any]:
    """Return the document that `status --json` prints. Its keys are a documented interface."""
    index = get_index_statistics()
    return {
        "home": str(get_data_directory()),
        "index": {
            "model": index.model,
            "model_ready": index.model_ready,
            "chunks": index.chunk_counts,
            "backlog": index.backlog,
        },
        "counts": {
            "messages": Message.objects.count(),
            "diary_days": DiaryEntry.objects.count(),
            "diary_lines": DiaryLine.objects.count(),
            "memories_in_force": Memory.objects.in_force().count(),
        },
        "cost": str(cost.get_monthly_cost()),
        "jobs": [_serialize_job(job) for job in get_job_statuses()],
        "mutes": list(_serialize_mutes()),
        "private_recall_kept_out": [
            {"conversation": str(conversation), "by": [reader.name for reader in untrusted_readers]}
            for conversation, untrusted_readers in get_restricted_channels()
        ],
        "problems": [
            {"key": problem.key, "problem": problem.message, "fix": problem.fix} for problem in get_problems()
        ],
    }


def format_status() -> str:
    """Format the result of `get_status` as translated plain text."""
    status = get_status()
    problem_lines = [f"! {problem['problem']}\n  {problem['fix']}" for problem in status["problems"]]
    lines = [
        _("Data directory: %(home)s") % {"home": status["home"]},
        _("Embedding model: %(model)s (%(backlog)d pieces waiting)") % status["index"],
        _("Messages: %(messages)d. Diary days: %(diary_days)d. Memories in force: %(memories_in_force)d.")
        % status["counts"],
        _("Indexed pieces: %(message)d of messages, %(diary)d of the diary, %(memory)d of memories")
        % status["index"]["chunks"],
        status["cost"],
        "",
        *map(_format_job, status["jobs"]),
        *(f"{mute['label']}: {mute['description']}" for mute in status["mutes"]),
        "",
        *map(_format_restricted_channel, status["private_recall_kept_out"]),
        *(problem_lines or [_("No problems.")]),
    ]
    return "\n".join(lines)


def _serialize_job(job: JobStatus) -> dict[str, Any]:
    run = job.last_run
    return {
        "name": job.name,
        "label": job.label,
        "next": job.next_due_at,
        "last": {"due": run.due_at, "state": run.state, "error": run.error} if run else None,
    }


def _serialize_mutes() -> Iterator[dict[str, Any]]:
    """Yield each pause and each mute of failures that is in force or upcoming."""
    for routine in Routine.objects.prefetch_related("mutes__memory"):
        job_fields: dict[str, Any] = {"job": routine.job_name, "label": routine.name}
        if routine.paused_on_import:
            yield job_fields | {
                "kind": MuteKind.PAUSE.value,
                "from": None,
                "until": None,
                "description": _("Paused since it was imported"),
            }
        for period in routine.get_current_mute_periods():
            yield job_fields | {
                "kind": period.kind.value,
                "from": period.first_day,
                "until": period.last_day,
                "description": str(period),
            }


def _format_job(job: dict[str, Any]) -> str:
    run = job["last"]
    run_text = f"{_format_time(run['due'])} {JobRun.State(run['state']).label}" if run else "-"
    params = {"job": job["label"], "last": run_text, "next": _format_time(job["next"])}
    return _("%(job)s: last %(last)s, next %(next)s") % params


def _format_restricted_channel(channel: dict[str, Any]) -> str:
    names = ", ".join(channel["by"][:MAX_LISTED_NAMES])
    if (omitted_count := len(channel["by"]) - MAX_LISTED_NAMES) > 0:
        names += f" +{omitted_count}"
    params = {"conversation": channel["conversation"], "names": names}
    return _("Private recall is kept out of %(conversation)s by: %(names)s") % params


def _format_time(timestamp: dt.datetime | None) -> str:
    return f"{timezone.localtime(timestamp):%F %H:%M}" if timestamp else "-"


def _detect_service_problems() -> Iterator[Problem]:
    """Yield a problem for each missing credential and each process that is not running."""
    config = load_config()
    start_fix = _("Start everything with `make run` or `opoo serve`.")
    if not config.anthropic_api_key:
        yield Problem(
            key=ProblemKey.NO_API_KEY,
            message=_("No Anthropic API key is set, so there are no answers and the diary is only a draft."),
            fix=_("Enter a valid key in Set-up, or set ANTHROPIC_API_KEY."),
        )
    if not config.discord_token:
        yield Problem(
            key=ProblemKey.NO_DISCORD_TOKEN,
            message=_("No Discord bot token is set, so the bot is not running."),
            fix=_("Enter a token in Set-up, or set DISCORD_BOT_TOKEN."),
        )
    elif not locks.is_locked("bot"):
        yield Problem(key=ProblemKey.NO_BOT, message=_("The Discord bot is not running."), fix=start_fix)
    if not locks.is_locked("worker"):
        yield Problem(
            key=ProblemKey.NO_WORKER,
            message=_("The worker is not running, so no diary will be written."),
            fix=start_fix,
        )


def _detect_job_problems() -> Iterator[Problem]:
    """Yield a problem for each job whose latest run failed, and for the oldest diary entry with a draft."""
    for job in get_job_statuses():
        if job.last_run and job.last_run.state == JobRun.State.FAILED:
            retry_time = _format_time(job.last_run.next_attempt_at or job.next_due_at)
            yield Problem(
                key=f"{ProblemKey.JOB_PREFIX}{job.name}",
                message=_("%(job)s failed: %(cause)s") % {"job": job.label, "cause": job.last_run.error},
                fix=_("Remove the cause; it is tried again at %(time)s.") % {"time": retry_time},
            )
    if entry := DiaryEntry.objects.filter(lines__origin=DiaryLine.Origin.DRAFT).order_by("day").first():
        yield Problem(
            key=ProblemKey.DRAFT_DIARY,
            message=_("The diary of %(day)s is only a draft.") % {"day": entry.day},
            fix=_("Once Claude answers, run `opoo diary --date %(day)s`.") % {"day": entry.day},
        )
