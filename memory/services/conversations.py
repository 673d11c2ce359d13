"""Create and update people and conversations."""

import datetime as dt
from collections.abc import Iterable, Mapping
from typing import TypedDict, Unpack

from django.utils import timezone

from memory.models import Audience, Conversation, Person
from memory.utils.keys import DISCORD_KEY_PREFIX


class ConversationChanges(TypedDict, total=False):
    """A partial update: an absent key leaves its field unchanged."""

    name: str
    kind: str
    guild_id: str
    parent: Conversation | None
    extended_audience: Audience | None
    reply_mode: str
    off_record: bool


def upsert_person(key: str, name: str, role: str = Person.Role.GUEST) -> Person:
    """Create the person with `key`, or update their name. `role` applies only on creation."""
    person, _created = Person.objects.get_or_create(key=key, defaults={"name": name, "role": role})
    _save_changed_fields(person, {"name": name})
    return person


def upsert_conversation(key: str, **changes: Unpack[ConversationChanges]) -> Conversation:
    conversation, _created = Conversation.objects.get_or_create(key=key, defaults=changes)
    _save_changed_fields(conversation, changes)
    return conversation


def update_conversation(conversation: Conversation, **changes: Unpack[ConversationChanges]) -> None:
    _save_changed_fields(conversation, changes)


def reset_history(conversation: Conversation, starts_at: dt.datetime | None = None) -> None:
    """Exclude messages before `starts_at`, by default now, from the history of later replies."""
    conversation.history_starts_at = starts_at or timezone.now()
    conversation.save(update_fields=["history_starts_at"])


def set_role(person_id: int, role: str) -> None:
    Person.objects.filter(pk=person_id).update(role=role)


def set_discord_owner(person: Person) -> None:
    """Give `person` the owner role, and make any other Discord account that had it a guest."""
    owners = Person.objects.filter(key__startswith=DISCORD_KEY_PREFIX, role=Person.Role.OWNER)
    owners.exclude(pk=person.pk).update(role=Person.Role.GUEST)
    set_role(person.pk, Person.Role.OWNER)


def mark_onboarded(person: Person) -> None:
    Person.objects.filter(pk=person.pk).update(is_onboarded=True)


def set_readers(
    conversation: Conversation, readers: Iterable[Person] | None, without_history: Iterable[Person] = ()
) -> None:
    """Store who can read `conversation`. `without_history` are the readers who see only new messages.

    If `readers` is None, they are unknown: the conversation can recall only its own messages, and those are
    recalled elsewhere only for the owner.
    """
    reader_ids = None if readers is None else sorted({person.pk for person in readers})
    ids_without_history = sorted({person.pk for person in without_history})
    conversation.refresh_from_db(fields=["reader_ids", "reader_ids_without_history"])
    # A new reader without history access has seen no earlier message, so replies must not reveal any.
    if not set(ids_without_history) <= set(conversation.reader_ids or ()):
        reset_history(conversation)
    if (conversation.reader_ids, conversation.reader_ids_without_history) != (
        reader_ids,
        ids_without_history,
    ):
        conversation.reader_ids = reader_ids
        conversation.reader_ids_without_history = ids_without_history
        conversation.save(update_fields=["reader_ids", "reader_ids_without_history"])


def _save_changed_fields(instance: Person | Conversation, values: Mapping[str, object]) -> None:
    """Save the `values` that differ from `instance`. Most calls change nothing and so avoid the write lock."""
    changed_fields = [name for name, value in values.items() if getattr(instance, name) != value]
    if changed_fields:
        for name in changed_fields:
            setattr(instance, name, values[name])
        instance.save(update_fields=changed_fields)
