"""Admin pages for routines and their state."""

import datetime as dt
from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import OuterRef, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Cast, Concat
from django.forms import BooleanField, DateField, ModelForm
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agent.models import JobRun, MuteKind, Routine, RoutineState
from agent.services.routines import (
    delete_routine,
    get_destination_audience,
    mute_routine,
    reset_routine_audience,
    restrict_audience,
    save_routine,
    unmute_routine,
)
from memory import forms
from memory.admin.base import BaseAdmin, skip_deleted_rows
from memory.models import Conversation
from memory.models.memories import get_default_mute_end
from memory.services.memory_validation import check_end_date
from memory.utils.errors import ApplicationError


class RoutineForm(ModelForm[Routine]):
    """Adds the fields that start or end a pause. A pause is stored as entered, with no default end date."""

    # With `show_hidden_initial`, saving an outdated page leaves a pause that has since started or ended alone.
    paused = BooleanField(
        label=_("Paused"),
        required=False,
        show_hidden_initial=True,
        help_text=_("With no end date, it comes up for review every month."),
    )
    pause_from = DateField(
        label=_("Pause from"),
        required=False,
        widget=forms.DatePickerWidget,
        help_text=_("Either date adds a pause. Without this one, it starts today."),
    )
    pause_until = DateField(label=_("Pause through"), required=False, widget=forms.DatePickerWidget)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["paused"] = bool(self.instance.pk and self.instance.is_paused)

    @property
    def ends_pause(self) -> bool:
        return "paused" in self.changed_data and not self.cleaned_data["paused"]

    @property
    def adds_pause(self) -> bool:
        has_dates = self.cleaned_data.get("pause_from") or self.cleaned_data.get("pause_until")
        return bool(has_dates) or ("paused" in self.changed_data and self.cleaned_data["paused"])

    def clean(self) -> None:
        super().clean()
        pause_from = self.cleaned_data.get("pause_from")
        if pause_from and pause_from < timezone.localdate():
            self.add_error("pause_from", _("A pause cannot start before today."))
        try:
            check_end_date(pause_from, self.cleaned_data.get("pause_until"))
        except ApplicationError as error:
            self.add_error("pause_until", str(error))
        if self.instance.paused_on_import:
            if self.ends_pause:
                # Set here, so that `Routine.clean` rejects a `once_at` that has passed.
                self.instance.paused_on_import = False
            elif self.adds_pause:
                self.add_error("paused", _("It has been paused since it was imported. Resume it first."))


class PausedFilter(admin.SimpleListFilter):
    title = _("paused")
    parameter_name = "paused"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("1", gettext("Yes")), ("0", gettext("No"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Routine]) -> QuerySet[Routine]:
        if self.value() is None:
            return queryset
        is_paused = self.value() == "1"
        return queryset.filter(pk__in=[routine.pk for routine in queryset if routine.is_paused == is_paused])


class RoutineStateInline(admin.StackedInline[RoutineState, Routine]):
    model = RoutineState
    # Without `show_hidden_initial`, saving a page that was loaded before a run would restore the old state,
    # and the next run would repeat that run's work.
    formfield_overrides = {TextField: {"form_class": forms.MultilineTextField, "show_hidden_initial": True}}

    def has_add_permission(self, request: HttpRequest, obj: Routine | None = None) -> bool:
        return False

    def get_formset(self, request: HttpRequest, obj: Routine | None = None, **kwargs: Any) -> Any:
        return skip_deleted_rows(super().get_formset(request, obj, **kwargs), request)


@admin.register(RoutineState)
class RoutineStateAdmin(BaseAdmin[RoutineState]):
    """Allows only deletion. The text is edited in `RoutineStateInline`."""

    allowed_operations = ["delete"]
    list_display = fields = ("routine", "text", "audience")


