import json

import pytest

from agent.models import Reply
from memory.models import Audience, Memory, Message
from memory.services.memories import create_memory
from memory.services.memory_history import get_last_change
from opoo.web.consumers import chat
from opoo.web.message_store import MAX_QUESTION_LENGTH
from tests.fakes.claude import ErrorResponse, MessageResponse, make_text_response, make_tool_call
from tests.polling import wait_until
from tests.web.helpers import open_socket


@pytest.fixture
def socket(server_url, owner_client):
    with open_socket(server_url, "/ws/chat/", owner_client) as chat_socket:
        yield chat_socket


def send_question(socket, text):
    socket.send(json.dumps({"text": text}))
    events = []
    while not events or events[-1]["event"] not in ("done", "error"):
        events.append(json.loads(socket.recv(30)))
    return events


def test_chat_streams_and_stores_reply_that_uses_private_recall(socket, claude, scenario):
    scenario.create_message(scenario.dm, "The hotel is the Seagull.")
    claude.enqueue_responses(make_text_response("**The Seagull.** " + "More. " * 100, delta_delay=0.1))
    html_updates = [
        event["html"] for event in send_question(socket, "Which hotel?") if event["event"] == "text"
    ]
    assert len(html_updates) > 1
    assert html_updates[0].startswith("<p><strong>The Seagull.</strong>")
    assert "The hotel is the Seagull." in claude.last_request_text
    assert Reply.objects.get().messages.get().author == scenario.assistant


def test_chat_sends_error_and_keeps_question_when_api_call_fails(socket, claude):
    claude.enqueue_responses(ErrorResponse(401))
    assert send_question(socket, "Hello?")[-1] == {"event": "error", "text": "Claude refused the API key."}
    assert Message.objects.get().text == "Hello?"


@pytest.mark.parametrize("text", [" ", "x" * (MAX_QUESTION_LENGTH + 1)], ids=["blank", "too_long"])
def test_chat_rejects_blank_or_oversized_question(socket, text):
    assert [event["event"] for event in send_question(socket, text)] == ["error"]
    assert not Message.objects.exists()


def test_chat_ignores_unexpected_frames(socket, claude):
    for frame in ("[]", '{"text": 5}', '{"allow": true}'):
        socket.send(frame)
    assert send_question(socket, "Hello")[-1] == {"event": "done"}


def test_chat_finishes_reply_after_client_disconnects(socket, claude):
    claude.enqueue_responses(make_text_response("Slow. " * 100, delta_delay=0.1))
    socket.send('{"text": "Hello"}')
    socket.recv(30)
    socket.close()
    wait_until(lambda: not chat._reply_tasks, timeout=30)
    assert Message.objects.last().text.startswith("Slow.")


def test_chat_page_offers_undo_only_when_last_reply_changed_memory(socket, owner_client, claude):
    instruction = "Remember that I keep bees."
    for is_new in (True, False):
        claude.enqueue_responses(
            make_tool_call("remember", text="Keeps bees.", quote=instruction), make_text_response("Noted.")
        )
        send_question(socket, instruction)
        assert ("/undo/" in owner_client.get_html("/chat/")) == is_new


def test_reset_chat_history_clears_chat_page_and_keeps_transcript(socket, owner_client, claude):
    send_question(socket, "An old topic")
    owner_client.post_htmx("/chat/afresh/")
    assert "An old topic" not in owner_client.get_html("/chat/")
    assert "An old topic" in owner_client.get_html(
        f"/conversations/{Message.objects.first().conversation_id}/"
    )


def test_receipt_shares_sensitive_memory_and_offers_undo(socket, owner_client, claude, scenario):
    claude.enqueue_responses(
        make_tool_call(
            "remember", text="No soba", quote="no soba", matters_to_others=True, sensitivity="health"
        )
    )
    send_question(socket, "Remember: no soba")
    memory = Memory.objects.get()
    share_url = f"/chat/memories/{memory.pk}/share/"
    html = owner_client.get_html("/chat/")
    assert f'{share_url}" name="confirmed"' in html
    assert "This is tagged as sensitive" in html
    assert owner_client.post_htmx(share_url).status_code == 422

    owner_client.post_htmx(share_url, confirmed="true")
    assert Memory.objects.get().audience == Audience.get_everyone()
    undo_url = f"/memories/changes/{get_last_change(memory).pk}/undo/"
    html = owner_client.get_html("/chat/")
    assert "It now applies everywhere." in html
    assert undo_url in html
    assert share_url not in html

    owner_client.post_htmx(undo_url)
    assert Memory.objects.get().audience == memory.audience


def test_forget_tool_streams_all_text_before_preview_and_stores_only_confirmation(socket, claude):
    memory = create_memory("The code is ZX-81")
    tool_blocks = make_tool_call("forget", ids=[memory.ref], quote="forget it").blocks
    text_blocks = make_text_response("Wait. " * 100 + "ZX-81").blocks
    claude.enqueue_responses(MessageResponse([*text_blocks, *tool_blocks], "tool_use"))
    socket.send('{"text": "forget it"}')
    events = []
    while not events or events[-1]["event"] != "approve":
        events.append(json.loads(socket.recv(30)))
    assert "ZX-81" in events[-2]["html"]
    assert "ZX-81" in events[-1]["text"]

    socket.send('{"allow": true}')
    assert json.loads(socket.recv(30)) == {"event": "done"}
    assert not Memory.objects.exists()
    assert Message.objects.last().text.startswith("Forgotten.")
    assert not Message.objects.filter(text__contains="ZX-81").exists()
