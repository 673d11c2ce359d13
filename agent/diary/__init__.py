"""Writing the diary. A day is owed while it has messages that no run has covered."""

import datetime as dt

from django.db.models import F
from django.db.models.functions import TruncDate
from django.utils import timezone

from agent.diary.drafts import draft
from agent.diary.writing import write_up
from agent.errors import BadAnswer, ClaudeError
from memory import locks
from memory.models import DiaryEntry, Message, Settings
from memory.models.conversations import MessageQuerySet, start_of

ONE_DAY = dt.timedelta(days=1)


def days_owed(through: dt.date) -> list[dt.date]:
    """Days with messages to cover, and days since the installation that have no entry."""
    owed = Message.objects.filter(status=Message.Status.OWED, sent_at__lt=start_of(through + ONE_DAY))
    days = set(owed.annotate(local_day=TruncDate("sent_at")).values_list("local_day", flat=True).distinct())
    installed = timezone.localdate(Settings.load().installed_at)
    since = {installed + ONE_DAY * number for number in range((through - installed).days + 1)}
    blank = since.difference(DiaryEntry.objects.values_list("day", flat=True))
    return sorted(days | {day for day in blank if not Message.objects.on_record().on(day).exists()})


def write(days: list[dt.date]) -> None:
    """Write these days in order. Each that fails gets a draft, and the failure is raised at the end."""
    failure: ClaudeError | None = None
    with locks.waiting_for("diary"):
        for day in days:
            owed = Message.objects.on(day).filter(status=Message.Status.OWED)
            # After an outage there is no point in asking again for each later day.
            if failure is None or isinstance(failure, BadAnswer):
                failure = _attempt(day, owed) or failure
            draft(day, owed)
            entry = DiaryEntry.objects.get_or_create(day=day)[0]
            if entry.bad_answers >= BadAnswer.TRIES:
                owed.update(status=Message.Status.ON_REQUEST)
                DiaryEntry.objects.filter(day=day).update(bad_answers=0)
    if failure:
        raise failure


def _attempt(day: dt.date, owed: MessageQuerySet) -> ClaudeError | None:
    try:
        write_up(day, owed)
    except ClaudeError as error:
        if isinstance(error, BadAnswer):
            DiaryEntry.objects.update_or_create(
                day=day, defaults={"bad_answers": F("bad_answers") + 1}, create_defaults={"bad_answers": 1}
            )
        return error
    return None
