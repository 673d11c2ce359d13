"""Deliberate bugs, one for each check, which show that the check can fail."""

import datetime as dt
import logging

from django.db import connection
from django.utils import timezone

from agent.jobs import scheduler
from agent.models import JobRun
from agent.services import job_runs
from memory.forgetting import execute
from memory.index import sync
from memory.models.memories import MemoryQuerySet
from memory.queries import audience
from memory.services import messages as message_services
from tests.simulation.patching import patch_attribute, wrap_attribute


def ignore_message_deletions():
    patch_attribute(message_services, "delete_messages", lambda messages: None)


def omit_night_messages_from_diary():
    """Store messages sent between 22:00 and 07:00 as WRITTEN, so that no diary line cites them."""

    @wrap_attribute(message_services, "_get_initial_status")
    def get_initial_status(original, message, *args):
        is_daytime = 7 <= timezone.localtime(message.sent_at).hour < 22
        return original(message, *args) if is_daytime else message.DiaryStatus.WRITTEN


def grant_owner_scope_to_all_readers():
    patch_attribute(audience, "get_readers_scope", lambda *args, **kwargs: audience.OWNER_SCOPE)


def ignore_memory_expiry():
    """Keep a memory in force after its `applies_until`."""
    patch_attribute(
        MemoryQuerySet, "in_force_or_upcoming", lambda memories, day=None: memories.filter(replaced_on=None)
    )


def skip_tombstones():
    """Forget without creating tombstones, so that a redelivered event stores the message again."""
    patch_attribute(execute, "_create_tombstones", lambda plan: None)


def delete_finished_backup_runs():
    """Delete the backup's finished JobRun before each tick, so that the backup runs again."""

    @wrap_attribute(scheduler, "run_due_jobs")
    def run_due_jobs(original):
        JobRun.objects.filter(job="backup", state=JobRun.State.DONE).delete()
        original()


def remove_retry_limit():
    """Retry a failed job at every tick."""
    patch_attribute(job_runs, "RETRY_DELAYS", [dt.timedelta(0)] * 1000)


def keep_stale_chunks():
    """Compare chunks without their digest, so that an edited message keeps its old chunks."""

    @wrap_attribute(sync, "_get_chunk_identity")
    def get_chunk_identity(original, chunk):
        return original(chunk)[1:]


def delete_row_with_raw_sql():
    """Delete a referenced row after each tick, bypassing the ORM and foreign key enforcement."""

    @wrap_attribute(scheduler, "run_due_jobs")
    def run_due_jobs(original):
        original()
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA foreign_keys = OFF")
            cursor.execute("DELETE FROM agent_reply WHERE id = 1")
        connection.close()


def log_edited_text():
    @wrap_attribute(message_services, "edit_message")
    def edit_message(original, key, text, *args, **kwargs):
        logging.getLogger("memory").info("edited: %s", text)
        return original(key, text, *args, **kwargs)


# Each key is the name of the check that must detect the mutation.
MUTATIONS = {
    "messages": ignore_message_deletions,
    "diary": omit_night_messages_from_diary,
    "privacy": grant_owner_scope_to_all_readers,
    "expiry": ignore_memory_expiry,
    "forgetting": skip_tombstones,
    "jobs": delete_finished_backup_runs,
    "calls": remove_retry_limit,
    "index": keep_stale_chunks,
    "database": delete_row_with_raw_sql,
    "log": log_edited_text,
}
