"""The chat page. Messages are sent through `ChatConsumer`."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_POST

from agent.models import Reply
from agent.services.receipts import Receipt, get_receipts
from memory.models import Conversation, DreamingCandidate, Memory, MemoryChange, Message
from memory.services.conversations import reset_history
from memory.services.memory_history import get_last_change
from memory.services.sharing import share_memory
from opoo.config import load_config
from opoo.web.message_store import MAX_QUESTION_LENGTH, get_chat_conversation
from opoo.web.queries import get_message_page
from opoo.web.shortcuts import HtmxHttpRequest, redirect_back


def show_chat(request: HttpRequest) -> HttpResponse:
    conversation = get_chat_conversation()
    history = _get_history(conversation, request) if conversation else []
    context: dict[str, Any] = {
        "has_api_key": bool(load_config().anthropic_api_key),
        "max_length": MAX_QUESTION_LENGTH,
        "conversation": conversation,
        "history": history,
        "receipts": [],
        "proposals": [],
    }
    if history and (reply := Reply.objects.filter(messages=history[-1]).first()):
        context["receipts"] = [
            (receipt, _get_undoable_change(receipt, reply)) for receipt in get_receipts(reply)
        ]
        context["proposals"] = reply.proposals.filter(status=DreamingCandidate.Status.WAITING)
    return render(request, "web/chat.html", context)


@require_POST
def reset_chat_history(request: HtmxHttpRequest) -> HttpResponse:
    if conversation := get_chat_conversation():
        reset_history(conversation)
    return redirect_back(request)


@require_POST
def share_from_receipt(request: HtmxHttpRequest, pk: int) -> HttpResponse:
    """Share the memory with `pk`. The form has `confirmed` if its question said that the memory is sensitive."""
    share_memory(get_object_or_404(Memory, pk=pk), confirmed="confirmed" in request.POST)
    return redirect_back(request)


def _get_history(conversation: Conversation, request: HttpRequest) -> list[Message]:
    """Return the requested page of messages, without those from before the last history reset."""
    page = get_message_page(conversation, request.GET)
    starts_at = conversation.history_starts_at
    return [message for message in page.messages if not starts_at or message.sent_at >= starts_at]


def _get_undoable_change(receipt: Receipt, reply: Reply) -> MemoryChange | None:
    """Return the last change to the receipt's memory if `reply` made it, or if it accepted the share offer.

    The last change is an older one if the owner only repeated the memory, or has already undone the change.
    """
    change = get_last_change(receipt.memory)
    if change and receipt.has_share_offer and receipt.is_shared and "audience_id" in change.before:
        return change
    if change and reply.question and reply.question.sent_at <= change.created_at <= reply.created_at:
        return change
    return None
