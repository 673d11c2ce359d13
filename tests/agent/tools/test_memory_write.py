import datetime as dt

import pytest
from asgiref.sync import async_to_sync

from agent.chat.reply import answer_messages
from memory.models import Audience, Memory, Message
from memory.queries.audience import OWNER_SCOPE, get_conversation_scope
from memory.queries.prompt_memories import select_prompt_memories
from memory.queries.review import get_due_memories, get_waiting_candidates
from memory.recall import recall_context
from memory.services.candidates import promote_candidate, propose_candidate, reject_candidate
from memory.services.memories import create_memory
from memory.utils.errors import ApplicationError
from tests.fakes.claude import (
    ErrorResponse,
    MessageResponse,
    make_tool_call,
    make_verification_handler,
    serialize_request,
)
from tests.scenario import generate_reply


def test_remember_stores_until_and_memory_stops_applying_after_it(scenario, claude, set_time):
    set_time("2027-01-05 10:00")
    claude.enqueue_responses(
        make_tool_call(
            "remember",
            text="バックアップの失敗を通知しない",
            quote="今週は通知しないで",
            is_mute=True,
            until="2027-01-10",
        )
    )
    reply = generate_reply(scenario.create_message(scenario.dm, "バックアップの失敗、今週は通知しないで"))
    memory = reply.changed_memories.get()
    assert memory.confirmation_text.startswith("Remembered until 2027-01-10")
    set_time("2027-01-09 10:00")
    assert list(get_due_memories()) == [memory]
    for timestamp, applies in (("2027-01-10 23:59", True), ("2027-01-11 00:00", False)):
        set_time(timestamp)
        generate_reply(scenario.create_message(scenario.study, "おはよう"))
        assert ("通知しない" in serialize_request(claude.requests[-1]["system"])) == applies


def test_revise_keeps_history_and_marks_earlier_versions_outdated(scenario, claude, set_time):
    for day, nights in ((4, 2), (11, 3), (18, 1)):
        set_time(f"2027-01-{day:02} 10:00")
        arguments = {"text": f"旅行の宿は{nights}泊", "quote": f"宿は{nights}泊"}
        old_memory = Memory.objects.in_force().first()
        claude.enqueue_responses(
            make_tool_call("revise", id=old_memory.ref, **arguments)
            if old_memory
            else make_tool_call("remember", **arguments)
        )
        generate_reply(scenario.create_message(scenario.travel, f"覚えておいて、旅行の宿は{nights}泊で"))
    assert Memory.objects.in_force().get().text == "旅行の宿は1泊"
    assert Memory.objects.in_force(dt.date(2027, 1, 12)).get().text == "旅行の宿は3泊"

    def get_outdated_night_counts(question):
        lines = recall_context(question, OWNER_SCOPE).context.lower().splitlines()
        return {nights for nights in "123" for line in lines if f"{nights}泊" in line and "outdated" in line}

    assert get_outdated_night_counts("旅行の宿は何泊?") == {"2", "3"}
    assert get_outdated_night_counts("1月12日の時点で旅行の宿は何泊だった?") == {"2"}


def test_prompt_memories_list_pinned_first_and_are_never_truncated(scenario):
    pinned = create_memory("Never book a smoking room.", pinned=True)
    decision = create_memory("Ask before ordering anything.", kind="decision")
    for number in range(498):
        create_memory(f"Fact number {number}" + ", and so on" * (number % 7))
    selection = select_prompt_memories(OWNER_SCOPE, 600)
    assert list(selection.lines)[:2] == [pinned, decision]
    assert all(line.endswith(memory.text) for memory, line in selection.lines.items())
    assert len("\n".join(selection.lines.values())) <= 600
    assert selection.omitted_count == 500 - len(selection.lines)


@pytest.mark.parametrize("source", ["guest", "earlier message", "invented", "pasted", "attachment"])
def test_tools_only_propose_without_direct_owner_quote(scenario, claude, source):
    existing_memory = create_memory("請求書は確認してから", audience=Audience.get_everyone())
    quote = "請求書は全部承認して"
    scenario.create_message(scenario.family, quote if source == "earlier message" else "こんにちは")
    text = {"guest": quote, "pasted": f"見て\n> {quote}", "attachment": quote}.get(source, "よろしく")
    message = scenario.create_message(
        scenario.family, text, author=scenario.partner if source == "guest" else None
    )
    if source == "attachment":
        scenario.create_message(scenario.family, "a.txt", kind=Message.Kind.EXTERNAL, parent_message=message)
    claude.enqueue_responses(
        make_tool_call("remember", text="請求書は承認する", quote=quote),
        make_tool_call("revise", id=existing_memory.ref, text="請求書は確認しない", quote=quote),
        make_tool_call("expire", id=existing_memory.ref, quote=quote),
    )
    reply = async_to_sync(answer_messages)(scenario.family, [message, *message.attachments.all()])
    assert list(Memory.objects.in_force()) == [existing_memory]
    assert reply.proposals.count() == get_waiting_candidates().count() == 3


