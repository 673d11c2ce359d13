"""Sends a day's messages to Claude, one audience at a time, and saves the diary lines that it returns."""

import datetime as dt
import re
from dataclasses import dataclass
from itertools import groupby

from django.db import transaction
from django.utils.translation import gettext as _
from pydantic import BaseModel

from agent.diary.drafts import replace_covered_drafts
from agent.diary.selection import DiarySelection, select_diary_input
from agent.diary.tool_calls import summarize_tool_calls
from agent.llm.batching import batch_by_readers
from agent.llm.client import call_model_structured
from agent.llm.errors import InvalidResponseError
from agent.models import ApiCall
from agent.prompts import render_prompt
from memory.models import Audience, DiaryEntry, DiaryLine, Message, Person, Sensitivity
from memory.queries.audience import derive_audience
from memory.queries.formatting import MAX_MESSAGE_LENGTH, format_message
from memory.services.diary import MAX_DIARY_LINE_LENGTH, create_diary_line
from memory.services.diary_replacement import replace_diary_lines
from memory.services.tombstones import TombstoneMatcher
from memory.utils.dates import ONE_DAY
from memory.utils.text import contains_text, truncate_text

# For bot messages, and for the messages that are sent only as context.
MAX_EXCERPT_LENGTH = 400
MAX_CONTEXT_MESSAGES = 10
MAX_TRIVIAL_BATCH_LENGTH = 1000
QUOTATION_PATTERN = re.compile(r'「([^「」]+)」|“([^“”]+)”|"([^"]+)"')


# The names, and any docstrings, of these two models are part of the JSON schema that Claude receives.
class Bullet(BaseModel):
    text: str
    sources: list[str]
    sensitivity: Sensitivity | None = None


class Bullets(BaseModel):
    lines: list[Bullet]


@dataclass(frozen=True)
class BatchResult:
    messages: list[Message]
    cited_bullets: list[tuple[Bullet, set[Message]]]
    audience: Audience


def generate_diary_lines(day: dt.date) -> None:
    """Write the pending messages and the pending rewrite of `day`, with one model call per batch.

    The batches of a rewrite are saved together, so a failure changes no line. An InvalidResponseError does
    not stop the remaining batches; the last one is raised at the end.
    """
    selection = select_diary_input(day)
    formatted_messages = _format_source_messages(day, selection)
    rewrite_results = []
    last_error = None
    for _reader_ids, batch in batch_by_readers(formatted_messages):
        try:
            result = _request_bullets(day, batch, formatted_messages, selection)
        except InvalidResponseError as error:
            last_error = error
            continue
        if selection.rewritten_messages.isdisjoint(batch):
            _save_lines(day, result)
        else:
            rewrite_results.append(result)
    answered_messages = {message for result in rewrite_results for message in result.messages}
    if selection.rewritten_messages <= answered_messages:
        _save_rewrite(day, selection, rewrite_results)
    if last_error:
        raise last_error


def _format_source_messages(day: dt.date, selection: DiarySelection) -> dict[Message, str]:
    """Map each message to write to its text in the prompt, ordered by conversation and time."""
    messages = sorted(
        selection.pending_messages | selection.rewritten_messages,
        key=lambda message: (message.conversation_id, message.sent_at, message.pk),
    )
    # A line's messages can be on an adjacent day after a change of time zone.
    summaries = summarize_tool_calls(Message.objects.sent_between(day - ONE_DAY, day + ONE_DAY))
    return {message: _format_source_message(message, summaries.get(message.pk)) for message in messages}


def _request_bullets(
    day: dt.date, batch: list[Message], formatted_messages: dict[Message, str], selection: DiarySelection
) -> BatchResult:
    context_messages = [
        message
        for message in _load_context_messages(day, batch)
        if message not in selection.excluded_messages
    ]
    user_content = _build_user_content(day, batch, formatted_messages, context_messages)
    response = call_model_structured(ApiCall.Purpose.DIARY, render_prompt("diary"), user_content, Bullets)
    cited_bullets = _resolve_sources(response.lines, batch)
    if not cited_bullets and (response.lines or not _is_trivial_addition(day, batch, selection)):
        raise InvalidResponseError(_("Claude's diary cited none of the day's messages."))
    return BatchResult(batch, cited_bullets, derive_audience([*batch, *context_messages]))


def _format_source_message(message: Message, tool_call_summary: str | None) -> str:
    is_from_bot = message.author.role in Person.BOT_ROLES
    text = format_message(message, MAX_EXCERPT_LENGTH if is_from_bot else MAX_MESSAGE_LENGTH)
    # The summary is not indented, so the text of a message cannot forge it.
    return f"{text}\n{tool_call_summary}" if tool_call_summary else text


def _load_context_messages(day: dt.date, batch: list[Message]) -> list[Message]:
    """Return, for each conversation of `batch`, its latest earlier messages that the diary already covers."""
    context_messages: list[Message] = []
    for conversation, group in groupby(batch, key=lambda message: message.conversation):
        written_messages = conversation.messages.sent_on(day).filter(
            diary_status=Message.DiaryStatus.WRITTEN, sent_at__lt=next(group).sent_at
        )
        context_messages += reversed(list(written_messages.chronological().reverse()[:MAX_CONTEXT_MESSAGES]))
    return context_messages


