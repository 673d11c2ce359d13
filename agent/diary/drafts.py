"""Creates the draft diary, a plain digest that needs no model call."""

import datetime as dt
from itertools import groupby

from django.db import transaction
from django.utils import timezone
from django.utils.translation import ngettext

from agent.diary.selection import select_diary_input
from memory.models import Audience, DiaryLine, Message
from memory.services.diary import create_diary_line
from memory.services.diary_replacement import replace_diary_lines
from memory.utils.text import collapse_whitespace, truncate_text

MAX_EXCERPT_LENGTH = 300
MAX_LINES_PER_CONVERSATION = 100


@transaction.atomic
def create_draft_lines(day: dt.date) -> None:
    """Create draft lines for the pending messages of `day` that no line cites.

    Each of the owner's messages gets a line. One more line per conversation counts the other messages.
    """
    pending_messages = Message.objects.sent_on(day).filter(diary_status=Message.DiaryStatus.PENDING)
    # No line is written from these, so they would otherwise stay pending.
    excluded_ids = [message.pk for message in select_diary_input(day).excluded_messages]
    pending_messages.filter(pk__in=excluded_ids).update(diary_status=Message.DiaryStatus.WRITTEN)
    replace_covered_drafts(day)
    uncited = pending_messages.filter(lines=None).chronological().order_by("conversation", "sent_at", "pk")
    for conversation, group in groupby(uncited, key=lambda message: message.conversation):
        messages = list(group)
        audience = Audience.get_or_create_for_sources([conversation.pk])
        owner_messages = [message for message in messages if message.is_owner_statement]
        quoted_messages = owner_messages[:MAX_LINES_PER_CONVERSATION]
        for message in quoted_messages:
            excerpt = truncate_text(collapse_whitespace(message.text), MAX_EXCERPT_LENGTH)
            text = f"{timezone.localtime(message.sent_at):%H:%M} {conversation}: {excerpt}"
            create_diary_line(day, text, [message], origin=DiaryLine.Origin.DRAFT, audience=audience)
        if other_messages := set(messages).difference(quoted_messages):
            count = len(other_messages)
            summary = ngettext("%(count)d other message", "%(count)d other messages", count)
            text = f"{conversation}: {summary % {'count': count}}"
            create_diary_line(day, text, other_messages, origin=DiaryLine.Origin.DRAFT, audience=audience)


def replace_covered_drafts(day: dt.date) -> None:
    """Replace the draft lines of `day` whose messages are all written."""
    draft_lines = DiaryLine.objects.filter(entry__day=day, origin=DiaryLine.Origin.DRAFT)
    unwritten_statuses = [Message.DiaryStatus.PENDING, Message.DiaryStatus.ON_REQUEST]
    replace_diary_lines(list(draft_lines.exclude(messages__diary_status__in=unwritten_statuses)))
