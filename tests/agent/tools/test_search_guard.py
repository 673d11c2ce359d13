from unittest.mock import AsyncMock

import pytest
from asgiref.sync import sync_to_async
from django.contrib.admin.models import LogEntry
from django.utils import timezone

from agent.chat.request_builder import HISTORY_STEP_SIZE
from agent.models import AllowedSearchTerm, Reply
from agent.services.search_terms import allow_search_term
from agent.turn import Decision
from memory.forgetting import forget_targets
from memory.models import Memory
from memory.services.memories import create_memory
from tests.agent.mailbox import Mailbox
from tests.fakes.claude import (
    MessageResponse,
    make_search_handler,
    make_text_response,
    make_tool_call,
    make_web_fetch_blocks,
)
from tests.scenario import generate_reply


@pytest.fixture
def get_questioned_terms(scenario, claude):
    """`get_questioned_terms(query)` has Claude search, and returns the terms that the owner is asked about."""

    def get_questioned_terms(query, question="look it up", decision=Decision.DENY, conversation=None):
        approve_search = AsyncMock(return_value=decision)
        claude.enqueue_responses(make_tool_call("web_search", query=query))
        message = scenario.create_message(conversation or scenario.dm, question)
        generate_reply(message, approve_search=approve_search)
        if not approve_search.called:
            assert claude.search_requests[-1]["messages"][0]["content"] == query
            return ""
        query_line, terms_line = approve_search.call_args.args[0].splitlines()
        assert query_line.endswith(query)
        return terms_line.removeprefix("Terms from private records: ")

    return get_questioned_terms


def store_answer(scenario, question):
    reply = generate_reply(scenario.create_message(scenario.dm, question))
    reply.messages.add(scenario.create_message(scenario.dm, reply.text, author=scenario.assistant))


@pytest.mark.parametrize(
    ("memory_text", "question", "query", "expected_terms"),
    [
        ("Takes sertraline daily", "side effects?", "sertraline side effects", "sertraline"),
        ("Takes sertraline daily", "Is Sertraline safe?", "sertraline safety", ""),
        ("Has migraines", "help", "ＭＩＧＲＡＩＮＥ remedies", "MIGRAINE"),
        ("Goes to Sakura Clinic", "hours?", "Sakura Clinic opening hours", "Sakura Clinic"),
        ("Goes to Sakura Clinic", "hours?", "sakuraclinic", "sakuraclinic"),
        ("The best news of the week is that it is new", "hi", "what is the best new laptop this week", ""),
        ("Phone: 090-1234-5678", "who is it?", "09012345678 caller", "09012345678"),
        ("Phone: 09012345678", "who is it?", "090-1234-5678 caller", "090-1234-5678"),
        ("Earns 82,000", "tax?", "tax on 82000", "82000"),
        ("Mail: hanako@example.com", "try example.com", "hanako@example.com leak", "hanako@example.com"),
        ("The code is ZX-81", "hi", "zx81 manual", "zx81"),
        ("糖尿病で通院している", "夕飯のレシピを調べて", "糖尿病 夕飯 レシピ おすすめ", "糖尿病"),
        ("糖尿病で通院している", "糖尿病のレシピは?", "糖尿病 レシピ", ""),
        ("ねこを飼っている", "調べて", "猫の保険", "猫"),
        ("住所は目黒区青葉台3丁目", "ランチを調べて", "青葉台3丁目のランチ", "青葉台3丁目"),
        ("今日の天気の情報が最新", "調べて", "今日 天気 最新 情報", ""),
    ],
)
def test_only_terms_from_memories_need_approval(
    get_questioned_terms, memory_text, question, query, expected_terms
):
    create_memory(memory_text)
    assert get_questioned_terms(query, question) == expected_terms


def test_current_year_needs_no_approval(get_questioned_terms):
    year = timezone.localdate().year
    create_memory(f"Born in 1984, moved in {year}")
    assert get_questioned_terms(f"films {year} 1984") == "1984"


@pytest.mark.parametrize("conversation_name", ["travel", "dm"])
def test_recalled_term_needs_approval_even_from_same_conversation(
    scenario, get_questioned_terms, conversation_name
):
    scenario.create_message(
        getattr(scenario, conversation_name), "My dentist is Kowalski", sent_at="2026-01-05 10:00"
    )
    for number in range(2 * HISTORY_STEP_SIZE):
        scenario.create_message(scenario.dm, f"filler {number}")
    assert get_questioned_terms("Kowalski dentist", "reviews of my dentist") == "Kowalski"


def test_memory_search_result_needs_approval(scenario, claude, get_questioned_terms):
    scenario.create_message(scenario.travel, "My dentist is Kowalski")
    claude.enqueue_responses(make_tool_call("memory_search", query="dentist"))
    assert get_questioned_terms("Kowalski") == "Kowalski"


def test_pending_proposal_needs_approval(scenario, claude, get_questioned_terms):
    claude.verification_handler = make_text_response("invalid")
    claude.enqueue_responses(make_tool_call("remember", text="Has insomnia", quote="I cannot sleep"))
    assert generate_reply(scenario.create_message(scenario.travel, "I cannot sleep")).proposals.exists()
    assert get_questioned_terms("insomnia") == "insomnia"


