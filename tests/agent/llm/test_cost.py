from decimal import Decimal

import pytest
from django.contrib.auth.models import User
from django.test import Client

from agent.diary.pipeline import write_diaries
from agent.llm import cost
from agent.llm.errors import ClaudeError
from agent.models import ApiCall, OutboxMessage
from memory.models import Problem, Settings
from tests.fakes.claude import make_text_response
from tests.scenario import generate_reply, parse_local_time

ZERO_USAGE = dict.fromkeys(cost.USAGE_FIELDS, 0)


def create_api_call(dollars, created_at="2027-01-04 09:00", **fields):
    fields = ZERO_USAGE | {"purpose": "chat", "model": "claude-sonnet-5-6"} | fields
    return ApiCall.objects.create(cost=dollars, created_at=parse_local_time(created_at), **fields)


def test_call_cost_includes_cache_tokens_and_web_searches(scenario, claude):
    usage = {
        "input_tokens": 1000,
        "output_tokens": 500,
        "cache_creation_input_tokens": 2000,
        "cache_read_input_tokens": 10_000,
        "server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 1},
    }
    claude.enqueue_responses(make_text_response("Hello", usage=usage))
    expected = sum(map(Decimal, ["0.002", "0.005", "0.005", "0.001", "0.02"]))
    assert generate_reply(scenario.create_message(scenario.dm, "hi")).api_calls.get().cost == expected


def test_call_is_recorded_when_stream_fails(scenario, claude):
    claude.enqueue_responses(make_text_response("Half", error_event="overloaded_error"))
    with pytest.raises(ClaudeError):
        generate_reply(scenario.create_message(scenario.dm, "hi"))
    assert ApiCall.objects.get().cost > 0


def test_cap_stops_background_jobs_then_chat_and_notifies_once_for_each(scenario, claude, set_time):
    set_time("2027-01-04 10:00")
    create_api_call(46)
    message = scenario.create_message(scenario.dm, "hi")
    with pytest.raises(ClaudeError, match="cap is near"):
        write_diaries([message.day])
    assert not claude.requests
    assert generate_reply(message).text == "OK"
    create_api_call(4)
    for _ in range(2):
        with pytest.raises(ClaudeError, match="cap is reached"):
            generate_reply(message)
    assert OutboxMessage.objects.count() == 2
    assert "2027-02-01" in Problem.objects.get().fix
    set_time("2027-02-01 00:01")
    assert generate_reply(message).text == "OK"
    assert not Problem.objects.exists()


def test_unpriced_claude_model_has_unknown_cost_but_counts_toward_cap(scenario, claude):
    Settings.objects.update(chat_model="claude-opus-4-8")
    claude.enqueue_responses(make_text_response("Long", usage={"output_tokens": 1_000_000}))
    assert generate_reply(scenario.create_message(scenario.dm, "hi")).api_calls.get().cost is None
    assert str(cost.get_monthly_cost()) == "This month: unknown of a cap of $50.00"
    with pytest.raises(ClaudeError, match="cap"):
        generate_reply(scenario.create_message(scenario.dm, "hi"))


def test_local_model_is_not_counted_or_blocked_by_cap(set_time):
    set_time("2027-01-04 10:00")
    create_api_call(None, model="smollm", output_tokens=10**9)
    assert cost.get_monthly_cost().estimated_cost == 0
    create_api_call(60)
    cost.check_spending_cap("diary", "smollm")


def test_local_model_gets_no_web_tools_and_gets_output_schema_in_prompt(scenario, claude):
    Settings.objects.update(chat_model="local", background_model="local")
    message = scenario.create_message(scenario.dm, "hi")
    generate_reply(message)
    assert all("input_schema" in tool for tool in claude.requests[0]["tools"])
    write_diaries([message.day])
    assert '"title": "Bullets"' in claude.requests[1]["system"]


def test_ledger_sums_by_local_day_and_purpose(set_time):
    set_time("2027-01-05 10:00")
    create_api_call(1, "2027-01-04 00:30", cache_read_tokens=1500)
    create_api_call(2, "2027-01-04 23:30", cache_read_tokens=1500)
    create_api_call(None, "2027-01-04 22:00", purpose="diary")
    create_api_call(4, "2027-01-05 00:30")
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("owner"))
    response = client.get("/admin/agent/apicall/")
    rows = [
        (day, str(purpose), cache_read_tokens, amount)
        for day, purpose, *_, cache_read_tokens, _, amount in response.context_data["ledger"]
    ]
    assert rows == [
        ("2027-01-05", "Chat", "0", "$4.00"),
        ("2027-01-04", "Chat", "3,000", "$3.00"),
        ("2027-01-04", "Diary", "0", "unknown"),
    ]
    assert "$7.00 + unknown of a cap of $50.00" in response.text
