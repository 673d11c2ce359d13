"""The page that previews and confirms forgetting one message, diary line or memory."""

from urllib.parse import urlsplit

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import Resolver404, ResolverMatch, resolve, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _

from agent.models import Reply
from memory.forgetting import execute_plan
from memory.forgetting.forms import DeletionForm
from memory.forgetting.result_message import add_deletion_message
from memory.lineage import lineage
from memory.models import DiaryLine, Message
from memory.queries.audience import Item
from memory.utils.errors import ApplicationError
from opoo.web.links import get_detail_url


def forget_item(request: HttpRequest, ref: str) -> HttpResponse:
    """Preview forgetting the item with `ref`. Delete only on a POST that confirms the current preview."""
    item = lineage.find_row(ref)
    if not isinstance(item, Item):
        raise ApplicationError(_("That no longer exists."))
    origin_url = _get_origin_url(request)
    form = DeletionForm(request.POST)
    plan = form.build_plan(item)
    if form.is_confirmation_of(plan):
        # Read before the deletion, which can remove the line's `DiaryEntry`.
        item_url = get_detail_url(item)
        add_deletion_message(request, execute_plan(plan))
        is_origin_usable = origin_url and _is_page_usable(resolve(urlsplit(origin_url).path), item)
        return HttpResponseRedirect(origin_url if is_origin_usable else _get_fallback_url(item, item_url))
    context = {
        "item": item,
        "is_message": isinstance(item, Message),
        "origin_url": origin_url,
        "cancel_url": origin_url or get_detail_url(item),
    }
    return render(request, "web/forget.html", context | form.get_preview_context(plan))


def _get_origin_url(request: HttpRequest) -> str:
    """Return the URL of the page that linked here, or "" if it is unknown or is not another page of this site."""
    url = request.POST.get("origin_url", request.headers.get("Referer", ""))
    if not url_has_allowed_host_and_scheme(url, allowed_hosts={request.get_host()}):
        return ""
    try:
        return "" if resolve(urlsplit(url).path).func is forget_item else url
    except Resolver404:
        return ""


def _is_page_usable(page: ResolverMatch, deleted_item: Item) -> bool:
    """Return False if the row that `page` shows is deleted, or if `deleted_item` may be its pagination anchor."""
    if page.url_name == "reply-details":
        return Reply.objects.filter(pk=page.kwargs["pk"]).exists()
    if (model_admin := getattr(page.func, "model_admin", None)) and "object_id" in page.kwargs:
        object_id = page.kwargs["object_id"]
        return bool(object_id.isdecimal() and model_admin.model.objects.filter(pk=object_id).exists())
    return not (page.url_name == "conversation" and isinstance(deleted_item, Message))


def _get_fallback_url(deleted_item: Item, item_url: str) -> str:
    """Return the URL of the page that listed `deleted_item`. A transcript opens at the preceding message."""
    if isinstance(deleted_item, Message):
        messages = Message.objects.filter(conversation=deleted_item.conversation_id).chronological()
        neighbor = messages.before(deleted_item).last() or messages.first()
        return get_detail_url(neighbor) if neighbor else item_url
    return item_url if isinstance(deleted_item, DiaryLine) else reverse("admin:memory_memory_changelist")
