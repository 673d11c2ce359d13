"""Resolve the channel mentions that are stored as `<#id>`, because the channel's name may be private."""

import re
from collections.abc import Iterable

from memory.models import Conversation, Message
from memory.queries.audience import Scope
from memory.utils.keys import build_discord_key

CHANNEL_MENTION_PATTERN = re.compile(r"<#([0-9]{15,20})>")
MAX_MENTIONED_CONVERSATIONS = 20


def find_mentioned_conversations(messages: Iterable[Message], scope: Scope) -> list[Conversation]:
    """Return the conversations in `scope` that `messages` mention by id."""
    keys = {
        build_discord_key(channel_id)
        for message in messages
        for channel_id in CHANNEL_MENTION_PATTERN.findall(message.text)
    }
    conversations = Conversation.objects.filter(key__in=keys).order_by("pk")
    if scope.conversation_ids is not None:
        conversations = conversations.filter(pk__in=scope.conversation_ids)
    return list(conversations[:MAX_MENTIONED_CONVERSATIONS])
