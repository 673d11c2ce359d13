"""Access control: an item may appear in a conversation only if all its readers can read the item's sources.

Every read on behalf of a conversation goes through a `Scope`, which is built from its current readers.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.models import (
    Audience,
    Conversation,
    DiaryLine,
    DreamingCandidate,
    Memory,
    MemoryChange,
    Message,
    Person,
)
from memory.models.conversations import MessageQuerySet
from memory.models.memories import MemoryQuerySet
from memory.utils import locks
from memory.utils.errors import ApplicationError
from memory.utils.keys import build_discord_key
from memory.utils.text import sanitize_text

Item = Message | DiaryLine | Memory
MemoryOrCandidate = Memory | DreamingCandidate
ItemT = TypeVar("ItemT", bound=Item)

_REF_PATTERN = re.compile(r"(?P<prefix>[mdk])(?P<pk>\d{1,16})")


class HasAudience(Protocol):
    audience_id: int


@dataclass(frozen=True)
class Scope:
    """The conversations and audiences whose items are visible. None means all: every reader is trusted."""

    conversation_ids: frozenset[int] | None = None
    audience_ids: frozenset[int] | None = None
    # The `conversation_ids` that are visible only through `extended_audience`, without their direct-only messages.
    extended_conversation_ids: frozenset[int] = frozenset()
    # Memories of `audience_ids` that are hidden, because what replaced or ended them is.
    withdrawn_memory_ids: frozenset[int] = frozenset()

    @property
    def is_unrestricted(self) -> bool:
        return self.conversation_ids is None

    def allows(self, item: Message | HasAudience) -> bool:
        if isinstance(item, Message):
            if item.is_direct_only and item.conversation_id in self.extended_conversation_ids:
                return False
            return self.conversation_ids is None or item.conversation_id in self.conversation_ids
        if isinstance(item, Memory) and item.pk in self.withdrawn_memory_ids:
            return False
        return self.audience_ids is None or item.audience_id in self.audience_ids

    def get_messages(self) -> MessageQuerySet:
        messages = Message.objects.on_record()
        if self.conversation_ids is None:
            return messages
        if self.extended_conversation_ids:
            messages = messages.exclude(is_direct_only=True, conversation__in=self.extended_conversation_ids)
        return messages.filter(conversation__in=self.conversation_ids)

    def get_diary_lines(self) -> QuerySet[DiaryLine]:
        return DiaryLine.objects.filter(self._build_audience_filter())

    def get_memories(self) -> MemoryQuerySet:
        return Memory.objects.filter(self._build_audience_filter()).exclude(pk__in=self.withdrawn_memory_ids)

    def get_candidates(self) -> QuerySet[DreamingCandidate]:
        return DreamingCandidate.objects.filter(self._build_audience_filter())

    def get_item(self, ref: str) -> Item:
        """Return the item with `ref`. A hidden item raises the same ApplicationError as a missing one."""
        getters_by_prefix: dict[str, Callable[[], QuerySet[Item]]] = {
            "m": self.get_messages,
            "d": self.get_diary_lines,
            "k": self.get_memories,
        }
        match = _REF_PATTERN.fullmatch(ref)
        if match and (item := getters_by_prefix[match["prefix"]]().filter(pk=int(match["pk"])).first()):
            return item
        raise ApplicationError(_("Nothing has the id %(ref)s.") % {"ref": ref})

    def _build_audience_filter(self) -> Q:
        return Q() if self.audience_ids is None else Q(audience__in=self.audience_ids)


OWNER_SCOPE = Scope()


def get_conversation_scope(conversation: Conversation) -> Scope:
    """Return the scope of `conversation`, reloading its readers from the database."""
    conversation.refresh_from_db(fields=["reader_ids", "reader_ids_without_history"])
    if conversation.reader_ids is None:
        return get_isolated_scope(conversation)
    untrusted_reader_ids = frozenset(conversation.reader_ids) - _get_trusted_person_ids()
    can_all_read_history = untrusted_reader_ids.isdisjoint(conversation.reader_ids_without_history)
    scope = get_readers_scope(untrusted_reader_ids, [conversation.pk] if can_all_read_history else [])
    if not scope.audience_ids:
        return scope
    return replace(scope, withdrawn_memory_ids=_get_withdrawn_memory_ids(scope.audience_ids))


def get_verified_scope(conversation: Conversation) -> Scope:
    """Return the scope of `conversation` for a process other than the bot: isolated if its readers are stale."""
    scope = get_conversation_scope(conversation)
    return get_isolated_scope(conversation) if has_stale_readers(conversation) else scope


def has_stale_readers(conversation: Conversation) -> bool:
    """Return whether the stored readers of a guild channel may be outdated.

    The bot holds the "readers" lock while it is connected to Discord and keeps them current.
    """
    return (
        bool(conversation.guild_id) and conversation.reader_ids is not None and not locks.is_locked("readers")
    )


def get_isolated_scope(conversation: Conversation) -> Scope:
    """Return a scope of only the messages of `conversation`, for use when its readers are unknown."""
    return Scope(conversation_ids=frozenset([conversation.pk]), audience_ids=frozenset())


def get_readers_scope(
    untrusted_reader_ids: frozenset[int], extra_conversation_ids: Iterable[int] = ()
) -> Scope:
    """Return the scope that all of `untrusted_reader_ids` can read, including `extra_conversation_ids`.

    It includes withdrawn memories, which dreaming needs so as not to revive them.
    """
    if not untrusted_reader_ids:
        return OWNER_SCOPE
    audiences = list(Audience.objects.exclude(key=Audience.OWNER))
    direct_ids = frozenset(extra_conversation_ids).union(
        pk for pk, reader_ids in _get_history_reader_ids().items() if untrusted_reader_ids <= reader_ids
    )
    # Add the conversations that the owner has extended to these readers. Extension is not transitive.
    extended_conversations = Conversation.objects.filter(
        extended_audience__in=_select_audience_ids(audiences, direct_ids, direct_ids)
    )
    conversation_ids = direct_ids.union(extended_conversations.values_list("pk", flat=True))
    audience_ids = _select_audience_ids(audiences, conversation_ids, direct_ids)
    return Scope(conversation_ids, audience_ids, extended_conversation_ids=conversation_ids - direct_ids)


def has_lost_readers(old_audience: Audience, new_audience: Audience) -> bool:
    """Return whether some conversation may see the items of `old_audience`, but not those of `new_audience`."""
    if old_audience == new_audience or old_audience.key == Audience.OWNER:
        return False
    trusted_ids = _get_trusted_person_ids()
    reader_id_lists = Conversation.objects.filter(reader_ids__isnull=False).values_list(
        "reader_ids", flat=True
    )
    reader_sets = {frozenset(reader_ids or ()) - trusted_ids for reader_ids in reader_id_lists}
    # A reader who is in no conversation yet also belongs to the audience of everyone.
    return old_audience.key == Audience.EVERYONE or any(
        old_audience.pk in audience_ids and new_audience.pk not in audience_ids
        for reader_ids in reader_sets
        if (audience_ids := get_readers_scope(reader_ids).audience_ids)
    )


def get_untrusted_readers(conversation: Conversation) -> QuerySet[Person]:
    """Return the readers who restrict the scope of `conversation`."""
    return Person.objects.filter(pk__in=conversation.reader_ids or []).exclude(role__in=Person.TRUSTED_ROLES)


def get_restricted_channels() -> list[tuple[Conversation, list[Person]]]:
    """Return each channel that has untrusted readers, with those readers."""
    untrusted_people = Person.objects.exclude(role__in=Person.TRUSTED_ROLES).in_bulk()
    channels = Conversation.objects.filter(kind=Conversation.Kind.CHANNEL, reader_ids__isnull=False)
    return [
        (channel, readers)
        for channel in channels
        if (readers := [untrusted_people[pk] for pk in channel.reader_ids or () if pk in untrusted_people])
    ]


def group_by_readers(items: Iterable[ItemT]) -> dict[frozenset[int], list[ItemT]]:
    """Group `items` by the ids of the untrusted people who can read them. A model call may see one group."""
    trusted_ids = _get_trusted_person_ids()
    reader_ids_by_conversation = _get_history_reader_ids()
    groups = defaultdict(list)
    for item in items:
        source_ids = [item.conversation_id] if isinstance(item, Message) else item.audience.conversation_ids
        reader_sets = [reader_ids_by_conversation.get(pk, frozenset()) for pk in source_ids]
        common_reader_ids = frozenset.intersection(*reader_sets) if reader_sets else frozenset()
        groups[common_reader_ids - trusted_ids].append(item)
    return dict(groups)


def derive_audience(items: Iterable[Item | DreamingCandidate], *conversations: Conversation) -> Audience:
    """Return the audience for the output of a model call whose input was `items` and `conversations`."""
    conversation_ids = {conversation.pk for conversation in conversations}
    direct_only_ids = set()
    audience_ids = set()
    for item in items:
        if isinstance(item, Message):
            conversation_ids.add(item.conversation_id)
            if item.is_direct_only:
                direct_only_ids.add(item.conversation_id)
        else:
            audience_ids.add(item.audience_id)
    audiences = Audience.objects.filter(pk__in=audience_ids)
    return Audience.get_or_create_for_sources(conversation_ids, audiences, direct_only_ids)


def is_self_contained(
    conversation: Conversation, items: Collection[Item], audiences: Iterable[Audience] = ()
) -> bool:
    """Return whether any extension of `conversation` would cover all `items`, and all text with `audiences`."""
    messages = [item for item in items if isinstance(item, Message)]
    if any(message.is_direct_only or message.conversation_id != conversation.pk for message in messages):
        return False
    audience_ids = {item.audience_id for item in items if not isinstance(item, Message)}
    covered_keys = (Audience.EVERYONE, str(conversation.pk))
    return all(
        audience.key in covered_keys
        for audience in [*audiences, *Audience.objects.filter(pk__in=audience_ids)]
    )


def find_conversation(name: str) -> Conversation:
    """Return the conversation whose key, Discord id or name is `name`.

    Raise ApplicationError if none or several match.
    """
    name = sanitize_text(name)
    matches = list(Conversation.objects.filter(key__in=[name, build_discord_key(name)]))
    if not matches:
        matches = list(Conversation.objects.filter(name__iexact=name.lstrip("#@")))
    if not matches:
        raise ApplicationError(_("No conversation is called %(name)s.") % {"name": name})
    if len(matches) > 1:
        keys = ", ".join(conversation.key for conversation in matches)
        raise ApplicationError(
            _("Several conversations are called %(name)s; use one of %(keys)s.")
            % {"name": name, "keys": keys}
        )
    return matches[0]


def _get_trusted_person_ids() -> frozenset[int]:
    return frozenset(Person.objects.filter(role__in=Person.TRUSTED_ROLES).values_list("pk", flat=True))


def _get_history_reader_ids() -> dict[int, frozenset[int]]:
    """Map the id of each conversation with known readers to the ids of those who can read its history."""
    conversations = Conversation.objects.filter(reader_ids__isnull=False)
    rows = conversations.values_list("pk", "reader_ids", "reader_ids_without_history")
    return {
        pk: frozenset(reader_ids or ()).difference(ids_without_history)
        for pk, reader_ids, ids_without_history in rows
    }


def _select_audience_ids(
    audiences: Iterable[Audience], conversation_ids: frozenset[int], direct_ids: frozenset[int]
) -> frozenset[int]:
    """Return the ids of the `audiences` with all sources in `conversation_ids`, direct-only ones in `direct_ids`."""
    return frozenset(
        audience.pk
        for audience in audiences
        if audience.conversation_ids <= conversation_ids and audience.direct_only_ids <= direct_ids
    )


def _get_withdrawn_memory_ids(audience_ids: frozenset[int]) -> frozenset[int]:
    """Return the ids of the memories of `audience_ids` that something outside them has replaced or ended.

    A memory that reached the end date with which it was created is not withdrawn.
    """
    today = timezone.localdate()
    is_privately_replaced = Q(replaced_on__lte=today) & ~Q(replaced_by__audience__in=audience_ids)
    private_end_changes = MemoryChange.objects.filter(
        memory=OuterRef("pk"),
        action__in=[MemoryChange.Action.EXPIRED, MemoryChange.Action.EDITED],
        before__has_key="applies_until",
        undone=False,
    ).exclude(audience__in=audience_ids)
    visible_end_proposals = DreamingCandidate.objects.filter(
        memory=OuterRef("pk"), expires_target=True, audience__in=audience_ids
    )
    is_privately_ended = Q(
        Exists(private_end_changes), ~Exists(visible_end_proposals), applies_until__lt=today
    )
    memories = Memory.objects.filter(is_privately_replaced | is_privately_ended, audience__in=audience_ids)
    return frozenset(memories.values_list("pk", flat=True))
