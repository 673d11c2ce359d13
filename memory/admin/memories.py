"""Admin pages for memories, their history and their evidence."""

import datetime as dt
from collections.abc import Callable
from typing import Any, cast

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from memory.admin.base import BaseAdmin, ReadOnlyAdmin, ReadOnlyInline, forget_selected
from memory.forms import MemoryForm
from memory.models import Evidence, Memory, MemoryChange, RecallHit, Settings
from memory.models.memories import MemoryQuerySet
from memory.queries.audience import OWNER_SCOPE
from memory.queries.prompt_memories import select_prompt_memories
from memory.services.memories import (
    confirm_memory,
    create_memory,
    edit_memory,
    expire_memory,
    extend_memory,
)
from memory.services.memory_history import get_last_change, undo_last_change
from memory.utils.errors import ApplicationError
from memory.utils.text import truncate_text

EXPIRING_SOON_DAYS = 7
# The timeline shows this many days on each side of today, at one pixel per day.
TIMELINE_RADIUS_DAYS = 60
MIN_TIMELINE_BAR_WIDTH = 3


def _get_timeline_x(day: dt.date) -> int:
    """Return the x coordinate of `day`, clamped to the timeline."""
    offset_days = (day - timezone.localdate()).days
    return min(max(offset_days + TIMELINE_RADIUS_DAYS, 0), 2 * TIMELINE_RADIUS_DAYS)


def _filter_omitted_from_prompts(memories: MemoryQuerySet) -> MemoryQuerySet:
    """Filter to the memories in force that do not fit in `Settings.memory_budget`."""
    prompt_memories = select_prompt_memories(OWNER_SCOPE, Settings.load().memory_budget).lines
    return memories.in_force().exclude(pk__in=[memory.pk for memory in prompt_memories])


def _extend_end_date(memory: Memory) -> None:
    if memory.applies_until is None:
        raise ApplicationError(gettext("It has no end date to extend."))
    extend_memory(memory)


def _undo_change_after_creation(memory: Memory) -> None:
    """Undo the last change of `memory`, unless that is its creation: undoing that would delete it."""
    change = get_last_change(memory)
    if change and change.action == MemoryChange.Action.CREATED:
        raise ApplicationError(
            gettext("It has not changed since it was created. To remove it, use “Expire now” or “Forget…”.")
        )
    undo_last_change(memory)


class MemoryStatusFilter(admin.SimpleListFilter):
    title = _("standing")
    # Templates link to this parameter and to the keys of CHOICES.
    parameter_name = "standing"
    CHOICES: dict[str, tuple[Any, Callable[[MemoryQuerySet], MemoryQuerySet]]] = {
        "in_force": (_("In force"), MemoryQuerySet.in_force),
        "ending": (_("Ending soon"), lambda memories: memories.expiring_within(EXPIRING_SOON_DAYS)),
        "review": (_("Due for review"), MemoryQuerySet.due_for_review),
        "ended": (_("Ended"), MemoryQuerySet.ended),
        "replaced": (_("Replaced"), MemoryQuerySet.replaced),
        "left_out": (_("Left out of prompts"), _filter_omitted_from_prompts),
    }

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(key, label) for key, (label, _filter_memories) in self.CHOICES.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Memory]) -> QuerySet[Memory]:
        choice = self.CHOICES.get(self.value() or "")
        if choice is None:
            return queryset
        _label, filter_memories = choice
        return filter_memories(cast(MemoryQuerySet, queryset))


class EvidenceInline(ReadOnlyInline[Evidence]):
    model = Evidence
    fields = ["day", "quote", "from_owner", "message", "line"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Evidence]:
        return super().get_queryset(request).select_related("message", "line")


class MemoryChangeInline(ReadOnlyInline[MemoryChange]):
    model = MemoryChange
    fields = ["created_at", "actor", "action", "before", "undone"]


