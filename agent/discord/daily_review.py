"""Queue the owner's daily DMs about expiring, expired and due memories, and waiting candidates."""

import datetime as dt
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from django.db import transaction
from django.db.models import F
from django.utils.translation import gettext as _

from agent.discord import cards
from agent.discord.buttons import ButtonSpec
from agent.models import OutboxMessage
from agent.services import outbox
from memory.models import DreamingCandidate, Memory, MemoryKind
from memory.queries.review import EXPIRY_NOTICE_DAYS, get_due_memories, get_waiting_candidates
from memory.services.memories import mark_expiry_notified, mark_expiry_warned

DELIVERY_HOURS = range(8, 22)
MAX_ITEMS_PER_DAY = 5
ITEM_KEY_PREFIX = "review:"


@dataclass(frozen=True)
class ReviewItem:
    """A card about either `memory` or `candidate`. The outbox sends each `key` once."""

    key: str
    text: str
    memory: Memory | None = None
    candidate: DreamingCandidate | None = None


@transaction.atomic
def enqueue_daily_review(today: dt.date) -> None:
    """Queue a greeting and up to MAX_ITEMS_PER_DAY cards, unless there are none or `today` has its review."""
    greeting_key = f"morning:{today}"
    if OutboxMessage.objects.filter(key=greeting_key).exists():
        return
    items = list(islice(_iter_review_items(today), MAX_ITEMS_PER_DAY))
    if items:
        outbox.enqueue_owner_message(greeting_key, _("Some things in my memory wait for your word."))
    for item in items:
        # Only the greeting triggers a push notification.
        outbox.enqueue_owner_message(
            item.key, item.text, memory=item.memory, candidate=item.candidate, is_silent=True
        )


def build_buttons(outbox_message: OutboxMessage) -> list[ButtonSpec]:
    """Return the buttons for the message's memory or candidate, if it has one.

    The row is queried here, because it may have changed or been deleted since `outbox_message` was loaded.
    """
    if outbox_message.memory_id:
        memory = Memory.objects.filter(pk=outbox_message.memory_id).first()
        return cards.build_review_buttons(memory) if memory else []
    if outbox_message.candidate_id:
        candidate = DreamingCandidate.objects.filter(pk=outbox_message.candidate_id).first()
        return cards.build_proposal_buttons(candidate) if candidate else []
    return []


def _iter_review_items(today: dt.date) -> Iterator[ReviewItem]:
    """Yield the items, most urgent first. Yielding an expiry notice records it as sent, so consume lazily."""
    warned_memory_ids = set()
    expiring = Memory.objects.expiring_within(EXPIRY_NOTICE_DAYS).exclude(
        expiry_warned_for=F("applies_until")
    )
    for memory in get_due_memories().filter(pk__in=expiring):
        mark_expiry_warned(memory)
        warned_memory_ids.add(memory.pk)
        text = cards.format_memory_card(_("This is about to end"), memory)
        yield ReviewItem(f"{ITEM_KEY_PREFIX}{memory.ref}:ending:{today}", text, memory=memory)

    expired_decisions = Memory.objects.ended().filter(kind=MemoryKind.DECISION)
    for memory in expired_decisions.exclude(expiry_notified_for=F("applies_until")):
        mark_expiry_notified(memory)
        text = cards.format_memory_card(_("This has ended"), memory)
        yield ReviewItem(f"{ITEM_KEY_PREFIX}{memory.ref}:ended:{today}", text, memory=memory)

    yield from _iter_weekly_items(today, excluded_memory_ids=warned_memory_ids)


def _iter_weekly_items(today: dt.date, excluded_memory_ids: Collection[int]) -> Iterator[ReviewItem]:
    """Yield due memories and waiting candidates. An unanswered one is repeated once per ISO week."""
    week_suffix = f":{today:%G-W%V}"
    queued_messages = OutboxMessage.objects.filter(key__startswith=ITEM_KEY_PREFIX, key__endswith=week_suffix)
    queued_keys = set(queued_messages.values_list("key", flat=True))

    for memory in get_due_memories().due_for_review().exclude(pk__in=excluded_memory_ids):
        key = f"{ITEM_KEY_PREFIX}{memory.ref}:{memory.review_on}{week_suffix}"
        if key not in queued_keys:
            note = memory.review_reason or memory.review_condition
            text = cards.format_memory_card(_("Does this still hold?"), memory, note)
            yield ReviewItem(key, text, memory=memory)

    for candidate in get_waiting_candidates():
        key = f"{ITEM_KEY_PREFIX}{candidate.ref}{week_suffix}"
        if key not in queued_keys:
            yield ReviewItem(key, cards.build_proposal_card(candidate).text, candidate=candidate)