@admin.register(Routine)
class RoutineAdmin(BaseAdmin[Routine]):
    allowed_operations = ["add", "change", "delete"]
    form = RoutineForm
    list_display = [
        "name",
        "format_schedule",
        "conversation",
        "get_next_run_time",
        "format_last_run",
        "format_mutes",
    ]
    list_filter = [PausedFilter, "is_reminder"]
    list_select_related = ["conversation"]
    readonly_fields = ["format_mutes"]
    search_fields = ["name", "prompt"]
    inlines = [RoutineStateInline]
    actions = ["pause_selected", "resume_selected", "mute_selected", "unmute_selected", "reset_audience"]
    fieldsets = [
        (None, {"fields": ["name", "prompt", "is_reminder", "conversation"]}),
        (_("When: fill in one"), {"fields": [("cron", "time_zone"), "interval", "once_at"]}),
        (_("Pause"), {"fields": ["format_mutes", "paused", "pause_from", "pause_until"]}),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Routine]:
        job_name = Concat(
            Value(Routine.JOB_PREFIX), Cast(OuterRef("pk"), TextField()), output_field=TextField()
        )
        states = JobRun.objects.filter(job=job_name).order_by("-due_at").values("state")
        routines = super().get_queryset(request).prefetch_related("mutes__memory")
        return routines.annotate(last_state=Subquery(states[:1]))

    def get_field_queryset(
        self, db: Any, db_field: Any, request: HttpRequest | None
    ) -> QuerySet[Conversation]:
        """Return the choices for `conversation`, the form's only relation."""
        return Conversation.objects.exclude(
            kind__in=[Conversation.Kind.NOTES, Conversation.Kind.LOG]
        ).order_by("name")

    def save_model(self, request: HttpRequest, obj: Routine, form: ModelForm[Routine], change: bool) -> None:
        if not change:
            obj.audience = get_destination_audience(obj.conversation)
        save_routine(obj)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        # Reloaded, because `form.instance` has prefetched mutes, which would not reflect the changes below.
        routine = Routine.objects.get(pk=form.instance.pk)
        for formset in formsets:
            for state, _changed_fields in formset.changed_objects:
                restrict_audience(state, routine.conversation)
        if "conversation" in form.changed_data:
            reset_routine_audience(routine)
        elif {"name", "prompt"} & set(form.changed_data):
            restrict_audience(routine, routine.conversation)
        if form.ends_pause and routine.is_paused:
            unmute_routine(routine, MuteKind.PAUSE)
        if form.adds_pause:
            mute_routine(
                routine,
                MuteKind.PAUSE,
                applies_from=form.cleaned_data["pause_from"],
                applies_until=form.cleaned_data["pause_until"],
            )

    def delete_model(self, request: HttpRequest, obj: Routine) -> None:
        delete_routine(obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Routine]) -> None:
        for routine in queryset:
            delete_routine(routine)

    @admin.display(description=_("when"))
    def format_schedule(self, routine: Routine) -> str:
        return routine.schedule_text

    @admin.display(description=_("next run"))
    def get_next_run_time(self, routine: Routine) -> dt.datetime | None:
        return routine.get_next_due_time(timezone.now())

    @admin.display(description=_("last run"))
    def format_last_run(self, routine: Any) -> str | None:
        return routine.last_state and str(JobRun.State(routine.last_state).label)

    @admin.display(description=_("pauses and mutes"))
    def format_mutes(self, routine: Routine) -> str:
        """Return each current mute as a link to its memory, where its dates can be changed."""
        if routine.paused_on_import:
            return gettext("Paused since it was imported")
        periods = routine.get_current_mute_periods() if routine.pk else []
        links = [
            (reverse("admin:memory_memory_change", args=[period.memory.pk]), period) for period in periods
        ]
        return format_html_join("", '<div><a href="{}">{}</a></div>', links) or self.get_empty_value_display()

    @admin.action(description=_("Pause"))
    def pause_selected(self, request: HttpRequest, queryset: QuerySet[Routine]) -> None:
        self.apply_action(request, queryset, partial(mute_routine, kind=MuteKind.PAUSE, applies_until=None))

    @admin.action(description=_("Resume"))
    def resume_selected(self, request: HttpRequest, queryset: QuerySet[Routine]) -> None:
        self.apply_action(request, queryset, partial(unmute_routine, kind=MuteKind.PAUSE))

    @admin.action(description=_("Mute failures for a week"))
    def mute_selected(self, request: HttpRequest, queryset: QuerySet[Routine]) -> None:
        mute_failures = partial(mute_routine, kind=MuteKind.FAILURES, applies_until=get_default_mute_end())
        self.apply_action(request, queryset, mute_failures)

    @admin.action(description=_("Report failures again"))
    def unmute_selected(self, request: HttpRequest, queryset: QuerySet[Routine]) -> None:
        self.apply_action(request, queryset, partial(unmute_routine, kind=MuteKind.FAILURES))

    @admin.action(description=_("Let it post to its conversation's present readers"))
    def reset_audience(self, request: HttpRequest, queryset: QuerySet[Routine]) -> None:
        self.apply_action(request, queryset, reset_routine_audience)
