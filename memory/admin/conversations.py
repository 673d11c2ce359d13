"""Admin pages for people, conversations, messages and audiences."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from memory.admin.base import BaseAdmin, ReadOnlyAdmin, forget_selected
from memory.forms import ConversationForm, PersonForm
from memory.models import Audience, Conversation, Message, Person
from memory.queries.audience import get_untrusted_readers


@admin.register(Person)
class PersonAdmin(BaseAdmin[Person]):
    form = PersonForm
    list_display = ["name", "role", "key"]
    list_editable = ["role"]
    list_filter = ["role"]
    search_fields = ["name", "key"]
    readonly_fields = ["name", "key"]
    fields = ["role", "confirmed", *readonly_fields]
    ordering = ["name"]


@admin.register(Conversation)
class ConversationAdmin(BaseAdmin[Conversation]):
    form = ConversationForm
    list_display = ["__str__", "kind", "reply_mode", "off_record", "extended_audience"]
    list_editable = ["reply_mode", "off_record"]
    list_filter = ["kind", "reply_mode", "off_record"]
    list_select_related = ["extended_audience"]
    list_per_page = 25
    search_fields = ["name", "key"]
    readonly_fields = ["name", "kind", "key", "format_untrusted_readers"]
    fields = [*readonly_fields, "reply_mode", "off_record", "extended_audience", "confirmed"]
    actions = [forget_selected]

    @admin.display(description=_("other readers"))
    def format_untrusted_readers(self, conversation: Conversation) -> str:
        if conversation.reader_ids is None:
            return str(_("Unknown, so it gets only its own messages."))
        return ", ".join(map(str, get_untrusted_readers(conversation))) or "-"


@admin.register(Message)
class MessageAdmin(ReadOnlyAdmin[Message]):
    list_display = ["__str__", "author", "conversation", "sent_at", "diary_status"]
    list_filter = ["diary_status", "kind", "sent_at"]
    search_fields = ["text"]
    ordering = ["-sent_at"]
    list_select_related = ()
    fields = ["text", "author", "conversation", "sent_at", "edited_at", "kind", "diary_status"]
    actions = [forget_selected]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Message]:
        # Not `select_related`: SQLite would also compute the join for every row that OFFSET skips.
        return super().get_queryset(request).prefetch_related("author", "conversation")


@admin.register(Audience)
class AudienceAdmin(ReadOnlyAdmin[Audience]):
    list_display = ["__str__", "key"]
    fields = ["name", "key"]
    search_fields = ["name"]
