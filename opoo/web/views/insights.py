"""The Insights page: charts of cost, job results and reply length, and index statistics."""

import datetime as dt
from collections import Counter, defaultdict
from statistics import median
from typing import Any

from django.db.models.functions import Length
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext as _

from agent.llm import cost
from agent.models import ApiCall, JobRun, Reply
from agent.statistics import get_repeated_memories
from memory.index import get_index_statistics
from memory.models import Chunk, Memory
from memory.utils.dates import ONE_DAY, get_day_start
from opoo.web.charts import Chart, Series

CHART_DAYS = 21
MAX_REPEATED_MEMORIES = 6


def show_insights(request: HttpRequest) -> HttpResponse:
    today = timezone.localdate()
    days = [today - offset * ONE_DAY for offset in reversed(range(CHART_DAYS))]
    index_statistics = get_index_statistics()
    chunk_counts = index_statistics.chunk_counts
    ledger = list(cost.get_ledger(ApiCall.objects.filter(created_at__gte=get_day_start(days[0]))))
    repeated_memories = get_repeated_memories(Memory.objects.filter(replaced_on=None), today)
    context = {
        "cost_chart": _build_cost_chart(days, ledger),
        "unpriced_call_count": sum(row["unpriced_call_count"] for row in ledger),
        "monthly_cost": cost.get_monthly_cost(),
        "job_chart": _build_job_chart(days),
        "reply_length_chart": _build_reply_length_chart(days),
        "repeated_memories": repeated_memories[:MAX_REPEATED_MEMORIES],
        "index_statistics": index_statistics,
        "chunk_counts": [(source.label, chunk_counts[source.name.lower()]) for source in Chunk.Source],
        "total_chunk_count": sum(chunk_counts.values()),
    }
    return render(request, "web/insights.html", context)


def _build_cost_chart(days: list[dt.date], ledger: list[dict[str, Any]]) -> Chart:
    costs: dict[str, dict[dt.date, float]] = defaultdict(dict)
    for row in ledger:
        costs[row["purpose"]][row["day"]] = float(row["known_cost"])
    series = [
        Series(purpose.label, f"series-{number}", costs[purpose])
        for number, purpose in enumerate(ApiCall.Purpose, start=1)
    ]
    return Chart(days, series, value_format="${:,.2f}")


def _build_job_chart(days: list[dt.date]) -> Chart:
    job_runs = JobRun.objects.filter(due_at__gte=get_day_start(days[0]))
    counts: dict[str, Counter[dt.date]] = defaultdict(Counter)
    for state, due_at in job_runs.values_list("state", "due_at"):
        counts[state][timezone.localdate(due_at)] += 1
    css_classes = {JobRun.State.DONE: "series-1", JobRun.State.FAILED: "bad"}
    return Chart(
        days, [Series(state.label, css_class, counts[state]) for state, css_class in css_classes.items()]
    )


def _build_reply_length_chart(days: list[dt.date]) -> Chart:
    replies = Reply.objects.filter(created_at__gte=get_day_start(days[0])).exclude(question=None)
    lengths_by_day = defaultdict(list)
    for created_at, length in replies.values_list("created_at", Length("text")):
        lengths_by_day[timezone.localdate(created_at)].append(length)
    medians = {day: median(lengths) for day, lengths in lengths_by_day.items()}
    return Chart(days, [Series(_("Median characters per reply"), "series-2", medians)])
