"""Link a reply to the messages in which it was sent."""

from collections.abc import Collection

from django.db import transaction

from agent.models import Reply
from memory.models import Message


@transaction.atomic
def link_reply_messages(reply: Reply, messages: Collection[Message]) -> None:
    """Add the stored `messages` to `reply`, and clear their `is_direct_only` if it is self-contained."""
    reply.messages.add(*messages)
    for message in messages:
        # A routine's post can be redirected to another conversation, from which its sources are outside.
        if reply.is_self_contained and message.conversation_id == reply.conversation_id:
            message.is_direct_only = False
            message.save(update_fields=["is_direct_only"])
