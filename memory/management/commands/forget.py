from argparse import ArgumentParser
from typing import Any

from django.utils.translation import gettext as _

from memory.forgetting import (
    DeletionTarget,
    build_deletion_plan,
    build_preview,
    execute_plan,
    format_deletion_result,
)
from memory.management.base import DataCommand, parse_day_argument
from memory.models import DiaryEntry
from memory.queries.audience import OWNER_SCOPE, find_conversation
from memory.storage.backups import includes_backup


class Command(DataCommand):
    help = "Permanently delete something and everything derived from it. Without --yes, only preview."

    def add_arguments(self, parser: ArgumentParser) -> None:
        target_group = parser.add_mutually_exclusive_group(required=True)
        target_group.add_argument(
            "text", nargs="?", help="matched as a substring, ignoring character width, case and spacing"
        )
        target_group.add_argument("--id", help="a message (m12), diary line (d34) or memory (k56)")
        target_group.add_argument("--day", type=parse_day_argument)
        target_group.add_argument("--conversation", metavar="NAME")
        parser.add_argument("--also", nargs="+", default=[], metavar="ID", help="related items to delete too")
        parser.add_argument(
            "--keep", nargs="+", default=[], metavar="ID", help="selected answers not to delete"
        )
        parser.add_argument("--yes", action="store_true", help="delete what the preview lists")

    def handle(self, *args: Any, **options: Any) -> None:
        target: DeletionTarget = options["text"] or ""
        if options["id"]:
            target = OWNER_SCOPE.get_item(options["id"])
        elif options["day"]:
            target = DiaryEntry(day=options["day"])
        elif options["conversation"]:
            target = find_conversation(options["conversation"])
        plan = build_deletion_plan(target, include=options["also"], keep=options["keep"])
        self.stdout.write(str(build_preview(plan, offer_rows=not options["yes"])))
        if options["yes"]:
            remaining_paths = execute_plan(plan)
            if plan or remaining_paths:
                self.stdout.write(format_deletion_result(remaining_paths))
            if includes_backup(remaining_paths):
                self.stdout.write(_("To remove it from the backups, run the command `backup --scrub`."))
        elif plan:
            self.stderr.write(_("Nothing was removed. Add --yes to forget all this."))
