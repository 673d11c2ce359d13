from unittest.mock import AsyncMock

import pytest

from agent.models import Reply
from memory.forgetting import build_deletion_plan, build_preview, execute, forget_targets
from memory.models import DreamingCandidate, Memory, Message
from memory.services.memories import create_memory
from memory.storage.backups import create_backup
from tests.fakes.claude import MessageResponse, make_text_response, make_tool_call
from tests.scenario import generate_reply

SECRET_TEXT = "The safe's code is ZEBRA42"


@pytest.fixture
def previews():
    return []


@pytest.fixture
def request_forget(scenario, claude, previews):
    """Return a function that has Claude call `forget` between the blocks `before` and `after`."""

    def request_forget(*refs, question=None, button=True, before=(), after=()):
        async def approve_deletion(preview):
            previews.append(preview)
            return button

        blocks = make_tool_call("forget", ids=refs, quote="forget that").blocks
        claude.enqueue_responses(MessageResponse([*before, *blocks, *after], "tool_use"))
        question = question or scenario.create_message(scenario.dm, "Please forget that")
        return generate_reply(question, approve_deletion=approve_deletion)

    return request_forget


def test_forget_executes_previewed_plan_and_ends_turn(scenario, claude, request_forget, previews):
    memory = create_memory(SECRET_TEXT)
    message = scenario.create_message(scenario.dm, SECRET_TEXT)
    # Only the part before the related rows, which will include the request.
    expected_preview = str(build_preview(build_deletion_plan(memory))).partition("\nRecords")[0]
    reply = request_forget(memory.ref)
    [preview] = previews
    assert preview.startswith(f"Forget all this?\n{expected_preview}\n")
    assert not Memory.objects.exists()
    assert not Message.objects.filter(pk=message.pk).exists()
    assert reply.text == "Forgotten."
    assert len(claude.requests) == 1


@pytest.mark.parametrize("button", [False, None])
def test_forget_deletes_nothing_without_approval(request_forget, button):
    reply = request_forget(create_memory(SECRET_TEXT).ref, button=button)
    assert "did not approve" in reply.tool_calls[0]["result"]
    assert Memory.objects.exists()


@pytest.mark.parametrize(
    ("conversation_name", "author_name", "text", "expected_error"),
    [
        ("family", "owner", "forget that", "ask in private"),
        ("family", "partner", "forget that", "Only the owner"),
        ("dm", "owner", "hello", "Only the owner"),
    ],
)
def test_forget_shows_no_preview_unless_owner_asks_in_private(
    scenario, request_forget, previews, conversation_name, author_name, text, expected_error
):
    target = scenario.create_message(scenario.family, SECRET_TEXT)
    question = scenario.create_message(
        getattr(scenario, conversation_name), text, author=getattr(scenario, author_name)
    )
    assert expected_error in request_forget(target.ref, question=question).tool_calls[0]["result"]
    assert not previews


def test_forget_deletes_nothing_if_one_id_is_unknown(request_forget, previews):
    reply = request_forget(create_memory(SECRET_TEXT).ref, "m999")
    assert "Nothing has the id m999" in reply.tool_calls[0]["result"]
    assert not previews


def test_turn_stores_no_copy_of_forgotten_text(scenario, request_forget):
    memory = create_memory(SECRET_TEXT)
    question = scenario.create_message(scenario.dm, "ZEBRA42: forget that")
    reply = request_forget(
        memory.ref,
        question.ref,
        question=question,
        before=make_text_response("I will erase ZEBRA42.").blocks,
        after=make_tool_call("remember", text="Code: ZEBRA42", quote="ZEBRA42").blocks,
    )
    assert reply.text.startswith("Forgotten.\n\nI withdrew the rest of my answer")
    for model in (Reply, Message, Memory, DreamingCandidate):
        assert "ZEBRA42" not in str(list(model.objects.values()))


def test_confirmation_lists_remaining_files_even_if_path_has_forgotten_text(
    request_forget, monkeypatch, tmp_path
):
    forget_targets("nightly")
    backup_path = tmp_path / "nightly.sqlite3"
    monkeypatch.setattr(execute, "find_backups_containing", lambda plan, paths: [backup_path])
    reply = request_forget(create_memory(SECRET_TEXT).ref)
    assert reply.text == f"Forgotten. These files still hold it:\n{backup_path}"


@pytest.mark.parametrize("is_approved", [False, True])
def test_forget_scrubs_backups_only_after_second_approval(scenario, claude, tmp_path, is_approved):
    memory = create_memory(SECRET_TEXT)
    create_backup(backup_path := tmp_path / "saved.sqlite3")
    claude.enqueue_responses(make_tool_call("forget", ids=[memory.ref], quote="forget that"))

    reply = generate_reply(
        scenario.create_message(scenario.dm, "Please forget that"),
        approve_deletion=AsyncMock(return_value=True),
        approve=AsyncMock(return_value=is_approved),
    )

    assert ("Backups rewritten: 1." in reply.text) == is_approved
    assert (SECRET_TEXT.encode() in backup_path.read_bytes()) != is_approved


def test_confirmation_reports_other_call_that_failed(request_forget):
    reply = request_forget(create_memory(SECRET_TEXT).ref, after=make_tool_call("remember").blocks)
    assert reply.text == "Forgotten.\n\n(This attempt did not succeed: remember.)"
