"""Parses Markdown and text notes. Dated passages become diary lines; the rest become searchable notes."""

import datetime as dt
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _

from memory.imports import files
from memory.imports.parsers import dates, markdown
from memory.imports.records import (
    OWNER,
    ConversationRecord,
    DiaryLineRecord,
    MessageRecord,
    NoteDigest,
    Record,
    SkippedRecord,
    hash_parts,
)
from memory.models import Conversation, Message
from memory.utils.text import normalize_for_matching

SHORT_LINE_PATTERN = re.compile(r"^(?![-#\s]|[*+] ).{8,40}$", re.MULTILINE)
# The parts of an unfilled daily template: labels with no value, links to other days, queries and table headers.
BOILERPLATE_PATTERN = re.compile(
    r"^[^\n。]{0,12}[:：][*\s]*$|\[\[[\d/-]{8,10}(?:\|[^\[\]]*)?\]\]|<<|```(?:dataview|tasks)[^`]*```"
    r"|^\|.*\n\|[-:| ]+$",
    re.MULTILINE,
)
# These files take the name of their directory as their title.
INDEX_FILE_STEMS = ("index", "_index", "readme")
# Shorter notes are not deduplicated by content: the same short text may be about different subjects.
MIN_DIGEST_TEXT_LENGTH = 40


def parse_note(path: Path, text: str) -> Iterator[Record]:
    front_matter, body = markdown.split_front_matter(text)
    file_day = (
        dates.find_date_in_text(path.stem)
        or dates.find_date_in_text(_get_text_field(front_matter, "date", "日付"))
        or dates.find_date_in_path(path)
    )
    if not file_day:
        body = SHORT_LINE_PATTERN.sub(_convert_date_line_to_heading, body)
    passages = list(markdown.split_passages(body))
    if description := _get_text_field(front_matter, "description"):
        passages.insert(0, markdown.Passage((), description))
    if not any(markdown.has_content(BOILERPLATE_PATTERN.sub("", passage.text)) for passage in passages):
        yield SkippedRecord(_("empty, or an unfilled template"))
        return

    created_day = dates.find_date_in_text(_get_text_field(front_matter, "created"))
    default_year = dates.find_year_in_path(path)
    default_title = path.parent.name if path.stem.lower() in INDEX_FILE_STEMS else path.stem
    title = _get_text_field(front_matter, "title", "name") or files.normalize_name(default_title)
    modified_at = files.get_modified_time(path)
    if not file_day and len(normalized_text := normalize_for_matching(text)) >= MIN_DIGEST_TEXT_LENGTH:
        yield NoteDigest(hash_parts("content", normalized_text), _build_note_conversation(title).key)
    for passage in passages:
        if section := _find_dated_section(passage, default_year, has_day=bool(file_day)):
            yield from _build_diary_lines(*section, title="")
        elif file_day:
            yield from _build_diary_lines(file_day, passage, title=_get_text_field(front_matter, "title"))
        elif created_day:
            yield from _build_diary_lines(created_day, passage, title=title)
        else:
            yield build_note_record(title, prefix_with_headings(passage, title), modified_at)


def prefix_with_headings(passage: markdown.Passage, title: str) -> str:
    """Return "title / heading: text", without the headings that are blank, repeated or only a date."""
    topic = " / ".join(
        heading
        for heading in dict.fromkeys([title, *passage.headings])
        if markdown.has_content(heading) and not dates.is_date_heading(heading)
    )
    return ": ".join(filter(None, [topic, passage.text]))


def build_note_record(title: str, text: str, modified_at: dt.datetime) -> MessageRecord:
    return MessageRecord(
        key=f"note:{hash_parts(title, text)}",
        text=text,
        conversation=_build_note_conversation(title),
        author=OWNER,
        sent_at=modified_at,
        # A note may be a clipped web page or model output, so it never counts as the owner's statement.
        kind=Message.Kind.EXTERNAL,
        diary_status=Message.DiaryStatus.ON_REQUEST,
    )


def _convert_date_line_to_heading(match: re.Match[str]) -> str:
    """Make a heading of a line such as 【2024/06/01】, which starts a day in plain text."""
    line = match[0]
    return f"# {line}" if dates.find_date_in_text(line) and dates.is_date_heading(line) else line


def _find_dated_section(
    passage: markdown.Passage, default_year: int | None, has_day: bool
) -> tuple[dt.date, markdown.Passage] | None:
    """Return the day of the innermost dated heading, and `passage` without the headings above that one.

    In a dated file (`has_day`) or under a date-only heading, only a date-only heading starts another day.
    """
    section = None
    for depth, heading in enumerate(passage.headings):
        day = dates.find_date_in_text(heading, default_year)
        if day and (dates.is_date_heading(heading) or not has_day):
            section = day, markdown.Passage(passage.headings[depth:], passage.text)
            has_day = dates.is_date_heading(heading)
    return section


def _build_diary_lines(day: dt.date, passage: markdown.Passage, title: str) -> list[DiaryLineRecord]:
    """Return one record for `passage`, or none if its text is empty."""
    text = prefix_with_headings(passage, title)
    return [DiaryLineRecord(day, text)] if text else []


def _build_note_conversation(title: str) -> ConversationRecord:
    return ConversationRecord(f"note:{hash_parts(title)}", title, Conversation.Kind.NOTES)


def _get_text_field(front_matter: dict[str, Any], *names: str) -> str:
    """Return the first of the fields `names` that is a non-empty string, or ""."""
    values = map(front_matter.get, names)
    return next((value.strip() for value in values if value and isinstance(value, str)), "")
