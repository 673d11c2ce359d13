"""Computes the sections that follow a day's diary: routine runs and reply statistics.

They are computed on read, without a model call, so they are neither indexed nor dreamt. They are for the
owner only.
"""

import datetime as dt
from collections import defaultdict
from statistics import median
from typing import Any

from django.db.models import Count, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from agent.models import JobRun, Routine
from agent.services.routines import get_routine_messages
from memory.models import Evidence, Memory, Message, Person
from memory.utils.dates import ONE_DAY, get_day_start
from memory.utils.text import collapse_whitespace

LONG_REPLY_LENGTH = 600
# A long reply is sent to Discord in parts. Consecutive assistant messages this close count as one reply.
MAX_REPLY_PART_GAP = dt.timedelta(minutes=2)
MAX_LISTED_RUN_TIMES = 6


def get_repeated_memories(memories: QuerySet[Memory], until: dt.date) -> QuerySet[Any]:
    """Return the `memories` that the owner stated more than once up to `until`, most frequent first.

    Each is annotated with the count, `evidence_count`.
    """
    stated_memories = memories.filter(evidence__from_owner=True, evidence__day__lte=until)
    counted_memories = stated_memories.annotate(evidence_count=Count("evidence"))
    return counted_memories.filter(evidence_count__gt=1).order_by("-evidence_count", "pk")


def format_reply_statistics(day: dt.date) -> list[str]:
    """Return lines on the reply lengths of `day`, and on each memory that the owner repeated that day."""
    reply_lengths, owner_lengths = _get_message_lengths(day)
    lines = []
    if reply_lengths:
        long_share = sum(length > LONG_REPLY_LENGTH for length in reply_lengths) / len(reply_lengths)
        lines += [
            _("Replies: %(count)d") % {"count": len(reply_lengths)},
            _("Median length: %(length)d characters") % {"length": round(median(reply_lengths))},
            _("Over %(limit)d characters: %(share)s")
            % {"limit": LONG_REPLY_LENGTH, "share": f"{long_share:.0%}"},
        ]
    if reply_lengths and owner_lengths:
        ratio = median(reply_lengths) / median(owner_lengths)
        lines.append(_("Length relative to your messages: %(ratio)s times") % {"ratio": f"{ratio:.1f}"})
    stated_memory_ids = Evidence.objects.filter(day=day, from_owner=True).values("memory")
    return lines + [
        _("You have now said this %(times)d times: %(text)s")
        % {"times": memory.evidence_count, "text": memory}
        for memory in get_repeated_memories(Memory.objects.filter(pk__in=stated_memory_ids), day)
    ]


def format_routine_runs(day: dt.date) -> list[str]:
    """Return one line per routine and outcome for the runs that were due on `day`."""
    runs = JobRun.objects.filter(
        job__startswith=Routine.JOB_PREFIX,
        due_at__gte=get_day_start(day),
        due_at__lt=get_day_start(day + ONE_DAY),
    )
    times_by_summary = defaultdict(list)
    for run in runs.order_by("due_at"):
        outcome = run.outcome or f"{run.get_state_display()}: {run.error}".removesuffix(": ")
        summary = f"{run.label}: {collapse_whitespace(outcome)}"
        times_by_summary[summary].append(f"{timezone.localtime(run.due_at):%H:%M}")
    return [f"{_format_run_times(times)} {summary}" for summary, times in times_by_summary.items()]


def build_statistics_sections(day: dt.date) -> dict[str, list[str]]:
    """Return the lines of each non-empty section, by heading."""
    sections = {_("Routines"): format_routine_runs(day), _("Figures"): format_reply_statistics(day)}
    return {heading: lines for heading, lines in sections.items() if lines}


def format_day_statistics(day: dt.date) -> str:
    """Format the sections as Markdown, to append to the result of `format_diary`."""
    return "".join(
        f"\n## {heading}\n\n" + "".join(f"- {line}\n" for line in lines)
        for heading, lines in build_statistics_sections(day).items()
    )


def _format_run_times(times: list[str]) -> str:
    if len(times) <= MAX_LISTED_RUN_TIMES:
        return ", ".join(times)
    return f"{times[0]}–{times[-1]} ×{len(times)}"


def _get_message_lengths(day: dt.date) -> tuple[list[int], list[int]]:
    """Return the lengths of the assistant's replies and of the owner's messages, excluding routine output."""
    messages = (
        Message.objects.on_record()
        .sent_on(day)
        .filter(kind=Message.Kind.CHAT)
        .exclude(pk__in=get_routine_messages())
        .order_by("conversation", "sent_at", "pk")
    )
    reply_lengths: list[int] = []
    owner_lengths: list[int] = []
    # By conversation id, while the latest message is the assistant's.
    last_part_times: dict[int, dt.datetime] = {}
    rows = messages.values_list("conversation", "author__role", "sent_at", "text")
    for conversation_id, role, sent_at, text in rows:
        last_part_at = last_part_times.pop(conversation_id, None)
        if role == Person.Role.ASSISTANT:
            if last_part_at is None or sent_at - last_part_at > MAX_REPLY_PART_GAP:
                reply_lengths.append(0)
            reply_lengths[-1] += len(text)
            last_part_times[conversation_id] = sent_at
        elif role == Person.Role.OWNER:
            owner_lengths.append(len(text))
    return reply_lengths, owner_lengths
