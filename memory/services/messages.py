"""Store, edit and delete messages. Every source of messages goes through this module."""

import datetime as dt
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db import transaction
from django.db.models import Count, F, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.index import index_items, keywords
from memory.lineage import lineage
from memory.lineage.off_record import delete_off_record_messages, get_off_record_messages
from memory.models import (
    Audience,
    DiaryEntry,
    DiaryLine,
    DreamingCandidate,
    Evidence,
    Memory,
    Message,
    Person,
    Settings,
)
from memory.models.conversations import MessageQuerySet
from memory.services import tombstones
from memory.services.memories import flag_for_review
from memory.utils.dates import get_day_start
from memory.utils.keys import IMPORTED_LOG_KEY_PREFIXES
from memory.utils.text import contains_text, sanitize_text
from memory.utils.wal import truncate_wal

# Older imported messages enter the diary only on request, which bounds the API cost of an import.
MAX_PENDING_IMPORT_AGE = dt.timedelta(days=7)
OFF_RECORD_RETENTION = dt.timedelta(days=1)


def store_message(message: Message) -> Message | None:
    """Store and index an unsaved message. Return None if it is empty, already stored or forgotten."""
    return next(iter(store_messages([message])), None)


@transaction.atomic
def store_messages(messages: Sequence[Message]) -> list[Message]:
    """Store and index unsaved `messages`, except empty, duplicate and forgotten ones. Return those stored."""
    keys = [message.key for message in messages]
    known_keys = set(Message.objects.only("key").in_bulk(keys, field_name="key"))
    known_keys |= tombstones.get_tombstoned_keys(keys)
    matcher = tombstones.TombstoneMatcher()
    installation_day_start = get_day_start(Settings.load().installation_day)
    new_messages = []
    for message in messages:
        message.text = sanitize_text(message.text)
        # A tombstone blocks only messages sent before it: an author may choose to repeat forgotten text.
        is_forgotten = any(
            message.sent_at <= tombstone.created_at for tombstone in matcher.find_matches(message.text)
        )
        if message.text and message.key not in known_keys and not is_forgotten:
            known_keys.add(message.key)
            message.diary_status = _get_initial_status(message, installation_day_start)
            if message.is_direct_only is None and _is_own_answer(message):
                message.is_direct_only = True
            new_messages.append(message)
    Message.objects.bulk_create(new_messages)
    index_items(
        [message for message in new_messages if message.diary_status != Message.DiaryStatus.OFF_RECORD]
    )
    return new_messages


@transaction.atomic
def edit_message(key: str, text: str, edited_at: dt.datetime | None = None) -> Message | None:
    """Set the text of the message with `key`, and return the message. `edited_at` defaults to now.

    Return None if there is no such message, if `text` is unchanged, or if it is empty, which deletes it.
    """
    message = Message.objects.filter(key=key).first()
    text = sanitize_text(text)
    if message is None or message.text == text:
        return None
    if not text:
        delete_messages_by_key([key])
        return None
    _invalidate_derived_data(Message.objects.filter(pk=message.pk), new_text=text)
    message.text = text
    message.edited_at = edited_at or timezone.now()
    if message.diary_status == Message.DiaryStatus.WRITTEN:
        message.diary_status = Message.DiaryStatus.PENDING
        message.dreamt = False
    message.save()
    if message.diary_status != Message.DiaryStatus.OFF_RECORD:
        index_items([message])
    return message


@transaction.atomic
def delete_messages_by_key(keys: Sequence[str]) -> None:
    """Delete the messages with `keys` and their attachments.

    Tombstones prevent a repeated event or an import from storing them again.
    """
    tombstones.create_key_tombstones(keys)
    parent_messages = Message.objects.filter(key__in=keys)
    delete_messages(Message.objects.filter(Q(key__in=keys) | Q(parent_message__in=parent_messages)))


@transaction.atomic
def delete_messages(messages: MessageQuerySet) -> None:
    """Delete `messages`, and the generated diary lines that cite no other message."""
    _invalidate_derived_data(messages)
    lineage.inherit_citations(messages)
    lineage.detach_mirrors(messages)
    messages.delete()


