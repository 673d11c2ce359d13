"""Updates an export directory. A manifest of hashes distinguishes opoo's files from the owner's."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from django.utils.translation import gettext as _

from memory.exports.registry import refresh_export_directories
from memory.exports.serializers import serialize_all_files
from memory.health import ProblemKey, clear_problem, report_problem
from memory.models import Settings
from memory.storage import integrity
from memory.utils import locks
from memory.utils.errors import ApplicationError
from opoo.atomic import write_atomically

MANIFEST_FILE_NAME = ".opoo-export.json"
MAX_LISTED_CONFLICTS = 5


@dataclass
class ExportResult:
    """One update of `directory`. File names are relative to it."""

    directory: Path
    hashes: dict[str, str]  # of each file as opoo wrote it, by name
    written_count: int = 0
    deleted_count: int = 0
    conflicts: list[str] = field(default_factory=list)  # files that somebody else created or edited

    def format_summary(self) -> str:
        params = {"directory": self.directory, "written": self.written_count, "removed": self.deleted_count}
        return _("%(directory)s is up to date; files written: %(written)d, removed: %(removed)d.") % params

    def format_conflicts(self) -> str:
        names = ", ".join(self.conflicts[:MAX_LISTED_CONFLICTS])
        if len(self.conflicts) > MAX_LISTED_CONFLICTS:
            names += ", …"
        message = _(
            "These files in %(directory)s are not as opoo wrote them, and were left alone: %(names)s."
        )
        return message % {"directory": self.directory, "names": names}

    def update_file(self, name: str, content: bytes) -> None:
        current_hash = self._hash_file(name)
        new_hash = _hash_content(content)
        if current_hash not in (None, new_hash, self.hashes.get(name)):
            self.conflicts.append(name)
            return
        if current_hash != new_hash:
            _write_file(self.directory / name, content)
            self.written_count += 1
        self.hashes[name] = new_hash

    def delete_file(self, name: str) -> None:
        path = self.directory / name
        current_hash = self._hash_file(name)
        if current_hash not in (None, self.hashes[name]):
            self.conflicts.append(name)
            return
        if current_hash:
            path.unlink()
            self.deleted_count += 1
        del self.hashes[name]
        with suppress(OSError):  # the directory is not empty
            path.parent.rmdir()

    def _hash_file(self, name: str) -> str | None:
        path = self.directory / name
        return _hash_content(path.read_bytes()) if path.exists() else None


def export_to_directory(directory: Path) -> ExportResult:
    """Update the export in `directory`. A file whose content opoo did not write is never changed or deleted."""
    try:
        with locks.acquire_lock("export"):
            return _update_directory(directory.expanduser().absolute())
    except (OSError, UnicodeError) as error:
        raise ApplicationError(_("The export could not be written: %(error)s.") % {"error": error}) from error


def is_nightly_export_enabled() -> bool:
    return bool(Settings.load().export_directory)


def run_nightly_export() -> ExportResult | None:
    """Update `Settings.export_directory`, if it is set, and report conflicts as a problem."""
    if not (directory := Settings.load().export_directory):
        return None
    if not Path(directory).expanduser().is_absolute():
        raise ApplicationError(
            _("The directory for the nightly export is %(path)s, but must be an absolute path.")
            % {"path": directory}
        )
    result = export_to_directory(Path(directory))
    if result.conflicts:
        fix = _("Move them out of the directory, and opoo will write them anew.")
        report_problem(ProblemKey.EXPORT, result.format_conflicts(), fix)
    else:
        clear_problem(ProblemKey.EXPORT)
    return result


def _update_directory(directory: Path) -> ExportResult:
    installation_id = Settings.load().installed_at.isoformat()
    result = ExportResult(directory, _read_manifest(directory, installation_id))
    directory.mkdir(parents=True, exist_ok=True)
    refresh_export_directories(directory)
    stale_names = set(result.hashes)
    try:
        for name, text in serialize_all_files():
            result.update_file(name, text.encode())
            stale_names.discard(name)
        for name in sorted(stale_names):
            result.delete_file(name)
    finally:
        manifest = {"installed": installation_id, "files": dict(sorted(result.hashes.items()))}
        _write_file(
            directory / MANIFEST_FILE_NAME, json.dumps(manifest, ensure_ascii=False, indent=0).encode()
        )
    return result


def _read_manifest(directory: Path, installation_id: str) -> dict[str, str]:
    """Return the hashes of the previous export, by file name.

    Raise if it came from another installation or if rows were lost since, because it may be their last copy.
    """
    manifest_path = directory / MANIFEST_FILE_NAME
    if not manifest_path.exists():
        return {}
    try:
        manifest = json.loads(manifest_path.read_bytes())
        hashes = dict(manifest["files"])
        is_same_installation = manifest["installed"] == installation_id
    except (ValueError, TypeError, KeyError):
        is_same_installation = False
    if not is_same_installation:
        message = _("%(path)s holds the export of another data directory; choose an empty directory.")
        raise ApplicationError(message % {"path": directory})
    if not integrity.check_row_counts():
        message = _("Stored data has shrunk, so the earlier export in %(path)s is left as it is.")
        raise ApplicationError(message % {"path": directory})
    return {
        name: file_hash
        for name, file_hash in hashes.items()
        if ".." not in Path(name).parts and not Path(name).is_absolute()
    }


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
