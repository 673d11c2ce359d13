from django.contrib import admin
from django.urls import reverse

from agent.models import Reply
from memory.models import Conversation, DiaryLine, Dream, Memory

FIXED_URLS = [
    "/",
    "/diary/",
    "/review/",
    "/search/",
    "/search/?q=inn",
    "/conversations/",
    "/chat/",
    "/dreams/",
    "/insights/",
    "/setup/",
    "/import/",
    "/admin/",
    "/admin/password_change/",
]


def get_page_urls():
    """Return the URLs of the app's pages and the admin's lists. The database must have rows of every kind."""
    admin.autodiscover()
    line = DiaryLine.objects.last()
    conversation = Conversation.objects.last()
    memory = Memory.objects.last()
    return [
        *FIXED_URLS,
        f"/diary/{line.day}/",
        f"/conversations/{conversation.pk}/",
        f"/conversations/replies/{Reply.objects.last().pk}/",
        f"/search/?q=inn&view_as={conversation.pk}",
        f"/dreams/{Dream.objects.last().pk}/",
        f"/admin/memory/memory/{memory.pk}/change/",
        *(
            reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
            for model in admin.site._registry
        ),
    ]
