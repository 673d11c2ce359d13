from argparse import ArgumentParser
from typing import Any

from django.utils.translation import gettext as _

from agent.dreaming import light
from agent.dreaming.estimate import format_cost_estimate
from agent.dreaming.pipeline import run_dream
from memory.management.base import DataCommand
from memory.models import Dream
from memory.services.candidates import undo_dream
from memory.utils.errors import ApplicationError


class Command(DataCommand):
    help = "Run one night's dreaming and print its report."

    def add_arguments(self, parser: ArgumentParser) -> None:
        mode = parser.add_mutually_exclusive_group()
        mode.add_argument("--dry-run", action="store_true", help="call the model, but save nothing")
        mode.add_argument("--undo", action="store_true", help="undo the latest dream that had new input")
        parser.add_argument(
            "--history", action="store_true", help="estimate the cost of dreaming imported history"
        )
        parser.add_argument(
            "--yes", action="store_true", help="with --history: dream it instead of estimating"
        )

    def handle(self, *args: Any, dry_run: bool, history: bool, yes: bool, undo: bool, **options: Any) -> None:
        if undo:
            if not (dream := Dream.objects.filter(undone=False, input_count__gt=0).first()):
                raise ApplicationError(_("There is nothing to undo."))
            undo_dream(dream)
            self.stdout.write(_("The dream of %(night)s is undone.") % {"night": dream})
        elif history and not yes:
            self.stdout.write(format_cost_estimate())
        else:
            self.stdout.write(run_dream(history=history, dry_run=dry_run))
            # One dream reads at most light.MAX_SOURCES_PER_TYPE messages and as many diary lines.
            while history and not dry_run and _has_undreamt_history():
                self.stdout.write(run_dream(history=True))


def _has_undreamt_history() -> bool:
    return any(sources.exists() for sources in light.get_undreamt_sources(history=True))
