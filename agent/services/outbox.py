"""Queues messages for the bot to send. `key` is an idempotency key: each is sent once."""

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from agent.models import OutboxMessage, Reply
from memory.models import Conversation, DreamingCandidate, Memory
from memory.utils.text import sanitize_text

WITHHELD_KEY_PREFIX = "withheld:"


def enqueue_owner_message(
    key: str,
    text: str,
    *,
    memory: Memory | None = None,
    candidate: DreamingCandidate | None = None,
    is_silent: bool = False,
) -> OutboxMessage:
    """Queue a DM to the owner, with the review buttons of `memory` or `candidate` if one is given."""
    defaults = {"text": sanitize_text(text), "memory": memory, "candidate": candidate, "is_silent": is_silent}
    return OutboxMessage.objects.get_or_create(key=key, defaults=defaults)[0]


def enqueue_withheld_answer(reply: Reply, text: str) -> None:
    """Queue a DM to the owner that is deleted with `reply`. Queue nothing if `reply` is already deleted."""
    with transaction.atomic():
        if Reply.objects.filter(pk=reply.pk).exists():
            defaults = {"text": sanitize_text(text), "reply": reply}
            OutboxMessage.objects.get_or_create(key=f"{WITHHELD_KEY_PREFIX}{reply.pk}", defaults=defaults)


def enqueue_message(key: str, conversation: Conversation | None, text: str) -> OutboxMessage:
    """Queue a message to the current readers of `conversation`, or a DM to the owner if it is None."""
    reader_ids = conversation.reader_ids if conversation else None
    defaults = {"conversation": conversation, "reader_ids": reader_ids, "text": sanitize_text(text)}
    return OutboxMessage.objects.get_or_create(key=key, defaults=defaults)[0]


def get_unsent_messages() -> QuerySet[OutboxMessage]:
    return OutboxMessage.objects.filter(sent_at=None).select_related("conversation").order_by("pk")


def mark_sent(message: OutboxMessage) -> None:
    OutboxMessage.objects.filter(pk=message.pk).update(sent_at=timezone.now())