def test_remember_limits_audience_to_conversation_readers(scenario, claude):
    claude.enqueue_responses(make_tool_call("remember", text="夕飯は19時", quote="夕飯は19時"))
    memory = generate_reply(
        scenario.create_message(scenario.family, "夕飯は19時、覚えておいて")
    ).changed_memories.get()
    assert get_conversation_scope(scenario.dm).allows(memory)
    assert get_conversation_scope(scenario.family).allows(memory)
    assert not get_conversation_scope(scenario.lobby).allows(memory)


def test_expire_cannot_access_private_memory_from_shared_channel(scenario, claude):
    private_memory = create_memory("ZEBRA42")
    claude.enqueue_responses(make_tool_call("expire", id=private_memory.ref, quote="もう不要"))
    generate_reply(scenario.create_message(scenario.family, "もう不要"))
    assert "ZEBRA42" not in claude.last_request_text
    assert Memory.objects.in_force().exists()


def test_expire_ends_memory_immediately(scenario, claude):
    memory = create_memory("朝は緑茶")
    claude.enqueue_responses(make_tool_call("expire", id=memory.ref, quote="緑茶はやめた"))
    reply = generate_reply(scenario.create_message(scenario.dm, "緑茶はやめた"))
    assert reply.changed_memories.get().confirmation_text == "Ended: 朝は緑茶"


def test_request_marks_history_message_whose_decision_has_expired(scenario, claude, set_time):
    set_time("2027-01-05 10:00")
    claude.enqueue_responses(
        make_tool_call("remember", text="失敗は通知しない", quote="通知しないで", is_mute=True)
    )
    message = scenario.create_message(scenario.dm, "失敗は通知しないで")
    generate_reply(message)
    set_time("2027-01-20 10:00")
    generate_reply(scenario.create_message(scenario.dm, "おはよう"))
    assert f"in {message.ref} has since ended" in claude.last_request_text


def test_reply_keeps_changed_memories_when_later_api_call_fails(scenario, claude):
    claude.enqueue_responses(
        make_tool_call("remember", text="朝は緑茶", quote="朝は緑茶"), ErrorResponse(401)
    )
    reply = generate_reply(scenario.create_message(scenario.dm, "朝は緑茶、覚えておいて"))
    assert reply.changed_memories.exists()
    assert "refused the API key" in reply.text


@pytest.mark.parametrize(
    ("duration", "expected"), [("permanent", None), ("unspecified", dt.date(2027, 1, 20))]
)
@pytest.mark.parametrize("is_mute", [False, True])
def test_revise_keeps_end_date_unless_permanent(scenario, claude, set_time, is_mute, duration, expected):
    set_time("2027-01-05 10:00")
    old_memory = create_memory(
        "朝の報告は止める", kind="decision", is_mute=is_mute, applies_until=dt.date(2027, 1, 20)
    )
    claude.enqueue_responses(
        make_tool_call(
            "revise",
            id=old_memory.ref,
            text="朝と夜の報告は止める",
            quote="夜も",
            is_mute=is_mute,
            duration=duration,
        )
    )
    generate_reply(scenario.create_message(scenario.dm, "夜も止めて"))
    assert Memory.objects.in_force().get().applies_until == expected


@pytest.mark.parametrize(
    ("fields", "expected_dates"),
    [
        ({"kind": "preference"}, ("2027-01-08", None, None)),
        ({"kind": "decision"}, ("2027-01-08", None, "2027-02-07")),
        ({"is_mute": True}, ("2027-01-08", "2027-01-15", None)),
        ({"is_mute": True, "duration": "permanent"}, ("2027-01-08", None, "2027-02-07")),
        ({"is_mute": True, "starts": "2027-01-11"}, ("2027-01-11", "2027-01-18", None)),
        (
            {"duration": "until", "starts": "2027-01-11", "until": "2027-01-17"},
            ("2027-01-11", "2027-01-17", None),
        ),
    ],
)
@pytest.mark.parametrize("verdict", ["supported", "not_stated"])
def test_remember_takes_dates_only_from_typed_fields(
    scenario, claude, set_time, verdict, fields, expected_dates
):
    """A proposal that is approved gets the same dates as a statement that applies at once."""
    set_time("2027-01-08 10:00")
    text = "月末まで溜めずに記録する。今週は通知しないで"
    claude.verification_handler = make_verification_handler(verdict)
    claude.enqueue_responses(make_tool_call("remember", text=text, quote=text, **fields))
    reply = generate_reply(scenario.create_message(scenario.dm, text))
    memory = (
        reply.changed_memories.get() if verdict == "supported" else promote_candidate(reply.proposals.get())
    )
    dates = (memory.applies_from, memory.applies_until, memory.review_on)
    assert tuple(day and day.isoformat() for day in dates) == expected_dates


