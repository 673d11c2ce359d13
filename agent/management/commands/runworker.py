import gc
import os
import signal
import sys
from multiprocessing import active_children
from multiprocessing.process import BaseProcess
from threading import Event
from typing import Any
from uuid import uuid4

from django.utils.translation import gettext as _
from django_q.cluster import Sentinel
from django_q.models import Schedule
from django_q.tasks import async_task

from memory.management.base import DataCommand
from memory.utils import locks
from memory.utils.errors import ApplicationError

TICK_TASK_PATH = "agent.jobs.scheduler.run_due_jobs"


class WorkerSentinel(Sentinel):  # type: ignore[misc]
    """A django-q2 sentinel that runs in the command's own process.

    django-q2's parent process waits forever for its sentinel if a signal reaches both of them.
    """

    def reincarnate(self, process: BaseProcess) -> None:
        # A killed process may never release its queue's lock, so exit and let `serve` restart the cluster.
        if (process.exitcode or 0) < 0:
            raise ApplicationError(_("One of the worker's processes was killed."))
        super().reincarnate(process)


class Command(DataCommand):
    help = "Run the django-q2 cluster that writes the diary, dreams and runs routines."

    def handle(self, *args: Any, **options: Any) -> None:
        with locks.acquire_lock_nowait("worker"):
            schedule_fields = {"func": TICK_TASK_PATH, "schedule_type": Schedule.CRON, "cron": "* * * * *"}
            Schedule.objects.update_or_create(name="tick", defaults=schedule_fields)
            async_task(TICK_TASK_PATH)
            sentinel = WorkerSentinel(Event(), Event(), uuid4(), start=False)
            # Exiting kills the child processes immediately. An interrupted job is retried.
            _set_stop_handler(lambda *_args: sys.exit())
            os.register_at_fork(after_in_child=lambda: _set_stop_handler(signal.SIG_DFL))
            # Otherwise garbage collection in each child would copy the pages that it shares with this process.
            gc.freeze()
            try:
                sentinel.start()
            finally:
                # A newly forked child can miss SIGTERM, and Python would then wait for it forever.
                for child in active_children():
                    child.kill()


def _set_stop_handler(handler: Any) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handler)
