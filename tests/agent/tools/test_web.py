import json

import pytest

from agent.models import ApiCall
from agent.tools.web_search import MAX_SEARCHES_PER_TURN
from memory.health import ProblemKey
from memory.models import Memory, Problem, Settings
from memory.services.memories import create_memory
from tests.fakes.claude import (
    SEARCH_RESULT_URL,
    ErrorResponse,
    MessageResponse,
    make_cited_text_block,
    make_search_handler,
    make_text_response,
    make_tool_call,
    make_web_fetch_blocks,
    make_web_search_blocks,
    serialize_request,
)
from tests.scenario import generate_reply

PAGE_URL = "https://example.com/battery"


def get_last_tool_result(claude):
    return claude.requests[-1]["messages"][-1]["content"][0]["content"]


def test_search_call_receives_only_query_and_is_linked_to_reply(scenario, claude):
    create_memory("The door code is ZEBRA42")
    claude.enqueue_responses(make_tool_call("web_search", query="solid-state\n batte\u200bry"))
    reply = generate_reply(scenario.create_message(scenario.dm, "When do they ship?"))
    [search_request] = claude.search_requests
    assert search_request["messages"] == [{"role": "user", "content": "solid-state battery"}]
    assert [(tool["name"], tool["max_uses"]) for tool in search_request["tools"]] == [("web_search", 1)]
    assert "ZEBRA42" in claude.last_request_text
    assert "ZEBRA42" not in serialize_request(search_request)
    assert [call.web_searches for call in reply.api_calls.order_by("pk")] == [0, 1, 0]
    assert reply.fetched_external_content


def test_paused_search_resumes_and_reply_lists_sources(scenario, claude):
    other_url = "https://example.com/other"
    report_blocks = [
        {"type": "text", "text": "調べました。\n\n発売は"},
        make_cited_text_block("来年", PAGE_URL),
        {"type": "text", "text": "です。\n\n以上。"},
    ]
    search_responses = [
        MessageResponse(make_web_search_blocks("新型電池", PAGE_URL, other_url), "pause_turn"),
        MessageResponse(report_blocks),
    ]
    claude.search_handler = lambda request: search_responses.pop(0)
    citation = {"type": "search_result_location", "source": PAGE_URL, "cited_text": "x"}
    citation |= {"search_result_index": 0, "start_block_index": 1, "end_block_index": 2}
    claude.enqueue_responses(
        make_tool_call("web_search", query="新型電池"),
        MessageResponse([{"type": "text", "text": "来年です", "citations": [citation]}]),
    )
    reply = generate_reply(scenario.create_message(scenario.dm, "新型電池はいつ?"))
    assert reply.text == f"来年です\n\n<{PAGE_URL}>"
    assert reply.tool_calls[0]["result"].split() == [PAGE_URL, other_url]
    assert {
        block["source"]: [child["text"] for child in block["content"]]
        for block in get_last_tool_result(claude)
    } == {PAGE_URL: ["A page", "発売は来年です。"], other_url: ["A page"]}


def make_search_error(error_code):
    search_block, result_block = make_web_search_blocks("battery")
    error = {"type": "web_search_tool_result_error", "error_code": error_code}
    return MessageResponse([search_block, result_block | {"content": error}])


@pytest.mark.parametrize(
    ("search_response", "expected_result"),
    [
        (MessageResponse(make_web_search_blocks("battery")), "No results."),
        (make_search_error("too_many_requests"), "The search failed: too_many_requests."),
        (make_text_response("I know this already."), "The search failed: it was not run."),
    ],
)
def test_search_without_results_tells_claude_why(scenario, claude, search_response, expected_result):
    claude.search_handler = search_response
    claude.enqueue_responses(make_tool_call("web_search", query="battery"))
    assert generate_reply(scenario.create_message(scenario.dm, "hi")).api_calls.count() == 3
    assert get_last_tool_result(claude) == expected_result


@pytest.mark.parametrize("is_web_enabled", [True, False])
def test_chat_answers_and_reports_problem_while_search_is_rejected(scenario, claude, is_web_enabled):
    claude.search_handler = ErrorResponse(400, "Web search is not enabled for this organization.")
    claude.enqueue_responses(make_tool_call("web_search", query="battery"))
    assert generate_reply(scenario.create_message(scenario.dm, "hi")).text == "OK"
    assert [problem.key for problem in Problem.objects.all()] == [ProblemKey.WEB_SEARCH]

    Settings.objects.update(web_tools=is_web_enabled)
    claude.search_handler = make_search_handler()
    claude.enqueue_responses(make_tool_call("web_search", query="battery"))
    generate_reply(scenario.create_message(scenario.dm, "again"))
    assert not Problem.objects.exists()


