"""Estimates which answers repeat an item that they were shown but did not cite."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from math import prod
from typing import Any

from django.db.models import QuerySet

from memory.index import keywords
from memory.lineage import Relation, lineage
from memory.models import Chunk, Message
from memory.nlp.similarity import extract_words
from memory.utils.iterables import BATCH_SIZE, split_batches

# An answer probably repeats an item if a random text would share those words with at most this probability.
MAX_CHANCE_PROBABILITY = 0.01
# Word frequencies in a smaller archive are unreliable, so it counts as having this many chunks.
MIN_CHUNK_COUNT = 2000


def find_repeating_answers(items: Iterable[QuerySet[Any]], excluded_ids: Collection[int]) -> list[int]:
    """Return the ids of the answers that were shown one of `items` and share rare words with it, rarest first.

    An answer that was shown only such an answer counts too, because the history passes a fact on.
    """
    index = WordIndex()
    probabilities: dict[int, float] = {}
    words_by_answer_id: dict[int, set[str]] = {}
    groups = [
        (extract_words(text), answer_ids)
        for rows in items
        for text, answer_ids in _group_answers(rows, "text", excluded_ids).items()
    ]
    while groups:
        new_ids = set()
        for words, answer_ids in groups:
            # The more answers were shown an item, the more of them share a word with it by chance.
            max_probability = min(MAX_CHANCE_PROBABILITY, 1 / len(answer_ids))
            for answer_id, shared_words in index.find_shared_words(words, answer_ids).items():
                probability = prod(map(index.get_frequency, shared_words))
                if probability <= max_probability and answer_id not in probabilities:
                    probabilities[answer_id] = probability
                    words_by_answer_id[answer_id] = shared_words
                    new_ids.add(answer_id)
        groups = [
            (words_by_answer_id[pk], answer_ids)
            for batch in split_batches(new_ids, BATCH_SIZE)
            for pk, answer_ids in _group_answers(
                Message.objects.filter(pk__in=batch), "pk", excluded_ids
            ).items()
        ]
    return sorted(probabilities, key=lambda pk: (probabilities[pk], pk))


def _group_answers(sources: QuerySet[Any], field: str, excluded_ids: Collection[int]) -> dict[Any, set[int]]:
    """Map `field` of each of `sources` to the ids of the answers that were shown it."""
    answer_ids = defaultdict(set)
    for edge in lineage.iter_edges(sources.model, Relation.WAS_SHOWN):
        if edge.model is Message:
            for answer_id, key in edge.get_derived_rows(sources).values_list("pk", f"{edge.lookup}__{field}"):
                if answer_id not in excluded_ids:
                    answer_ids[key].add(answer_id)
    return answer_ids


class WordIndex:
    """Looks words up in the keyword index, because tokenizing a year of answers takes seconds."""

    def __init__(self) -> None:
        self._chunk_count = max(Chunk.objects.count(), MIN_CHUNK_COUNT)
        self._message_ids: dict[str, set[int]] = {}
        # Off-record messages are not indexed.
        self._off_record_ids = defaultdict(set)
        off_record_messages = Message.objects.filter(diary_status=Message.DiaryStatus.OFF_RECORD)
        for pk, text in off_record_messages.values_list("pk", "text"):
            for word in extract_words(text):
                self._off_record_ids[word].add(pk)

    def get_frequency(self, word: str) -> float:
        return len(self._get_message_ids(word)) / self._chunk_count

    def find_shared_words(self, words: set[str], message_ids: set[int]) -> dict[int, set[str]]:
        shared_words = defaultdict(set)
        for word in words:
            for message_id in self._get_message_ids(word) & message_ids:
                shared_words[message_id].add(word)
        return shared_words

    def _get_message_ids(self, word: str) -> set[int]:
        if word not in self._message_ids:
            self._message_ids[word] = keywords.find_message_ids(word) | self._off_record_ids[word]
        return self._message_ids[word]
