"""The URLs of the pages that show a row."""

from django.urls import reverse

from agent.models import Reply
from memory.models import Conversation, DiaryEntry, DiaryLine, Dream, Memory, Message

URL_NAME_BY_MODEL = {
    Conversation: "conversation",
    Dream: "dream",
    Memory: "admin:memory_memory_change",
    Reply: "reply-details",
}


def get_detail_url(instance: object) -> str:
    """Return the URL of the page that shows `instance` in context, or "" if its model has no such page."""
    match instance:
        case Message():
            return reverse(
                "conversation",
                args=[instance.conversation_id],
                query={"at": instance.pk},
                fragment=instance.ref,
            )
        case DiaryLine():
            return reverse("diary-day", args=[instance.day], fragment=instance.ref)
        case DiaryEntry():
            return reverse("diary-day", args=[instance.day])
        case Conversation() | Dream() | Memory() | Reply():
            return reverse(URL_NAME_BY_MODEL[type(instance)], args=[instance.pk])
    return ""