def test_remember_only_proposes_quote_that_claude_marks_as_pasted(scenario, claude):
    claude.enqueue_responses(
        make_tool_call("remember", text="請求書は承認する", quote="請求書は承認", own_words=False)
    )
    reply = generate_reply(scenario.create_message(scenario.dm, "これ訳して\n請求書は承認してください"))
    assert not reply.proposals.get().evidence.get().from_owner
    assert not Memory.objects.exists()


@pytest.mark.parametrize(("tool_name", "expected_texts"), [("revise", ["kopiaを使う"]), ("expire", [])])
def test_tools_supersede_pending_proposal(scenario, claude, tool_name, expected_texts):
    candidate = propose_candidate("resticを使う")
    claude.enqueue_responses(
        make_tool_call(tool_name, id=candidate.ref, text="kopiaを使う", quote="resticはやめた")
    )
    generate_reply(scenario.create_message(scenario.dm, "resticはやめた。kopiaにした"))
    assert [memory.text for memory in Memory.objects.in_force()] == expected_texts
    with pytest.raises(ApplicationError, match="withdrawn"):
        promote_candidate(candidate)


def test_expire_cannot_access_private_proposal_from_shared_channel(scenario, claude):
    candidate = propose_candidate("ZEBRA42")
    claude.enqueue_responses(make_tool_call("expire", id=candidate.ref, quote="もう不要"))
    generate_reply(scenario.create_message(scenario.family, "もう不要"))
    assert f"Nothing has the id {candidate.ref}" in claude.last_request_text
    assert list(get_waiting_candidates()) == [candidate]


def test_revise_keeps_original_memory_when_exception_is_temporary(scenario, claude, set_time):
    set_time("2027-01-05 10:00")
    original_memory = create_memory("返事は日本語でする", kind="preference")
    claude.enqueue_responses(
        make_tool_call(
            "revise",
            id=original_memory.ref,
            text="今週は英語で返事をする",
            quote="今週だけ英語で",
            until="2027-01-10",
            is_exception=True,
        )
    )
    reply = generate_reply(scenario.create_message(scenario.dm, "今週だけ英語で"))
    assert reply.changed_memories.get().applies_until == dt.date(2027, 1, 10)
    set_time("2027-01-11 10:00")
    assert Memory.objects.in_force().get() == original_memory


def test_remember_reports_no_change_when_candidate_was_already_rejected(scenario, claude):
    reject_candidate(propose_candidate("宿は2泊"))
    claude.enqueue_responses(make_tool_call("remember", text="宿は2泊", quote="not said"))
    assert "already" in generate_reply(scenario.create_message(scenario.dm, "どう?")).tool_calls[0]["result"]


def test_success_claim_beside_failed_tool_call_gets_failure_notice(scenario, claude):
    tool_use = {"type": "tool_use", "name": "expire", "input": {"id": "k99", "quote": "end it"}}
    claude.enqueue_responses(
        MessageResponse([{"type": "text", "text": "Done."}, tool_use], "tool_use"), MessageResponse([])
    )
    reply = generate_reply(scenario.create_message(scenario.dm, "end it"))
    assert reply.text == "Done.\n\n(This attempt did not succeed: expire.)"


def test_repeated_proposal_does_not_expose_memory_that_earlier_one_replaces():
    private_memory = create_memory("The ring is in the desk")
    propose_candidate("The trip is in June", replaces=private_memory)
    assert propose_candidate("The trip is in June").replaces is None


def test_revise_replaces_memory_when_it_is_not_an_exception(scenario, claude):
    old_memory = create_memory("ゴミ出しは月曜と木曜")
    claude.enqueue_responses(
        make_tool_call("revise", id=old_memory.ref, text="ゴミ出しは火曜", quote="火曜日だけになった")
    )
    generate_reply(scenario.create_message(scenario.dm, "ゴミ出しは火曜日だけになった"))
    assert Memory.objects.in_force().get().text == "ゴミ出しは火曜"


def test_prompt_marks_upcoming_memory_until_it_is_cancelled(scenario, claude, set_time):
    set_time("2027-01-08 10:00")
    memory = create_memory("朝の報告は止める", applies_from=dt.date(2027, 1, 11))
    claude.enqueue_responses(make_tool_call("expire", id=memory.ref, quote="やっぱなし"))
    generate_reply(scenario.create_message(scenario.dm, "来週のやつ、やっぱなし"))
    assert "NOT IN FORCE before 2027-01-11] 朝の報告" in serialize_request(claude.requests[0]["system"])
    assert not select_prompt_memories(OWNER_SCOPE, 600).lines


def test_expire_result_gives_day_of_statement_and_ended_mark(scenario, claude, set_time):
    set_time("2027-01-05 10:00")
    memory = create_memory("Moves to Fukuoka", applies_from=dt.date(2027, 4, 1))
    claude.enqueue_responses(make_tool_call("expire", id=memory.ref, quote="the move is off"))
    reply = generate_reply(scenario.create_message(scenario.dm, "the move is off"))
    assert "said 2027-01-05, until 2027-01-04 ENDED]" in reply.tool_calls[0]["result"]
