"""Escapes stored text for Markdown, terminals and file names, so that it is shown and never interpreted."""

import re

# Control characters other than tabs and line breaks, and the characters that reorder bidirectional text.
_CONTROL_CHARACTERS = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
_TERMINAL_PATTERN = re.compile(rf"[{_CONTROL_CHARACTERS}]|\r(?!\n)")
# The character that starts a tag, an image, a link target or a link definition, or an escape written here.
_MARKDOWN_PATTERN = re.compile(rf"[<{_CONTROL_CHARACTERS}]|(?<=!)\[|(?<=\])[(:]|&(?=#?\w+;)")
_ENTITY_BY_CHARACTER = {"<": "&lt;", "&": "&amp;"}
_CHARACTER_BY_ENTITY = {entity: character for character, entity in _ENTITY_BY_CHARACTER.items()}
_ENTITY_PATTERN = re.compile(r"&(?:lt|amp|#([0-9]{1,4}));")


def escape_control_characters(text: str) -> str:
    r"""Replace each control character with an escape such as \u001b, which is also valid in a JSON string."""
    return _TERMINAL_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def escape_markdown(text: str) -> str:
    """Replace the characters that would start HTML, an image or a link with character references."""
    return _MARKDOWN_PATTERN.sub(
        lambda match: _ENTITY_BY_CHARACTER.get(match[0], f"&#{ord(match[0])};"), text
    )


def unescape_markdown(text: str) -> str:
    """Reverse `escape_markdown`."""
    return _ENTITY_PATTERN.sub(lambda match: _CHARACTER_BY_ENTITY.get(match[0]) or chr(int(match[1])), text)


def truncate_bytes(text: str, max_bytes: int) -> str:
    """Shorten `text` to at most `max_bytes` of UTF-8, without splitting a character."""
    return text.encode()[:max_bytes].decode(errors="ignore")
