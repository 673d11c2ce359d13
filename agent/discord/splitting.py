"""Split a long text into parts within Discord's message length limit, and format code blocks."""

import re

MAX_DISCORD_MESSAGE_LENGTH = 2000
FENCE_PATTERN = re.compile(r"^[ \t]*(`{3,10})([^`\n]*)$", re.MULTILINE)
MAX_CLOSING_FENCE_LENGTH = 11  # A newline and the longest fence that FENCE_PATTERN matches.
LANGUAGE_PATTERN = re.compile(r"[\w+#.-]{0,20}")
SEPARATORS = ("\n\n", "\n", "。", ". ", " ", "、")  # In order of preference.


def split_message(text: str, max_length: int = MAX_DISCORD_MESSAGE_LENGTH) -> list[str]:
    """Return non-blank parts of at most `max_length` characters. A split code block is closed and reopened."""
    parts = []
    start = 0
    opening_fence = ""
    while len(opening_fence) + len(text) - start > max_length:
        window = text[start : start + max_length - len(opening_fence) - MAX_CLOSING_FENCE_LENGTH]
        split_index = _find_split_index(window)
        part = opening_fence + window[:split_index]
        start += split_index
        fence, language = _find_unclosed_fence(part)
        parts.append(part.removesuffix("\n") + f"\n{fence}" if fence else part)
        opening_fence = f"{fence}{language}\n" if fence else ""
    parts.append(opening_fence + text[start:])
    return [part.strip("\n") for part in parts if part.strip()]


def format_code_block(text: str) -> str:
    # A zero-width space between backticks keeps them from closing the block.
    escaped_text = re.sub("`(?=`)", "`\u200b", text)
    return f"```\n{escaped_text}\n```"


def _find_split_index(window: str) -> int:
    """Return the index after the best separator in the second half of `window`, or its length if none."""
    for separator in SEPARATORS:
        if (index := window.rfind(separator, len(window) // 2)) >= 0:
            return index + len(separator)
    return len(window)


def _find_unclosed_fence(part: str) -> tuple[str, str]:
    """Return the fence and language of the code block that is open at the end of `part`.

    The fence is empty if no block is open.
    """
    open_fence = language = ""
    for fence, info_string in FENCE_PATTERN.findall(part):
        if not open_fence:
            open_fence = fence
            language = info_string if LANGUAGE_PATTERN.fullmatch(info_string) else ""
        elif len(fence) >= len(open_fence) and not info_string.strip():
            open_fence = ""
    return open_fence, language
