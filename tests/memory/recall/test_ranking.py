import datetime as dt

import pytest

from memory.models import Evidence
from memory.services.memories import create_memory, replace_memory
from memory.services.messages import edit_message
from tests.memory.recall.conftest import create_diary_line, run_recall

WEDNESDAY = "2027-01-06 12:00"


def get_hit_items(result):
    return [hit.item for hit in result.hits]


def test_date_in_query_boosts_that_day_without_filtering(scenario):
    monday_message = scenario.create_message(scenario.dm, "ランチはカレー", sent_at="2027-01-04 12:00")
    tuesday_message = scenario.create_message(scenario.dm, "ランチはパスタ", sent_at="2027-01-05 12:00")
    result = run_recall("一昨日のランチは?", query_time=WEDNESDAY)
    assert get_hit_items(result) == [monday_message, tuesday_message]
    assert result.hits[0].reasons["date"] > 0


def test_date_only_query_returns_that_local_day_with_diary_first(scenario):
    scenario.create_message(scenario.dm, "前の夜", sent_at="2027-01-04 23:50")
    message = scenario.create_message(scenario.travel, "フェリーを予約", sent_at="2027-01-05 00:30")
    line = create_diary_line("船の手配をした", "2027-01-05")
    assert get_hit_items(run_recall("昨日は何を話した?", query_time=WEDNESDAY)) == [line, message]
    assert get_hit_items(run_recall("What happened yesterday?", query_time=WEDNESDAY)) == [line, message]


def test_date_in_query_finds_message_that_mentions_that_day(scenario):
    message = scenario.create_message(scenario.dm, "明日は歯医者", sent_at="2026-08-11 20:00")
    assert get_hit_items(run_recall("8/12は?", query_time=WEDNESDAY)) == [message]


def test_name_in_query_boosts_that_author_without_filtering(scenario):
    partner_message = scenario.create_message(
        scenario.family, "I like mangoes", author=scenario.partner, sent_at="2027-01-01"
    )
    stranger_message = scenario.create_message(
        scenario.lobby, "I like melons", author=scenario.stranger, sent_at="2027-01-02"
    )
    assert get_hit_items(run_recall("What does Partner like?")) == [partner_message, stranger_message]


def test_name_in_query_boosts_message_that_mentions_that_person(scenario):
    mention = scenario.create_message(scenario.dm, "Partner's birthday is in spring", sent_at="2026-12-01")
    for day in range(2, 12):
        scenario.create_message(
            scenario.family,
            f"A birthday card, number {day}",
            author=scenario.partner,
            sent_at=f"2026-12-{day:02}",
        )
    assert get_hit_items(run_recall("When is Partner's birthday?"))[0] == mention


def test_session_with_owner_outranks_sessions_without_owner(scenario):
    owner_session_message = scenario.create_message(
        scenario.family, "The ferry is at ten", author=scenario.partner, sent_at="2027-01-01 10:00"
    )
    scenario.create_message(scenario.family, "Fine", sent_at="2027-01-01 10:01")
    for day in range(2, 28):
        scenario.create_message(
            scenario.lobby, f"The ferry is at {day}", author=scenario.stranger, sent_at=f"2027-01-{day:02}"
        )
    assert get_hit_items(run_recall("ferry"))[0] == owner_session_message


def test_short_session_outranks_long_session(scenario):
    short_session_message = scenario.create_message(
        scenario.dm, "The ferry is at ten", sent_at="2027-01-01 10:00"
    )
    for minute in range(30):
        text = "The ferry is at six" if minute == 15 else f"Remark {minute}"
        scenario.create_message(scenario.dm, text, sent_at=f"2027-01-01 15:{minute:02}")
    score_by_text = {hit.item.text: hit.score for hit in run_recall("ferry").hits}
    assert score_by_text[short_session_message.text] > score_by_text["The ferry is at six"] + 2


def test_duplicate_penalty_keeps_second_query_word_in_context(scenario):
    for day in range(1, 21):
        scenario.create_message(scenario.dm, f"ferry {day:02}", sent_at=f"2026-12-{day:02}")
        scenario.create_message(scenario.dm, f"ticket {day:02}", sent_at=f"2026-11-{day:02}")
    assert "ticket" in run_recall("ferry ticket", budget=500).context


def test_later_version_comes_first_in_near_tie(scenario):
    scenario.create_message(scenario.dm, "歯医者は19日", sent_at="2026-11-05")
    scenario.create_message(scenario.dm, "歯医者は22日に変えた", sent_at="2026-11-17")
    context = run_recall("歯医者はいつ?").context
    assert context.index("22日") < context.index("19日")


