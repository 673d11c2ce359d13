from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from memory.exports import export_to_directory
from memory.management.base import DataCommand
from memory.utils.errors import ApplicationError


class Command(DataCommand):
    help = "Write diaries, memories, dreams, rules and logs as plain files, which `ingest` reads back."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("directory", type=Path, metavar="DIR")

    def handle(self, *, directory: Path, **options: Any) -> str:
        result = export_to_directory(directory)
        if result.conflicts:
            raise ApplicationError(result.format_conflicts())
        return result.format_summary()