@contextmanager
def begin_bulk_delete() -> Iterator[None]:
    """Open a transaction for deleting thousands of rows, which purges the keyword index once, at its end."""
    with keywords.suspend_secure_delete():
        yield
        keywords.optimize_index()


def purge_off_record_messages() -> None:
    """Delete off-the-record messages older than OFF_RECORD_RETENTION, with their copies."""
    messages = get_off_record_messages().filter(sent_at__lt=timezone.now() - OFF_RECORD_RETENTION)
    if messages.exists():
        delete_off_record_messages(messages)
        truncate_wal()


def _invalidate_derived_data(messages: MessageQuerySet, new_text: str = "") -> None:
    """Delete or flag what was derived from `messages`, before they are deleted or edited to `new_text`.

    Generated diary lines that cite no other message are deleted; other citing lines are suspended.
    Evidence is deleted unless `new_text` still contains its quote.
    """
    # The subquery keeps this filter's join out of the count below.
    citing_lines = DiaryLine.objects.filter(pk__in=DiaryLine.objects.filter(messages__in=messages))
    unsupported_lines = citing_lines.annotate(
        other_source_count=Count("messages", filter=~Q(messages__in=messages))
    ).filter(other_source_count=0, origin__in=DiaryLine.GENERATED_ORIGINS)
    citations = Evidence.objects.filter(Q(message__in=messages) | Q(line__in=unsupported_lines))
    delete_evidence([citation.pk for citation in citations if not contains_text(new_text, citation.quote)])
    lineage.clear_copies(messages)
    lineage.clear_copies(citing_lines)
    lineage.inherit_citations(citing_lines)
    unsupported_lines.delete()
    _suspend_lines(citing_lines)
    DiaryLine.amended_messages.through.objects.filter(message__in=messages).delete()


def _suspend_lines(lines: QuerySet[DiaryLine]) -> None:
    """Make `lines` owner-only until the owner confirms them, and queue the generated ones for a rewrite."""
    if not lines.exists():
        return
    lines.filter(has_stale_source=False).update(
        has_stale_source=True, suspended_audience=F("audience"), audience=Audience.get_owner_only()
    )
    index_items(lines.select_related("entry"))
    DiaryEntry.objects.filter(
        lines__in=lines.filter(origin=DiaryLine.Origin.WRITTEN), pending_rewrite=DiaryEntry.RewriteScope.NONE
    ).update(pending_rewrite=DiaryEntry.RewriteScope.STALE_LINES)


def delete_evidence(evidence_ids: list[int]) -> None:
    """Delete the evidence, flag its memories for review, and delete open candidates that have none left."""
    for memory in Memory.objects.filter(evidence__in=evidence_ids).distinct():
        flag_for_review(memory, _("A message that it rests on was deleted or changed."))
    open_candidates = DreamingCandidate.objects.filter(status__in=DreamingCandidate.OPEN_STATUSES)
    candidate_ids = list(open_candidates.filter(evidence__in=evidence_ids).values_list("pk", flat=True))
    Evidence.objects.filter(pk__in=evidence_ids).delete()
    DreamingCandidate.objects.filter(pk__in=candidate_ids, evidence=None).delete()


def _is_own_answer(message: Message) -> bool:
    """Return whether the assistant wrote `message` in a conversation that is not an imported log."""
    is_imported_log = message.conversation.key.startswith(IMPORTED_LOG_KEY_PREFIXES)
    return message.author.role == Person.Role.ASSISTANT and not is_imported_log


def _get_initial_status(message: Message, installation_day_start: dt.datetime) -> str:
    """Return the `diary_status` of a new message. One that predates the installation is ON_REQUEST."""
    if message.conversation.is_off_record:
        return Message.DiaryStatus.OFF_RECORD
    cutoff = installation_day_start
    if message.import_run_id:
        cutoff = max(cutoff, timezone.now() - MAX_PENDING_IMPORT_AGE)
    return Message.DiaryStatus.ON_REQUEST if message.sent_at < cutoff else message.diary_status
