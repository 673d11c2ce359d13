"""Light phase: collects new messages and diary lines, and drops noise and duplicates without calling Claude."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from django.db.models import QuerySet

from memory.index.embedding_client import embed_texts
from memory.models import DiaryLine, Message, Person, Settings
from memory.models.conversations import MessageQuerySet
from memory.queries.audience import group_by_readers
from memory.utils.dates import get_day_start
from memory.utils.text import normalize_for_matching

Source = Message | DiaryLine

# Enough for any real day. Imported history takes several dreams.
MAX_SOURCES_PER_TYPE = 3000
MIN_DUPLICATE_SIMILARITY = 0.93
SMALL_TALK_PHRASES = (
    "おはよう", "こんにちは", "おやすみ", "ありがとう", "ありがとうございます", "了解", "わかった", "お疲れさま",
    "よろしくお願いします", "なるほど", "そうだね", "はい", "うん", "ok", "thanks", "thank you", "good morning",
    "good night", "hello", "got it", "yes",
)  # fmt: skip
# Code blocks, shell commands, log lines and tracebacks.
MACHINE_OUTPUT_PATTERN = re.compile(
    r"```.*?(?:```|\Z)"
    r"|^[ \t]*(?:\$ |\[\w[\w :./%-]*\] |\d{4}-\d\d-\d\d[T ]\d\d:\d\d:|(?:DEBUG|INFO|WARN(?:ING)?|ERROR)\b"
    r"|npm (?:ERR|WARN)|Traceback |File \")[ -~]*$",
    re.DOTALL | re.MULTILINE,
)


@dataclass
class DreamInput:
    """The sources that one dream processes."""

    messages: list[Message]
    lines: list[DiaryLine]
    # The sources to send to Claude, each mapped to its duplicates.
    selected: dict[Source, list[Source]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.messages) + len(self.lines)


def get_undreamt_sources(history: bool) -> tuple[MessageQuerySet, QuerySet[DiaryLine]]:
    """Return the owner's messages and the diary lines that no dream has processed.

    Sources that were imported or predate the installation are included only if `history` is true.
    """
    on_record_statuses = set(Message.DiaryStatus) - {Message.DiaryStatus.OFF_RECORD}
    owners = Person.objects.filter(role=Person.Role.OWNER)
    messages = Message.objects.filter(
        diary_status__in=on_record_statuses, dreamt=False, author__in=owners, kind=Message.Kind.CHAT
    )
    lines = DiaryLine.objects.filter(dreamt=False).exclude(origin=DiaryLine.Origin.DRAFT)
    if history:
        return messages, lines
    first_day = Settings.load().installation_day
    return (
        messages.filter(import_run=None, sent_at__gte=get_day_start(first_day)),
        lines.filter(import_run=None, entry__day__gte=first_day).exclude(messages__import_run__isnull=False),
    )


def collect_input(history: bool) -> DreamInput:
    """Load the undreamt sources and select those to send to Claude."""
    messages, lines = get_undreamt_sources(history)
    dream_input = DreamInput(
        list(messages.chronological()[:MAX_SOURCES_PER_TYPE]),
        list(lines.select_related("entry", "audience")[:MAX_SOURCES_PER_TYPE]),
    )
    # Deduplicated separately, so that a diary line never replaces the owner's own message.
    source_lists: list[Sequence[Source]] = [dream_input.messages, dream_input.lines]
    for sources in source_lists:
        for group in group_by_readers(sources).values():
            dream_input.selected |= _select_sources(group)
    return dream_input


def strip_machine_output(source: Source) -> str:
    return MACHINE_OUTPUT_PATTERN.sub("", source.text).strip()


def normalize_wording(text: str) -> str:
    """Normalize `text` for matching and remove everything but letters and digits."""
    return re.sub(r"[\W_]", "", normalize_for_matching(text))


def _select_sources(sources: Sequence[Source]) -> dict[Source, list[Source]]:
    """Map the last source with each wording to its earlier duplicates, omitting small talk.

    The result is ordered by last occurrence, so that after 2泊, 3泊 and 2泊 again, Claude reads 2泊 last.
    """
    sources_by_text: dict[str, list[Source]] = {}
    for source in sources:
        text = normalize_wording(strip_machine_output(source))
        sources_by_text[text] = [source, *sources_by_text.pop(text, [])]
    small_talk = [normalize_wording(phrase) for phrase in SMALL_TALK_PHRASES]
    texts = [text for text in sources_by_text if len(text) > 1 and text not in small_talk]
    if texts and (vectors := embed_texts([*small_talk, *texts])) is not None:
        text_offset = len(small_talk)
        is_similar = vectors[text_offset:] @ vectors.T >= MIN_DUPLICATE_SIMILARITY
        is_dropped = is_similar[:, :text_offset].any(axis=1)
        # Embeddings barely distinguish a statement from its negation, so near-duplicates are dropped only
        # among diary lines, never among the owner's messages.
        if isinstance(sources[0], DiaryLine):
            is_dropped |= np.triu(is_similar[:, text_offset:], 1).any(axis=1)
        texts = list(compress(texts, np.logical_not(is_dropped)))
    return {sources_by_text[text][0]: sources_by_text[text][1:] for text in texts}
