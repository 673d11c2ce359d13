"""Patches that run inside opoo's processes: the simulated clock, shorter delays, and crash points."""

import asyncio
import os
import re
import resource
import signal
import sys
import time

import django
from django.utils import timezone

from tests.simulation import shared_state
from tests.simulation.patching import patch_attribute, wrap_attribute
from tests.simulation.shared_state import Slot

EMBEDDER_HANG_TRIGGER = "embedder-hang"
EMBEDDER_CRASH_TRIGGER = "embedder-crash"
JOB_FINISHED_LOG_PREFIX = "simulation: finished "
SQL_WRITE_PATTERN = re.compile(r'(?:INSERT.*? INTO|UPDATE) "?(?P<table>\w+)')


def install_instrumentation(command):
    """Install the clock, and patch the process that runs `command` as soon as Django is set up."""
    original_setup = django.setup

    def set_up_and_patch(*args, **kwargs):
        django.setup = original_setup
        original_setup(*args, **kwargs)
        from tests.simulation.mutations import MUTATIONS

        install_crash_points(command)
        if instrument_process := INSTRUMENTERS.get(command):
            instrument_process()
        for name in os.environ["SIMULATION_MUTATIONS"].split():
            MUTATIONS[name]()

    shared_state.install_clock()
    django.setup = set_up_and_patch


def build_crash_point_name(command, table, kill_target="self"):
    """Return the name of the trigger that kills `kill_target` ("self" or "parent") on a write to `table`."""
    return f"{command}-{table}-{kill_target}"


def install_crash_points(command):
    """Send SIGKILL between a write and its commit, if a trigger for `command` and the table exists."""
    from django.db.backends.utils import CursorWrapper

    @wrap_attribute(CursorWrapper, "_execute")
    @wrap_attribute(CursorWrapper, "_executemany")
    def execute_and_crash(original, cursor, sql, *args):
        result = original(cursor, sql, *args)
        if cursor.db.in_atomic_block and (match := SQL_WRITE_PATTERN.match(sql)):
            for kill_target, pid in {"self": os.getpid(), "parent": os.getppid()}.items():
                if consume_trigger(build_crash_point_name(command, match["table"], kill_target)):
                    os.kill(pid, signal.SIGKILL)
                    time.sleep(60)  # A child of `serve` must exit with it, without committing.
        return result


def consume_trigger(name):
    """Delete the trigger file `name`, and return whether it existed."""
    try:
        (shared_state.get_trigger_directory() / name).unlink()
    except FileNotFoundError:
        return False
    return True


def instrument_supervisor():
    """Disable the restart backoff."""
    from opoo import supervisor

    patch_attribute(supervisor, "HEALTHY_SECONDS", 0)


def instrument_worker():
    """Disable django-q2's scheduler, shorten delays, and log each finished job."""
    from django_q.conf import Conf

    from agent.jobs.routine_job import RoutineJob
    from agent.jobs.scheduler import DailyJob
    from memory.index import embedding_client

    # The scheduler counts real seconds, so `ServerProcess.run_tick` enqueues the ticks.
    patch_attribute(Conf, "SCHEDULER", False)
    patch_attribute(Conf, "POLL", 0.03)
    patch_attribute(Conf, "GUARD_CYCLE", 0.2)
    patch_attribute(embedding_client, "EMBEDDING_TIMEOUT", 1)

    @wrap_attribute(DailyJob, "execute")
    @wrap_attribute(RoutineJob, "execute")
    def execute_and_log(original, job, run):
        original(job, run)
        sys.stderr.write(f"{JOB_FINISHED_LOG_PREFIX}{job.name} for {timezone.localdate(run.due_at)}\n")


def instrument_embedding_worker():
    """Make the embedding model hang or abort when its trigger exists. This process does not set up Django."""
    from memory.embedding.llama import EmbeddingModel

    @wrap_attribute(EmbeddingModel, "embed")
    def embed_with_faults(original, model, texts):
        while (shared_state.get_trigger_directory() / EMBEDDER_HANG_TRIGGER).exists():
            time.sleep(0.1)
        if consume_trigger(EMBEDDER_CRASH_TRIGGER):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.abort()
        return original(model, texts)


def instrument_bot():
    """Connect the bot to the fake Discord, shorten delays, and publish its idle status."""
    from agent.discord import bot, poller, reply_queue, runner
    from tests.agent.discord.fast_bot import FastTestBot
    from tests.fakes.discord import redirect_client

    class IdleReportingBot(FastTestBot):
        async def setup_hook(self):
            await super().setup_hook()
            self.idle_report_task = asyncio.create_task(self.report_idle_forever())

        async def report_idle_forever(self):
            shared_values = shared_state.get_shared_values()
            while True:
                await asyncio.sleep(0.01)
                if self.caught_up and self.is_idle():
                    shared_values[Slot.BOT_IDLE_SEQUENCE] = self.ws.sequence or 0
                    shared_values[Slot.BOT_IDLE_TIME] = time.monotonic()

    redirect_client(os.environ["FAKE_DISCORD_URL"])
    patch_attribute(runner, "Bot", IdleReportingBot)
    patch_attribute(bot, "RETRY_SECONDS", 0.5)
    patch_attribute(reply_queue, "DEBOUNCE_SECONDS", 0.02)
    patch_attribute(poller, "POLL_INTERVAL_SECONDS", 0.2)
    patch_attribute(poller, "RETRY_DELAY_SECONDS", 0.2)


INSTRUMENTERS = {
    "serve": instrument_supervisor,
    "runworker": instrument_worker,
    "runbot": instrument_bot,
}
