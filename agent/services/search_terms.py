"""Writes to the terms that the owner allows in web searches."""

from collections.abc import Collection

from django.db import transaction

from agent.models import AllowedSearchTerm
from memory.models import DiaryLine, Memory, Message
from memory.queries.audience import Item
from memory.services.tombstones import TombstoneMatcher
from memory.utils.text import sanitize_text


@transaction.atomic
def allow_search_term(text: str, sources: Collection[Item] = ()) -> bool:
    """Store `text`, linked to the `sources` that contain it, and return True.

    Store nothing and return False if `text` is a credential, or if it or one of `sources` has been deleted.
    """
    has_deleted_source = not all(type(item).objects.filter(pk=item.pk).exists() for item in sources)
    is_forgotten = TombstoneMatcher().contains_forgotten_text(text, (item.text for item in sources))
    if has_deleted_source or is_forgotten or sanitize_text(text) != text:
        return False
    term, _is_created = AllowedSearchTerm.objects.get_or_create(text=text)
    term.source_messages.add(*(item for item in sources if isinstance(item, Message)))
    term.source_lines.add(*(item for item in sources if isinstance(item, DiaryLine)))
    term.source_memories.add(*(item for item in sources if isinstance(item, Memory)))
    return True
