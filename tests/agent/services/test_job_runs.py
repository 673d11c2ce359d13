import datetime as dt
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from django.db import connection
from django.utils import timezone

from agent.jobs.scheduler import DailyJob
from agent.models import JobRun, OutboxMessage
from agent.services import job_runs
from memory.utils.errors import ApplicationError
from tests.scenario import parse_local_time


def make_job(action, hour=22):
    return DailyJob("test", "The test", f"0 {hour} * * *", action)


def test_run_if_due_executes_once_when_two_workers_tick_concurrently(set_time):
    set_time("2027-01-04 22:00")
    executed_days = []

    def record_slowly(day):
        executed_days.append(day)
        time.sleep(0.05)

    def run_tick(_index):
        job_runs.run_if_due(make_job(record_slowly))
        connection.close()

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(run_tick, range(100)))
    assert executed_days == [dt.date(2027, 1, 4)]
    run = JobRun.objects.get()
    assert (run.state, run.attempts) == ("done", 1)


def test_run_if_due_limits_attempts_when_job_kills_worker(set_time):
    attempted_days = []

    def exit_worker(day):
        attempted_days.append(day)
        raise SystemExit

    for hour in range(3, 24):
        set_time(f"2027-01-04 {hour:02}:00")
        with suppress(SystemExit):
            job_runs.run_if_due(make_job(exit_worker, hour=3))
    assert len(attempted_days) == len(job_runs.RETRY_DELAYS)
    run = JobRun.objects.get()
    assert (run.state, run.next_attempt_at) == ("failed", None)
    assert "worker stopped" in OutboxMessage.objects.get().text


def test_run_if_due_notifies_owner_once_when_job_fails_for_days(set_time):
    def raise_error(day):
        raise ApplicationError("The disk is full.")

    for day in range(4, 9):
        set_time(f"2027-01-0{day} 22:00")
        job_runs.run_if_due(make_job(raise_error))
    texts = [message.text for message in OutboxMessage.objects.all()]
    assert texts == ["The test keeps failing: The disk is full."]


def test_run_if_due_executes_once_per_day_across_dst_transitions(set_time):
    executed_days = []
    with timezone.override("Europe/Helsinki"):
        for transition_date in ("2027-03-28", "2027-10-31"):
            start = parse_local_time(f"{transition_date} 00:00").astimezone(dt.UTC)
            for step in range(14):
                set_time((start + dt.timedelta(minutes=30 * step)).isoformat())
                job_runs.run_if_due(make_job(executed_days.append, hour=3))
    assert list(map(str, executed_days)) == ["2027-03-27", "2027-03-28", "2027-10-30", "2027-10-31"]
