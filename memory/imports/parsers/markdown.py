"""Splits Markdown into self-contained passages: a paragraph or top-level list item, with its headings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import dedent
from typing import Any

import yaml
from django.utils.translation import gettext as _
from markdown_it import MarkdownIt

from memory.utils.errors import ApplicationError
from memory.utils.text import truncate_text

MAX_LINE_COUNT = 200_000
MAX_PASSAGE_LENGTH = 1500
MAX_HEADING_LENGTH = 200

FRONT_MATTER_PATTERN = re.compile(r"\A\s*---[ \t]*\n(.{0,20000}?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
BULLET_PATTERN = re.compile(r"^ *[-*+](?:\s+|$)")
PLACEHOLDER_PATTERN = re.compile(r"\{\{[^{}]*\}\}|<%[^%]*%>|<!--[^<>]*-->|\[ \]|^ *\d+\. *$", re.MULTILINE)

_DISABLED_RULES = ("inline", "reference", "html_block", "lheading")
_PARSER = MarkdownIt("commonmark").disable(_DISABLED_RULES)
_PARSER_WITHOUT_FENCES = MarkdownIt("commonmark").disable([*_DISABLED_RULES, "fence"])


@dataclass
class Block:
    text: str
    heading_level: int = 0  # 0 if the block is not a heading.


@dataclass
class Passage:
    headings: tuple[str, ...]
    text: str  # Empty for a heading with nothing under it.


def split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Return the front matter, with lowercase keys, and the body. Invalid front matter stays in the body."""
    if match := FRONT_MATTER_PATTERN.match(text):
        try:
            front_matter = yaml.load(match[1], yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError):
            front_matter = None
        if isinstance(front_matter, dict):
            return {name.lower(): value for name, value in front_matter.items()}, text[match.end() :]
    return {}, text


def split_passages(text: str) -> Iterator[Passage]:
    if text.count("\n") > MAX_LINE_COUNT:
        raise ApplicationError(
            _("It has more than the limit of %(limit)d lines.") % {"limit": MAX_LINE_COUNT}
        )
    heading_stack: list[Block] = []
    follows_heading = False
    # The final empty heading closes the last section.
    for block in [*split_blocks(text), Block("", heading_level=1)]:
        level = block.heading_level
        headings = tuple(truncate_text(heading.text, MAX_HEADING_LENGTH) for heading in heading_stack)
        if level and follows_heading and level <= heading_stack[-1].heading_level:
            yield Passage(headings, "")
        follows_heading = bool(level)
        if level:
            heading_stack = [*(heading for heading in heading_stack if heading.heading_level < level), block]
        # A long heading is truncated in `headings`, so its full text becomes a passage too.
        if has_content(block.text) and (not level or len(block.text) > MAX_HEADING_LENGTH):
            yield from (Passage(headings, chunk) for chunk in _split_long_text(block.text))


def split_blocks(text: str, parser: MarkdownIt = _PARSER) -> Iterator[Block]:
    """Yield the top-level blocks of `text`, with each list item as a block of its own."""
    lines = text.split("\n")
    tokens = parser.parse(text)
    for index, token in enumerate(tokens):
        is_list_item = token.type == "list_item_open" and token.level == 1
        if not token.map or not (is_list_item or token.level == 0) or token.type.endswith("list_open"):
            continue
        block_lines = lines[token.map[0] : token.map[1]]
        if token.type == "heading_open":
            yield Block(tokens[index + 1].content, heading_level=int(token.tag[1]))
        elif token.type == "fence" and (
            len(block_lines) == 1 or block_lines[-1].strip().strip(token.markup[0])
        ):
            # An unclosed fence extends to the end of the file, which would hide every later heading.
            yield from split_blocks("\n".join(block_lines), _PARSER_WITHOUT_FENCES)
        elif is_list_item:
            first_line = BULLET_PATTERN.sub("", block_lines[0])
            continuation = dedent("\n".join(block_lines[1:]))
            yield Block(f"{first_line}\n{continuation}".strip())
        else:
            yield Block("\n".join(block_lines).strip())


def has_content(text: str) -> bool:
    """Return whether `text` has more than template placeholders, empty checkboxes and Markdown punctuation."""
    return bool(re.search(r"[^\s\-*_+=:：>|`#・]", PLACEHOLDER_PATTERN.sub("", text)))


def _split_long_text(text: str) -> Iterator[str]:
    """Split `text` between lines into chunks of about MAX_PASSAGE_LENGTH. A longer line stays whole."""
    chunk = ""
    for line in text.split("\n"):
        if chunk.strip() and len(chunk) + len(line) > MAX_PASSAGE_LENGTH:
            yield chunk.strip()
            chunk = ""
        chunk += line.rstrip() + "\n"
    yield chunk.strip()
