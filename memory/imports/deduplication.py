"""Matches messages by time and text: OpenClaw kept no Discord ids for its own replies or in its snapshots."""

import datetime as dt
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memory.models import Message, Person
from memory.services.messages import delete_messages
from memory.utils.iterables import BATCH_SIZE, split_batches
from memory.utils.keys import is_discord_key
from memory.utils.text import contains_text

SYNTHETIC_KEY_PREFIX = "openclaw:"
SNAPSHOT_KEY_PREFIX = f"{SYNTHETIC_KEY_PREFIX}snapshot:"
TIME_TOLERANCE = dt.timedelta(minutes=2)
MAX_SESSION_DURATION = dt.timedelta(days=31)
AUTOMATED_ROLES = (Person.Role.ASSISTANT, *Person.BOT_ROLES)


class BotMessage(NamedTuple):
    """A message whose author has one of the AUTOMATED_ROLES."""

    key: str
    conversation_key: str
    sent_at: dt.datetime
    text: str


def exclude_duplicates(messages: Sequence[Message]) -> list[Message]:
    """Return the unsaved `messages` without the bot replies that are already stored under another key."""
    replies = [
        BotMessage(message.key, message.conversation.key, message.sent_at, message.text)
        for message in messages
        if message.author.role in AUTOMATED_ROLES
    ]
    duplicate_keys = find_duplicate_keys(replies)
    return [message for message in messages if message.key not in duplicate_keys]


def find_duplicate_keys(replies: Sequence[BotMessage]) -> set[str]:
    """Return the keys of the `replies` that are stored under the other kind of key, Discord or synthetic."""
    replies_by_conversation = defaultdict(list)
    for reply in replies:
        if is_discord_key(reply.conversation_key):
            replies_by_conversation[reply.conversation_key].append(reply)
    duplicate_keys: set[str] = set()
    for conversation_key, new_replies in replies_by_conversation.items():
        duplicate_keys |= _find_duplicates_in_conversation(conversation_key, new_replies)
    return duplicate_keys


def find_snapshot_duplicates(turns: Iterable[tuple[str, dt.datetime, str]]) -> set[str]:
    """Return the keys of the snapshot turns whose originals are stored. Each turn is (key, sent_at, text)."""
    # All the turns of a snapshot have the time of the session reset.
    snapshots: dict[dt.datetime, dict[str, str]] = defaultdict(dict)
    for key, reset_at, text in turns:
        if key.startswith(SNAPSHOT_KEY_PREFIX):
            snapshots[reset_at][key] = text
    duplicate_keys: set[str] = set()
    for reset_at, text_by_key in snapshots.items():
        originals = Message.objects.filter(
            sent_at__range=(reset_at - MAX_SESSION_DURATION, reset_at + TIME_TOLERANCE),
            text__in=text_by_key.values(),
        ).exclude(key__startswith=SNAPSHOT_KEY_PREFIX)
        original_texts = set(originals.values_list("text", flat=True))
        # At least half of the texts must match, because a single "good morning" can match by chance.
        if 2 * len(original_texts) >= len(set(text_by_key.values())):
            duplicate_keys.update(key for key, text in text_by_key.items() if text in original_texts)
    return duplicate_keys


def delete_snapshot_duplicates() -> int:
    """Delete the snapshot turns whose transcript was imported after them, and return their count."""
    # Unlike `startswith`, a range uses the index on `key`.
    turns = Message.objects.filter(key__range=(SNAPSHOT_KEY_PREFIX, f"{SNAPSHOT_KEY_PREFIX}~"))
    duplicate_keys = find_snapshot_duplicates(turns.values_list("key", "sent_at", "text"))
    for keys in split_batches(duplicate_keys, BATCH_SIZE):
        delete_messages(Message.objects.filter(key__in=keys))
    return len(duplicate_keys)


def _find_duplicates_in_conversation(conversation_key: str, new_replies: list[BotMessage]) -> set[str]:
    time_range = (
        min(reply.sent_at for reply in new_replies) - TIME_TOLERANCE,
        max(reply.sent_at for reply in new_replies) + TIME_TOLERANCE,
    )
    messages = Message.objects.filter(
        conversation__key=conversation_key, author__role__in=AUTOMATED_ROLES, sent_at__range=time_range
    ).order_by("sent_at")
    stored_replies = [
        BotMessage(*row) for row in messages.values_list("key", "conversation__key", "sent_at", "text")
    ]
    timestamps = [reply.sent_at for reply in stored_replies]

    def is_stored(reply: BotMessage) -> bool:
        start = bisect_left(timestamps, reply.sent_at - TIME_TOLERANCE)
        end = bisect_right(timestamps, reply.sent_at + TIME_TOLERANCE)
        return any(
            _is_part_of(reply, stored_reply) or _is_part_of(stored_reply, reply)
            for stored_reply in stored_replies[start:end]
        )

    return {reply.key for reply in new_replies if is_stored(reply)}


def _is_part_of(discord_message: BotMessage, transcript_reply: BotMessage) -> bool:
    """Match by substring, because a long reply is sent to Discord as several messages."""
    return (
        is_discord_key(discord_message.key)
        and transcript_reply.key.startswith(SYNTHETIC_KEY_PREFIX)
        and contains_text(transcript_reply.text, discord_message.text)
    )
