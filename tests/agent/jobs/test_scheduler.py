import datetime as dt
from itertools import pairwise

import pytest
from django.db import connection
from django.utils import timezone

from agent.jobs import scheduler
from agent.models import OutboxMessage
from memory.health import ProblemKey, report_problem
from memory.models import Problem, Settings
from memory.storage import integrity


def get_jobs_by_name():
    return {job.name: job for job in scheduler.get_all_jobs()}


@pytest.mark.parametrize(
    ("job_name", "utc_due_times"),
    [
        # Helsinki skips 03:00-04:00 on 2027-03-28.
        ("diary", ["2027-03-27 20:00", "2027-03-28 19:00"]),
        ("dream", ["2027-03-27 01:00", "2027-03-28 01:00", "2027-03-29 00:00"]),
        ("backup", ["2027-03-27 02:00", "2027-03-28 01:00", "2027-03-29 01:00"]),
        # It repeats 03:00-04:00 on 2027-10-31.
        ("diary", ["2027-10-30 19:00", "2027-10-31 20:00"]),
        ("dream", ["2027-10-30 00:00", "2027-10-31 00:00", "2027-11-01 01:00"]),
        ("backup", ["2027-10-30 01:00", "2027-10-31 02:00", "2027-11-01 02:00"]),
    ],
)
def test_daily_job_has_fixed_due_times_across_dst_transition(set_time, job_name, utc_due_times):
    """A run is identified by its stored `due_at`, so a different instant would repeat a finished run."""
    job = get_jobs_by_name()[job_name]
    due_times = [dt.datetime.fromisoformat(f"{text}Z") for text in utc_due_times]
    with timezone.override("Europe/Helsinki"):
        for due_at, next_due_at in pairwise(due_times):
            for now in (due_at, due_at + dt.timedelta(minutes=90), next_due_at - dt.timedelta.resolution):
                assert job.get_last_due_time(now) == due_at
                assert job.get_next_due_time(now) == next_due_at


def test_get_all_jobs_includes_export_only_when_directory_is_set(tmp_path):
    assert "export" not in get_jobs_by_name()
    Settings.objects.update(export_directory=tmp_path)
    assert "export" in get_jobs_by_name()


def test_run_due_jobs_clears_export_problem_only_when_export_is_disabled(set_time, tmp_path):
    Settings.objects.update(export_directory=tmp_path)
    report_problem(ProblemKey.EXPORT, "The export failed.", "Free some space.")
    scheduler.run_due_jobs()
    assert Problem.objects.filter(key=ProblemKey.EXPORT).exists()
    Settings.objects.update(export_directory="")
    scheduler.run_due_jobs()
    assert not Problem.objects.filter(key=ProblemKey.EXPORT).exists()


def test_run_due_jobs_queues_one_owner_message_when_rows_are_lost(scenario):
    scenario.create_message(scenario.dm, "two nights")
    integrity.check_row_counts()
    with connection.constraint_checks_disabled(), connection.cursor() as cursor:
        cursor.execute("DELETE FROM memory_message")
    scheduler.run_due_jobs()
    scheduler.run_due_jobs()
    assert "messages: 1" in OutboxMessage.objects.get(key__startswith=ProblemKey.DATA_LOSS).text
