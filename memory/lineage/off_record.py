"""Deletes off-the-record messages and their copies, in the database or in a backup of it."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from memory.lineage.graph import Relation, lineage
from memory.models import DreamingCandidate, Message


def get_off_record_messages() -> QuerySet[Message]:
    return Message.objects.filter(diary_status=Message.DiaryStatus.OFF_RECORD)


@transaction.atomic
def delete_off_record_messages(messages: QuerySet[Message]) -> None:
    """Delete `messages` with their replies, posts, quotes and proposals.

    Memories and routines stay, because only the owner's explicit request creates one from such a message.
    """
    candidates = DreamingCandidate.objects.filter(evidence__message__in=messages)
    candidates.filter(memory=None).delete()
    candidates.update(verification="")
    lineage.clear_copies(messages)
    _delete_with_copies(messages)


def _delete_with_copies(rows: QuerySet[Any]) -> None:
    """Delete `rows` and the rows that repeat them, except items that the owner can name by a ref."""
    for edge in lineage.iter_edges(rows.model, Relation.STATES, Relation.MIRRORS):
        if not lineage.nodes[edge.model].ref_prefix:
            _delete_with_copies(edge.get_derived_rows(rows))
    rows.delete()
