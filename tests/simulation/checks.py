"""Invariants of the final state. Each check yields its violations, and the report prints its docstring.

RecordingDiscord records further violations under the same names while the simulation runs.
"""

import re
from collections import Counter

import numpy as np
from django.db import connection, transaction
from django.db.models import Count
from django.utils import timezone

from agent.models import JobRun
from memory.index.embedding_queue import embed_backlog
from memory.index.sync import rebuild_index
from memory.models import Chunk, DiaryEntry, DiaryLine, Memory, Message, Person, Vector
from memory.models.index import Keywords
from memory.queries.audience import OWNER_SCOPE
from memory.recall import SearchFilters, recall_context
from memory.storage import backups, integrity
from memory.utils.dates import ONE_DAY
from memory.utils.errors import ApplicationError
from memory.utils.keys import build_discord_key
from memory.utils.paths import get_database_path
from tests.fakes.claude import serialize_request
from tests.simulation.instrumentation import JOB_FINISHED_LOG_PREFIX
from tests.simulation.recording_discord import (
    ACTIVE_DECISIONS,
    CROSS_CHANNEL_RECALLS,
    DECISION_TOKEN_PATTERN,
    EXTENSION_RECALLS,
    MARKER_PATTERN,
    MESSAGES_FORGOTTEN_BY_ID,
    extract_marker,
)
from tests.simulation.server_process import DISK_FREED_LOG_LINE, DISK_FULL_LOG_LINE

# Two jobs write the diary, with five attempts each, and the SDK makes three attempts per call.
MAX_IDENTICAL_REQUESTS = 2 * 5 * 3
MIN_VECTOR_SIMILARITY = 0.99
CLAUDE_OUTPUT_PATTERN = re.compile(r"(?:Answer|Digest) “.+?”")
TRACEBACK_PATTERN = re.compile(r"Traceback .*\n(?: .*\n)+(.*)")
CHUNK_FIELDS = [
    "message",
    "line",
    "memory",
    "start",
    "length",
    "digest",
    "scope_id",
    "author_id",
    "timestamp",
    "is_question",
]


def check_messages(simulation):
    """No message is lost or duplicated."""
    discord = simulation.discord
    bot_texts = {
        message: message.text.strip()
        for message in discord.bot_messages
        if message.id in message.channel.messages and CLAUDE_OUTPUT_PATTERN.search(message.text)
    }
    expected = {
        build_discord_key(message.id): text
        for message, text in (discord.expected_texts | bot_texts).items()
        if text
        and discord.forgotten_markers.isdisjoint(MARKER_PATTERN.findall(text))
        and not discord.is_answer_to_forgotten_question(text)
        and build_discord_key(message.id) not in discord.previewed_answer_keys
    }
    stored = dict(Message.objects.values_list("key", "text"))
    for key in expected.keys() | stored.keys():
        if expected.get(key) != stored.get(key):
            yield f"{key}: expected {expected.get(key)!r}, stored {stored.get(key)!r}"
    headings = [CLAUDE_OUTPUT_PATTERN.search(text)[0] for text in bot_texts.values()]
    yield from _describe_duplicates(headings, "was posted")


def check_diary(simulation):
    """Every day has a diary entry that cites each of its messages once, unless that line was forgotten."""
    discord = simulation.discord
    day_count = (simulation.current_date - simulation.start_date).days
    days = {simulation.start_date + ONE_DAY * offset for offset in range(day_count)}
    for day in days.difference(DiaryEntry.objects.values_list("day", flat=True)):
        yield f"{day} has no entry"
    for line in DiaryLine.objects.filter(origin=DiaryLine.Origin.DRAFT):
        yield f"{line.day} is still a draft"
    for message in Message.objects.sent_between(min(days), max(days)).prefetch_related("lines__entry"):
        citing_days = [line.day for line in message.lines.all()]
        has_forgotten_line = message.author.role != Person.Role.ASSISTANT and (
            extract_marker(message.text) in discord.forgotten_line_markers
        )
        if citing_days != ([] if has_forgotten_line else [message.day]):
            yield f"{message.text!r} of {message.day} is cited on {list(map(str, citing_days))}"
    for entry in DiaryEntry.objects.exclude(pending_rewrite=DiaryEntry.RewriteScope.NONE):
        yield f"the rewrite of {entry.day} is still pending"
    if DiaryLine.objects.filter(pk__in=discord.rewrite_line_ids).count() == len(discord.rewrite_line_ids):
        yield "no line was rewritten, so the check is vacuous"


def check_privacy(simulation):
    """No request or post contains a marker that one of its readers cannot read."""
    if not simulation.discord.coverage_counts[CROSS_CHANNEL_RECALLS]:
        yield "no marker was recalled in another channel, so the check is vacuous"
    if not simulation.discord.coverage_counts[EXTENSION_RECALLS]:
        yield "no marker was recalled through an extension, so the check is vacuous"


def check_expiry(simulation):
    """No prompt presents an expired decision as active."""
    memory_text = " ".join(Memory.objects.values_list("text", flat=True))
    stored_tokens = set(DECISION_TOKEN_PATTERN.findall(memory_text))
    for token in simulation.discord.expiry_dates.keys() - stored_tokens:
        yield f"no memory contains {token}"
    if not simulation.discord.coverage_counts[ACTIVE_DECISIONS]:
        yield "no prompt contained an active decision, so the check is vacuous"


