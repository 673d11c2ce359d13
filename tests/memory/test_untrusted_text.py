"""A guest's text, title and nickname stay text in exports, file names, terminals and labels."""

import json
from io import StringIO

import pytest
from django.core.management import call_command
from hypothesis import given
from hypothesis import strategies as st

from memory.models import Person
from memory.utils.escaping import escape_control_characters, escape_markdown, unescape_markdown
from opoo.templatetags.web import get_author_name

CONTROL_TEXT = "ferry \x1b[2J\x1b]0;title\x07 \x9b31m \u202e over\rwritten"


@pytest.mark.parametrize(
    "arguments", [["search", "ferry"], ["search", "ferry", "--json"], ["forget", "ferry"]]
)
def test_command_escapes_control_characters(scenario, arguments):
    conversation = scenario.create_conversation("lobby\x1b[31m")
    scenario.create_message(conversation, CONTROL_TEXT, author=scenario.stranger)
    output = StringIO()
    call_command(*arguments, stdout=output, stderr=output)
    assert "\\u001b[2J" in output.getvalue()
    assert set(output.getvalue()).isdisjoint("\x1b\x07\x9b\u202e\r")


def test_escape_control_characters_keeps_json_equal():
    assert json.loads(escape_control_characters(json.dumps(CONTROL_TEXT, ensure_ascii=False))) == CONTROL_TEXT


@given(st.lists(st.sampled_from([*"<>&;#![]():\x1b\u202e", "lt", "amp", "60", "&#60;", "&lt;"])).map("".join))
def test_escape_markdown_round_trips(text):
    assert unescape_markdown(escape_markdown(text)) == text


@pytest.mark.parametrize("role", [Person.Role.GUEST, Person.Role.ALLOWED])
@pytest.mark.parametrize("name", ["\u043ewner", "0wner", "オ一ナ一", "You", "owner\u202e", "owner:\n"])
def test_nickname_is_always_marked_as_guest(scenario, name, role):
    author = Person.objects.create(key="import:guest", name=name, role=role)
    assert author.label == f"{name.strip(chr(0x202E) + ':' + chr(10))} (guest)"
    assert get_author_name(scenario.create_message(scenario.family, "hi", author=author)).endswith(" (Guest)")
