import gc
import io
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _

from memory.imports.archives import InvalidArchiveError
from memory.imports.pipeline import run_import
from memory.imports.undo import approve_instructions, get_import_run, undo_import
from memory.index.embedding_queue import embed_backlog
from memory.index.model_files import ensure_model
from memory.management.base import DataCommand
from memory.utils.errors import ApplicationError

# A batch allocates thousands of objects. At the default of 700, garbage collection takes a tenth of the time.
GC_THRESHOLD = 50_000


class Command(DataCommand):
    help = "Import files, directories or zips, recognising their kind. Returns when they are indexed."

    def add_arguments(self, parser: ArgumentParser) -> None:
        mode = parser.add_mutually_exclusive_group(required=True)
        mode.add_argument("paths", nargs="*", default=[], type=Path, metavar="PATH")
        mode.add_argument("--undo", type=int, metavar="NUMBER", help="remove what that import added")
        mode.add_argument("--approve", type=int, metavar="NUMBER", help="use that import's persona and rules")
        parser.add_argument(
            "--dry-run", action="store_true", help="say what would be taken, and store nothing"
        )
        parser.add_argument("--encoding", default="utf-8", help="of the text files, such as cp932")
        parser.add_argument("--zip-encoding", help="of the file names in a zip; default: as --encoding")

    def handle(
        self,
        *,
        paths: list[Path],
        undo: int | None,
        approve: int | None,
        dry_run: bool,
        encoding: str,
        zip_encoding: str | None,
        **options: Any,
    ) -> None:
        if paths:
            # Validate first, so that a typo in the last argument does not fail after an hour of importing.
            _validate_paths(paths)
            _validate_encoding(encoding)
            zip_encoding = zip_encoding or _get_default_zip_encoding(encoding)
            _validate_encoding(zip_encoding)
            self._import_paths(paths, dry_run, encoding, zip_encoding)
        elif dry_run:
            raise ApplicationError(_("--dry-run needs a path."))
        elif undo is not None:
            undo_import(get_import_run(undo))
            self.stdout.write(_("The import is undone."))
        elif approve is not None:
            approve_instructions(get_import_run(approve))
            self.stdout.write(_("The imported persona and rules are now in use."))

    def _import_paths(self, paths: list[Path], dry_run: bool, encoding: str, zip_encoding: str) -> None:
        gc.set_threshold(GC_THRESHOLD)
        failed_paths = []
        for path in paths:
            if not self._import_path(path, dry_run, encoding, zip_encoding):
                failed_paths.append(str(path))
        if not dry_run and len(failed_paths) < len(paths) and ensure_model():
            embed_backlog(show_progress=True)
        if failed_paths:
            raise ApplicationError(
                _("Nothing in %(paths)s could be read.") % {"paths": ", ".join(failed_paths)}
            )

    def _import_path(self, path: Path, dry_run: bool, encoding: str, zip_encoding: str) -> bool:
        """Import `path` and print the report. Return False if nothing in it could be read."""
        try:
            report = run_import(
                path, dry_run=dry_run, encoding=encoding, zip_encoding=zip_encoding, progress=True
            )
        except InvalidArchiveError as error:
            self.stderr.write(f"{path}: {error}")
            return False
        self.stdout.write("\n".join(report.format_summary()))
        self.stdout.flush()
        for problem in report.format_problems():
            self.stderr.write(problem)
        return report.has_valid_records or not report.unreadable


def _validate_paths(paths: list[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise ApplicationError(_("%(path)s does not exist.") % {"path": path})


def _validate_encoding(encoding: str) -> None:
    try:
        # Unlike codecs.lookup(), this also rejects codecs that are not text encodings, such as base64.
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise ApplicationError(
            _("%(name)s is not an encoding; try cp932, euc-jp or utf-16.") % {"name": encoding}
        ) from None


def _get_default_zip_encoding(encoding: str) -> str:
    """Return `encoding` if zip file names can use it, or else UTF-8.

    Names in a zip are separated by the single byte "/", which rules out UTF-16 and UTF-32.
    """
    return encoding if "/".encode(encoding) == b"/" else "utf-8"
