"""Run opoo's processes under one parent, restart those that exit, and stop them all with the parent."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from opoo.config import get_data_directory

logger = logging.getLogger(__name__)

SUPERVISED_VARIABLE = "OPOO_SUPERVISED"
# By default glibc keeps a malloc arena per thread, which costs 80 MB and is no faster under the GIL.
DEFAULT_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}
STOP_TIMEOUT_SECONDS = 8
# The restart delay is reset if a process ran for longer than this, and doubles if it exited sooner.
HEALTHY_SECONDS = 60
MIN_RESTART_DELAY_SECONDS = 1
MAX_RESTART_DELAY_SECONDS = 300


@dataclass(frozen=True)
class ProcessSpec:
    """A management command to keep running. The process is restarted when its spec changes."""

    args: tuple[str, ...]
    # The configuration values that the command reads only at start-up. They may include secrets.
    startup_values: tuple[str, ...] = field(default=(), repr=False)
    pass_fds: tuple[int, ...] = ()


class ManagedProcess:
    """A child process that is restarted with exponential backoff."""

    def __init__(self, spec: ProcessSpec) -> None:
        self.spec = spec
        self.process: subprocess.Popen[bytes] | None = None
        self.start_time = 0.0  # in the future while a restart is pending
        self.restart_delay = 0

    def ensure_running(self) -> None:
        """Schedule a restart if the process has exited, and start it once `start_time` is reached."""
        now = time.monotonic()
        if self.process and (exit_code := self.process.poll()) is not None:
            self.kill_group(deadline=now)
            self._schedule_restart(now)
            logger.warning(
                "%s exited with %d; starting it again in %d s",
                self.spec.args[0],
                exit_code,
                self.restart_delay,
            )
        if self.process is None and now >= self.start_time:
            self.start_time = now
            self.process = self._spawn_process()

    def request_stop(self) -> None:
        if self.process:
            self.process.terminate()

    def kill_group(self, deadline: float) -> None:
        """Wait until `deadline` for the process to exit, then kill what remains of its process group."""
        if process := self.process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            self.process = None

    def _schedule_restart(self, now: float) -> None:
        was_healthy = now - self.start_time > HEALTHY_SECONDS
        delay = 0 if was_healthy else self.restart_delay * 2
        self.restart_delay = min(max(delay, MIN_RESTART_DELAY_SECONDS), MAX_RESTART_DELAY_SECONDS)
        self.start_time = now + self.restart_delay

    def _spawn_process(self) -> subprocess.Popen[bytes]:
        overrides = {SUPERVISED_VARIABLE: "1", "OPOO_HOME": str(get_data_directory())}
        return subprocess.Popen(
            [sys.executable, "-m", "opoo", *self.spec.args],
            cwd=Path(__file__).parent.parent,
            env=DEFAULT_ENVIRONMENT | os.environ | overrides,
            stdin=subprocess.PIPE,
            pass_fds=self.spec.pass_fds,
            # A separate process group, so that its children can be killed after it has exited.
            start_new_session=True,
        )


def supervise_processes(get_specs: Callable[[], list[ProcessSpec]]) -> None:
    """Keep one process running per spec until SIGINT, SIGTERM or SIGHUP. Call `get_specs` every second."""
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda number, _frame: received_signals.append(number))
    processes: dict[ProcessSpec, ManagedProcess] = {}
    try:
        while not received_signals:
            specs = get_specs()
            _stop_processes([processes.pop(spec) for spec in list(processes) if spec not in specs])
            for spec in specs:
                processes.setdefault(spec, ManagedProcess(spec)).ensure_running()
            time.sleep(1)
    finally:
        _stop_processes(list(processes.values()))


def exit_with_parent() -> None:
    """In a supervised process, start a thread that kills the process group when the parent exits.

    The parent holds the write end of standard input, which closes even if the parent gets SIGKILL.
    """

    def kill_group_on_eof() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)

    if os.environ.pop(SUPERVISED_VARIABLE, None):
        threading.Thread(target=kill_group_on_eof, daemon=True).start()


def _stop_processes(processes: list[ManagedProcess]) -> None:
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    for process in processes:
        process.request_stop()
    for process in processes:
        process.kill_group(deadline)
