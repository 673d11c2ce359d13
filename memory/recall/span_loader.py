"""Load the items and text spans of cached chunks from the database."""

from collections.abc import Iterable, Mapping

from memory.models import Chunk, Conversation, DiaryLine, Memory, Message, Person
from memory.queries.audience import Item, Scope
from memory.recall.chunk_cache import ChunkCache
from memory.recall.context_builder import TextSpan


def load_spans(cache: ChunkCache, rows: Iterable[int], scope: Scope) -> dict[int, TextSpan]:
    """Return the span of each of `rows` whose item exists and is allowed by `scope`.

    `scope` is checked again on the loaded items, because `cache` may be stale.
    The span of a memory is its whole text.
    """
    row_by_chunk_id = {int(cache["id"][row]): row for row in rows}
    chunks = list(
        Chunk.objects.filter(pk__in=row_by_chunk_id).values_list(
            "pk", "start", "length", "message", "line", "memory"
        )
    )
    message_ids, line_ids, memory_ids = ({chunk[column] for chunk in chunks} - {None} for column in (3, 4, 5))
    # In the order of the three foreign keys, of which each chunk has exactly one.
    item_maps: list[Mapping[int, Item]] = [
        _load_messages(message_ids),
        DiaryLine.objects.select_related("entry").in_bulk(line_ids),
        _load_memories(memory_ids, scope),
    ]
    spans = {}
    for chunk_id, start, length, *item_ids in chunks:
        item: Item | None = next(
            (items.get(item_id) for items, item_id in zip(item_maps, item_ids, strict=True) if item_id), None
        )
        if item and scope.allows(item):
            row = row_by_chunk_id[chunk_id]
            offsets = (0, len(item.text)) if isinstance(item, Memory) else (start, start + length)
            spans[row] = TextSpan(item, *offsets, position=int(cache.timeline.positions[row]))
    return spans


def _load_memories(memory_ids: set[int], scope: Scope) -> dict[int, Memory]:
    """Load the memories, without the date of an upcoming replacement that `scope` does not allow."""
    memories = Memory.objects.select_related("replaced_by").in_bulk(memory_ids)
    for memory in memories.values():
        if memory.is_current and memory.replaced_by and not scope.allows(memory.replaced_by):
            memory.replaced_on = None
    return memories


def _load_messages(message_ids: set[int]) -> dict[int, Message]:
    """Load the on-record messages with their authors and conversations.

    Many messages share a few of those, which select_related would instantiate once per message.
    """
    messages = Message.objects.on_record().in_bulk(message_ids)
    authors = Person.objects.in_bulk({message.author_id for message in messages.values()})
    conversations = Conversation.objects.in_bulk({message.conversation_id for message in messages.values()})
    for message in messages.values():
        message.author = authors[message.author_id]
        message.conversation = conversations[message.conversation_id]
    return messages
