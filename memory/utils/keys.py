"""The `key` of a person, conversation or message that comes from Discord or from an import."""

# The conversations that only an import creates. opoo never answers in them.
IMPORTED_LOG_KEY_PREFIXES = ("import:", "openclaw:")
DISCORD_KEY_PREFIX = "discord:"
# Excludes attachments, whose keys extend the key of their message.
DISCORD_KEY_REGEX = rf"^{DISCORD_KEY_PREFIX}\d+$"


def build_discord_key(discord_id: int | str) -> str:
    return f"{DISCORD_KEY_PREFIX}{discord_id}"


def is_discord_key(key: str) -> bool:
    return key.startswith(DISCORD_KEY_PREFIX)


def parse_discord_id(key: str) -> int:
    """Return the id in `key`. Raise ValueError if it has none, as in an attachment's key."""
    return int(key.removeprefix(DISCORD_KEY_PREFIX))
