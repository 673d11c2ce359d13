import re

import pytest

from memory.utils.keys import DISCORD_KEY_REGEX, build_discord_key, is_discord_key, parse_discord_id

DISCORD_ID = 1234567890123456789
MESSAGE_KEY = "discord:1234567890123456789"
ATTACHMENT_KEY = f"{MESSAGE_KEY}:42"


@pytest.mark.parametrize("discord_id", [DISCORD_ID, str(DISCORD_ID)], ids=["int", "str"])
def test_build_discord_key_returns_stored_format(discord_id):
    assert build_discord_key(discord_id) == MESSAGE_KEY


@pytest.mark.parametrize(
    ("key", "expected"),
    [(MESSAGE_KEY, True), (ATTACHMENT_KEY, True), ("import:discord:1", False), ("owner", False), ("", False)],
)
def test_is_discord_key_tests_prefix(key, expected):
    assert is_discord_key(key) is expected


def test_parse_discord_id_returns_id():
    assert parse_discord_id(MESSAGE_KEY) == DISCORD_ID


@pytest.mark.parametrize("key", [ATTACHMENT_KEY, "discord:", "web:1", ""])
def test_parse_discord_id_raises_when_key_is_not_a_discord_id(key):
    with pytest.raises(ValueError, match="invalid literal"):
        parse_discord_id(key)


@pytest.mark.parametrize(
    ("key", "expected"),
    [(MESSAGE_KEY, True), (ATTACHMENT_KEY, False), ("discord:", False), (f"import:{MESSAGE_KEY}", False)],
)
def test_discord_key_regex_matches_only_prefix_and_id(key, expected):
    assert bool(re.search(DISCORD_KEY_REGEX, key)) is expected
