from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _

from memory.management.base import EscapingCommand
from memory.restore.database import restore_database


# Not a DataCommand: the database that is being replaced may be too corrupt to migrate.
class Command(EscapingCommand):
    help = "Replace the database with a backup, keeping the one that it replaces. opoo must be stopped."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument(
            "--with-forgotten",
            action="store_true",
            help="also restore what was forgotten since the backup",
        )

    def handle(self, *, file: Path, with_forgotten: bool, **options: Any) -> None:
        result = restore_database(file, with_forgotten=with_forgotten)
        self.stdout.write(_("Restored."))
        if result.replaced_path:
            self.stdout.write(
                _("The database that was replaced is kept as %(path)s.") % {"path": result.replaced_path}
            )
        if result.has_replayed_tombstones:
            self.stdout.write(_("What was forgotten since stays forgotten; --with-forgotten brings it back."))
        if result.disabled_export_directory:
            notice = _(
                "The nightly export is turned off, because %(path)s may hold more than this backup. "
                "Ingest that directory, then set it again."
            )
            self.stdout.write(notice % {"path": result.disabled_export_directory})
