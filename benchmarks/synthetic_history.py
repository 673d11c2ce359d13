"""Add a busy owner's diary lines, memories, replies and job runs to each day that has messages."""

import datetime as dt
from itertools import cycle, islice

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from agent.models import ApiCall, JobRun, Reply
from memory.models import Audience, DiaryLine, Dream, DreamingCandidate, Evidence, Memory, Message
from memory.services.diary import create_diary_line
from memory.services.memories import create_memory
from memory.storage.migrate import prepare_database
from memory.utils.dates import get_day_start

ROWS_PER_DAY = {"lines": 15, "memories": 3, "candidates": 6, "replies": 50, "runs": 24}


def populate_history() -> None:
    """Shift `sent_at` so that the last message is sent now, then populate each day."""
    prepare_database()
    with transaction.atomic():
        first_sent_at, last_sent_at = (
            Message.objects.order_by(order)[0].sent_at for order in ("sent_at", "-sent_at")
        )
        Message.objects.update(
            sent_at=F("sent_at") + (timezone.now() - last_sent_at), diary_status=Message.DiaryStatus.WRITTEN
        )
        for days_ago in range((last_sent_at - first_sent_at).days, -1, -1):
            day = timezone.localdate() - dt.timedelta(days_ago)
            if messages := list(Message.objects.sent_on(day).select_related("author")[:100]):
                _populate_day(day, messages, is_recent=days_ago < 2)


def _populate_day(day: dt.date, messages: list[Message], is_recent: bool) -> None:
    def sample_messages(kind: str) -> list[Message]:
        return list(islice(cycle(messages), ROWS_PER_DAY[kind]))

    def build_text(message: Message) -> str:
        return f"{day}: {message.text}".ljust(60, "。")[:200]

    day_start = get_day_start(day)
    dream = Dream.objects.create(created_at=day_start, input_count=len(messages))
    lines = [
        create_diary_line(day, build_text(message), messages[:3], origin=DiaryLine.Origin.WRITTEN)
        for message in sample_messages("lines")
    ]
    for message in sample_messages("memories"):
        create_memory(
            build_text(message),
            evidence=[Evidence(message=message, quote=message.text, day=day)],
            dream=dream,
        )
    status = DreamingCandidate.Status.WAITING if is_recent else DreamingCandidate.Status.COLLECTING
    for message in sample_messages("candidates"):
        candidate = DreamingCandidate.objects.create(
            text=build_text(message),
            audience=Audience.get_owner_only(),
            dream=dream,
            status=status,
            created_at=day_start,
        )
        candidate.evidence.create(message=message, quote=message.text, day=day)
    replies = Reply.objects.bulk_create(
        Reply(
            conversation_id=message.conversation_id,
            question=message,
            text=message.text,
            created_at=day_start,
            recall_context=message.text * 40,
        )
        for message in sample_messages("replies")
    )
    through_model = Reply.messages.through
    through_model.objects.bulk_create(through_model(reply=reply, message=reply.question) for reply in replies)
    replies[-1].shown_messages.add(*messages[:80])
    replies[-1].shown_lines.add(*lines)
    replies[-1].shown_memories.add(*Memory.objects.order_by("-pk")[:50])
    token_counts = dict.fromkeys(
        ["input_tokens", "output_tokens", "cache_write_tokens", "cache_read_tokens"], 900
    )
    api_call_fields = {
        "created_at": day_start,
        "purpose": ApiCall.Purpose.CHAT,
        "model": "claude",
        "cost": "0.01",
        **token_counts,
    }
    ApiCall.objects.bulk_create(ApiCall(reply=reply, **api_call_fields) for reply in replies)
    JobRun.objects.bulk_create(
        JobRun(
            job="routine:1",
            label="hourly",
            due_at=day_start + dt.timedelta(hours=hour),
            state=JobRun.State.DONE,
        )
        for hour in range(ROWS_PER_DAY["runs"])
    )
