"""Converts OpenClaw's transcript events into the messages of users and of the assistant."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from django.utils.translation import gettext as _

from memory.imports.deduplication import SYNTHETIC_KEY_PREFIX
from memory.imports.records import (
    ASSISTANT,
    OWNER,
    AuthorRecord,
    ConversationRecord,
    MessageRecord,
    Record,
    SkippedRecord,
    convert_discord_id,
    hash_parts,
)
from memory.models import Conversation, Message, Person
from memory.utils.dates import parse_datetime
from memory.utils.keys import is_discord_key

UNKNOWN_AUTHOR = AuthorRecord(f"{SYNTHETIC_KEY_PREFIX}unknown", "?")
NO_REPLY_MARKERS = ("NO_REPLY", "HEARTBEAT_OK")

AUTOMATED_SESSION_PATTERN = re.compile(r":(?:cron|subagent|hook):|:heartbeat$")
AUTOMATED_TURN_PATTERN = re.compile(
    r"\[cron:|\[OpenClaw heartbeat|Read HEARTBEAT\.md|A new session was started via|Pre-compaction memory flush"
)
# Older versions put system events, the sender and the time before the user's text.
PREAMBLE_PATTERN = re.compile(
    r"\s*(?:System(?: \(untrusted\))?: \[[^\n]*"
    r"|(?P<label>[\w ]{1,80}) \(untrusted[^)\n]*\):\s*```json\n(?P<json>.*?)\n```"
    r"|\[(?P<envelope>(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Discord) [^\]\n]{0,200}\d{4}-\d\d-\d\d[^\]\n]{0,40})\])",
    re.DOTALL,
)
TRAILING_ID_PATTERN = re.compile(r"\n\[message_id: ([\w-]+)\]\s*\Z")
ATTACHMENT_PATTERN = re.compile(
    r'^<file name="([^"\n]*)"[^>\n]*>$(.*?)(?:^</file>|\Z)', re.DOTALL | re.MULTILINE
)
UNTRUSTED_MARKER_PATTERN = re.compile(
    r"<<<(?:END_)?EXTERNAL_UNTRUSTED_CONTENT[^>\n]{0,80}>>>(?:\nSource: External\n---)?"
)
DIRECTIVE_PATTERN = re.compile(r"\[\[ ?(?:reply_to|audio_as_voice)[^\]\n]{0,60}\]\]")


@dataclass
class SessionParser:
    """Parses one session's events in order. A reply goes to the conversation of the user turn before it."""

    session_key: str
    owner_ids: frozenset[str] = frozenset()
    # By OpenClaw's conversation id.
    conversations: dict[str, ConversationRecord] = field(default_factory=dict)
    key_prefix: str = SYNTHETIC_KEY_PREFIX  # For messages that have no Discord id.

    def __post_init__(self) -> None:
        is_group = re.search(r":(?:channel|group):", self.session_key)
        self._private_conversation = ConversationRecord(
            key=SYNTHETIC_KEY_PREFIX + self.session_key,
            name=self.session_key,
            kind=Conversation.Kind.CHANNEL if is_group else Conversation.Kind.DM,
        )
        self._current_conversation = self._resolve_conversation({"transport": {"channel": "discord"}})
        self._is_automated_turn = False

    def parse_event(self, event: dict[str, Any]) -> Iterator[Record]:
        if event.get("kind") == "event":  # A cold archive wraps each event in its database row.
            event = json.loads(event["row"]["event_json"])
        if event.get("type") != "message" or event["message"]["role"] not in ("user", "assistant"):
            return
        message = event["message"]
        sent_at = parse_datetime(event["timestamp"])
        # A forked session repeats its parent's events, so the key must not include the session.
        key = self.key_prefix + hash_parts(event.get("id"), sent_at.timestamp(), message["role"])
        text = _extract_text(message["content"])
        record = MessageRecord(key, text, self._current_conversation, ASSISTANT, sent_at)
        if message["role"] == "user":
            records = self._parse_user_turn(record, message)
        else:
            record.text = DIRECTIVE_PATTERN.sub("", record.text).strip()
            records = [record] if record.text and record.text not in NO_REPLY_MARKERS else []
        if records and (self._is_automated_turn or AUTOMATED_SESSION_PATTERN.search(self.session_key)):
            yield SkippedRecord(_("heartbeats and scheduled runs"))
        else:
            yield from records

    def _parse_user_turn(self, record: MessageRecord, message: dict[str, Any]) -> list[MessageRecord]:
        """Set the conversation, author and Discord key of `record`, and return it with its attachments."""
        metadata = message.get("__openclaw") or {}
        if not metadata.get("senderId"):
            record.text, preamble_metadata = _split_preamble(record.text)
            metadata = preamble_metadata | metadata
        provenance = (message.get("provenance") or {}).get("kind")
        self._is_automated_turn = provenance in ("internal_system", "inter_session") or (
            not metadata.get("senderId") and bool(AUTOMATED_TURN_PATTERN.match(record.text))
        )
        transport = metadata.get("transport") or {}
        record.conversation = self._current_conversation = self._resolve_conversation(metadata)
        is_on_discord = is_discord_key(record.conversation.key) or transport.get("channel") == "discord"
        record.author = self._resolve_author(metadata, is_on_discord)
        if is_on_discord and str(transport.get("messageId")).isdecimal():
            record.key = convert_discord_id(transport["messageId"])
        return _split_attachments(record)

    def _resolve_conversation(self, metadata: dict[str, Any]) -> ConversationRecord:
        """Return the conversation of a turn, which can vary within a session.

        A turn with no sign of coming from Discord stays private, so that a channel's readers cannot recall it.
        """
        transport = metadata.get("transport") or {}
        if conversation := self.conversations.get(transport.get("conversationRef", "")):
            return conversation
        service = transport.get("channel")
        sender_id = str(metadata.get("senderId") or "")
        if service not in (None, "discord") or (sender_id and not sender_id.isdecimal()):
            return self._private_conversation
        if match := re.search(r"#(?P<name>\S+) channel id:(?P<id>\d+)", metadata.get("label", "")):
            return ConversationRecord(convert_discord_id(match["id"]), match["name"])
        is_from_discord = service or sender_id or str(transport.get("messageId")).isdecimal()
        if is_from_discord and (match := re.search(r":discord:channel:(?P<id>\d+)$", self.session_key)):
            return ConversationRecord(convert_discord_id(match["id"]), match["id"])
        if metadata.get("inGroup"):
            return replace(self._private_conversation, kind=Conversation.Kind.CHANNEL)
        return self._private_conversation

    def _resolve_author(self, metadata: dict[str, Any], is_on_discord: bool) -> AuthorRecord:
        sender_id = str(metadata.get("senderId") or "")
        if "senderIsOwner" in metadata:
            is_owner = metadata["senderIsOwner"]
        elif sender_id and self.owner_ids:
            is_owner = sender_id in self.owner_ids
        else:
            is_owner = self._current_conversation.kind == Conversation.Kind.DM
        if not sender_id:
            return OWNER if is_owner else UNKNOWN_AUTHOR
        is_discord_id = is_on_discord and sender_id.isdecimal()
        return AuthorRecord(
            key=convert_discord_id(sender_id) if is_discord_id else SYNTHETIC_KEY_PREFIX + sender_id,
            name=str(metadata.get("senderName") or sender_id),
            role=Person.Role.OWNER if is_owner else Person.Role.GUEST,
        )


