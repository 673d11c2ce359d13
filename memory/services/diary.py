"""Read and edit the diary. `agent.diary` generates its lines."""

import datetime as dt
from collections.abc import Iterable

from django.db import transaction
from django.db.models import Case, Exists, OuterRef, TextChoices, Value, When
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from memory.index import index_items
from memory.models import Audience, Conversation, DiaryEntry, DiaryLine, Message, Person
from memory.nlp.similarity import extract_words
from memory.utils.errors import ApplicationError
from memory.utils.text import indent_continuation_lines, sanitize_text

MAX_DIARY_LINE_LENGTH = 10_000


class DayState(TextChoices):
    WRITTEN = "written", gettext_lazy("Written")
    QUIET = "quiet", gettext_lazy("Quiet")
    EMPTIED = "emptied", gettext_lazy("Lines removed")
    DRAFT = "draft", gettext_lazy("Draft")
    MISSING = "missing", gettext_lazy("Not written")


def get_day_states(first_day: dt.date, last_day: dt.date) -> dict[dt.date, DayState]:
    """Return the state of each day in the inclusive range that has an entry. Absent days are MISSING."""
    lines = DiaryLine.objects.filter(entry=OuterRef("pk"))
    draft_lines = lines.filter(origin=DiaryLine.Origin.DRAFT)
    entries = DiaryEntry.objects.filter(day__range=(first_day, last_day)).annotate(
        state=Case(
            When(Exists(draft_lines), then=Value(DayState.DRAFT)),
            When(Exists(lines), then=Value(DayState.WRITTEN)),
            When(has_had_lines=True, then=Value(DayState.EMPTIED)),
            default=Value(DayState.QUIET),
        )
    )
    return {day: DayState(state) for day, state in entries.values_list("day", "state")}


def format_diary(day: dt.date) -> str:
    """Return the diary of `day` as Markdown, with the lines of every audience."""
    is_draft = get_day_states(day, day).get(day) == DayState.DRAFT
    heading = f"{day} ({DayState.DRAFT.label})" if is_draft else str(day)
    lines = DiaryLine.objects.filter(entry__day=day)
    body = "\n".join(f"- {indent_continuation_lines(line.text)}" for line in lines)
    entry = DiaryEntry.objects.filter(day=day).first() or DiaryEntry(day=day)
    return f"# {heading}\n\n{body or entry.placeholder_text}\n"


@transaction.atomic
def create_diary_line(
    day: dt.date,
    text: str,
    sources: Iterable[Message] = (),
    *,
    origin: str = DiaryLine.Origin.OWNER,
    audience: Audience | None = None,
    sensitivity: str = "",
) -> DiaryLine:
    """Add a line that cites `sources` to the diary of `day`, by default with the owner-only audience."""
    entry = DiaryEntry.objects.update_or_create(day=day, defaults={"has_had_lines": True})[0]
    line = entry.lines.create(
        text=validate_line_text(text),
        origin=origin,
        audience=audience or Audience.get_owner_only(),
        sensitivity=sensitivity,
    )
    line.messages.add(*sources)
    index_items([line])
    return line


@transaction.atomic
def edit_diary_line(
    line: DiaryLine, text: str, *, audience: Audience | None = None, sensitivity: str | None = None
) -> DiaryLine:
    """Update and confirm `line`, and set its origin to OWNER, so that no job overwrites it.

    Without `audience`, a changed text makes the line owner-only. Otherwise a line with a stale source gets
    back the audience that it had before.
    """
    stored_line = DiaryLine.objects.get(pk=line.pk)
    line.text = validate_line_text(text)
    line.origin = DiaryLine.Origin.OWNER
    if audience is None and line.text != sanitize_text(stored_line.text):
        audience = Audience.get_owner_only()
    line.audience = audience or stored_line.suspended_audience or stored_line.audience
    line.sensitivity = stored_line.sensitivity if sensitivity is None else sensitivity
    line.has_stale_source = False
    line.suspended_audience = None
    line.save(
        update_fields=["text", "origin", "audience", "sensitivity", "has_stale_source", "suspended_audience"]
    )
    if line.text != sanitize_text(stored_line.text):
        line.amended_messages.add(*_find_amended_messages(line, stored_line.text))
    index_items([line])
    return line


@transaction.atomic
def mark_day_pending(day: dt.date, *, rewrite: bool = False) -> None:
    """Queue the ON_REQUEST messages of `day` for the diary, even if they predate the installation.

    With `rewrite`, also queue its generated lines, which are unchanged until Claude has replaced them.
    """
    messages = Message.objects.sent_on(day).exclude(conversation__kind=Conversation.Kind.NOTES)
    messages.filter(diary_status=Message.DiaryStatus.ON_REQUEST).update(
        diary_status=Message.DiaryStatus.PENDING
    )
    if rewrite:
        DiaryEntry.objects.filter(day=day).update(pending_rewrite=DiaryEntry.RewriteScope.ALL_LINES)


def set_day_reviewed(day: dt.date, is_reviewed: bool) -> None:
    DiaryEntry.objects.filter(day=day).update(reviewed_at=timezone.now() if is_reviewed else None)


def validate_line_text(text: str) -> str:
    """Return `text` sanitized. Raise ApplicationError if it is empty or exceeds MAX_DIARY_LINE_LENGTH."""
    text = sanitize_text(text)
    if not 0 < len(text) <= MAX_DIARY_LINE_LENGTH:
        raise ApplicationError(
            _("The text of a diary line needs between 1 and %(limit)d characters, but has %(length)d.")
            % {"limit": MAX_DIARY_LINE_LENGTH, "length": len(text)}
        )
    return text


def _find_amended_messages(line: DiaryLine, previous_text: str) -> list[Message]:
    """Return the sources of `line` that may disagree with its edit from `previous_text`.

    If the sources contain every word that the edit removed, these are the ones with such a word, and the
    assistant's, which paraphrase. Otherwise the words do not identify the source, and all are returned.
    """
    removed_words = extract_words(previous_text) - extract_words(line.text)
    matches_by_message = {
        message: removed_words & extract_words(message.text)
        for message in line.messages.select_related("author")
    }
    is_identified = bool(removed_words) and removed_words == set().union(*matches_by_message.values())
    return [
        message
        for message, matches in matches_by_message.items()
        if matches or not is_identified or message.author.role == Person.Role.ASSISTANT
    ]
