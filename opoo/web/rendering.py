"""Render stored text as HTML. The text is untrusted: its tags are escaped, and it cannot load resources."""

import re
import unicodedata
from collections.abc import Iterable

from django.utils.html import escape
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, emphasis

# Matches a URL from "://". Japanese has no space after a URL, so linkify-it and Django's urlize include the rest
# of the sentence. This accepts kanji and katakana only after "/", "=" or "#", and never accepts hiragana.
URL_AFTER_SCHEME_PATTERN = re.compile(
    r"://( [\w.,:;!?~'%&=+@$#/-] | \([\w.,%-]*\) | (?<=[/=#])[々ァ-ー一-鿿]+ )+ (?<![.,:;!?~'])",
    re.ASCII | re.VERBOSE,
)


class _RestrictedLinkParser(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return url.lower().startswith(("https://", "http://", "mailto:"))


def _sanitize_tokens(state: StateCore) -> None:
    for token in state.tokens:
        token.attrs.pop("style", None)  # table alignment; the content security policy forbids inline styles
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h4"  # below the page's own headings
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs |= {"rel": "noreferrer nofollow", "target": "_blank"}


def _parse_bare_link(state: StateInline, silent: bool) -> bool:
    """Parse a bare URL as a link. The rule runs at the colon, when `state.pending` ends with the scheme."""
    scheme = "https" if state.pending.endswith("s") else "http"
    if silent or state.linkLevel or not state.pending.endswith(scheme):
        return False
    if not (match := URL_AFTER_SCHEME_PATTERN.match(state.src, state.pos, state.posMax)):
        return False
    url = scheme + match[0]
    state.pending = state.pending.removesuffix(scheme)
    state.push("link_open", "a", 1).attrs = {"href": url}
    state.push("text", "", 0).content = url
    state.push("link_close", "a", -1)
    state.pos = match.end()
    return True


def _parse_emphasis(state: StateInline, silent: bool) -> bool:
    """Parse emphasis, relaxing the flanking rules for `*` beside a full-width character.

    CommonMark requires a space outside a delimiter that has punctuation inside it. Japanese has none: **「宿」**です.
    """
    start = state.pos
    first_new_index = len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    previous_char = state.src[start - 1 : start]
    next_char = state.src[state.pos : state.pos + 1]
    if state.src[start] == "*" and any(
        unicodedata.east_asian_width(char) in "WF" for char in previous_char + next_char
    ):
        for delimiter in state.delimiters[first_new_index:]:
            delimiter.open = bool(next_char.strip())
            delimiter.close = bool(previous_char.strip())
    return True


def _build_parser(*disabled_rules: str) -> MarkdownIt:
    # Without the image rule, an image renders as a link. A reference definition would hide its text.
    parser = _RestrictedLinkParser("js-default", {"html": False, "breaks": True, "maxNesting": 20})
    parser.disable(["image", "reference", *disabled_rules])
    parser.core.ruler.push("sanitize", _sanitize_tokens)
    parser.inline.ruler.at("emphasis", _parse_emphasis)
    parser.inline.ruler.at("linkify", _parse_bare_link)
    return parser


_PARSER = _build_parser()
_PARSER_WITHOUT_TABLES = _build_parser("table")


def render_markdown(text: str) -> SafeString:
    # Short table rows are padded to the header's width, so the output could be quadratic in len(text).
    lines = text.splitlines()
    max_cell_count = len(lines) * max((line.count("|") for line in lines), default=0)
    parser = _PARSER if max_cell_count <= len(text) else _PARSER_WITHOUT_TABLES
    return SafeString(parser.render(text))


def strip_markdown(text: str) -> str:
    """Return `text` without inline Markdown syntax, for use in an excerpt."""
    tokens = _PARSER.parseInline(text)[0].children or []
    return "".join("\n" if token.type.endswith("break") else token.content for token in tokens)


def highlight_words(text: str, words: Iterable[str]) -> SafeString:
    """Escape `text` and wrap each of `words` in <mark>. An ASCII word may be a stem, so its suffix is included."""
    patterns = [
        rf"(?<![a-z]){re.escape(word)}[a-z]*" if word.isascii() else re.escape(word)
        for word in sorted(words, key=len, reverse=True)
    ]
    parts = re.split(f"({'|'.join(patterns)})", text, flags=re.IGNORECASE) if patterns else [text]
    html_parts = (
        f"<mark>{escape(part)}</mark>" if index % 2 else escape(part) for index, part in enumerate(parts)
    )
    return SafeString("".join(html_parts))
