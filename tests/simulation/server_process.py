"""Control `opoo serve` and its child processes from the outside, and collect their log."""

import os
import re
import resource
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from django.db.models.expressions import RawSQL
from django_q.models import OrmQ
from django_q.tasks import async_task

from agent.management.commands.runworker import TICK_TASK_PATH
from agent.services import outbox
from tests.polling import wait_until
from tests.simulation import shared_state
from tests.simulation.shared_state import Slot

PACKAGE_DIRECTORY = Path(__file__).parent
PROJECT_ROOT = PACKAGE_DIRECTORY.parent.parent
TIMEOUT_SECONDS = 90
MAX_IDLE_REPORT_AGE_SECONDS = 0.03
DISK_FULL_LOG_LINE = "simulation: disk full\n"
DISK_FREED_LOG_LINE = "simulation: disk freed\n"


class SimulationTimeoutError(Exception):
    pass


class ServerProcess:
    def __init__(self, discord, claude):
        self.discord = discord
        self.environment = {
            **os.environ,
            **discord.get_environment(),
            **claude.env,
            "PYTHONPATH": f"{PACKAGE_DIRECTORY / 'site'}:{PROJECT_ROOT}",
            "TMPDIR": str(shared_state.get_simulation_directory()),
        }
        self.trigger_directory = shared_state.get_trigger_directory()
        self.trigger_directory.mkdir()
        self.log_lines = []
        self.process = None

    @property
    def log_text(self):
        return "".join(self.log_lines)

    @property
    def base_url(self):
        return re.findall(r"http://127.0.0.1:\d+", self.log_text)[-1]

    def start(self):
        self.process = psutil.Popen(
            [sys.executable, "-m", "opoo", "serve", "--port", "0"],
            cwd=PROJECT_ROOT,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        threading.Thread(target=self._read_log, args=[self.process.stdout], daemon=True).start()

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None

    def _read_log(self, stream):
        with stream:
            for line in stream:
                self.log_lines.append(line)

    def get_child_process(self, command):
        return next(child for child in self.process.children() if command in child.cmdline())

    def wait_for(self, description, condition):
        """Poll until `condition()` is true. Restart `serve` if it exits, as a service manager would."""

        def check_condition_or_restart():
            if condition():
                return True
            if self.process.poll() is not None:
                self.start()
            return False

        try:
            wait_until(check_condition_or_restart, TIMEOUT_SECONDS, interval=0.01)
        except TimeoutError as error:
            raise SimulationTimeoutError(
                f"timed out after {TIMEOUT_SECONDS} s waiting for {description}"
            ) from error

    def wait_until_bot_idle(self):
        """Wait until the bot has handled every event of the current gateway session."""
        start_time = time.monotonic()
        shared_values = shared_state.get_shared_values()

        def is_bot_idle():
            min_report_time = max(start_time, time.monotonic() - MAX_IDLE_REPORT_AGE_SECONDS)
            if shared_values[Slot.BOT_IDLE_TIME] <= min_report_time or self.discord.gateway.socket is None:
                return False
            events = self.discord.session
            return bool(events) and shared_values[Slot.BOT_IDLE_SEQUENCE] == len(events)

        self.wait_for("the bot to be idle", is_bot_idle)

    def wait_until_outbox_empty(self):
        self.wait_for("the outbox to be empty", lambda: not outbox.get_unsent_messages().exists())
        self.wait_until_bot_idle()

    def run_tick(self, stop_condition=lambda: False):
        """Enqueue `run_due_jobs`, and wait until it finishes or `stop_condition()` is true.

        A tick that hits a crash point never finishes, so enqueue another whenever a crash point fires.
        """
        # Otherwise django-q2 would redeliver an interrupted tick at an arbitrary later time.
        OrmQ.objects.all().delete()
        # A crash point's name starts with its command: runbot, runworker, runindexer or runweb.
        crash_points = list(self.trigger_directory.glob("run*"))

        def has_crashed():
            return not all(path.exists() for path in crash_points)

        async_task(TICK_TASK_PATH)
        self.wait_for(
            "the tick to finish", lambda: _is_latest_tick_finished() or has_crashed() or stop_condition()
        )
        if has_crashed():
            self.run_tick(stop_condition)

    def set_disk_full(self, is_full):
        """Set RLIMIT_FSIZE of every process to one byte, so that file writes fail, or restore it."""
        self.log_lines.append(DISK_FULL_LOG_LINE if is_full else DISK_FREED_LOG_LINE)
        _soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        # The second pass covers processes that were forked during the first.
        for _ in range(2):
            for process in [self.process, *self.process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.rlimit(resource.RLIMIT_FSIZE, (1 if is_full else hard_limit, hard_limit))


def _is_latest_tick_finished():
    """Return whether the last enqueued task has left the queue. A starting worker enqueues its own tick."""
    latest_id = RawSQL("SELECT seq FROM sqlite_sequence WHERE name = 'django_q_ormq'", [])
    return not OrmQ.objects.filter(pk=latest_id).exists()
