"""Selects the messages that a diary run may use, and the lines that it replaces.

A message is finalized once the owner has edited or forgotten a line that cites it. It then enters no model
call and no draft, so neither a paraphrase nor a merged line can bring the old text back.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

from django.db.models import Q

from memory.models import Conversation, DiaryEntry, DiaryLine, Message, Person
from memory.services import tombstones


@dataclass(frozen=True)
class DiarySelection:
    # The day's PENDING messages, without those in `excluded_messages`.
    pending_messages: set[Message]
    # Not shown to Claude, even as context.
    excluded_messages: set[Message]
    replaced_lines: set[DiaryLine]
    # The sources of `replaced_lines`. With ALL_LINES, also messages that the last run did not cite.
    rewritten_messages: set[Message]


def select_diary_input(day: dt.date) -> DiarySelection:
    entry = DiaryEntry.objects.filter(day=day).first()
    rewrite_scope = entry.pending_rewrite if entry else DiaryEntry.RewriteScope.NONE
    # After a change of time zone, a line can cite messages of another day.
    citations = DiaryLine.messages.through.objects.filter(diaryline__entry__day=day)
    messages = list(
        Message.objects.on_record()
        .filter(Q(pk__in=Message.objects.sent_on(day)) | Q(pk__in=citations.values("message")))
        .chronological()
    )
    sources_by_line = _get_sources_by_line(messages, day)
    finalized_messages = _get_finalized_messages(messages, sources_by_line)
    written_lines = {
        line: sources for line, sources in sources_by_line.items() if line.origin == DiaryLine.Origin.WRITTEN
    }
    # Replacing a line without one of its messages would lose text, and keeping it would duplicate the rest.
    other_day_sources = _merge_sets(sources for line, sources in written_lines.items() if line.day != day)
    fixed_lines, _sources = _find_connected_lines(finalized_messages | other_day_sources, written_lines)
    replaceable_lines = {line: written_lines[line] for line in written_lines.keys() - fixed_lines}

    cited_messages = _merge_sets(sources_by_line.values())
    uncited_messages = {message for message in messages if _is_written(message)} - cited_messages
    # The last run may have left a message uncited because it only repeats a finalized one.
    excluded_messages = finalized_messages | uncited_messages if finalized_messages else set()

    seed_messages: set[Message] = set()
    if rewrite_scope == DiaryEntry.RewriteScope.ALL_LINES:
        seed_messages = _merge_sets(replaceable_lines.values()) | (uncited_messages - excluded_messages)
    elif rewrite_scope == DiaryEntry.RewriteScope.STALE_LINES:
        seed_messages = _merge_sets(
            sources for line, sources in replaceable_lines.items() if line.has_stale_source
        )
    replaced_lines, rewritten_messages = _find_connected_lines(seed_messages, replaceable_lines)
    pending_messages = {
        message
        for message in messages
        if message.diary_status == Message.DiaryStatus.PENDING and message.day == day
    }
    return DiarySelection(
        pending_messages - excluded_messages, excluded_messages, replaced_lines, rewritten_messages
    )


def _is_written(message: Message) -> bool:
    is_note = message.conversation.kind == Conversation.Kind.NOTES
    return message.diary_status == Message.DiaryStatus.WRITTEN and not is_note


def _merge_sets(message_sets: Iterable[set[Message]]) -> set[Message]:
    return {message for messages in message_sets for message in messages}


def _get_sources_by_line(messages: list[Message], day: dt.date) -> dict[DiaryLine, set[Message]]:
    """Map each line of `day`, and each that cites a message sent on it, to its sources among `messages`."""
    messages_by_id = {message.pk: message for message in messages}
    citations = DiaryLine.messages.through.objects.filter(
        Q(diaryline__in=DiaryLine.objects.filter(entry__day=day))
        | Q(message__in=Message.objects.sent_on(day))
    )
    sources_by_line = defaultdict(set)
    for citation in citations.select_related("diaryline__entry"):
        if message := messages_by_id.get(citation.message_id):
            sources_by_line[citation.diaryline].add(message)
    return sources_by_line


def _get_finalized_messages(
    messages: list[Message], sources_by_line: Mapping[DiaryLine, set[Message]]
) -> set[Message]:
    """Return the finalized ones of the chronological `messages`, with their attachments and answers."""
    messages_by_source_key = {tombstones.build_line_source_key(message): message for message in messages}
    finalized_messages = {
        messages_by_source_key[key] for key in tombstones.get_tombstoned_keys(messages_by_source_key)
    }
    finalized_messages |= _merge_sets(
        sources for line, sources in sources_by_line.items() if line.origin not in DiaryLine.GENERATED_ORIGINS
    )
    finalized_ids = {message.pk for message in finalized_messages}
    finalized_messages.update(message for message in messages if message.parent_message_id in finalized_ids)
    return finalized_messages | _find_answers(messages, finalized_messages)


def _find_answers(messages: list[Message], questions: set[Message]) -> set[Message]:
    """Return the assistant's messages that follow one of `questions` with no earlier answer in between.

    An answer that no run has covered yet counts only if it follows directly, so that new text is not lost.
    """
    answers = set()
    preceding_messages: list[Message] = []
    for (_conversation_id, is_answer), group in groupby(
        sorted(messages, key=lambda message: message.conversation_id),
        key=lambda message: (message.conversation_id, message.author.role == Person.Role.ASSISTANT),
    ):
        if not is_answer:
            preceding_messages = list(group)
            continue
        for answer in group:
            answered_messages = preceding_messages if _is_written(answer) else preceding_messages[-1:]
            if any(
                message in questions and message.conversation_id == answer.conversation_id
                for message in answered_messages
            ):
                answers.add(answer)
    return answers


def _find_connected_lines(
    messages: set[Message], sources_by_line: Mapping[DiaryLine, set[Message]]
) -> tuple[set[DiaryLine], set[Message]]:
    """Return the lines that reach `messages` through shared sources, and `messages` with all those sources."""
    lines: set[DiaryLine] = set()
    while new_lines := {
        line for line, sources in sources_by_line.items() if line not in lines and sources & messages
    }:
        lines |= new_lines
        messages = messages | _merge_sets(sources_by_line[line] for line in new_lines)
    return lines, messages