def _extract_text(content: str | list[dict[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("type") == "text")


def _split_preamble(text: str) -> tuple[str, dict[str, Any]]:
    """Return the user's text, and the preamble's metadata under the keys that newer versions use."""
    fields: dict[str, Any] = {}
    start = 0
    while match := PREAMBLE_PATTERN.match(text, start):
        start = match.end()
        if match["label"] in ("Conversation info", "Sender"):
            fields = json.loads(match["json"]) | fields
        elif match["envelope"]:
            fields.setdefault("conversation_label", match["envelope"])
    if match := TRAILING_ID_PATTERN.search(text):
        text = text[: match.start()]
        fields["message_id"] = match[1]
    metadata = {
        "senderId": fields.get("sender_id") or fields.get("id"),
        "senderName": fields.get("name") or fields.get("sender"),
        "transport": {"messageId": fields.get("message_id")},
        "label": fields.get("conversation_label", ""),
        "inGroup": fields.get("is_group_chat") or fields.get("group_subject"),
    }
    return text[start:].strip(), metadata


def _split_attachments(record: MessageRecord) -> list[MessageRecord]:
    """Replace each inline file in `record` with its name. Return `record`, then a record for each file."""
    attachments = [
        replace(
            record,
            key=f"{record.key}:{index}",
            text=f"{file_name}\n{UNTRUSTED_MARKER_PATTERN.sub('', content).strip()}",
            kind=Message.Kind.EXTERNAL,
            parent_key=record.key,
        )
        for index, (file_name, content) in enumerate(ATTACHMENT_PATTERN.findall(record.text))
    ]
    record.text = ATTACHMENT_PATTERN.sub(r"[\1]", record.text)
    return [record, *attachments]
