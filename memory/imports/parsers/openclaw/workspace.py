"""Parses the special Markdown files of OpenClaw and Claude Code, and passes the others to the notes parser."""

import datetime as dt
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from memory.imports import files
from memory.imports.deduplication import SNAPSHOT_KEY_PREFIX
from memory.imports.parsers import markdown, notes
from memory.imports.parsers.openclaw.events import SessionParser
from memory.imports.records import CandidateRecord, InstructionsRecord, Record, SkippedRecord, hash_parts
from memory.services.memory_validation import MAX_MEMORY_LENGTH
from memory.utils.dates import parse_datetime

SETTING_BY_FILE_STEM = {"SOUL": "persona", "IDENTITY": "persona", "AGENTS": "rules"}
IGNORED_WORKSPACE_FILES = ("BOOT", "BOOTSTRAP", "HEARTBEAT", "TOOLS", "skills", "media", "canvas")

DREAM_PATH_PATTERN = re.compile(
    r"/memory/dreaming/|/dreaming/(?:light|rem|deep)/[^/]+$|/DREAMS\.(?i:md)$|/\.dreams/"
)
DREAM_BLOCK_PATTERN = re.compile(
    r"(?:^#+ (?:Light Sleep|REM Sleep|Deep Sleep|Dream Diary)\s*)?"
    r"<!-- openclaw:dreaming:(\w+):start -->.*?(?:<!-- openclaw:dreaming:\1:end -->|\Z)",
    re.DOTALL | re.MULTILINE,
)
SNAPSHOT_TITLE_PATTERN = re.compile(r"\s*# Session: (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) ?(\S*)")
SNAPSHOT_HEADER_PATTERN = re.compile(r"^(?:# Session|- \*\*(?:Session \w+|Source)\*\*): .*", re.MULTILINE)
TURN_PREFIX_PATTERN = re.compile(r"^(user|assistant): ", re.MULTILINE)
SUPERSEDED_ENTRY_PATTERN = re.compile(
    r"<!--[^<>]{0,200}status: superseded[^<>]{0,200}-->\s*\S.*(?:\n[ \t]+\S.*)*"
)
# Comments, promotion scores and default headings.
ANNOTATION_PATTERN = re.compile(
    r"<!--[^<>]*-->| ?\[score=[^\[\]\n]*\]"
    r"|^#+ (?:Promoted From Short-Term Memory.*|Long-Term Memory|User|(?:MEMORY|USER)\.md.*)[ \t]*$",
    re.MULTILINE,
)
# Session headers that OpenClaw promoted, template entries, and the links in Claude Code's index.
IGNORED_ENTRY_PATTERN = re.compile(
    r"\*\*(?:Session Key|Session ID)\*\*:|^Session: \d{4}-.{0,60}\*\*Source\*\*|^Prefer \.\.\.$"
    r"|^\*\*[^*]+\*\*:?(?: [_*]\(.*\)[_*])?$"
    r"|^[_*]\(.*\)[_*]$|^\[[^\]]+\]\([^):]+\.md\)"
)


def is_workspace(directory: Path) -> bool:
    """Return whether `directory` has SOUL.md, or AGENTS.md with memory files. Code projects have AGENTS.md too."""
    has_memory_files = any((directory / name).exists() for name in ("MEMORY.md", "USER.md", "memory"))
    return (directory / "SOUL.md").exists() or (has_memory_files and (directory / "AGENTS.md").exists())


def parse_workspace_file(path: Path, text: str, session_ids: frozenset[str]) -> Iterator[Record]:
    """Parse `text` according to its name and content.

    `session_ids` are the sessions whose transcripts exist or were deleted. Their snapshots are skipped.
    """
    text, dream_block_count = DREAM_BLOCK_PATTERN.subn("", text)
    is_dream_file = DREAM_PATH_PATTERN.search(path.as_posix())
    if is_dream_file or dream_block_count:
        yield SkippedRecord(_("dream output"))
    if is_dream_file:
        return
    if match := SNAPSHOT_TITLE_PATTERN.match(text):
        yield from _parse_snapshot(path, text, _parse_reset_time(*match.groups()), session_ids)
    elif path.stem in ("MEMORY", "USER"):
        yield from _parse_memory_file(path, text)
    elif path.stem in SETTING_BY_FILE_STEM and is_workspace(path.parent):
        body = markdown.split_front_matter(text)[1]
        yield InstructionsRecord(SETTING_BY_FILE_STEM[path.stem], source_name=path.stem, text=body)
    else:
        yield from notes.parse_note(path, text)


def _parse_memory_file(path: Path, text: str) -> Iterator[Record]:
    """Yield a candidate for each entry of MEMORY.md or USER.md, or a note if it is too long for a memory."""
    skipped_record = SkippedRecord(_("superseded entries, placeholders and links"))
    body, superseded_count = SUPERSEDED_ENTRY_PATTERN.subn("", markdown.split_front_matter(text)[1])
    yield from [skipped_record] * superseded_count
    subject = f"user {path.parent.name}" if path.parent.parent.name == "users" else ""
    for passage in markdown.split_passages(ANNOTATION_PATTERN.sub("", body)):
        entry_text = notes.prefix_with_headings(passage, subject)
        if not passage.text or IGNORED_ENTRY_PATTERN.search(passage.text):
            yield skipped_record
        elif len(entry_text) > MAX_MEMORY_LENGTH:
            yield notes.build_note_record(path.stem, entry_text, files.get_modified_time(path))
        else:
            yield CandidateRecord(entry_text)


def _parse_snapshot(
    path: Path, text: str, reset_at: dt.datetime, session_ids: frozenset[str]
) -> Iterator[Record]:
    """Parse the turns that OpenClaw saved at a session reset, the only copy if the transcript is missing."""
    header, *roles_and_texts = TURN_PREFIX_PATTERN.split(text)
    metadata = dict(re.findall(r"\*\*(Session \w+)\*\*: (\S+)", header))
    if metadata.get("Session ID") in session_ids:
        yield SkippedRecord(_("snapshots that repeat a transcript"))
        return
    if not roles_and_texts:
        yield from notes.parse_note(path, SNAPSHOT_HEADER_PATTERN.sub("", text))
    turns = zip(roles_and_texts[::2], roles_and_texts[1::2], strict=True)
    events = (
        {
            "type": "message",
            "id": hash_parts(index, turn_text.strip()),
            "timestamp": reset_at.isoformat(),
            "message": {"role": role, "content": _unquote_turn(turn_text.strip())},
        }
        for index, (role, turn_text) in enumerate(turns)
    )
    session_parser = SessionParser(metadata.get("Session Key", "OpenClaw"), key_prefix=SNAPSHOT_KEY_PREFIX)
    yield from files.parse_items(events, session_parser.parse_event)


def _parse_reset_time(local_time: str, zone_name: str) -> dt.datetime:
    """Parse `local_time` in `zone_name`, or in the owner's time zone if that name is empty or unknown."""
    reset_at = parse_datetime(local_time)
    with suppress(KeyError, ValueError, OSError):
        return reset_at.replace(tzinfo=ZoneInfo(zone_name))
    return reset_at


def _unquote_turn(text: str) -> str:
    """Decode `text` if it is a JSON string, which is how newer versions write a turn."""
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text))
    return text
