"""Text utilities: sanitizing, normalization, matching and truncation."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate

from ahocorasick import Automaton

from memory.utils.masking import mask_credentials

# A longer text rarely occurs inside another word by chance.
MAX_FRAGMENT_LENGTH = 5
_LETTER_GAP_PATTERN = re.compile(r"(?<=[a-z])(?=[a-z])")
# SQLite truncates text at NUL, and a lone surrogate cannot be encoded as UTF-8.
_INVALID_CHARACTER_PATTERN = re.compile("[\x00\ud800-\udfff]")


def sanitize_text(text: str) -> str:
    """Prepare `text` for storage: replace invalid characters, mask credentials and strip whitespace."""
    return mask_credentials(replace_invalid_characters(text)).strip()


def replace_invalid_characters(text: str) -> str:
    return _INVALID_CHARACTER_PATTERN.sub("\ufffd", text)


def normalize_unicode(text: str) -> str:
    """Apply NFKC, which unifies full-width and half-width forms."""
    return unicodedata.normalize("NFKC", text)


def normalize_for_matching(text: str) -> str:
    """Apply NFKC, fold case and remove all whitespace. Stored hashes depend on the exact result."""
    return "".join(normalize_unicode(text).casefold().split())


def contains_text(text: str, substring: str) -> bool:
    """Return whether `text` contains `substring` once both are normalized. A blank one never matches."""
    normalized_substring = normalize_for_matching(substring)
    return bool(normalized_substring) and normalized_substring in normalize_for_matching(text)


def build_substring_matcher(substrings: Iterable[str]) -> Callable[[str], bool]:
    """Return a predicate that tests a text for any of `substrings` in one pass.

    The caller must normalize `substrings` with `normalize_for_matching`. See also `is_word_fragment`.
    """
    automaton = Automaton()
    for substring in substrings:
        automaton.add_word(substring, len(substring))
    automaton.make_automaton()

    def has_match(text: str) -> bool:
        matches = automaton.iter(normalize_for_matching(text)) if len(automaton) else ()
        return any(not is_word_fragment(text, last + 1 - length, last + 1) for last, length in matches)

    return has_match


def build_substring_prefilter(substrings: Iterable[str]) -> Callable[[str], bool]:
    """Return a predicate that is true wherever that of `build_substring_matcher` is, and rarely elsewhere.

    It compares decomposed text, which takes a fifth of the time of composing it.
    """

    def decompose_text(text: str) -> str:
        return "".join(unicodedata.normalize("NFKD", text).casefold().split())

    automaton = Automaton()
    for substring in substrings:
        automaton.add_word(decompose_text(substring), True)
    automaton.make_automaton()
    return lambda text: len(automaton) > 0 and any(automaton.iter(decompose_text(text)))


def is_word_fragment(text: str, start: int, end: int) -> bool:
    """Return whether a short match starts or ends inside a Latin word, as "Ann" does in "planning".

    `start` and `end` are offsets into `normalize_for_matching(text)`.
    """
    return end - start <= MAX_FRAGMENT_LENGTH and not _find_inner_offsets(text).isdisjoint((start, end))


@lru_cache(maxsize=1)
def _find_inner_offsets(text: str) -> set[int]:
    words = normalize_unicode(text).casefold().split()
    return {
        word_offset + match.start()
        for word, word_offset in zip(words, accumulate(map(len, words), initial=0), strict=False)
        for match in _LETTER_GAP_PATTERN.finditer(word)
    }


def indent_continuation_lines(text: str) -> str:
    """Indent every line but the first, so that stored text cannot forge a header or a tag in a prompt."""
    return "\n  ".join(text.splitlines())


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` to at most `max_length` characters, including the ellipsis."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
