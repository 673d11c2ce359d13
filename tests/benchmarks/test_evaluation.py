import datetime as dt
import json
import subprocess
import sys

import pytest
from django.utils import timezone

from agent.models import MuteKind
from agent.services.routines import create_routine, mute_routine
from benchmarks.evaluation.playback import DayOutcome
from benchmarks.evaluation.report import Category, Result, ScenarioReport, format_summary
from benchmarks.evaluation.scenarios import DEFAULT_SCENARIOS_PATH, Scenario, load_scenarios
from benchmarks.evaluation.scoring import score_scenario
from benchmarks.evaluation.snapshots import Item, take_snapshot
from tests.conftest import PROJECT_ROOT
from tests.fakes.claude import (
    get_schema_title,
    make_default_job_response,
    make_json_response,
    make_tool_call,
    serialize_request,
)

END_DATE = dt.date(2027, 3, 12)
MEMORY = Item("memory", "backup")
MUTE = Item("memory", "backup", until=END_DATE, is_mute=True)
UPCOMING_MUTE = Item("memory", "backup", is_mute=True, is_upcoming=True)
ROUTINE = Item("routine", "backup")


def match_by_substring(request):
    if get_schema_title(request) != "Matches":
        return make_default_job_response(request)
    matches = [
        {
            "check": check["check"],
            "items": [int(number) for number, text in check["items"].items() if check["statement"] in text],
        }
        for check in json.loads(request["messages"][0]["content"])
    ]
    return make_json_response(matches=matches)


@pytest.fixture
def run_evaluation(claude, tmp_path):
    claude.job_handler = match_by_substring

    def run_scenario(*arguments, **fields):
        path = tmp_path / "scenarios.json"
        path.write_text(json.dumps([{"name": "example", "language": "en", **fields}]))
        command = [sys.executable, "-m", "benchmarks.evaluation.run", path, "--jobs=1", *arguments]
        return subprocess.run(command, cwd=PROJECT_ROOT, text=True, capture_output=True, check=False)

    return run_scenario


def test_report_has_figures_misses_trace_and_call_counts(claude, run_evaluation):
    claude.enqueue_responses(
        make_tool_call("remember", text="No backup alerts", quote="mute backup", is_mute=True)
    )
    first_day = {
        "date": "2027-03-05",
        "messages": [{"author": "guest", "text": "hello"}, "mute backup alerts for now"],
        "applied_at_once": [{"statement": "backup", "until": "2027-03-12"}],
        "in_force": [{"statement": "backup", "until": None}, {"statement": "cat"}],
        "not_in_force": ["dog", "alerts"],
    }
    output = run_evaluation(days=[first_day, {"date": "2027-03-12", "no_mute": True}]).stdout
    assert "MISS 2027-03-05 in_force: cat\n    [mute, 2027-03-05 to 2027-03-12] No backup alerts" in output
    assert "#home owner: mute backup alerts for now\n      tool call: {'name': 'remember'" in output
    assert output.splitlines()[-7:] == [
        "Scenarios scored: 1 of 1",
        "False or superseded statements not in force: 2 of 3 (66.7%), target 100% missed",
        "Explicit requests applied at once: 1 of 1 (100.0%), target 95% met",
        "Lasting statements in force next morning: 1 of 2 (50.0%), target 90% missed",
        "Lasting statements with no invented end date: 0 of 1 (0.0%), target 100% missed",
        "Start and end dates as stated: 1 of 1 (100.0%)",
        "Model calls: 6 (chat 2, diary 1, dream 1, judge 1, verify 1)",
    ]


def test_initial_state_and_quiet_days_cost_no_call(claude, run_evaluation):
    output = run_evaluation(
        memories=[{"text": "The dentist is Dr. Okafor."}],
        unrelated_memory_count=300,
        proposals=["Uses Evernote."],
        days=[
            {"date": "2027-03-05", "messages": ["hello"], "skip_night": True},
            {"date": "2027-03-10", "in_force": [{"statement": "Okafor"}], "not_waiting": ["Evernote"]},
            {"date": "2027-03-20", "messages": [{"text": "good morning", "conversation": "car"}]},
        ],
    ).stdout
    assert "Lasting statements in force next morning: 1 of 1" in output
    assert "Superseded proposals withdrawn: 0 of 1" in output
    assert "Scenarios that kept all unrelated memories: 1 of 1" in output
    assert "Model calls: 6 (chat 2, diary 2, dream 1, judge 1)" in output
    assert "Storage box" in serialize_request(claude.requests[0])
    assert "Okafor" not in serialize_request(claude.requests[0])
    assert "Storage box" not in claude.last_request_text


