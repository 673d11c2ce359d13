import pytest
from django.utils import timezone

from memory.models import Audience, Memory
from memory.queries.audience import get_conversation_scope
from memory.queries.review import get_waiting_candidates
from memory.services.candidates import propose_candidate
from memory.services.memories import create_memory
from tests.fakes.claude import make_tool_call, make_verification_handler
from tests.scenario import generate_reply


@pytest.fixture
def call_tool(scenario, claude):
    """Return a function that has Claude call a tool in reply to a message, and returns the tool result."""

    def call_in_reply(name, conversation=scenario.dm, author=None, button=None, **arguments):
        async def approve(description):
            return button

        claude.enqueue_responses(make_tool_call(name, quote="お願い", **arguments))
        message = scenario.create_message(conversation, "それでお願い", author=author)
        return generate_reply(message, approve=approve).tool_calls[0]["result"]

    return call_in_reply


def test_list_waiting_shows_only_items_in_scope(scenario, call_tool):
    candidate = propose_candidate("宿は2泊")
    create_memory("朝は緑茶", review_on=timezone.localdate())
    result = call_tool("list_waiting")
    assert candidate.ref in result
    assert "朝は緑茶" in result
    assert call_tool("list_waiting", scenario.family) == "Nothing is waiting."


@pytest.mark.parametrize(("action", "expected"), [("approve", "promoted"), ("reject", "rejected")])
def test_decide_proposal_applies_verified_request_without_button(call_tool, action, expected):
    candidate = propose_candidate("宿は2泊")
    call_tool("decide_proposal", id=candidate.ref, action=action)
    candidate.refresh_from_db()
    assert candidate.status == expected


@pytest.mark.parametrize("cause", ["not_verified", "guest_text"])
def test_decide_proposal_needs_button_when_request_is_in_doubt(scenario, claude, call_tool, cause):
    candidate = propose_candidate("宿は2泊", audience=Audience.get_everyone())
    if cause == "guest_text":
        scenario.create_message(scenario.family, "承認して", author=scenario.partner)
    else:
        claude.verification_handler = make_verification_handler("not_stated")
    arguments = {"id": candidate.ref, "action": "approve"}
    assert "did not approve" in call_tool("decide_proposal", scenario.family, button=False, **arguments)
    assert not Memory.objects.exists()
    assert "宿は2泊" in call_tool("decide_proposal", scenario.family, button=True, **arguments)


def test_decide_proposal_refuses_guest(scenario, call_tool):
    candidate = propose_candidate("宿は2泊", audience=Audience.get_everyone())
    result = call_tool(
        "decide_proposal", scenario.family, scenario.partner, True, id=candidate.ref, action="approve"
    )
    assert "Only the owner" in result
    assert list(get_waiting_candidates()) == [candidate]


def test_decide_proposal_does_not_change_memory_outside_scope(scenario, call_tool):
    private_memory = create_memory("ZEBRA42")
    candidate = propose_candidate(
        "宿は2泊", audience=Audience.get_everyone(), replaces=private_memory, expires_target=True
    )
    assert "only in private" in call_tool(
        "decide_proposal", scenario.family, id=candidate.ref, action="approve"
    )
    assert list(Memory.objects.in_force()) == [private_memory]


def test_manage_memory_pins_and_unpins(call_tool):
    memory = create_memory("朝は緑茶")
    for action, expected in (("pin", True), ("unpin", False)):
        call_tool("manage_memory", id=memory.ref, action=action)
        assert Memory.objects.get().pinned == expected


@pytest.mark.parametrize("button", [False, True])
def test_manage_memory_shares_only_after_button(scenario, call_tool, button):
    memory = create_memory("娘はそばアレルギー", sensitivity="health")
    call_tool("manage_memory", button=button, id=memory.ref, action="share")
    assert get_conversation_scope(scenario.family).allows(Memory.objects.get()) == button
