"""Finds the days whose diary is pending and writes them, falling back to a draft."""

import datetime as dt

from django.db.models import F
from django.db.models.functions import TruncDate

from agent.diary.drafts import create_draft_lines
from agent.diary.generation import generate_diary_lines
from agent.llm.errors import ClaudeError, InvalidResponseError
from memory.models import DiaryEntry, Message, Settings
from memory.utils import locks
from memory.utils.dates import ONE_DAY, get_day_start


def get_pending_days(last_day: dt.date) -> list[dt.date]:
    """Return the days up to `last_day` that need writing, oldest first.

    These are the days with pending messages or a pending rewrite, and the days since the installation that
    have neither messages nor an entry.
    """
    pending_messages = Message.objects.filter(
        diary_status=Message.DiaryStatus.PENDING, sent_at__lt=get_day_start(last_day + ONE_DAY)
    )
    message_days = set(
        pending_messages.annotate(local_day=TruncDate("sent_at"))
        .values_list("local_day", flat=True)
        .distinct()
    )
    first_day = Settings.load().installation_day
    all_days = {first_day + ONE_DAY * offset for offset in range((last_day - first_day).days + 1)}
    days_without_entry = all_days.difference(DiaryEntry.objects.values_list("day", flat=True))
    empty_days = {day for day in days_without_entry if not Message.objects.on_record().sent_on(day).exists()}
    entries_to_rewrite = DiaryEntry.objects.filter(day__lte=last_day).exclude(
        pending_rewrite=DiaryEntry.RewriteScope.NONE
    )
    return sorted({*message_days, *empty_days, *entries_to_rewrite.values_list("day", flat=True)})


def write_diaries(days: list[dt.date]) -> None:
    """Write `days` in order. A day that fails gets a draft, and the last ClaudeError is raised at the end.

    Queued django-q2 tasks store the dotted path of this function.
    """
    last_error: ClaudeError | None = None
    with locks.acquire_lock("diary"):
        for day in days:
            # Any other error is an outage, which would fail the remaining days too.
            if last_error is None or isinstance(last_error, InvalidResponseError):
                try:
                    generate_diary_lines(day)
                except InvalidResponseError as error:
                    last_error = error
                    _count_invalid_response(day)
                except ClaudeError as error:
                    last_error = error
            create_draft_lines(day)
            entry, _created = DiaryEntry.objects.get_or_create(day=day)
            if entry.invalid_response_count >= InvalidResponseError.MAX_ATTEMPTS:
                _stop_retrying(day)
    if last_error:
        raise last_error


def _count_invalid_response(day: dt.date) -> None:
    DiaryEntry.objects.update_or_create(
        day=day,
        defaults={"invalid_response_count": F("invalid_response_count") + 1},
        create_defaults={"invalid_response_count": 1},
    )


def _stop_retrying(day: dt.date) -> None:
    """Keep the current lines of `day` until the owner requests it, because every retry costs a model call."""
    pending_messages = Message.objects.sent_on(day).filter(diary_status=Message.DiaryStatus.PENDING)
    pending_messages.update(diary_status=Message.DiaryStatus.ON_REQUEST)
    DiaryEntry.objects.filter(day=day).update(
        invalid_response_count=0, pending_rewrite=DiaryEntry.RewriteScope.NONE
    )
