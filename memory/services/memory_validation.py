"""Check and clean the values of a memory or candidate before they are stored."""

import datetime as dt

from django.utils import timezone
from django.utils.translation import gettext as _

from memory.models import (
    Audience,
    Basis,
    Conversation,
    DiaryLine,
    DreamingCandidate,
    Memory,
    MemoryKind,
)
from memory.models.memories import MAX_SUBJECT_LENGTH
from memory.utils.errors import ApplicationError
from memory.utils.text import collapse_whitespace, sanitize_text

MAX_MEMORY_LENGTH = 1000
DECISION_REVIEW_DELAY = dt.timedelta(days=30)


class ConfirmationRequiredError(ApplicationError):
    """The change needs the owner's confirmation. Show the message, then retry with `confirmed=True`."""


def check_date_range(start_date: dt.date | None, end_date: dt.date | None) -> None:
    """Raise ApplicationError if `end_date` is before `start_date`."""
    if start_date and end_date and end_date < start_date:
        raise ApplicationError(
            _("The end date %(end)s is before the start date %(start)s.")
            % {"end": end_date, "start": start_date}
        )


def check_end_date(applies_from: dt.date | None, applies_until: dt.date | None) -> None:
    """Raise ApplicationError if `applies_until` is before today or before `applies_from`."""
    if applies_until and applies_until < timezone.localdate():
        raise ApplicationError(_("The end date %(day)s has already passed.") % {"day": applies_until})
    check_date_range(applies_from, applies_until)


def check_mute_kind(kind: str) -> None:
    """Raise ApplicationError if a mute cannot have `kind`."""
    if kind != MemoryKind.DECISION:
        raise ApplicationError(_("A memory that hides failures or pauses work must be a standing decision."))


def check_audience_change(
    item: Memory | DiaryLine | DreamingCandidate | Conversation, audience: Audience
) -> None:
    """Raise ConfirmationRequiredError if `item` is sensitive and `audience` is new and not owner-only.

    A conversation is sensitive if a sensitive diary line cites one of its messages.
    """
    if isinstance(item, Conversation):
        line = DiaryLine.objects.filter(messages__conversation=item).exclude(sensitivity="").first()
        sensitivity_label = line.get_sensitivity_display() if line else ""
        current_audience_id = item.extended_audience_id
    else:
        sensitivity_label = item.get_sensitivity_display()
        current_audience_id = item.audience_id
    if sensitivity_label and audience.pk != current_audience_id and audience.key != Audience.OWNER:
        raise ConfirmationRequiredError(
            _("This is tagged as sensitive (%(tag)s). Really let it reach: %(audience)s?")
            % {"tag": sensitivity_label, "audience": audience}
        )


def validate_memory_text(text: str) -> str:
    """Return `text` sanitized. Raise ApplicationError if it is empty or exceeds MAX_MEMORY_LENGTH."""
    text = sanitize_text(text)
    if not 0 < len(text) <= MAX_MEMORY_LENGTH:
        raise ApplicationError(
            _("The text of a memory needs between 1 and %(limit)d characters, but has %(length)d.")
            % {"limit": MAX_MEMORY_LENGTH, "length": len(text)}
        )
    return text


def clean_subject(subject: str) -> str:
    return collapse_whitespace(sanitize_text(subject))[:MAX_SUBJECT_LENGTH]


def clean_memory(memory: Memory) -> None:
    """Sanitize the text fields and apply default dates.

    A mute is a decision. A decision with no end date gets a review date, so that none stays in force
    indefinitely without the owner seeing it again.
    """
    memory.text = validate_memory_text(memory.text)
    memory.subject = clean_subject(memory.subject)
    memory.review_condition = sanitize_text(memory.review_condition)
    today = timezone.localdate()
    if memory.is_mute:
        memory.kind = MemoryKind.DECISION
    if memory.kind == MemoryKind.DECISION and not memory.applies_until:
        memory.review_on = memory.review_on or today + DECISION_REVIEW_DELAY
    if memory.basis == Basis.VERIFIED:
        memory.verified_on = memory.verified_on or today
