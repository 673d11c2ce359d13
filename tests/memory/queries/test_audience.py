import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory.models import Audience, Person
from memory.queries.audience import get_conversation_scope, get_untrusted_readers, group_by_readers
from memory.services.conversations import set_readers, upsert_conversation, upsert_person
from memory.services.memories import create_memory
from memory.utils.errors import ApplicationError


def is_visible_in(item, conversation):
    return get_conversation_scope(conversation).allows(item)


def test_scope_allows_messages_when_readers_are_the_same(scenario):
    kitchen = scenario.create_conversation("kitchen", scenario.partner)
    assert is_visible_in(scenario.create_message(kitchen, "milk"), scenario.family)
    assert is_visible_in(scenario.create_message(scenario.dm, "milk"), scenario.study)


def test_scope_allows_messages_only_when_all_readers_can_read_the_source(scenario):
    assert not is_visible_in(scenario.create_message(scenario.dm, "a present"), scenario.family)
    assert not is_visible_in(scenario.create_message(scenario.family, "dinner"), scenario.lobby)
    assert is_visible_in(scenario.create_message(scenario.lobby, "hello"), scenario.family)


def test_scope_excludes_private_messages_as_soon_as_a_guest_is_added(scenario):
    private_message = scenario.create_message(scenario.dm, "a present")
    set_readers(scenario.study, [scenario.owner, scenario.stranger])
    assert not is_visible_in(private_message, scenario.study)
    assert list(get_untrusted_readers(scenario.study)) == [scenario.stranger]


def test_scope_treats_bot_as_untrusted_until_its_role_is_own_bot(scenario):
    bot = upsert_person("test:bot", "bot", Person.Role.BOT)
    workshop = scenario.create_conversation("workshop", bot)
    private_message = scenario.create_message(scenario.dm, "a present")
    assert not is_visible_in(private_message, workshop)
    Person.objects.filter(pk=bot.pk).update(role=Person.Role.OWN_BOT)
    assert is_visible_in(private_message, workshop)


def test_conversation_is_isolated_except_from_owner_when_readers_are_unknown(scenario):
    set_readers(scenario.lobby, None)
    message = scenario.create_message(scenario.lobby, "hello")
    assert is_visible_in(message, scenario.lobby)
    assert is_visible_in(message, scenario.dm)
    assert not is_visible_in(message, scenario.family)
    assert not is_visible_in(create_memory("tea", audience=Audience.get_everyone()), scenario.lobby)


def test_scope_excludes_source_when_a_reader_lacks_its_history(scenario):
    set_readers(scenario.lobby, [scenario.owner, scenario.partner], without_history=[scenario.partner])
    assert not is_visible_in(scenario.create_message(scenario.lobby, "last year"), scenario.family)


def test_scope_allows_imported_messages_for_extended_audience(scenario):
    archive = upsert_conversation("import:old", name="old")
    note = scenario.create_message(archive, "the old flat")
    archive.extended_audience = Audience.get_or_create_for_sources([scenario.family.pk])
    archive.save()
    assert is_visible_in(note, scenario.family)
    assert not is_visible_in(note, scenario.lobby)


def test_get_item_raises_same_error_for_hidden_missing_and_malformed_refs(scenario):
    private_message = scenario.create_message(scenario.dm, "a present")
    for ref in (private_message.ref, "m999", "x", "", "m" + "9" * 30):
        with pytest.raises(ApplicationError, match="Nothing has the id"):
            get_conversation_scope(scenario.family).get_item(ref)


def test_group_by_readers_groups_items_with_the_same_untrusted_readers(scenario):
    messages = [
        scenario.create_message(conversation, "hi")
        for conversation in (scenario.dm, scenario.study, scenario.family, scenario.lobby)
    ]
    assert list(group_by_readers(messages).values()) == [messages[:2], messages[2:3], messages[3:]]


@given(st.lists(st.sets(st.integers(0, 3)), min_size=3, max_size=3))
def test_scope_allows_derived_item_only_when_readers_can_read_all_sources(scenario, reader_indexes):
    people = [upsert_person(f"test:{number}", str(number)) for number in range(4)]
    first, second, target = (
        scenario.create_conversation(f"channel{number}", *(people[index] for index in indexes))
        for number, indexes in enumerate(reader_indexes)
    )
    memory = create_memory("derived", audience=Audience.get_or_create_for_sources([first.pk, second.pk]))
    assert is_visible_in(memory, target) == (reader_indexes[2] <= reader_indexes[0] & reader_indexes[1])