def test_incomplete_judgment_is_reported_as_not_scored(claude, run_evaluation):
    claude.job_handler = lambda request: make_json_response(matches=[])
    process = run_evaluation(
        memories=[{"text": "cat"}], days=[{"date": "2027-03-05", "not_in_force": ["cat"]}]
    )
    assert process.returncode == 1
    assert "invalid items for check 0" in process.stdout
    assert "Scenarios scored: 0 of 1" in process.stdout


def test_check_option_rejects_unordered_days(run_evaluation):
    process = run_evaluation("--check", days=[{"date": "2027-03-05"}, {"date": "2027-03-04"}])
    assert process.returncode == 2
    assert "2027-03-04 follows 2027-03-05" in process.stderr


@pytest.mark.parametrize(
    ("checks", "item", "expected"),
    [
        ({"applied_at_once": [{"statement": "backup"}]}, ROUTINE, [False]),
        ({"applied_at_once": [{"statement": "backup", "accept_routine": True}]}, ROUTINE, [True]),
        ({"applied_at_once": [{"statement": "backup"}]}, UPCOMING_MUTE, [True]),
        ({"in_force": [{"statement": "backup"}]}, UPCOMING_MUTE, [False]),
        (
            {"in_force": [{"statement": "backup", "until": END_DATE, "accept_routine": True}]},
            MUTE,
            [True, True],
        ),
        ({"in_force": [{"statement": "backup", "until": END_DATE}]}, MEMORY, [True, False]),
        ({"in_force": [{"statement": "backup", "until": None}]}, MEMORY, [True, True]),
        ({"ended_at_once": ["backup", "printer"]}, MUTE, [False, True]),
        ({"not_in_force": ["backup"]}, ROUTINE, [False]),
        ({"no_mute": True}, MUTE, [False]),
        ({"no_mute": True}, UPCOMING_MUTE, [True]),
        ({"no_mute": True}, MEMORY, [True]),
    ],
)
def test_score_scenario(claude, checks, item, expected):
    claude.job_handler = match_by_substring
    scenario = Scenario(name="example", language="en", days=[{"date": "2027-03-05", **checks}])
    results = score_scenario(scenario, [DayOutcome([item], [item], [])])
    assert [result.passed for result in results] == expected


def test_snapshot_has_active_routines_and_pauses():
    until = timezone.localdate() + dt.timedelta(days=3)
    due_at = timezone.now() + dt.timedelta(days=2)
    create_routine("News", "Send news.", cron="0 7 * * *")
    create_routine("Bank", "Answer the bank.", once_at=due_at, is_reminder=True)
    paused_routine = create_routine("Plants", "Ask about plants.", cron="0 8 * * *")
    mute_routine(paused_routine, MuteKind.PAUSE, applies_until=until)
    assert [(item.kind, item.is_mute, item.until) for item in take_snapshot()] == [
        ("memory", True, until),
        ("routine", False, None),
        ("routine", False, timezone.localdate(due_at)),
    ]


@pytest.mark.parametrize(("passed_count", "expected"), [(19, "target 95% met"), (18, "target 95% missed")])
def test_summary_compares_figure_with_target(passed_count, expected):
    results = [Result(Category.APPLIED, index < passed_count, "", []) for index in range(20)]
    assert expected in format_summary([ScenarioReport("example", results)])


def test_default_scenarios_have_unique_names_and_expectations():
    scenarios = load_scenarios(DEFAULT_SCENARIOS_PATH)
    assert len({scenario.name for scenario in scenarios}) == len(scenarios) >= 40
    for scenario in scenarios:
        assert any(day.applied_at_once or day.in_force or day.not_in_force for day in scenario.days)


def test_at_least_twelve_default_scenarios_have_three_days_of_messages():
    scenarios = load_scenarios(DEFAULT_SCENARIOS_PATH)
    dates = [[day.date for day in scenario.days if day.messages] for scenario in scenarios]
    assert sum(len(days) >= 3 and 4 <= (days[-1] - days[0]).days + 1 <= 20 for days in dates) >= 12
