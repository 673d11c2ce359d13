"""The base class and argument types of management commands."""

import datetime as dt
import sys
from argparse import ArgumentTypeError
from io import TextIOBase
from typing import Any, TextIO

from django.core.management.base import BaseCommand

from memory.storage.migrate import prepare_database
from memory.utils.dates import parse_date
from memory.utils.escaping import escape_control_characters


class _EscapingStream(TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(escape_control_characters(text))
        return len(text)

    def flush(self) -> None:
        if not self._stream.closed:
            self._stream.flush()


class EscapingCommand(BaseCommand):
    """A command whose output has its control characters escaped, so that stored text cannot drive a terminal."""

    def execute(self, *args: Any, **options: Any) -> str | None:
        options["stdout"] = _EscapingStream(options.get("stdout") or sys.stdout)
        options["stderr"] = _EscapingStream(options.get("stderr") or sys.stderr)
        return super().execute(*args, **options)


class DataCommand(EscapingCommand):
    """A command that creates or migrates the database before `handle` runs."""

    # System checks import every view, which would slow the start of commands such as `search`.
    requires_system_checks: list[str] = []

    def execute(self, *args: Any, **options: Any) -> str | None:
        prepare_database()
        return super().execute(*args, **options)


def parse_day_argument(text: str) -> dt.date:
    """Parse an ISO 8601 date, as the `type` of an argparse argument."""
    try:
        return parse_date(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a day such as 2027-01-31") from None
