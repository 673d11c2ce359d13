"""Parses the cron jobs that the owner created in OpenClaw."""

import datetime as dt
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import json5
from django.utils.translation import gettext as _

from memory.imports import files
from memory.imports.parsers.openclaw.databases import open_database, read_rows
from memory.imports.records import (
    ConversationRecord,
    Record,
    RoutineRecord,
    RoutineSchedule,
    SkippedRecord,
    convert_discord_id,
)
from memory.utils.dates import parse_datetime


def parse_jobs_database(path: Path, encoding: str) -> Iterator[Record]:
    with open_database(path) as database:
        rows = read_rows(database, "cron_jobs", "declaration_key, job_json")
        yield from files.parse_items(
            rows, lambda row: _parse_job(json.loads(row["job_json"]), row["declaration_key"])
        )


def parse_jobs_file(path: Path, encoding: str) -> Iterator[Record]:
    return files.parse_items(json5.loads(files.read_text(path, encoding))["jobs"], _parse_job)


def _parse_job(job: dict[str, Any], declaration_key: str | None = None) -> Iterator[Record]:
    """Yield a routine for `job`, unless it has no prompt or is built in, as one with a declaration key is."""
    prompt = job["payload"].get("message") or job["payload"].get("text")
    if declaration_key or job.get("declarationKey") or not prompt or prompt.startswith("__openclaw"):
        yield SkippedRecord(_("OpenClaw's own jobs, and jobs with no prompt"))
        return
    conversation = _parse_destination(job.get("delivery") or {})
    yield RoutineRecord(str(job["name"]), prompt, _parse_schedule(job["schedule"]), conversation)


def _parse_destination(delivery: dict[str, Any]) -> ConversationRecord | None:
    """Return the Discord channel that a job posts to, if any."""
    match = re.fullmatch(r"channel:(?P<id>\d+)", delivery.get("to") or "")
    if match and delivery.get("channel") in (None, "discord", "last") and delivery.get("mode") != "none":
        return ConversationRecord(convert_discord_id(match["id"]), match["id"])
    return None


def _parse_schedule(schedule: dict[str, Any]) -> RoutineSchedule:
    if "expr" in schedule:
        # Keep the last five fields: in a six-field expression, the first is seconds.
        return {"cron": " ".join(schedule["expr"].split()[-5:]), "time_zone": schedule.get("tz") or ""}
    if "everyMs" in schedule:
        return {"interval": dt.timedelta(milliseconds=schedule["everyMs"])}
    if "atMs" in schedule:
        return {"once_at": dt.datetime.fromtimestamp(schedule["atMs"] / 1000, dt.UTC)}
    return {"once_at": parse_datetime(schedule["at"])}
