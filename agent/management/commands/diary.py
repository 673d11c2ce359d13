import datetime as dt
from argparse import ArgumentParser
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from agent.diary.pipeline import get_pending_days, write_diaries
from agent.llm.errors import ClaudeError
from agent.statistics import format_day_statistics
from memory.management.base import DataCommand, parse_day_argument
from memory.services.diary import format_diary, mark_day_pending
from memory.utils.errors import ApplicationError


class Command(DataCommand):
    help = "Write the diary for all pending days, or for one day, and print it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--date",
            type=parse_day_argument,
            metavar="DAY",
            help="write this day, even if it is before the installation",
        )
        parser.add_argument("--rewrite", action="store_true", help="regenerate the day, keeping your edits")

    def handle(self, *args: Any, date: dt.date | None, rewrite: bool, **options: Any) -> None:
        today = timezone.localdate()
        if date and date > today:
            raise ApplicationError(_("--date %(day)s is in the future.") % {"day": date})
        if date or rewrite:
            mark_day_pending(date or today, rewrite=rewrite)
        days = [date] if date else get_pending_days(today)
        try:
            write_diaries(days)
        except ClaudeError as error:
            template = (
                _("%(reason)s The current lines stay until Claude can write.")
                if rewrite
                else _("%(reason)s A draft stands in until Claude can write.")
            )
            self.stderr.write(template % {"reason": error})
        if not days:
            self.stderr.write(_("No day is owed."))
        self.stdout.write(
            "\n".join(format_diary(day) + format_day_statistics(day) for day in days), ending=""
        )
