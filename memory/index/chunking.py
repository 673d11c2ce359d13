"""Split the text of messages, diary lines and memories into chunks."""

import datetime as dt
import hashlib
import re
from collections.abc import Iterator

from django.utils import timezone

from memory.models import Chunk, DiaryLine, Memory, Message
from memory.queries.audience import Item

# In characters. Fits a model's 512 tokens even in Japanese.
MAX_CHUNK_LENGTH = 400
MIN_CHUNK_LENGTH = MAX_CHUNK_LENGTH // 3
# A shorter remainder would be too short to embed meaningfully.
MIN_LAST_CHUNK_LENGTH = MAX_CHUNK_LENGTH // 5
# Paragraph, sentence and word boundaries, in order of preference.
BOUNDARY_PATTERNS = [
    re.compile(r"\n\s*\n"),
    re.compile(r"\n|[。！？]+[」』）]?|[.!?]\s"),
    re.compile(r"[\s、,]"),
]
QUESTION_ENDING_PATTERN = re.compile(r"(?:[?？]|っけ|[でま]すか|ましたか|でしたか|かな)\W*$")


def build_chunks(item: Item) -> Iterator[Chunk]:
    """Yield unsaved chunks that cover `item.text` with no overlap."""
    if isinstance(item, Message):
        return _build_text_chunks(
            item.text,
            source=Chunk.Source.MESSAGE,
            message=item,
            scope_id=item.conversation_id,
            author_id=item.author_id,
            timestamp=item.sent_at,
        )
    # Noon stays in the same day if the owner moves to another time zone.
    noon = timezone.make_aware(dt.datetime.combine(item.day, dt.time(12)))
    if isinstance(item, DiaryLine):
        return _build_text_chunks(
            item.text, source=Chunk.Source.DIARY, line=item, scope_id=item.audience_id, timestamp=noon
        )
    return _build_text_chunks(
        item.text, source=Chunk.Source.MEMORY, memory=item, scope_id=item.audience_id, timestamp=noon
    )


def split_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of consecutive spans of at most MAX_CHUNK_LENGTH characters."""
    start = 0
    while start < len(text):
        end = len(text)
        if end - start > MAX_CHUNK_LENGTH:
            max_end = min(start + MAX_CHUNK_LENGTH, end - MIN_LAST_CHUNK_LENGTH)
            end = _find_boundary(text, start + MIN_CHUNK_LENGTH, max_end)
        yield start, end
        start = end


def _find_boundary(text: str, min_offset: int, max_offset: int) -> int:
    """Return the last boundary in the range, of the best kind that occurs there, or else `max_offset`."""
    for pattern in BOUNDARY_PATTERNS:
        if matches := list(pattern.finditer(text, min_offset, max_offset)):
            return matches[-1].end()
    return max_offset


def _build_text_chunks(
    text: str,
    *,
    source: Chunk.Source,
    scope_id: int,
    timestamp: dt.datetime,
    author_id: int = 0,
    message: Message | None = None,
    line: DiaryLine | None = None,
    memory: Memory | None = None,
) -> Iterator[Chunk]:
    for start, end in split_spans(text):
        chunk_text = text[start:end]
        digest = hashlib.blake2b(chunk_text.encode(), digest_size=8).digest()
        yield Chunk(
            message=message,
            line=line,
            memory=memory,
            source=source,
            start=start,
            length=end - start,
            digest=int.from_bytes(digest, signed=True),
            scope_id=scope_id,
            author_id=author_id,
            timestamp=int(timestamp.timestamp()),
            is_question=bool(QUESTION_ENDING_PATTERN.search(chunk_text)),
        )
