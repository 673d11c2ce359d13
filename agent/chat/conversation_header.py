"""Describe a conversation to Claude: its name, its platform and its readers."""

import json

from memory.models import Conversation, Person
from memory.utils.keys import parse_discord_id
from memory.utils.text import collapse_whitespace, truncate_text

MAX_LISTED_READERS = 10
MAX_NAME_LENGTH = 60


def format_conversation_header(conversation: Conversation) -> str:
    """Return the first block of a chat request. It is cached, so it must not depend on the turn."""
    lines = [
        f"name: {_quote_name(str(conversation))}",
        f"kind: {conversation.kind}",
        f"platform: {'web app' if conversation.kind == Conversation.Kind.WEB else 'Discord'}",
        f"readers: {_format_readers(conversation)}",
    ]
    if conversation.is_off_record:
        lines.append("off_record: true")
    return "\n".join(["<conversation>", *lines, "</conversation>"])


def format_channel_names(conversations: list[Conversation]) -> str:
    """Pair the `<#id>` mention of each of the Discord `conversations` with its quoted name."""
    return ", ".join(
        f"<#{parse_discord_id(conversation.key)}> = {_quote_name(str(conversation))}"
        for conversation in conversations
    )


def _format_readers(conversation: Conversation) -> str:
    """List the owner, who reads every conversation, and at most MAX_LISTED_READERS others."""
    if conversation.reader_ids is None:
        return "unknown"
    readers = Person.objects.filter(pk__in=conversation.reader_ids).exclude(
        role__in=[Person.Role.OWNER, Person.Role.ASSISTANT]
    )
    labels = list(map(_format_reader, readers.order_by("pk")[: MAX_LISTED_READERS + 1]))
    if len(labels) > MAX_LISTED_READERS:
        labels[-1] = f"and {readers.count() - MAX_LISTED_READERS} more"
    return ", ".join(["owner", *labels]) if labels else "owner only"


def _format_reader(person: Person) -> str:
    # The role is outside the quotes, where a nickname cannot forge it.
    return f"{_quote_name(person.printable_name)} ({person.role})"


def _quote_name(name: str) -> str:
    """Return `name` as a one-line JSON string that cannot open or close a tag."""
    text = truncate_text(collapse_whitespace(name), MAX_NAME_LENGTH)
    return json.dumps(text, ensure_ascii=False).replace("<", "\\u003c").replace(">", "\\u003e")
