import datetime as dt
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from django.utils import timezone

from agent.models import Routine
from agent.services.routines import create_routine
from memory.utils import locks
from tests.conftest import PROJECT_ROOT
from tests.fakes.claude import make_text_response
from tests.polling import wait_until


@contextmanager
def start_worker():
    command = [sys.executable, PROJECT_ROOT / "manage.py", "runworker"]
    with psutil.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True) as worker:
        try:
            wait_until(lambda: len(worker.children()) == 3)
            yield worker
        finally:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
def test_runworker_exits_during_job_when_process_or_group_receives_sigterm(claude, send_signal):
    create_routine("News", "What is new?", interval=dt.timedelta(hours=1))
    Routine.objects.update(processed_until=timezone.now() - dt.timedelta(hours=1))
    claude.enqueue_responses(make_text_response("Slow", delta_delay=600))
    with start_worker() as worker:
        wait_until(lambda: claude.requests)
        send_signal(worker.pid, signal.SIGTERM)
        assert worker.wait(60) == 0
        assert not locks.is_locked("worker")


def test_runworker_exits_with_error_when_child_is_killed():
    with start_worker() as worker:
        killed_child, suspended_child, _other_child = worker.children()
        suspended_child.suspend()  # Simulates a newly forked child that misses SIGTERM.
        killed_child.kill()
        assert worker.wait(60) == 1
        assert not locks.is_locked("worker")
        assert "was killed" in worker.stderr.read()
