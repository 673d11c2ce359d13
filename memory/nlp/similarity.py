"""Compare the wording of texts. Whether a text supports a statement is decided by a verification call."""

from memory.nlp.tokenizer import FRAGMENT_PREFIX, extract_query_terms

MIN_SHARED_RATIO = 0.5


def has_distinguishing_words(text: str, statement: str, other_statement: str) -> bool:
    """Return whether `text` has MIN_SHARED_RATIO of the words of `statement` that `other_statement` lacks."""
    words = extract_words(statement) - extract_words(other_statement)
    return bool(words) and len(words & extract_words(text)) >= MIN_SHARED_RATIO * len(words)


def extract_words(text: str) -> set[str]:
    """Return the content words of `text`, in the form in which they are indexed."""
    return {term for term in extract_query_terms(text) if not term.startswith(FRAGMENT_PREFIX)}
