import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory.recall import SearchFilters
from tests.memory.recall.conftest import run_recall


@pytest.mark.parametrize(
    "text",
    ["おはよう!", "ありがとうございます", "了解です", "thanks!", "How are you?", "👍", "草", "まじか", ""],
)
def test_recall_returns_nothing_for_small_talk(scenario, text):
    scenario.create_message(scenario.dm, f"{text} 宿は2泊")
    assert run_recall(text, recent=["宿は2泊"]).context == ""


def test_recall_finds_small_talk_when_search_is_explicit(scenario):
    message = scenario.create_message(scenario.dm, "ありがとう")
    assert run_recall("ありがとう", filters=SearchFilters()).items == [message]


@pytest.mark.parametrize(
    "request_text",
    [
        "昨日のまとめお願い",
        "昨日の会話を要約して",
        "昨日何した",
        "Recap yesterday",
        "議題をまとめてください!",
        "議題が知りたいです",
    ],
)
def test_recall_does_not_treat_request_as_small_talk_or_remark(scenario, request_text):
    for number in range(30):
        scenario.create_message(
            scenario.study,
            f"議題その{number}は予算と人員配置を検討すること",
            sent_at=f"2027-01-04 10:{number:02}",
        )
    assert len(run_recall(request_text, query_time="2027-01-05").context) > 500


def test_recall_limits_budget_for_remark(scenario):
    for day in range(1, 29):
        scenario.create_message(
            scenario.dm, f"外は暑い。気温は{day}度を超えたそうだ", sent_at=f"2026-07-{day:02}"
        )
    assert 0 < len(run_recall("暑いね").context) <= 500
    assert 0 < len(run_recall("暑いー").context) <= 500
    assert len(run_recall("暑い日は?").context) > 500


def test_recall_uses_recent_turns_for_follow_up(scenario):
    vacuum_message = scenario.create_message(scenario.family, "掃除機は32,800円だった")
    scenario.create_message(scenario.travel, "宿は68,000円だった")
    assert run_recall("それ、いくらだった?", recent=["掃除機の調子がいい", "よかったです"]).items == [
        vacuum_message
    ]


def test_recall_ignores_recent_turns_for_new_subject(scenario):
    scenario.create_message(scenario.family, "掃除機は32,800円だった")
    hotel_message = scenario.create_message(scenario.travel, "京都の宿は朝食付き")
    assert run_recall("京都の宿に朝食はある?", recent=["掃除機の調子がいい"]).items == [hotel_message]


def test_recall_accepts_any_query_text(scenario):
    scenario.create_message(scenario.dm, "宿は2泊")

    @given(
        st.text(st.characters())
        | st.sampled_from(['" OR * NEAR(', "宿" * 100_000, "\ud800", "999年前", "1" * 9000])
    )
    def assert_within_budget(query):
        assert len(run_recall(query, recent=[query[::-1]], budget=100).context) <= 100

    assert_within_budget()
