"""Finds the files to import and selects a parser for each."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _

from memory.imports import files
from memory.imports.parsers import discord_exporter, jsonl, markdown, opoo_export
from memory.imports.parsers.openclaw import workspace
from memory.imports.parsers.openclaw.events import SessionParser
from memory.imports.parsers.openclaw.state import IMPORTED_ENTRY_NAMES, StateDirectory, is_state_directory
from memory.imports.records import Parser, Record, Source, UnreadableRecord, build_skip_parser
from opoo.config import get_data_directory

NOTE_SUFFIXES = (".md", ".markdown", ".txt")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
IGNORED_DIRECTORY_NAMES = ("node_modules", "__MACOSX", "site-packages")


def discover_sources(root: Path, encoding: str, *, confined: bool = False) -> list[Source]:
    """Return each path under `root` with its parser, in import order.

    With `confined`, nothing outside `root` is read, even if an OpenClaw configuration inside it points there.
    """
    state_root = None if confined else next(filter(is_state_directory, root.parents[:3]), None)
    session_ids = StateDirectory(state_root).session_ids if state_root else frozenset()
    if root.is_dir():
        walker = _DirectoryWalker(encoding, boundary=root if confined else None)
        return list(walker.walk_directory(root, session_ids))
    parser = _select_parser(root, session_ids) or _build_error_parser(
        _("It is not Markdown, text, JSON Lines, DiscordChatExporter's JSON or a zip.")
    )
    return [(root, parser)]


class _DirectoryWalker:
    """Visits each directory once, even through a symlink cycle, and never visits opoo's data directory."""

    def __init__(self, encoding: str, boundary: Path | None) -> None:
        self.encoding = encoding
        self.boundary = boundary  # If set, workspaces outside it are not read.
        self.visited_directories = {get_data_directory().resolve()}

    def walk_directory(
        self, directory: Path, session_ids: frozenset[str], in_workspace: bool = False
    ) -> Iterator[Source]:
        resolved_directory = directory.resolve()
        if resolved_directory in self.visited_directories:
            return
        self.visited_directories.add(resolved_directory)
        if not os.access(directory, os.R_OK | os.X_OK):
            yield directory, _build_error_parser(_("This directory cannot be opened."))
        elif is_state_directory(directory):
            yield from self._walk_state_directory(StateDirectory(directory))
        else:
            yield from self._walk_entries(directory, session_ids, in_workspace)

    def _walk_entries(
        self, directory: Path, session_ids: frozenset[str], in_workspace: bool
    ) -> Iterator[Source]:
        is_workspace_root = workspace.is_workspace(directory)
        in_workspace = in_workspace or is_workspace_root
        for path in sorted(directory.iterdir(), key=_get_sort_key):
            is_hidden = path.name.startswith(".") and path.name != ".openclaw"
            if is_hidden or path.name in IGNORED_DIRECTORY_NAMES:
                yield path, build_skip_parser(_("hidden files and program directories"))
            elif is_workspace_root and path.stem in workspace.IGNORED_WORKSPACE_FILES:
                yield path, build_skip_parser(_("OpenClaw's skills, tools and start-up files"))
            elif path.is_dir():
                yield from self.walk_directory(path, session_ids, in_workspace)
            elif in_workspace and path.suffix.lower() == ".txt":
                yield path, build_skip_parser(_("text files in a workspace, unless you name them"))
            elif parser := _select_parser(path, session_ids):
                yield path, parser
            else:
                yield path, build_skip_parser(_("not a kind of file that opoo reads"))

    def _walk_state_directory(self, state: StateDirectory) -> Iterator[Source]:
        yield from state.iter_sources()
        workspace_paths = state.find_workspaces()
        for path in sorted(set(state.root.iterdir()) - set(workspace_paths)):
            if path.name not in IMPORTED_ENTRY_NAMES:
                yield (
                    path,
                    build_skip_parser(_("the rest of OpenClaw's state directory, which may hold tokens")),
                )
        for workspace_path in workspace_paths:
            # Unlike this, Path.expanduser() raises for a user who does not exist on this machine.
            directory = (state.root / os.path.expanduser(workspace_path)).resolve()  # noqa: PTH111
            if (not self.boundary or directory.is_relative_to(self.boundary)) and directory.is_dir():
                yield from self.walk_directory(directory, state.session_ids, in_workspace=True)
            else:
                reason = _("Its workspace %(path)s is not here; import that directory too.")
                yield state.config_path, _build_error_parser(reason % {"path": workspace_path})


def _get_sort_key(path: Path) -> tuple[bool, bool, str]:
    """Sort persona and rules files first, then directories, then other files.

    A workspace's persona thus precedes that of a project inside it, and an export's logs precede the
    files that cite them.
    """
    return path.stem not in workspace.SETTING_BY_FILE_STEM, not path.is_dir(), files.normalize_name(path.name)


def _select_parser(path: Path, session_ids: frozenset[str]) -> Parser | None:
    """Return the parser for `path`, or None if its format is not supported."""
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix in NOTE_SUFFIXES:
        return partial(_parse_note_file, session_ids)
    if suffix in JSON_LINES_SUFFIXES:
        return _parse_json_lines_file
    try:
        if suffix == ".json" and discord_exporter.is_discord_export(path):
            return discord_exporter.parse_export
    except OSError as error:
        return _build_error_parser(files.describe_error(error))
    return None


def _parse_note_file(session_ids: frozenset[str], path: Path, encoding: str) -> Iterator[Record]:
    text = files.read_text(path, encoding)
    front_matter, body = markdown.split_front_matter(text)
    if front_matter.get("opoo") in opoo_export.PAGE_KINDS:
        return opoo_export.parse_page(front_matter, body)
    return workspace.parse_workspace_file(path, text, session_ids)


def _parse_json_lines_file(path: Path, encoding: str) -> Iterator[Record]:
    """Parse plain or exported messages, switching to OpenClaw events at a session header."""
    session_parser: SessionParser | None = None

    def parse_row(row: dict[str, Any]) -> Iterable[Record]:
        nonlocal session_parser
        if row.get("type") == "session" and "text" not in row:
            session_parser = SessionParser(files.normalize_name(row["id"]))
        if session_parser:
            return session_parser.parse_event(row)
        return [opoo_export.parse_message(row) if "opoo" in row else jsonl.parse_message(row)]

    return files.parse_json_lines(files.read_lines(path, encoding), parse_row)


def _build_error_parser(reason: str) -> Parser:
    return lambda path, encoding: [UnreadableRecord(reason)]
