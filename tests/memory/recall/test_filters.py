import datetime as dt

import pytest

from memory.index import index_items
from memory.index.embedding_queue import embed_backlog
from memory.models import Audience, DiaryLine
from memory.queries.audience import get_conversation_scope
from memory.recall import SearchFilters
from memory.services.conversations import set_readers
from memory.services.memories import create_memory
from tests.memory.recall.conftest import create_diary_line, run_recall


@pytest.mark.parametrize("query", ["ferry", "boat trip", "What happened today?"])
def test_recall_excludes_private_items_in_shared_channel(scenario, granite_model, set_time, query):
    scenario.create_message(scenario.dm, "The ferry is a surprise")
    create_diary_line("The ferry is a surprise", "2027-01-01")
    create_memory("The ferry is a surprise")
    shared_message = scenario.create_message(scenario.family, "The ferry is at ten")
    embed_backlog()
    assert run_recall(query, get_conversation_scope(scenario.family)).items == [shared_message]


def test_hidden_chunks_do_not_affect_hits_or_scores(scenario, granite_model, set_time):
    shared_message = scenario.create_message(
        scenario.family, "We might take a ferry some day, or else the train"
    )
    embed_backlog()
    [baseline_hit] = run_recall("ferry", get_conversation_scope(scenario.family)).hits
    for _ in range(300):
        scenario.create_message(scenario.dm, "ferry")
    embed_backlog()
    [hit] = run_recall("ferry", get_conversation_scope(scenario.family)).hits
    assert hit.item == shared_message
    assert hit.reasons == baseline_hit.reasons


def test_recall_excludes_private_message_once_guest_can_read_channel(scenario):
    message = scenario.create_message(scenario.dm, "宿は2泊")
    assert run_recall("宿", get_conversation_scope(scenario.travel)).items == [message]
    set_readers(scenario.travel, [scenario.owner, scenario.stranger])
    assert run_recall("宿", get_conversation_scope(scenario.travel)).items == []


def test_recall_excludes_private_sources_of_shared_diary_line(scenario):
    line = create_diary_line(
        "宿を決めた",
        source_messages=[scenario.create_message(scenario.dm, "宿は内緒で予約")],
        audience=Audience.get_everyone(),
    )
    assert run_recall("宿", get_conversation_scope(scenario.family)).items == [line]


def test_recall_applies_narrowed_audience_before_reindexing(scenario):
    create_diary_line("宿を決めた", audience=Audience.get_everyone())
    DiaryLine.objects.update(audience=Audience.get_owner_only())
    assert run_recall("宿", get_conversation_scope(scenario.family)).items == []


def test_recall_finds_diary_line_after_audience_is_widened(scenario):
    line = create_diary_line("宿を決めた")
    assert run_recall("宿", get_conversation_scope(scenario.family)).items == []
    line.audience = Audience.get_everyone()
    line.save()
    index_items([line])
    assert run_recall("宿", get_conversation_scope(scenario.family)).items == [line]


def test_recall_omits_excluded_item_even_as_neighbor(scenario):
    question = scenario.create_message(scenario.dm, "宿はどこ?")
    answer = scenario.create_message(scenario.dm, "宿は柳水荘")
    assert run_recall("宿", exclude=[question]).items == [answer]


def test_search_filters_exclude_items_that_do_not_match(scenario):
    owner_message = scenario.create_message(scenario.travel, "ferry one", sent_at="2027-01-04 23:59")
    partner_message = scenario.create_message(
        scenario.family, "ferry two", author=scenario.partner, sent_at="2027-01-05 00:00"
    )
    line = create_diary_line("ferry three", "2027-01-04")

    def find_items(**filter_fields):
        return set(run_recall("ferry", filters=SearchFilters(**filter_fields)).items)

    assert find_items(until=dt.date(2027, 1, 4)) == {owner_message, line}
    assert find_items(since=dt.date(2027, 1, 5)) == {partner_message}
    assert find_items(people=[scenario.partner.pk]) == {partner_message}
    assert find_items(conversations=[scenario.travel.pk]) == {owner_message}
    assert find_items(sources=["diary"]) == {line}
