"""Find the terms of a search query that Claude can only have taken from private text."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby

from django.db.models import Q
from django.utils import timezone

from agent.models import AllowedSearchTerm, Reply
from agent.tools import read_memory, search_memory
from agent.tools.web import SEARCH_TOOL_NAME, is_written_by_person, list_links
from agent.turn import Turn
from memory.models import DiaryLine, Memory, Message, Person
from memory.nlp.tokenizer import Word, extract_index_terms, split_words
from memory.nlp.wordlists import COMMON_QUERY_WORDS
from memory.queries.audience import Item
from memory.utils.text import normalize_for_matching

# The result of any other tool is private text. The items that the two memory tools return are read from
# `TurnContext.items` instead, without the ids and times of their headers.
EXEMPT_TOOL_NAMES = (SEARCH_TOOL_NAME, list_links.name, search_memory.name, read_memory.name)
# A word of this many characters also matches as a substring, because segmentation depends on the context.
MIN_NON_ASCII_SUBSTRING_LENGTH = 2
MIN_NUMBER_SUBSTRING_LENGTH = 4
MIN_ASCII_SUBSTRING_LENGTH = 6


class Corpus:
    """Texts in which to look up the words of a query."""

    def __init__(self, texts: Iterable[str]) -> None:
        unique_texts = set(texts)
        self._terms = {term for text in unique_texts for term in extract_index_terms(text)}
        self._compact_text = "\n".join(map(_remove_separators, unique_texts))

    def find_terms(self, word: Word) -> set[str]:
        return self._terms.intersection(word.terms)

    def find_terms_or_substring(self, word: Word) -> set[str]:
        """Like `find_terms`, but return all terms of `word` if it occurs with other separators or segmentation."""
        compact_word = _remove_separators(word.text)
        if not compact_word.isascii():
            min_length = MIN_NON_ASCII_SUBSTRING_LENGTH
        else:
            min_length = MIN_NUMBER_SUBSTRING_LENGTH if compact_word.isdigit() else MIN_ASCII_SUBSTRING_LENGTH
        is_substring = len(compact_word) >= min_length and compact_word in self._compact_text
        return set(word.terms) if is_substring else self.find_terms(word)


def find_private_terms(turn: Turn, query: str) -> list[str]:
    """Return the words of `query` that need the owner's approval. Adjacent words form one phrase."""
    context = turn.context
    human_texts = [message.text for message in context.history if is_written_by_person(message)]
    public_corpus = Corpus([turn.input.task, *human_texts, *context.web_texts])
    private_corpus = Corpus([*context.private_texts, *_iter_item_texts(context.items - context.history)])
    answers = [message for message in context.history if message.author.role == Person.Role.ASSISTANT]
    answer_corpus = Corpus(answer.text for answer in answers)
    load_answer_sources = cache(lambda: Corpus(_iter_answer_sources(answers, context.history)))
    allowed_texts = list(AllowedSearchTerm.objects.values_list("text", flat=True))
    exempt_texts = [COMMON_QUERY_WORDS, str(timezone.localdate().year), *allowed_texts]
    exempt_words = {word.terms for text in exempt_texts for word in split_words(text)}

    def is_private(word: Word) -> bool:
        if word.terms in exempt_words:
            return False
        terms = private_corpus.find_terms_or_substring(word)
        if answer_terms := answer_corpus.find_terms_or_substring(word):
            terms |= answer_terms & load_answer_sources().find_terms_or_substring(word)
        return bool(terms - public_corpus.find_terms(word))

    phrases = [_join_words(words) for is_match, words in groupby(split_words(query), is_private) if is_match]
    # A stored phrase can be segmented differently from the same phrase inside `query`.
    return [phrase for phrase in dict.fromkeys(phrases) if phrase not in allowed_texts]


def find_term_sources(turn: Turn, terms: Iterable[str]) -> dict[str, list[Item]]:
    """Map each of `terms` to the context items that contain all of one of its words."""
    corpora = {item: Corpus([item.text]) for item in turn.context.items}
    words_by_term = {term: [word for word in split_words(term) if word.terms] for term in terms}
    return {
        term: [
            item
            for item, corpus in corpora.items()
            if any(corpus.find_terms_or_substring(word) == set(word.terms) for word in words)
        ]
        for term, words in words_by_term.items()
    }


def _iter_item_texts(items: Iterable[Item]) -> Iterator[str]:
    """Yield the text of each of `items`, and the author and conversation names that are shown with a message."""
    message_ids = []
    for item in items:
        yield item.text
        if isinstance(item, Message):
            message_ids.append(item.pk)
    messages = Message.objects.filter(pk__in=message_ids).order_by()
    for names in messages.values_list("author__name", "conversation__name").distinct():
        yield from names


def _iter_answer_sources(answers: list[Message], history: set[Message]) -> Iterator[str]:
    """Yield the private text from which `answers` were written, or an answer itself if that is not recorded."""
    # A routine's state is overwritten, and `tool_calls` is cleared when a context item is deleted.
    has_unknown_sources = (
        Q(routine__isnull=False) | Q(question=None) | Q(fetched_external_content=True, tool_calls=[])
    )
    replies = Reply.objects.filter(messages__in=answers).exclude(has_unknown_sources).distinct()
    traced_answers = set(Message.objects.filter(source_replies__in=replies))
    yield from (answer.text for answer in answers if answer not in traced_answers)
    for log in replies.values_list("tool_calls", flat=True):
        yield from (call["result"] for call in log if call["name"] not in EXEMPT_TOOL_NAMES)
    for model in (Message, DiaryLine, Memory):
        yield from _iter_item_texts(set(model.objects.filter(shown_for__in=replies).distinct()) - history)


def _remove_separators(text: str) -> str:
    return re.sub(r"[\W_]+", "", normalize_for_matching(text))


def _join_words(words: Iterable[Word]) -> str:
    phrase, previous_end = "", 0
    for word in words:
        phrase += word.text if word.start == previous_end else f" {word.text}"
        previous_end = word.start + len(word.text)
    return phrase.strip()
