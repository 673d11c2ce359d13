"""Select the memories that get a receipt after a reply, and those whose receipt asks whether to share them."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Q
from django.utils.translation import gettext as _

from agent.models import Reply
from memory.models import Audience, Conversation, Memory
from memory.queries.audience import Scope, get_conversation_scope
from memory.services.rewording import format_rewording_notice, get_lost_audience


@dataclass(frozen=True)
class Receipt:
    memory: Memory
    has_share_offer: bool
    # The audience that a private correction took this from, if the receipt offers to share it with them.
    lost_audience: Audience | None = None

    @property
    def is_shared(self) -> bool:
        return self.memory.audience.key == Audience.EVERYONE

    @property
    def rewording_notice(self) -> str:
        return format_rewording_notice(self.memory, self.lost_audience) if self.lost_audience else ""

    @property
    def share_question(self) -> str:
        """The question to show, or "" if there was no offer or it no longer applies."""
        if self.has_share_offer and not self.is_shared and _is_latest_and_current(self.memory):
            return format_share_question(self.memory)
        return ""


def get_receipts(reply: Reply) -> list[Receipt]:
    """Return a receipt for each memory that `reply` changed or offered to share, replaced ones last."""
    scope = get_conversation_scope(reply.conversation)
    offered_memories = set(reply.shareable_memories.all())
    memories = sorted(
        offered_memories.union(reply.changed_memories.all()),
        key=lambda memory: (bool(memory.replaced_on), memory.pk),
    )
    return [
        Receipt(
            memory,
            has_share_offer=memory in offered_memories,
            lost_audience=get_lost_audience(memory)
            if scope.is_unrestricted and memory not in offered_memories
            else None,
        )
        for memory in memories
        # A new memory can supersede one that the conversation's readers must not see.
        if not memory.replaced_on or scope.allows(memory)
    ]


def format_share_question(memory: Memory) -> str:
    question = _("Share this with every conversation, guests included?")
    if not memory.sensitivity:
        return question
    warning = _("This is tagged as sensitive (%(tag)s).") % {"tag": memory.get_sensitivity_display()}
    return f"{warning} {question}"


def select_share_offers(memories: Iterable[Memory], scope: Scope) -> list[Memory]:
    """Return the `memories` to ask about in a conversation with `scope`.

    Each is visible in `scope`, is hidden from some shared conversation, and has not been asked about before.
    """
    return [
        memory
        for memory in memories
        if _is_latest_and_current(memory)
        and scope.allows(memory)
        and not _was_offered(memory)
        and _is_hidden_from_any_conversation(memory)
    ]


def _is_latest_and_current(memory: Memory) -> bool:
    return memory.is_current and not memory.replaced_on


def _was_offered(memory: Memory) -> bool:
    """Return whether a reply has offered to share `memory`, an earlier version or one with the same text."""
    return Reply.objects.filter(
        Q(shareable_memories__text=memory.text) | Q(shareable_memories__in=memory.get_earlier_versions())
    ).exists()


def _is_hidden_from_any_conversation(memory: Memory) -> bool:
    # Conversations with the same readers have the same scope, so one of each is enough.
    conversations_by_readers = {
        frozenset(conversation.reader_ids or ()): conversation
        for conversation in Conversation.objects.filter(reader_ids__isnull=False)
    }
    scopes = map(get_conversation_scope, conversations_by_readers.values())
    return not all(scope.allows(memory) for scope in scopes)
