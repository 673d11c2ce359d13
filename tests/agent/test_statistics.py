import datetime as dt

from agent.models import Reply
from agent.statistics import format_day_statistics, format_reply_statistics
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory

MONDAY = dt.date(2027, 1, 4)


def test_day_statistics_join_reply_parts_and_exclude_routine_messages(scenario, set_time):
    set_time("2027-01-05 10:00")
    routine_message = scenario.create_message(
        scenario.dm, "朝" * 1900, author=scenario.assistant, sent_at="2027-01-04 07:00"
    )
    Reply.objects.create(conversation=scenario.dm).messages.add(routine_message)
    for hour, part_lengths in [(10, [20]), (11, [100]), (12, [2000, 500])]:
        scenario.create_message(scenario.dm, "問" * 10, sent_at=f"2027-01-04 {hour}:00")
        for length in part_lengths:
            scenario.create_message(
                scenario.dm, "答" * length, author=scenario.assistant, sent_at=f"2027-01-04 {hour}:01"
            )
    assert format_day_statistics(MONDAY) == (
        "\n## Figures\n\n- Replies: 3\n- Median length: 100 characters\n- Over 600 characters: 33%\n"
        "- Length relative to your messages: 10.0 times\n"
    )
    assert format_day_statistics(MONDAY + dt.timedelta(days=1)) == ""


def test_reply_statistics_count_repeated_feedback_up_to_each_day(scenario, set_time):
    set_time("2027-01-09 10:00")
    messages = [
        scenario.create_message(scenario.dm, "もっと短く", sent_at=f"2027-01-0{day} 10:00")
        for day in (4, 6, 7)
    ]
    create_memory("返事は短く", evidence=[build_evidence(message, "短く") for message in messages])
    lines = [format_reply_statistics(dt.date(2027, 1, day)) for day in (4, 5, 6, 7)]
    assert lines == [[], [], *([f"You have now said this {count} times: 返事は短く"] for count in (2, 3))]
