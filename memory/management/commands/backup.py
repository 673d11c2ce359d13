from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from memory.management.base import DataCommand
from memory.restore.scrub import scrub_backups
from memory.storage import backups, integrity
from memory.utils.errors import ApplicationError


class Command(DataCommand):
    help = "Write a verified copy of the database. opoo may be running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        action_group = parser.add_mutually_exclusive_group()
        action_group.add_argument(
            "file", nargs="?", type=Path, metavar="FILE", help="default: a new file in backups/"
        )
        action_group.add_argument(
            "--scrub",
            action="store_true",
            help="write no new backup, but remove what was forgotten from the existing ones",
        )
        parser.add_argument(
            "--accept-loss",
            action="store_true",
            help="accept the reported data loss, and resume deleting old backups",
        )

    def handle(self, *, file: Path | None, scrub: bool, accept_loss: bool, **options: Any) -> str:
        if accept_loss:
            integrity.accept_losses()
        if scrub:
            result = scrub_backups()
            if result.failures:
                raise ApplicationError(result.format_summary())
            return result.format_summary()
        file = file or backups.build_backup_path("manual")
        backups.create_backup(file)
        return str(file)
