"""Finds the exported files that hold what a `DeletionPlan` deletes."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from memory.exports import run_nightly_export
from memory.exports.registry import refresh_export_directories
from memory.forgetting.plan import MIN_MATCH_LENGTH, DeletionPlan
from memory.models import DiaryLine, DreamingCandidate, Memory, Message, Settings
from memory.utils.errors import ApplicationError
from memory.utils.text import build_substring_matcher, normalize_for_matching

EXPORTED_FILE_GLOBS = ("MEMORY.md", "DREAMS.md", "memory/*.md", "logs/*/*.jsonl")
JSON_STRING_PATTERN = re.compile(r'"(?:[^"\\\n]|\\.)*"')


class ExportSearch:
    """Reads the rows of `plan`, so it must be created before they are deleted."""

    def __init__(self, plan: DeletionPlan) -> None:
        self._plan = plan
        self._message_keys = set(plan.get_rows(Message).values_list("key", flat=True))
        self._texts_by_file_name: dict[str, set[str]] = defaultdict(set)
        for day, text in plan.get_rows(DiaryLine).values_list("entry__day", "text"):
            self._add_item_text(text, f"{day}.md")
        for model in (Memory, DreamingCandidate):
            for text in plan.get_rows(model).values_list("text", flat=True):
                self._add_item_text(text, "MEMORY.md", "DREAMS.md")

    def update_and_search(self) -> list[Path]:
        """Update the nightly export, then return the files of every export that still hold deleted text."""
        paths: list[Path] = []
        directories = refresh_export_directories()
        try:
            result = run_nightly_export()
        except (ApplicationError, OSError):
            nightly_directory = Path(Settings.load().export_directory).expanduser()
            if nightly_directory not in directories:  # for example on a disk that is not mounted
                paths.append(nightly_directory)
        else:
            if result:
                # Its other files were just written from the database.
                paths += [result.directory / name for name in result.conflicts]
                directories = [directory for directory in directories if directory != result.directory]
        for directory in directories:
            paths += [path for pattern in EXPORTED_FILE_GLOBS for path in sorted(directory.glob(pattern))]
        return list(filter(self._may_contain, paths))

    def _add_item_text(self, text: str, *file_names: str) -> None:
        text = normalize_for_matching(text)
        for name in file_names:
            # A short text occurs in other items by chance, so it must begin a list item.
            self._texts_by_file_name[name].add(text if len(text) >= MIN_MATCH_LENGTH else f"-{text}")

    def _may_contain(self, path: Path) -> bool:
        try:
            content = path.read_text(encoding="utf-8", errors="replace")
        except OSError:
            return True
        if path.suffix == ".jsonl":
            return any(map(self._is_deleted_message, content.split("\n")))
        # The metadata comments have the keys of cited messages, and quotes.
        strings = list(_iter_json_strings(content))
        text = html.unescape(content)
        return (
            not self._message_keys.isdisjoint(strings)
            or self._plan.contains_target_text([content, text, *strings])
            or build_substring_matcher(self._texts_by_file_name.get(path.name, ()))(text)
        )

    def _is_deleted_message(self, line: str) -> bool:
        try:
            document = json.loads(line)
            return document["id"] in self._message_keys or self._plan.contains_target_text(
                [document["text"], document["channel"]]
            )
        except (ValueError, TypeError, KeyError):  # the owner has edited it
            return self._plan.contains_target_text(line)


def _iter_json_strings(content: str) -> Iterator[str]:
    for literal in JSON_STRING_PATTERN.findall(content):
        try:
            yield json.loads(literal)
        except ValueError:  # quotation marks in prose
            continue
