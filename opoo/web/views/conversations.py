"""The conversation list, transcripts, and the details of a reply."""

import json

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import F, OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from agent.models import Reply
from memory.models import Conversation, Message, Person
from memory.queries.audience import get_untrusted_readers
from memory.services.conversations import update_conversation
from memory.utils.text import collapse_whitespace
from opoo.web.forms.editing import ConversationSettingsForm
from opoo.web.queries import get_message_page
from opoo.web.shortcuts import HtmxHttpRequest, redirect_back, validate_form

CONVERSATIONS_PER_PAGE = 40
MAX_READERS = 30
RECALL_PREFIX_LENGTH = 60


def list_conversations(request: HttpRequest) -> HttpResponse:
    newest_messages = Message.objects.filter(conversation=OuterRef("pk")).order_by("-sent_at")
    conversations = (
        Conversation.objects.annotate(last_message_at=Subquery(newest_messages.values("sent_at")[:1]))
        .select_related("parent")
        .order_by(F("last_message_at").desc(nulls_last=True), "pk")
    )
    page = Paginator(conversations, CONVERSATIONS_PER_PAGE).get_page(request.GET.get("page"))
    untrusted_names = dict(Person.objects.exclude(role__in=Person.TRUSTED_ROLES).values_list("pk", "name"))
    rows = [
        (conversation, [untrusted_names[pk] for pk in conversation.reader_ids or () if pk in untrusted_names])
        for conversation in page
    ]
    return render(request, "web/conversations.html", {"page": page, "rows": rows})


def show_conversation(request: HttpRequest, pk: int) -> HttpResponse:
    conversation = get_object_or_404(
        Conversation.objects.select_related("parent", "extended_audience"), pk=pk
    )
    untrusted_readers = get_untrusted_readers(conversation).order_by("name")
    context = {
        "conversation": conversation,
        "page": get_message_page(conversation, request.GET),
        "untrusted_readers": untrusted_readers[:MAX_READERS],
        "omitted_reader_count": max(0, untrusted_readers.count() - MAX_READERS),
        "reply_modes": Conversation.ReplyMode.choices,
    }
    return render(request, "web/conversation.html", context)


@require_POST
def configure_conversation(request: HtmxHttpRequest, pk: int) -> HttpResponse:
    conversation = get_object_or_404(Conversation, pk=pk)
    update_conversation(conversation, **validate_form(ConversationSettingsForm(request.POST)))
    messages.success(request, _("Saved."))
    return redirect_back(request)


def show_message_text(request: HttpRequest, pk: int) -> HttpResponse:
    """Return the full text of a message, which a transcript may truncate."""
    return HttpResponse(get_object_or_404(Message, pk=pk).text, content_type="text/plain; charset=utf-8")


def show_reply_details(request: HttpRequest, pk: int) -> HttpResponse:
    """Show what Claude was given for a reply, and the tools that it called."""
    replies = Reply.objects.select_related("conversation", "question__author", "question__conversation")
    if not (reply := replies.filter(pk=pk).first()):
        # Not a 404: an action can delete the reply while this page is open, or in the browser's history.
        messages.info(request, _("The record of that answer is gone."))
        return redirect("conversations")
    context_messages = list(
        Message.objects.filter(shown_for=reply).exclude(pk=reply.question_id or 0).chronological()
    )
    recalled_messages = [message for message in context_messages if _is_recalled(message, reply)]
    context = {
        "reply": reply,
        # Forgetting one message of a reply removes the others too.
        "answer": reply.messages.first(),
        "memories": reply.shown_memories.order_by("-pinned", "-pk"),
        "recalled_lines": reply.shown_lines.select_related("entry"),
        "recalled_messages": recalled_messages,
        "history": [message for message in context_messages if message not in recalled_messages],
        "tool_calls": [
            tool_call | {"input": json.dumps(tool_call.get("input"), ensure_ascii=False, indent=2)}
            for tool_call in reply.tool_calls
        ],
        "api_calls": reply.api_calls.all(),
    }
    return render(request, "web/reply_details.html", context)


def _is_recalled(message: Message, reply: Reply) -> bool:
    """Infer whether `message` came from recall rather than from the history, which `reply` does not record."""
    if message.conversation_id != reply.conversation_id:
        return True
    prefix = collapse_whitespace(message.text)[:RECALL_PREFIX_LENGTH]
    return prefix in collapse_whitespace(reply.recall_context)