def test_old_strong_match_outranks_recent_weak_match(scenario):
    old_message = scenario.create_message(scenario.dm, "物置の鍵は青い缶の中", sent_at="2019-01-01")
    scenario.create_message(scenario.dm, "車の鍵を作った", sent_at="2027-01-05")
    assert get_hit_items(run_recall("物置の鍵は?", query_time=WEDNESDAY))[0] == old_message


def test_recall_finds_first_of_five_hundred_messages(scenario):
    first_message = scenario.create_message(scenario.dm, "The spare key is under the flowerpot")
    for number in range(499):
        scenario.create_message(scenario.dm, f"Step {number} is key to the build")
    assert first_message in run_recall("Where is the spare key?").items


def test_recall_includes_diary_line_and_its_source_among_many_matches(scenario):
    for number in range(60):
        scenario.create_message(scenario.travel, f"宿の候補その{number}")
    source_message = scenario.create_message(scenario.study, "じゃあ最初ので")
    line = create_diary_line("相談の末、宿は朝食付きの柳水荘に決めた", source_messages=[source_message])
    assert {line, source_message} <= set(run_recall("宿はどうなった?", budget=300).items)


def test_replaced_memory_is_labeled_outdated_unless_query_is_about_its_lifespan(scenario, set_time):
    set_time("2027-01-02 10:00")
    message = scenario.create_message(scenario.travel, "Make the hotel two nights")
    old_memory = create_memory(
        "The hotel is two nights", evidence=[Evidence(message=message, quote="two nights", day=message.day)]
    )
    set_time("2027-01-20 10:00")
    new_memory = replace_memory(old_memory, "The hotel is three nights")

    result = run_recall("How many nights is the hotel?")
    assert get_hit_items(result)[0] == new_memory
    assert "(outdated) (current version: k2) The hotel is two" in result.context
    assert "(outdated) (current version: k2) Make the hotel" in result.context

    for past_result in (
        run_recall("How many nights was the hotel on 10 January?"),
        run_recall("hotel nights", query_time="2027-01-10"),
    ):
        assert get_hit_items(past_result)[0] == old_memory
        assert "(outdated)" not in past_result.context
        assert "(not yet in force) The hotel is three" in past_result.context


def test_memory_is_labeled_ended_after_its_last_day(scenario, set_time):
    create_memory("The gym is closed", applies_until=dt.date(2027, 1, 5))
    assert "(ended)" not in run_recall("gym", query_time="2027-01-05 23:59").context
    assert "(ended) The gym" in run_recall("gym", query_time="2027-01-06 00:00").context


@pytest.mark.parametrize(
    "query", ["金曜に行く旅行の宿は何泊だった?", "先週決めた宿、今は何泊?", "6月の旅行の宿は何泊?"]
)
def test_replaced_memory_stays_outdated_when_query_date_is_incidental(set_time, query):
    set_time("2027-01-06 10:00")
    old_memory = create_memory("旅行の宿は2泊")
    set_time("2027-01-12 10:00")
    new_memory = replace_memory(old_memory, "旅行の宿は3泊")
    result = run_recall(query, query_time="2027-01-13")
    assert get_hit_items(result)[0] == new_memory
    assert "(outdated) (current version: k2) 旅行の宿は2泊" in result.context


def test_message_is_labeled_partly_ended_when_one_of_its_memories_ends(scenario, set_time):
    set_time("2027-01-06 10:00")
    message = scenario.create_message(scenario.dm, "そばアレルギーがある。今週は通知しないで")
    for sentence, end_date in zip(message.text.split("。"), (None, dt.date(2027, 1, 10)), strict=True):
        evidence = Evidence(message=message, quote=sentence, day=message.day)
        create_memory(sentence, applies_until=end_date, evidence=[evidence])
    create_diary_line("そばアレルギーだと話した", source_messages=[message])
    context = run_recall("アレルギーは?", query_time="2027-01-12").context
    assert "- そばアレルギーだと" in context
    assert "owner: (partly ended) (ended part: k2) そば" in context


def test_diary_line_is_labeled_source_changed_when_message_is_edited(scenario):
    source_messages = [
        scenario.create_message(scenario.dm, "宿は2泊"),
        scenario.create_message(scenario.dm, "朝食付きで"),
    ]
    create_diary_line("宿は2泊・朝食付き", source_messages=source_messages)
    edit_message(source_messages[0].key, "宿は3泊")
    assert "(source changed) 宿は2泊" in run_recall("宿").context
