"""The result of an import: what was imported, skipped or unreadable."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from memory.imports.records import UnreadableRecord
from memory.models import ImportRun

MAX_LISTED_FILES = 3
MAX_PROBLEMS_PER_FILE = 20


class ImportedKind(Enum):
    MESSAGE = gettext_lazy("messages")
    LINE = gettext_lazy("diary lines")
    NOTE = gettext_lazy("passages of notes")
    MEMORY = gettext_lazy("memories")
    CANDIDATE = gettext_lazy("candidates to review")
    ROUTINE = gettext_lazy("paused routines")
    CHANGE = gettext_lazy("changes to what was imported before")
    REPLACEMENT = gettext_lazy("messages from snapshots replaced by their originals")


class SkipReason(Enum):
    DUPLICATE = gettext_lazy("already here")
    FORGOTTEN = gettext_lazy("forgotten or deleted")
    CHANGED_BY_OWNER = gettext_lazy("changed or deleted by you since")
    OFF_RECORD = gettext_lazy("in a conversation that is off the record")


@dataclass
class ImportReport:
    source: str
    dry_run: bool = False
    import_run: ImportRun | None = None  # None if nothing was stored.
    imported_counts: Counter[ImportedKind] = field(default_factory=Counter)
    # Counts by reason, then by file name.
    skipped: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # By file name.
    unreadable: dict[str, list[UnreadableRecord]] = field(default_factory=lambda: defaultdict(list))
    # The "persona" and "rules" that await approval, and the run that stores them.
    instructions: dict[str, str] = field(default_factory=dict)
    instructions_run: ImportRun | None = None
    has_valid_records: bool = False

    def format_text(self) -> str:
        return "\n".join([*self.format_summary(), *self.format_problems()])

    def format_summary(self) -> Iterator[str]:
        heading = _("%(source)s would give:") if self.dry_run else _("Taken from %(source)s:")
        yield heading % {"source": self.source}
        for kind in ImportedKind:
            if count := self.imported_counts[kind]:
                yield _format_count(count, kind.value)
        if not self.imported_counts.total():
            yield "  " + _("nothing new")
        yield from self._format_skipped()
        yield from self._format_instructions()
        if self.import_run:
            yield _("To undo this import: opoo ingest --undo %(number)d") % {"number": self.import_run.pk}

    def format_problems(self) -> Iterator[str]:
        for file_name, problems in self.unreadable.items():
            for problem in problems[:MAX_PROBLEMS_PER_FILE]:
                location = f"{file_name}:{problem.line_number}" if problem.line_number else file_name
                yield f"{location}: {problem.reason}"
            omitted_count = len(problems) - MAX_PROBLEMS_PER_FILE
            if omitted_count > 0:
                template = _("%(file)s: %(count)d more could not be read.")
                yield template % {"file": file_name, "count": omitted_count}

    def _format_skipped(self) -> Iterator[str]:
        if self.skipped:
            yield _("Skipped:")
        for reason, count_by_file in self.skipped.items():
            file_names = list(count_by_file)[:MAX_LISTED_FILES]
            if len(count_by_file) > MAX_LISTED_FILES:
                file_names.append("…")
            yield _format_count(count_by_file.total(), f"{reason} ({', '.join(file_names)})")

    def _format_instructions(self) -> Iterator[str]:
        titles = {
            "persona": _("This persona awaits your approval:"),
            "rules": _("These rules await your approval:"),
        }
        for setting, text in self.instructions.items():
            yield titles[setting]
            yield from (f"  | {line}" for line in text.splitlines())
        if self.instructions_run:
            yield _(
                "They would replace the present ones and go to every conversation. "
                "To use them: opoo ingest --approve %(number)d"
            ) % {"number": self.instructions_run.pk}


def _format_count(count: int, label: object) -> str:
    return f"{count:>9,}  {label}"
