"""Locates the transcripts, cron jobs and workspaces of an OpenClaw state directory. Nothing else is imported."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import json5

from memory.imports import files
from memory.imports.parsers.openclaw import jobs
from memory.imports.parsers.openclaw.transcripts import TranscriptReader
from memory.imports.records import Record, Source

IMPORTED_ENTRY_NAMES = ("openclaw.json", "agents", "state", "cron")
MARKER_GLOBS = (
    "openclaw.json",
    "state/openclaw.sqlite",
    "agents/*/agent/openclaw-agent.sqlite",
    "agents/*/sessions/*.jsonl*",
)


def is_state_directory(directory: Path) -> bool:
    """Return whether `directory` has OpenClaw's state files and no SOUL.md.

    SOUL.md identifies a workspace, which may hold a copy of the configuration if it is kept in git.
    """
    has_marker = any(any(directory.glob(pattern)) for pattern in MARKER_GLOBS)
    return has_marker and not (directory / "SOUL.md").exists()


class StateDirectory:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config_path = root / "openclaw.json"
        self._owner_ids: frozenset[str] = frozenset()
        self._configured_workspaces: list[Path] = []
        # `iter_sources` includes this file, so the error is reported when it is read again.
        with suppress(*files.READ_ERRORS):
            self._load_config(self.config_path, "utf-8")

    def iter_sources(self) -> Iterator[Source]:
        for reader in self._transcript_readers:
            yield from reader.iter_sources()
        for path, parser in (
            (self.root / "state/openclaw.sqlite", jobs.parse_jobs_database),
            (self.root / "cron/jobs.json", jobs.parse_jobs_file),
            (self.config_path, self._load_config),
        ):
            if path.exists():
                yield path, parser

    def find_workspaces(self) -> list[Path]:
        """Return the configured workspaces, then the `workspace*` directories in `root`.

        A configured path may be from another machine, so a directory of the same name in `root` replaces it.
        """
        paths = [
            self.root / path.name if (self.root / path.name).is_dir() else path
            for path in self._configured_workspaces
        ]
        return list(dict.fromkeys([*paths, *sorted(self.root.glob("workspace*/"))]))

    @cached_property
    def session_ids(self) -> frozenset[str]:
        """The ids of all the agents' sessions, including deleted ones."""
        return frozenset().union(*(reader.session_ids for reader in self._transcript_readers))

    @cached_property
    def _transcript_readers(self) -> list[TranscriptReader]:
        agent_directories = sorted(self.root.glob("agents/*/"))
        return [TranscriptReader(directory, self._owner_ids) for directory in agent_directories]

    def _load_config(self, path: Path, encoding: str) -> list[Record]:
        """Load the owner ids and workspace paths. Return no records, so that this is also a `Parser`."""
        config: dict[str, Any] = json5.loads(files.read_text(path, encoding))
        owners = config.get("commands", {}).get("ownerAllowFrom", ())
        self._owner_ids = frozenset(str(owner).rpartition(":")[2] for owner in owners)
        agents = config.get("agents", {})
        entries = [agents.get("defaults", {}), *agents.get("entries", {}).values(), *agents.get("list", ())]
        self._configured_workspaces = [
            Path(str(entry["workspace"])) for entry in entries if entry.get("workspace")
        ]
        return []
