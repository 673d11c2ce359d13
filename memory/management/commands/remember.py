import datetime as dt
from argparse import ArgumentParser
from typing import Any

from memory.management.base import DataCommand, parse_day_argument
from memory.models import MemoryKind
from memory.services.memories import remember_text


class Command(DataCommand):
    help = "Add a long-term memory. It is yours alone until you widen its audience."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("text")
        parser.add_argument("--kind", choices=MemoryKind.values, default=MemoryKind.FACT)
        parser.add_argument(
            "--until", type=parse_day_argument, metavar="DAY", help="the last day that it applies"
        )
        parser.add_argument(
            "--mute",
            action="store_true",
            help="a decision that hides failures or pauses work; without --until it ends after 7 days",
        )

    def handle(
        self, *args: Any, text: str, kind: str, until: dt.date | None, mute: bool, **options: Any
    ) -> None:
        memory = remember_text(text, kind=kind, until=until, is_mute=mute)
        self.stdout.write(memory.confirmation_text)