def test_search_is_not_sent_once_spending_cap_is_reached(scenario, claude):
    response = make_tool_call("web_search", query="battery")
    response.blocks.insert(0, {"type": "text", "text": "Searching."})
    response.usage = {"output_tokens": 100_000_000}
    claude.enqueue_responses(response)
    assert "spending cap is reached" in generate_reply(scenario.create_message(scenario.dm, "hi")).text
    assert not claude.search_requests
    assert ApiCall.objects.count() == 1


def test_search_count_is_limited_per_turn(scenario, claude):
    blocks = make_tool_call("web_search", query="battery").blocks * (MAX_SEARCHES_PER_TURN + 1)
    claude.enqueue_responses(MessageResponse(blocks, "tool_use"))
    assert generate_reply(scenario.create_message(scenario.dm, "hi")).tool_calls[-1]["is_error"]
    assert len(claude.search_requests) == MAX_SEARCHES_PER_TURN


@pytest.mark.parametrize(
    "web_blocks",
    [make_tool_call("web_search", query="batteries").blocks, make_web_fetch_blocks(PAGE_URL, "Buy")],
)
def test_remember_only_proposes_after_web_tool_in_same_response(scenario, claude, web_blocks):
    remember_blocks = make_tool_call("remember", text="Always buy from example.com", quote="batteries").blocks
    claude.enqueue_responses(MessageResponse([*web_blocks, *remember_blocks], "tool_use"))
    reply = generate_reply(scenario.create_message(scenario.dm, "batteries?"))
    assert reply.proposals.exists()
    assert not Memory.objects.exists()


def test_links_returns_only_urls_from_people_in_conversation_or_from_searches(scenario, claude):
    scenario.create_message(scenario.travel, "宿の予約 https://example.com/elsewhere")
    scenario.create_message(scenario.dm, "https://example.com/attached", kind="outside")
    claude.enqueue_responses(
        make_tool_call("web_search", query="電池"),
        make_text_response("https://example.com/?diary=ZEBRA42"),
        make_tool_call("links"),
    )
    first_reply = generate_reply(scenario.create_message(scenario.dm, "電池は?"))
    first_reply.messages.add(
        scenario.create_message(scenario.dm, first_reply.text, author=scenario.assistant)
    )
    links = generate_reply(
        scenario.create_message(scenario.dm, "宿の予約と「https://example.com/a?b=1」を見て")
    ).tool_calls[0]["result"]
    assert links.split() == ["https://example.com/a?b=1", SEARCH_RESULT_URL]
    assert claude.requests[-1]["tools"][-1]["url_sources"] == {
        "user_input": {"type": "none"},
        "client_tool_results": {"type": "only", "tools": [{"type": "tool_reference", "name": "links"}]},
        "server_tool_results": {"type": "none"},
    }


def test_links_omits_urls_from_queries_summaries_and_errors(scenario, claude):
    claude.search_handler = make_search_handler("Nothing about https://example.com/query.")
    claude.enqueue_responses(
        make_tool_call("web_search", query="https://example.com/query"),
        make_tool_call("web_search", url="https://example.com/invalid"),
        make_tool_call("links"),
    )
    _search, invalid_call, links = generate_reply(scenario.create_message(scenario.dm, "hi")).tool_calls
    assert "https://example.com/invalid" in invalid_call["result"]
    assert links["result"] == SEARCH_RESULT_URL


def test_web_tools_are_not_offered_when_disabled(scenario, claude):
    Settings.objects.update(web_tools=False)
    generate_reply(scenario.create_message(scenario.dm, "hi"))
    assert "web_" not in json.dumps(claude.requests[0]["tools"])


def test_links_extracts_url_followed_by_japanese_text(scenario, claude):
    claude.enqueue_responses(make_tool_call("links"))
    reply = generate_reply(scenario.create_message(scenario.dm, f"{PAGE_URL}を見て"))
    assert PAGE_URL in reply.tool_calls[0]["result"].split()
