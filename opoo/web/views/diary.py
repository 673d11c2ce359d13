"""The diary page of one day, and the actions on its lines."""

import calendar
import datetime as dt
from collections import defaultdict
from typing import Any

from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST
from django_q.tasks import async_task

from agent.diary.selection import select_diary_input
from agent.statistics import build_statistics_sections
from memory.forms import offer_previous_audience
from memory.models import Audience, DiaryEntry, DiaryLine, Memory, Message
from memory.services.candidates import promote_diary_line
from memory.services.diary import (
    DayState,
    create_diary_line,
    edit_diary_line,
    get_day_states,
    mark_day_pending,
    set_day_reviewed,
)
from memory.services.memory_validation import check_audience_change
from memory.services.rewording import promote_with_rewording
from memory.utils import locks
from memory.utils.dates import ONE_DAY, get_next_month_start
from memory.utils.errors import ApplicationError
from opoo.config import load_config
from opoo.web.forms.editing import DiaryLineForm, StatementForm
from opoo.web.rendering import strip_markdown
from opoo.web.shortcuts import HtmxHttpRequest, redirect_back, validate_form

MAX_SOURCE_MESSAGES = 30


def redirect_to_latest_diary(request: HttpRequest) -> HttpResponse:
    today = timezone.localdate()
    entry = DiaryEntry.objects.filter(day__lte=today).first()
    return redirect("diary-day", entry.day if entry else today)


def show_diary(request: HttpRequest, day: dt.date) -> HttpResponse:
    lines = DiaryLine.objects.filter(entry__day=day).annotate(source_count=Count("messages")).order_by("pk")
    lines_by_audience = defaultdict(list)
    audiences_by_sources: dict[frozenset[int] | str, Audience] = {}
    for line in lines.select_related("audience"):
        # Audiences that differ only in `direct_only_ids` have the same heading.
        audience = audiences_by_sources.setdefault(
            line.audience.conversation_ids or line.audience.key, line.audience
        )
        lines_by_audience[audience].append(line)
    day_messages = Message.objects.on_record().sent_on(day)
    count_by_status = dict(day_messages.values_list("diary_status").annotate(Count("pk")))
    message_count = sum(count_by_status.values())
    context = {
        "day": day,
        "today": timezone.localdate(),
        "previous_day": day - ONE_DAY,
        "next_day": day + ONE_DAY,
        "entry": DiaryEntry.objects.filter(day=day).first(),
        "state": get_day_states(day, day).get(day, DayState.MISSING),
        "lines_by_audience": list(lines_by_audience.items()),
        "message_count": message_count,
        "unwritten_count": message_count - count_by_status.get(Message.DiaryStatus.WRITTEN, 0),
        "statistics_sections": list(build_statistics_sections(day).items()),
        "calendar": _build_calendar(day),
    }
    return render(request, "web/diary.html", context)


def show_line(request: HttpRequest, pk: int) -> HttpResponse:
    """Render the fragment with a line's source messages and forms."""
    line = get_object_or_404(DiaryLine.objects.select_related("audience"), pk=pk)
    source_messages = Message.objects.filter(lines=line)
    context = {
        "line": line,
        "source_messages": source_messages.chronological()[:MAX_SOURCE_MESSAGES],
        "omitted_source_count": max(0, source_messages.count() - MAX_SOURCE_MESSAGES),
        "memories": Memory.objects.filter(evidence__line=line),
    }
    return render(request, "web/_line_details.html", context)


@require_POST
def add_line(request: HtmxHttpRequest, day: dt.date) -> HttpResponse:
    cleaned_data = validate_form(DiaryLineForm(request.POST))
    create_diary_line(day, cleaned_data["text"])
    return redirect_back(request)


@require_POST
def edit_line(request: HtmxHttpRequest, pk: int) -> HttpResponse:
    line = get_object_or_404(DiaryLine, pk=pk)
    cleaned_data = validate_form(DiaryLineForm(request.POST))
    audience, previous_audience = cleaned_data["audience"], line.suspended_audience or line.audience
    if audience and not cleaned_data["confirmed"]:
        check_audience_change(line, audience)
    edit_diary_line(line, cleaned_data["text"], audience=audience)
    if not audience:
        offer_previous_audience(request, line, previous_audience)
    return redirect_back(request)


@require_POST
def promote_line(request: HtmxHttpRequest, pk: int) -> HttpResponse:
    line = get_object_or_404(DiaryLine, pk=pk)
    edits = validate_form(StatementForm(request.POST))
    memory = promote_with_rewording(
        lambda: promote_diary_line(line, **edits), edits["text"], line.text, strip_markdown(line.text)
    )
    messages.success(request, memory.confirmation_text)
    offer_previous_audience(request, memory, line.audience)
    return redirect_back(request)


@require_POST
def mark_reviewed(request: HtmxHttpRequest, day: dt.date) -> HttpResponse:
    set_day_reviewed(day, bool(request.POST.get("reviewed")))
    return redirect_back(request)


@require_POST
def enqueue_diary_writing(request: HtmxHttpRequest, day: dt.date) -> HttpResponse:
    if not load_config().anthropic_api_key:
        raise ApplicationError(_("Writing a day needs Claude. Enter an API key in Set-up."))
    mark_day_pending(day, rewrite="rewrite" in request.POST)
    selection = select_diary_input(day)
    async_task("agent.diary.pipeline.write_diaries", [day])
    if selection.excluded_messages and not (selection.pending_messages or selection.rewritten_messages):
        messages.info(
            request,
            _("Nothing is rewritten, because that could bring back a line that you edited or removed."),
        )
    elif locks.is_locked("worker"):
        messages.success(request, _("The day is being written, and will appear here."))
    else:
        messages.warning(request, _("The day will be written once the worker is running."))
    return redirect_back(request)


def _build_calendar(day: dt.date) -> dict[str, Any]:
    """Build the context of _calendar.html for the month that contains `day`."""
    weeks = calendar.Calendar(calendar.SUNDAY).monthdatescalendar(day.year, day.month)
    first_day, last_day = weeks[0][0], weeks[-1][-1]
    states = get_day_states(first_day, last_day)
    reviewed_entries = DiaryEntry.objects.filter(day__range=(first_day, last_day)).exclude(reviewed_at=None)
    return {
        "weeks": [[(date, states.get(date, DayState.MISSING)) for date in week] for week in weeks],
        "reviewed_days": set(reviewed_entries.values_list("day", flat=True)),
        "legend": list(DayState),
        "previous_month": day.replace(day=1) - ONE_DAY,
        "next_month": get_next_month_start(day),
    }
