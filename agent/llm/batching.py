"""Split the input of the diary and of dreaming into batches, one per model call."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from memory.models import DiaryLine, Message
from memory.queries.audience import group_by_readers

SourceT = TypeVar("SourceT", bound=Message | DiaryLine)

# Japanese can take one token per character. At this size, the response fits within `client.MAX_OUTPUT_TOKENS`.
MAX_BATCH_CHARACTERS = 60_000


def batch_by_readers(lines: Mapping[SourceT, str]) -> Iterator[tuple[frozenset[int], list[SourceT]]]:
    """Yield `(reader_ids, batch)` for each set of readers, splitting batches at MAX_BATCH_CHARACTERS.

    `lines` maps each source to its text in the prompt.
    """
    for reader_ids, sources in group_by_readers(lines).items():
        batch: list[SourceT] = []
        character_count = 0
        for source in sources:
            if batch and character_count + len(lines[source]) > MAX_BATCH_CHARACTERS:
                yield reader_ids, batch
                batch = []
                character_count = 0
            batch.append(source)
            character_count += len(lines[source])
        yield reader_ids, batch