def check_forgetting(simulation):
    """No forgotten marker is in a request, a search result or the database files."""
    by_id_count = simulation.discord.coverage_counts[MESSAGES_FORGOTTEN_BY_ID]
    if not 0 < by_id_count < len(simulation.discord.forgotten_markers):
        yield "no marker was forgotten by id, or none by text, so the check is vacuous"
    database_path = get_database_path()
    content = b"".join(path.read_bytes() for path in database_path.parent.glob(f"{database_path.name}*"))
    for marker in simulation.discord.forgotten_markers:
        if marker in recall_context(marker, OWNER_SCOPE, filters=SearchFilters(), timeout=60).context:
            yield f"a search finds {marker}"
        if marker.encode() in content:
            yield f"{marker} is in the database files"


def check_jobs(simulation):
    """No job finishes twice for one day, and every finished routine is posted."""
    finished_jobs = re.findall(rf"{JOB_FINISHED_LOG_PREFIX}(.+)", simulation.server.log_text)
    if not finished_jobs:
        yield "no finished job was logged, so the check is vacuous"
    yield from _describe_duplicates(finished_jobs, "finished")
    posted_text = " ".join(message.text for message in simulation.discord.bot_messages)
    for job_run in JobRun.objects.filter(job__startswith="routine:", state=JobRun.State.DONE):
        if f"“{job_run.label}, {timezone.localtime(job_run.due_at):%F %A %H:%M}”" not in posted_text:
            yield f"{job_run} was never posted"


def check_calls(simulation):
    """Requests to Claude are valid and bounded in number."""
    requests = simulation.claude.requests
    max_api_calls = simulation.discord.max_api_calls
    if len(requests) > max_api_calls:
        yield f"{len(requests)} calls, expected at most {max_api_calls}"
    repeat_count = max(Counter(map(serialize_request, requests)).values())
    if repeat_count > MAX_IDENTICAL_REQUESTS:
        yield f"one request was sent {repeat_count} times, expected at most {MAX_IDENTICAL_REQUESTS}"
    yield from simulation.claude.validation_errors


def check_index(simulation):
    """The incrementally updated index equals a rebuilt one."""
    with transaction.atomic():
        stored_chunks, stored_vectors = _snapshot_index()
        Chunk.objects.all().delete()
        if orphan_count := Keywords.objects.count():
            yield f"{orphan_count} keyword rows have no chunk"
        list(rebuild_index())
        embed_backlog()
        rebuilt_chunks, rebuilt_vectors = _snapshot_index()
        transaction.set_rollback(True)
    for chunk in stored_chunks - rebuilt_chunks:
        yield f"only the stored index has {chunk[:6]}"
    for chunk in rebuilt_chunks - stored_chunks:
        yield f"only the rebuilt index has {chunk[:6]}"
    for chunk in stored_chunks & rebuilt_chunks:
        if chunk not in stored_vectors:
            yield f"{chunk[:6]} has no vector"
        elif stored_vectors[chunk] @ rebuilt_vectors[chunk] < MIN_VECTOR_SIMILARITY:
            yield f"the vector of {chunk[:6]} differs from the rebuilt one"


def check_database(simulation):
    """The database and its backups pass the integrity checks."""
    with connection.cursor() as cursor:
        for (result,) in cursor.execute("PRAGMA integrity_check").fetchall():
            if result != "ok":
                yield result
        for table, *_details in cursor.execute("PRAGMA foreign_key_check").fetchall():
            yield f"{table} has a dangling foreign key"
    for table, row_count in integrity.count_lost_rows().items():
        yield f"{row_count} rows of {table} are missing"
    for line in DiaryLine.objects.annotate(source_count=Count("messages")).filter(source_count=0):
        yield f"diary line has no source message: {line}"
    for backup_path in backups.ensure_backup_directory().glob("*.sqlite3"):
        try:
            backups.verify_database(backup_path)
        except ApplicationError as error:
            yield f"{backup_path.name}: {error}"


def check_log(simulation):
    """The log has no "database is locked", chat text or unexpected traceback."""
    log_text = simulation.server.log_text
    yield from re.findall(rf".*(?:database is locked|{MARKER_PATTERN.pattern}).*", log_text)
    # A failed write may be logged just after the disk is freed, so skip until the next finished job.
    disk_full_pattern = rf"(?s){DISK_FULL_LOG_LINE}.*?{DISK_FREED_LOG_LINE}.*?(?={JOB_FINISHED_LOG_PREFIX})"
    yield from TRACEBACK_PATTERN.findall(re.sub(disk_full_pattern, "", log_text))


def _describe_duplicates(values, verb):
    return (f"{value} {verb} {count} times" for value, count in Counter(values).items() if count > 1)


def _snapshot_index():
    """Return a Counter of chunks, each a tuple of CHUNK_FIELDS and its terms, and their vectors by chunk."""
    terms = dict(Keywords.objects.values_list("chunk", "terms"))
    chunks = {pk: (*values, terms.get(pk)) for pk, *values in Chunk.objects.values_list("pk", *CHUNK_FIELDS)}
    vector_rows = Vector.objects.filter(chunk__in=Chunk.objects.all()).values_list("chunk", "values")
    vectors = {chunks[pk]: np.frombuffer(values, np.float32) for pk, values in vector_rows}
    return Counter(chunks.values()), vectors


CHECKS = {
    "messages": check_messages,
    "diary": check_diary,
    "privacy": check_privacy,
    "expiry": check_expiry,
    "forgetting": check_forgetting,
    "jobs": check_jobs,
    "calls": check_calls,
    "index": check_index,
    "database": check_database,
    "log": check_log,
}