@admin.register(Memory)
class MemoryAdmin(BaseAdmin[Memory]):
    allowed_operations = ["add", "change"]
    form = MemoryForm
    list_display = [
        "format_text",
        "kind",
        "format_status",
        "pinned",
        "audience",
        "render_timeline",
        "applies_until",
    ]
    list_editable = ["applies_until"]
    list_filter = [MemoryStatusFilter, "kind", "pinned", "is_critical", "sensitivity", "basis"]
    list_select_related = ["audience"]
    list_per_page = 25
    search_fields = ["text", "subject"]
    ordering = ["-pk"]
    actions = [
        "expire_memories",
        "extend_memories",
        "confirm_memories",
        "pin_memories",
        "unpin_memories",
        "undo_last_changes",
        forget_selected,
    ]
    inlines = [EvidenceInline, MemoryChangeInline]
    readonly_fields = [
        "format_repetitions",
        "render_earlier_evidence",
        "review_reason",
        "replaced_by",
        "replaced_on",
    ]
    fieldsets = [
        (
            None,
            {
                "fields": [
                    "text",
                    "subject",
                    "kind",
                    "pinned",
                    "is_critical",
                    "is_mute",
                    ("basis", "verified_on"),
                    "format_repetitions",
                ]
            },
        ),
        (_("Who may hear of it"), {"fields": ["audience", "sensitivity", "confirmed"]}),
        (_("When it applies"), {"fields": ["applies_from", "applies_until", ("replaced_by", "replaced_on")]}),
        (_("Review"), {"fields": ["review_on", "review_condition", "review_reason"]}),
    ]

    def get_fieldsets(self, request: HttpRequest, obj: Memory | None = None) -> Any:
        fieldsets = super().get_fieldsets(request, obj)
        if obj and obj.get_earlier_evidence().exists():
            return [*fieldsets, (None, {"fields": ["render_earlier_evidence"]})]
        return fieldsets

    def save_model(self, request: HttpRequest, obj: Memory, form: Any, change: bool) -> None:
        field_names = form.changed_data if change else form.cleaned_data
        values = {name: form.cleaned_data[name] for name in field_names if name != "confirmed"}
        submitted_review_on = obj.review_on
        memory = edit_memory(obj, confirmed=True, **values) if change else create_memory(**values)
        if not change and memory.created_at < obj.created_at:
            self.message_user(request, gettext("The same memory was already in force, so it was updated."))
        elif memory.review_on != submitted_review_on:
            self.message_user(request, memory.confirmation_text)
        obj.pk = memory.pk

    @admin.display(description=_("text"))
    def format_text(self, memory: Memory) -> str:
        return truncate_text(memory.text, 200)

    @admin.display(description=_("standing"))
    def format_status(self, memory: Memory) -> str:
        return str(memory.get_status().label)

    @admin.display(description=_("repeated"))
    def format_repetitions(self, memory: Memory) -> str:
        return (memory.pk and memory.repetition_summary) or "-"

    @admin.display(description=_("Evidence for the earlier wording"))
    def render_earlier_evidence(self, memory: Memory) -> str:
        return format_html_join(
            "", "<p>{}: {}</p>", memory.get_earlier_evidence().values_list("day", "quote")
        )

    @admin.display(description=_("timeline"))
    def render_timeline(self, memory: Memory) -> str:
        """Draw the period in which `memory` applies as an SVG bar, with a line at today."""
        last_day = min(filter(None, (memory.applies_until, memory.replaced_on)), default=None)
        start_x = _get_timeline_x(memory.applies_from)
        end_x = _get_timeline_x(last_day or dt.date.max)
        return format_html(
            '<svg class="timeline" width="{width}" height="14" role="img">'
            "<title>{first_day} – {last_day}</title>"
            '<rect class="span" x="{start_x}" y="4" width="{bar_width}" height="6" rx="3"/>'
            '<line class="today" x1="{today_x}" x2="{today_x}" y1="0" y2="14"/></svg>',
            width=2 * TIMELINE_RADIUS_DAYS + 1,
            first_day=memory.applies_from,
            last_day=last_day or "",
            start_x=start_x,
            bar_width=max(end_x - start_x + 1, MIN_TIMELINE_BAR_WIDTH),
            today_x=TIMELINE_RADIUS_DAYS,
        )

    @admin.action(description=_("Expire now"))
    def expire_memories(self, request: HttpRequest, memories: QuerySet[Memory]) -> None:
        self.apply_action(request, memories, expire_memory)

    @admin.action(description=_("Extend by a week"))
    def extend_memories(self, request: HttpRequest, memories: QuerySet[Memory]) -> None:
        self.apply_action(request, memories, _extend_end_date)

    @admin.action(description=_("Keep as it is"))
    def confirm_memories(self, request: HttpRequest, memories: QuerySet[Memory]) -> None:
        self.apply_action(request, memories, confirm_memory)

    @admin.action(description=_("Pin"))
    def pin_memories(self, request: HttpRequest, memories: QuerySet[Memory]) -> None:
        self.apply_action(request, memories, lambda memory: edit_memory(memory, pinned=True))

    @admin.action(description=_("Unpin"))
    def unpin_memories(self, request: HttpRequest, memories: QuerySet[Memory]) -> None:
        self.apply_action(request, memories, lambda memory: edit_memory(memory, pinned=False))

    @admin.action(description=_("Undo the last change"))
    def undo_last_changes(self, request: HttpRequest, memories: QuerySet[Memory]) -> None:
        self.apply_action(request, memories, _undo_change_after_creation)


@admin.register(MemoryChange)
class MemoryChangeAdmin(ReadOnlyAdmin[MemoryChange]):
    list_display = ["created_at", "memory", "action", "actor", "undone"]
    list_filter = ["action", "actor"]
    ordering = ["-pk"]


@admin.register(Evidence)
class EvidenceAdmin(ReadOnlyAdmin[Evidence]):
    list_display = ["__str__", "day", "from_owner", "memory", "candidate"]
    list_select_related = ["memory", "candidate"]
    search_fields = ["quote"]
    ordering = ["-pk"]


@admin.register(RecallHit)
class RecallHitAdmin(ReadOnlyAdmin[RecallHit]):
    list_display = ["__str__", "created_at"]
    list_select_related = ["message", "line"]