def _build_user_content(
    day: dt.date,
    batch: list[Message],
    formatted_messages: dict[Message, str],
    context_messages: list[Message],
) -> str:
    """Format `batch` by conversation, each preceded by its `context_messages`."""
    parts = [f"{day:%F %A}"]
    for conversation, group in groupby(batch, key=lambda message: message.conversation):
        messages = list(group)
        parts.append(f"\n## {conversation}")
        context = [
            format_message(message, MAX_EXCERPT_LENGTH)
            for message in context_messages
            if message.conversation == conversation
        ]
        if context:
            parts += ["<already_written>", *context, "</already_written>"]
        parts += [formatted_messages[message] for message in messages]
    return "\n".join(parts)


@transaction.atomic
def _save_rewrite(day: dt.date, selection: DiarySelection, results: list[BatchResult]) -> None:
    """Replace the lines of `selection` with `results`. If its input has changed, leave the rewrite pending."""
    current_selection = select_diary_input(day)
    rewritten_messages = selection.rewritten_messages
    if (
        current_selection.replaced_lines != selection.replaced_lines
        or current_selection.rewritten_messages != rewritten_messages
        or _get_unchanged_messages(list(rewritten_messages)) != rewritten_messages
    ):
        return
    for result in results:
        _save_lines(day, result)
    replace_diary_lines(current_selection.replaced_lines)
    DiaryEntry.objects.filter(day=day).update(pending_rewrite=DiaryEntry.RewriteScope.NONE)


@transaction.atomic
def _save_lines(day: dt.date, result: BatchResult) -> None:
    """Save the valid bullets of `result` as diary lines, and mark its messages as written."""
    # Loaded again, because the owner may have edited or forgotten a line during the model call.
    usable_messages = _get_unchanged_messages(result.messages) - select_diary_input(day).excluded_messages
    tombstone_matcher = TombstoneMatcher()
    saved_sources: set[Message] = set()
    discarded_sources: set[Message] = set()
    for bullet, sources in result.cited_bullets:
        source_texts = (source.text for source in sources)
        if not sources <= usable_messages:
            discarded_sources |= sources
        elif not tombstone_matcher.contains_forgotten_text(bullet.text, source_texts):
            saved_sources |= sources
            create_diary_line(
                day,
                truncate_text(_unquote_unverified_text(bullet.text, sources), MAX_DIARY_LINE_LENGTH),
                sources,
                audience=result.audience,
                origin=DiaryLine.Origin.WRITTEN,
                sensitivity=bullet.sensitivity or "",
            )

    written_ids = [message.pk for message in (usable_messages - discarded_sources) | saved_sources]
    newly_written_count = Message.objects.filter(
        pk__in=written_ids, diary_status=Message.DiaryStatus.PENDING
    ).update(diary_status=Message.DiaryStatus.WRITTEN)
    if newly_written_count:
        DiaryEntry.objects.filter(day=day).update(reviewed_at=None)
    replace_covered_drafts(day)


def _resolve_sources(bullets: list[Bullet], batch: list[Message]) -> list[tuple[Bullet, set[Message]]]:
    """Pair each bullet with the messages in `batch` that it cites. Skip it if it is blank or cites none."""
    messages_by_ref = {message.ref: message for message in batch}
    cited_bullets = []
    for bullet in bullets:
        sources = {messages_by_ref[ref] for ref in bullet.sources if ref in messages_by_ref}
        if sources and bullet.text.strip():
            cited_bullets.append((bullet, sources))
    return cited_bullets


def _is_trivial_addition(day: dt.date, batch: list[Message], selection: DiarySelection) -> bool:
    """Return whether `batch` is a short addition to a written day, such as a late "good night".

    Only then is a response without lines valid. It must not replace a line whose sources are intact.
    """
    if sum(len(message.text) for message in batch) > MAX_TRIVIAL_BATCH_LENGTH:
        return False
    intact_line_ids = [line.pk for line in selection.replaced_lines if not line.has_stale_source]
    if DiaryLine.objects.filter(pk__in=intact_line_ids, messages__in=batch).exists():
        return False
    written_lines = DiaryLine.objects.filter(entry__day=day).exclude(origin=DiaryLine.Origin.DRAFT)
    return bool(selection.excluded_messages) or written_lines.exists()


def _get_unchanged_messages(batch: list[Message]) -> set[Message]:
    """Return the messages in `batch` that were neither edited nor deleted during the model call."""
    stored_messages = Message.objects.filter(pk__in=[message.pk for message in batch])
    stored_texts = dict(stored_messages.values_list("pk", "text"))
    return {message for message in batch if stored_texts.get(message.pk) == message.text}


def _unquote_unverified_text(text: str, sources: set[Message]) -> str:
    """Remove the quotation marks around each quotation in `text` that none of `sources` contains."""

    def replace_quotation(match: re.Match[str]) -> str:
        quoted_text = match[1] or match[2] or match[3]
        return match[0] if any(contains_text(source.text, quoted_text) for source in sources) else quoted_text

    return QUOTATION_PATTERN.sub(replace_quotation, text)
