"""Reads import files within the size limits, and turns read errors into `UnreadableRecord`s."""

import datetime as dt
import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _
from zstandard import ZstdError

from memory.imports.records import Record, UnreadableRecord
from memory.utils.errors import ApplicationError
from memory.utils.text import truncate_text

MB = 1_000_000
MAX_NOTE_BYTES = 10 * MB
MAX_JSON_BYTES = 500 * MB
MAX_DATABASE_BYTES = 10_000 * MB
MAX_TEXT_LENGTH = 200_000

BOM = "\ufeff"
# Raised by a parser when valid JSON has an unexpected structure.
SCHEMA_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
READ_ERRORS = (ApplicationError, OSError, ZstdError, *SCHEMA_ERRORS)


def normalize_name(name: object) -> str:
    """Return `name` in NFC, with lone surrogates replaced. macOS stores が as two code points."""
    return unicodedata.normalize("NFC", str(name).encode(errors="replace").decode())


def get_modified_time(path: Path) -> dt.datetime:
    return dt.datetime.fromtimestamp(path.stat().st_mtime, dt.UTC)


def validate_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise ApplicationError(_("It is larger than the limit of %(limit)d MB.") % {"limit": max_bytes // MB})


def read_text(path: Path, encoding: str, max_bytes: int = MAX_NOTE_BYTES) -> str:
    validate_size(path.stat().st_size, max_bytes)
    return path.read_text(encoding).removeprefix(BOM)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines of `path`. Undecodable bytes become surrogates, so that only their line fails."""
    validate_size(path.stat().st_size, MAX_JSON_BYTES)
    with path.open(encoding=encoding, errors="surrogateescape") as file:
        yield from file


def parse_items(items: Iterable[Any], parse_item: Callable[[Any], Iterable[Record]]) -> Iterator[Record]:
    """Yield the records of each item. An invalid item yields an `UnreadableRecord`, and parsing continues."""
    for item_number, item in enumerate(items, 1):
        yield from catch_read_errors(partial(parse_item, item), item_number)


def catch_read_errors(
    read_records: Callable[[], Iterable[Record]], line_number: int | None = None
) -> Iterator[Record]:
    """Yield from `read_records()`, ending with an `UnreadableRecord` if it raises one of READ_ERRORS."""
    try:
        yield from read_records()
    except json.JSONDecodeError as error:
        yield UnreadableRecord(_("It is not valid JSON."), line_number or error.lineno)
    except READ_ERRORS as error:
        yield UnreadableRecord(describe_error(error), line_number)


def parse_json_lines(lines: Iterable[str], parse_row: Callable[[Any], Iterable[Record]]) -> Iterator[Record]:
    """Decode each non-blank line as JSON, and yield the records that `parse_row` returns for it."""

    def parse_line(line: str) -> Iterable[Record]:
        # encode() raises UnicodeError for the surrogates that `read_lines` puts in place of undecodable bytes.
        data = line.removeprefix(BOM).strip().encode()
        return parse_row(json.loads(data)) if data else ()

    return parse_items(lines, parse_line)


def describe_error(error: Exception) -> str:
    """Return the text that the import report shows for one of READ_ERRORS."""
    if isinstance(error, UnicodeError):
        return _(
            "It is not UTF-8, or not in the encoding that you chose: import it by itself and choose its "
            "encoding, such as cp932 or utf-16 (on the command line, --encoding)."
        )
    if isinstance(error, ZstdError):
        return _("Its compressed data is damaged.")
    if isinstance(error, KeyError):
        return _("It has no field %(name)s.") % {"name": truncate_text(str(error), 40)}
    if isinstance(error, SCHEMA_ERRORS):
        return _("It does not have the expected fields.")
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    return str(error)
