"""An in-memory index of the stored passages of one diary day or one note."""

import datetime as dt
from collections import Counter

from memory.imports.records import hash_parts
from memory.models import DiaryLine, Message
from memory.utils.text import normalize_for_matching

PassageGroupKey = dt.date | str  # The day of a diary entry, or the conversation key of a note.


def hash_passage(group_key: PassageGroupKey, text: str) -> str:
    return hash_parts(group_key, normalize_for_matching(text))


class PassageIndex:
    def __init__(self, group_key: PassageGroupKey) -> None:
        if isinstance(group_key, str):
            messages = Message.objects.filter(conversation__key=group_key).order_by("pk")
            rows = list(messages.values_list("key", "text"))
        else:
            rows = list(DiaryLine.objects.filter(entry__day=group_key).values_list("key", "text"))
        self.group_key = group_key
        self.text_by_key = dict(rows)
        self.hash_counts = Counter(hash_passage(group_key, text) for _key, text in rows)

    def set_text(self, key: str, text: str) -> None:
        """Add the passage `key`, or replace its text."""
        if key in self.text_by_key:
            self.hash_counts[hash_passage(self.group_key, self.text_by_key[key])] -= 1
        self.text_by_key[key] = text
        self.hash_counts[hash_passage(self.group_key, text)] += 1