def test_mcp_result_needs_approval(claude, get_questioned_terms, tmp_path):
    Mailbox(tmp_path, "Parcel JP998877 is late")
    claude.enqueue_responses(make_tool_call("mail__inbox"))
    assert get_questioned_terms("tracking JP998877") == "JP998877"


def test_earlier_answer_does_not_launder_mcp_result(scenario, claude, get_questioned_terms, tmp_path):
    Mailbox(tmp_path, "Parcel JP998877 is late")
    claude.enqueue_responses(
        make_tool_call("mail__inbox"), make_text_response("JP998877, probably by Yamato.")
    )
    store_answer(scenario, "any mail?")
    assert get_questioned_terms("Yamato tracking JP998877") == "JP998877"
    Reply.objects.update(tool_calls=[])
    assert get_questioned_terms("Yamato tracking JP998877") == "Yamato, JP998877"


def test_earlier_answer_does_not_launder_recalled_term(scenario, claude, get_questioned_terms):
    scenario.create_message(scenario.travel, "My dentist is Kowalski")
    claude.enqueue_responses(
        make_tool_call("memory_search", query="dentist"), make_text_response("Kowalski. Floss!")
    )
    store_answer(scenario, "who was it?")
    assert get_questioned_terms("Kowalski floss") == "Kowalski"


def test_answer_without_recorded_sources_is_private(scenario, get_questioned_terms):
    scenario.create_message(scenario.dm, "It is Kowalski.", author=scenario.assistant)
    assert get_questioned_terms("Kowalski") == "Kowalski"


@pytest.mark.parametrize(
    "web_response",
    [
        make_tool_call("web_search", query="antidepressants"),
        MessageResponse(make_web_fetch_blocks("https://example.com/", "Sertraline is common."), "pause_turn"),
    ],
)
def test_term_in_web_result_needs_no_approval(claude, get_questioned_terms, web_response):
    create_memory("Takes sertraline")
    claude.search_handler = make_search_handler("Sertraline is common.")
    claude.enqueue_responses(web_response)
    assert get_questioned_terms("sertraline dose") == ""


@pytest.mark.parametrize(
    ("decision", "search_count", "next_terms"),
    [
        (Decision.ALLOW, 1, "sertraline"),
        (Decision.ALWAYS_ALLOW, 1, ""),
        (Decision.DENY, 0, "sertraline"),
        (None, 0, "sertraline"),
    ],
)
def test_decision_controls_this_search_and_the_next(
    claude, get_questioned_terms, decision, search_count, next_terms
):
    create_memory("Takes sertraline")
    assert get_questioned_terms("sertraline dose", decision=decision) == "sertraline"
    assert len(claude.search_requests) == search_count
    assert get_questioned_terms("sertraline and coffee") == next_terms


def test_allowed_address_does_not_allow_its_parts(get_questioned_terms):
    create_memory("Mail: hanako@example.com")
    allow_search_term("hanako@example.com")
    assert get_questioned_terms("hanako@example.com or Hanako") == "Hanako"


def test_search_is_refused_without_question_in_guest_turn(scenario, claude):
    scenario.create_message(scenario.family, "My dentist is Kowalski", sent_at="2026-01-05 10:00")
    scenario.family.history_starts_at = timezone.now()
    approve_search = AsyncMock(return_value=Decision.ALLOW)
    claude.enqueue_responses(make_tool_call("web_search", query="Kowalski dentist"))
    message = scenario.create_message(scenario.family, "reviews of that dentist", author=scenario.partner)
    result = generate_reply(message, approve_search=approve_search).tool_calls[0]["result"]
    assert "allow them: Kowalski. Leave them out" in result
    assert not approve_search.called
    assert not claude.search_requests


@pytest.mark.parametrize("target_text", ["Sakura", "Sakura Clinic", None])
def test_forgetting_text_or_source_deletes_allowed_term(get_questioned_terms, target_text):
    memory = create_memory("Goes to Sakura Clinic")
    allow_search_term("Tokyo")
    assert get_questioned_terms("Sakura Clinic", "my clinic?", Decision.ALWAYS_ALLOW) == "Sakura"
    assert AllowedSearchTerm.objects.count() == 2
    forget_targets(target_text or memory)
    assert [term.text for term in AllowedSearchTerm.objects.all()] == ["Tokyo"]


def test_term_is_not_stored_when_source_is_deleted_during_question(scenario, claude):
    memory = create_memory("Takes sertraline")

    async def approve_search(description):
        await sync_to_async(forget_targets)(memory)
        return Decision.ALWAYS_ALLOW

    claude.enqueue_responses(make_tool_call("web_search", query="sertraline"))
    reply = generate_reply(scenario.create_message(scenario.dm, "hi"), approve_search=approve_search)
    assert "allowed only this once" in reply.text
    assert not AllowedSearchTerm.objects.exists()


def test_admin_lists_and_deletes_allowed_term(admin_client):
    allow_search_term("sertraline", [create_memory("Takes sertraline")])
    url = "/admin/agent/allowedsearchterm/"
    assert "sertraline" in admin_client.get(url).text
    admin_client.post(f"{url}{AllowedSearchTerm.objects.get().pk}/delete/", {"post": "yes"})
    assert not AllowedSearchTerm.objects.exists()
    assert not LogEntry.objects.exists()
    assert Memory.objects.exists()
