"""Parses DiscordChatExporter's JSON. Its ids are Discord's, so its messages merge with those that the bot stores."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _

from memory.imports import files
from memory.imports.records import (
    AuthorRecord,
    ConversationRecord,
    MessageRecord,
    Record,
    SkippedRecord,
    convert_discord_id,
)
from memory.models import Conversation, Person
from memory.utils.dates import parse_datetime

# Other types are system notices. The exporter writes a number for a type that it has no name for.
CHAT_MESSAGE_TYPES = {"Default", "Reply", "19", "20", "23"}
HEADER_BYTES = 4096


def is_discord_export(path: Path) -> bool:
    """Decide from the first HEADER_BYTES, because other JSON may be large or hold credentials."""
    with path.open("rb") as file:
        # The keys are ASCII, so without NUL bytes they are the same in UTF-16.
        header = file.read(HEADER_BYTES).replace(b"\0", b"")
    return b'"guild"' in header or (b'"channel"' in header and b'"messages"' in header)


def parse_export(path: Path, encoding: str) -> Iterator[Record]:
    export = json.loads(files.read_text(path, encoding, files.MAX_JSON_BYTES))
    messages = export["messages"]
    conversation = _parse_conversation(export["guild"], export["channel"])
    yield from files.parse_items(messages, partial(_parse_message, conversation))


def _parse_conversation(guild: dict[str, Any], channel: dict[str, Any]) -> ConversationRecord:
    key = convert_discord_id(channel["id"])
    name = str(channel["name"])
    channel_type = str(channel.get("type"))
    if channel_type.startswith("Direct"):
        return ConversationRecord(key, name, Conversation.Kind.DM)
    guild_id = str(int(guild["id"]))
    if channel_type.endswith("Thread"):
        parent_key = convert_discord_id(channel.get("categoryId") or 0)
        return ConversationRecord(key, name, Conversation.Kind.THREAD, guild_id, parent_key)
    return ConversationRecord(key, name, Conversation.Kind.CHANNEL, guild_id)


def _parse_message(conversation: ConversationRecord, message: dict[str, Any]) -> Iterator[Record]:
    if str(message.get("type", "Default")) not in CHAT_MESSAGE_TYPES:
        yield SkippedRecord(_("Discord's own notices"))
        return
    author = message["author"]
    edited_timestamp = message.get("timestampEdited")
    referenced_id = (message.get("reference") or {}).get("messageId")
    yield MessageRecord(
        key=convert_discord_id(message["id"]),
        text=_extract_text(message),
        conversation=conversation,
        author=AuthorRecord(
            convert_discord_id(author["id"]),
            str(author.get("nickname") or author["name"]),
            Person.Role.BOT if author.get("isBot") else Person.Role.GUEST,
        ),
        sent_at=parse_datetime(message["timestamp"]),
        edited_at=parse_datetime(edited_timestamp) if edited_timestamp else None,
        reply_to=convert_discord_id(referenced_id) if referenced_id else "",
    )


def _extract_text(message: dict[str, Any]) -> str:
    parts = [message["content"]]
    parts += [f"[{attachment['fileName']}]" for attachment in message.get("attachments") or ()]
    # An embed in a person's message is a link preview, which that person did not write.
    if message["author"].get("isBot"):
        for embed in message.get("embeds") or ():
            parts += [embed.get("title"), embed.get("description")]
    return "\n".join(filter(None, parts))
