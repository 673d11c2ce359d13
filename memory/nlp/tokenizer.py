"""Extract index terms and query terms from text.

A term is a word or a fragment. Words are English stems and Japanese normalized forms, so ねこ matches
猫 and 引越 matches 引っ越し. Fragments are character bigrams and single kanji; they match what the
dictionary segments wrongly or does not contain, such as names.
"""

import re
import threading
from collections.abc import Iterator
from functools import cache
from itertools import groupby, pairwise
from typing import NamedTuple

import Stemmer
from sudachipy import Dictionary, PosMatcher, SplitMode

from memory.nlp.wordlists import BASE_FORMS, STOP_WORDS
from memory.utils.text import normalize_unicode

FRAGMENT_PREFIX = "·"
KANJI_CHARACTERS = "々\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
JAPANESE_CHARACTERS = f"ぁ-ゖァ-ヺー{KANJI_CHARACTERS}"
NON_JAPANESE_ALNUM = rf"[^\W_{JAPANESE_CHARACTERS}]"
# Sudachi rejects long input, so a run without punctuation is split after about 1,000 characters.
JAPANESE_RUN_PATTERN = re.compile(f"[0-9]{{0,20}}[{JAPANESE_CHARACTERS}][0-9{JAPANESE_CHARACTERS}]{{0,1000}}")
COMPOUND_PATTERN = re.compile(rf"{NON_JAPANESE_ALNUM}+(?:[-_./:@]+{NON_JAPANESE_ALNUM}+)*")
SUBWORD_PATTERN = re.compile(
    rf"[A-Z]?[a-z]+(?![^\W\d_A-Z{JAPANESE_CHARACTERS}])|[A-Z]+(?![a-z])|\d+|[^\W\d_]+"
)
KANJI_PATTERN = re.compile(f"[{KANJI_CHARACTERS}]")
# Thousands separators and English contractions.
IGNORED_TEXT_PATTERN = re.compile(r"(?<=\d),(?=\d{3})|(?<=[a-zA-Z])['’](?:s|d|m|re|ve|ll)\b|n['’]t\b")
# Maps hiragana to katakana, drops the long vowel mark, and merges variant katakana.
KANA_FOLDING_TABLE = {code: code + 0x60 for code in range(ord("ぁ"), ord("ゖ") + 1)} | {
    ord("ー"): None,
    **str.maketrans("ァィゥェォヂヅヶ", "アイウエオジズケ"),
}
FUNCTION_POS_TAGS = {"助詞", "助動詞", "補助記号", "空白", "代名詞", "連体詞", "接続詞", "感動詞"}
FRAGMENT_WEIGHT = 0.5


class Token(NamedTuple):
    surface: str
    term: str
    is_content_word: bool


class Word(NamedTuple):
    """A Japanese morpheme, or a compound such as an address or an identifier."""

    text: str
    start: int  # The offset in the normalized text.
    terms: tuple[str, ...]  # Empty for a stop word.


class _Analyzers(threading.local):
    """A stemmer and a tokenizer per thread, because neither is thread-safe."""

    def __init__(self) -> None:
        self.stemmer = Stemmer.Stemmer("english")
        self.tokenizer = _load_dictionary().tokenizer(SplitMode.A, fields={"pos", "normalized_form"})


@cache
def _load_dictionary() -> Dictionary:
    return Dictionary(dict="small")


@cache
def _get_function_word_matcher() -> PosMatcher:
    return _load_dictionary().pos_matcher(lambda pos_tags: pos_tags[0] in FUNCTION_POS_TAGS)


_get_analyzers = cache(_Analyzers)


def extract_index_terms(text: str) -> list[str]:
    """Return the terms under which `text` is indexed, one per occurrence."""
    text = _normalize_text(text)
    terms = [token.term for token in _tokenize_non_japanese(text)]
    for run in JAPANESE_RUN_PATTERN.findall(text):
        terms += [token.term for token in _tokenize_japanese(run) if token.is_content_word]
        terms += _extract_fragments(run)
    return terms


def extract_query_terms(text: str) -> dict[str, float]:
    """Return the weights of the content words of `text` and of their fragments. Stop words have none."""
    text = _normalize_text(text)
    japanese_runs = JAPANESE_RUN_PATTERN.findall(text)
    # In Japanese text, a word in Latin letters gets extra weight to compensate for having no fragments.
    weights = {
        token.term: 1.0 + FRAGMENT_WEIGHT * bool(japanese_runs and token.term.isalpha())
        for token in _tokenize_non_japanese(text)
        if token.is_content_word
    }
    for run in japanese_runs:
        for is_content_word, group in groupby(
            _tokenize_japanese(run), key=lambda token: token.is_content_word
        ):
            if is_content_word:
                tokens = list(group)
                fragments = _extract_fragments("".join(token.surface for token in tokens))
                # The fragments share FRAGMENT_WEIGHT per word, so a long word weighs no more than a short one.
                weight_per_fragment = FRAGMENT_WEIGHT * len(tokens) / max(len(fragments), 1)
                weights |= dict.fromkeys(fragments, weight_per_fragment)
                weights |= {token.term: 1.0 for token in tokens}
    return weights


def split_words(text: str) -> list[Word]:
    """Return the words of `text` in order, each with its index terms, except fragments."""
    text = _normalize_text(text)
    words = []
    for match in COMPOUND_PATTERN.finditer(text):
        terms = tuple(token.term for token in _tokenize_non_japanese(match[0]) if token.is_content_word)
        words.append(Word(match[0], match.start(), terms))
    for match in JAPANESE_RUN_PATTERN.finditer(text):
        start = match.start()
        for token in _tokenize_japanese(match[0]):
            if not token.surface.isascii():  # Digits are in a compound already.
                words.append(Word(token.surface, start, (token.term,) if token.is_content_word else ()))
            start += len(token.surface)
    return sorted(words, key=lambda word: word.start)


def _normalize_text(text: str) -> str:
    return IGNORED_TEXT_PATTERN.sub("", normalize_unicode(text))


def _tokenize_non_japanese(text: str) -> Iterator[Token]:
    """Yield subwords and their adjacent pairs: `userId`, `user_id` and `user-id` give user, id and userid."""
    stem_word = _get_analyzers().stemmer.stemWord
    for compound in COMPOUND_PATTERN.findall(text):
        is_acronym = len(compound) > 1 and compound.isupper()
        subwords = [subword.casefold() for subword in SUBWORD_PATTERN.findall(compound)]
        for word in [*subwords, *map("".join, pairwise(subwords))]:
            is_content_word = word not in STOP_WORDS or is_acronym
            yield Token(word, stem_word(BASE_FORMS.get(word, word)), is_content_word)


def _tokenize_japanese(run: str) -> Iterator[Token]:
    is_function_word = _get_function_word_matcher()
    for morpheme in _get_analyzers().tokenizer.tokenize(run):
        form = morpheme.normalized_form()
        is_content_word = form.isalnum() and form not in STOP_WORDS and not is_function_word(morpheme)
        yield Token(morpheme.surface(), form.casefold(), is_content_word)


def _extract_fragments(run: str) -> list[str]:
    """Return the kana-folded bigrams and the single kanji of `run`, each with FRAGMENT_PREFIX."""
    # Two passes, because the first can produce a variant katakana: ぢ to ヂ, then ヂ to ジ.
    folded_run = run.translate(KANA_FOLDING_TABLE).translate(KANA_FOLDING_TABLE)
    bigrams = map("".join, pairwise(folded_run))
    return [FRAGMENT_PREFIX + fragment for fragment in (*bigrams, *KANJI_PATTERN.findall(run))]
