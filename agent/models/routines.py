"""Routines, their schedules and mutes, and the state that they keep between runs."""

import datetime as dt
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.core.validators import MaxLengthValidator, MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from agent.utils import cron
from memory.models import Audience, Conversation, Memory, Message
from memory.utils.dates import ONE_DAY, get_day_start

MAX_PROMPT_LENGTH = 20_000
MAX_STATE_LENGTH = 8000


class MuteKind(models.TextChoices):
    PAUSE = "pause", _("Paused")
    FAILURES = "failures", _("Failures muted")


def format_date_range(first_day: dt.date, last_day: dt.date | None) -> str:
    params = {"start": first_day, "end": last_day}
    if last_day:
        return gettext("from %(start)s through %(end)s") % params
    return gettext("from %(start)s with no end date") % params


@dataclass(frozen=True)
class MutePeriod:
    """The days on which one version of a mute applies. They are in the owner's time zone, and inclusive."""

    kind: MuteKind
    memory: Memory
    first_day: dt.date
    last_day: dt.date | None

    def __str__(self) -> str:
        params = {
            "kind": self.kind.label,
            "dates": format_date_range(self.first_day, self.last_day),
            "review": self.memory.review_on,
        }
        if self.memory.review_on:
            return gettext("%(kind)s %(dates)s (review on %(review)s)") % params
        return gettext("%(kind)s %(dates)s") % params

    def contains_day(self, day: dt.date) -> bool:
        return self.first_day <= day <= (self.last_day or dt.date.max)


class Routine(models.Model):
    """A recurring job or a one-off reminder."""

    JOB_PREFIX = "routine:"

    name = models.CharField(_("name"), max_length=100)
    prompt = models.TextField(_("instructions"), validators=[MaxLengthValidator(MAX_PROMPT_LENGTH)])
    is_reminder = models.BooleanField(
        _("plain reminder"), default=False, help_text=_("Posts the text as it is, with no call to Claude.")
    )
    conversation = models.ForeignKey(
        Conversation,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="routines",
        verbose_name=_("posts to"),
        help_text=_("Without one, it goes to you by DM."),
    )
    cron = models.CharField(
        _("cron expression"),
        max_length=100,
        blank=True,
        help_text=_("Minute, hour, day, month and weekday: 0 7 * * 1-5 is 7:00 on weekdays."),
    )
    time_zone = models.CharField(
        _("time zone"), max_length=64, blank=True, help_text=_("For the cron expression, if not your own.")
    )
    interval = models.DurationField(
        _("interval"),
        null=True,
        blank=True,
        validators=[MinValueValidator(dt.timedelta(minutes=1)), MaxValueValidator(dt.timedelta(days=3660))],
        help_text=_("Hours, minutes and seconds: 1:30:00."),
    )
    once_at = models.DateTimeField(_("once at"), null=True, blank=True)
    # An imported routine does not run until the owner resumes it. Every other pause is a `RoutineMute`.
    paused_on_import = models.BooleanField(default=False, editable=False)
    # Due times up to this one are done or skipped. `interval` counts from it.
    processed_until = models.DateTimeField(default=timezone.now, editable=False)
    # Who may see `prompt`, which Claude may have written from recalled private content.
    audience = models.ForeignKey(
        Audience, models.PROTECT, editable=False, related_name="+", verbose_name=_("audience")
    )
    source = models.ForeignKey(Message, models.SET_NULL, null=True, editable=False, related_name="routines")
    import_run = models.ForeignKey(
        "memory.ImportRun", models.SET_NULL, null=True, editable=False, related_name="routines"
    )

    class Meta:
        verbose_name = _("routine")
        verbose_name_plural = _("routines")
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if [bool(self.cron), self.interval is not None, bool(self.once_at)].count(True) != 1:
            raise ValidationError(gettext("Set exactly one of “cron expression”, “interval” and “once at”."))
        if self.cron and not cron.is_valid_expression(self.cron):
            message = gettext("Expected five cron fields that match a real date and time, not “%(value)s”.")
            raise ValidationError({"cron": message % {"value": self.cron}})
        if self.time_zone and self.time_zone not in zoneinfo.available_timezones():
            message = gettext("Expected a time zone name such as Asia/Tokyo, not “%(value)s”.")
            raise ValidationError({"time_zone": message % {"value": self.time_zone}})
        if (
            self.once_at
            and self.once_at <= timezone.now()
            and not self.paused_on_import
            and self.is_rescheduled()
        ):
            message = gettext("The time %(value)s has already passed.")
            raise ValidationError({"once_at": message % {"value": self.once_at.isoformat(" ", "minutes")}})

    def is_rescheduled(self) -> bool:
        """Return whether the routine is unsaved, or its schedule or `paused_on_import` differs from the stored row."""
        schedule = {
            name: getattr(self, name)
            for name in ("cron", "time_zone", "interval", "once_at", "paused_on_import")
        }
        return not (self.pk and Routine.objects.filter(pk=self.pk, **schedule).exists())

    @property
    def job_name(self) -> str:
        return f"{self.JOB_PREFIX}{self.pk}"

    @property
    def schedule_text(self) -> str:
        if self.once_at:
            return f"{timezone.localtime(self.once_at):%F %H:%M}"
        if self.interval:
            return gettext("every %(interval)s") % {"interval": self.interval}
        return f"{self.cron} {self.time_zone}".strip()

    @property
    def zone(self) -> dt.tzinfo:
        return zoneinfo.ZoneInfo(self.time_zone) if self.time_zone else timezone.get_current_timezone()

    @property
    def is_paused(self) -> bool:
        return self.is_paused_at(timezone.now())

    def is_paused_at(self, timestamp: dt.datetime) -> bool:
        return self.paused_on_import or bool(
            self.find_mute_period(MuteKind.PAUSE, timezone.localdate(timestamp))
        )

    def find_mute_period(self, kind: MuteKind, day: dt.date) -> MutePeriod | None:
        return next((period for period in self.get_mute_periods(kind) if period.contains_day(day)), None)

    def get_mute_periods(self, kind: MuteKind | None = None) -> list[MutePeriod]:
        """Return the past, present and future periods of `kind`, by default of both kinds, earliest first."""
        mutes = [mute for mute in self.mutes.all() if kind in (None, mute.kind)]
        periods = [period for mute in mutes for period in mute.iter_periods()]
        return sorted(periods, key=lambda period: period.first_day)

    def get_current_mute_periods(self, kind: MuteKind | None = None) -> list[MutePeriod]:
        """Return the periods of `get_mute_periods` that are in force or upcoming."""
        today = timezone.localdate()
        return [period for period in self.get_mute_periods(kind) if (period.last_day or today) >= today]

    def get_last_due_time(self, now: dt.datetime) -> dt.datetime | None:
        """Return the latest due time up to `now`, or None if it is processed. It may be within a pause."""
        due_at = self.once_at
        if self.cron:
            due_at = cron.get_last_occurrence(self.cron, self.zone, now)
        elif self.interval:
            due_at = self.processed_until + (now - self.processed_until) // self.interval * self.interval
        return due_at if due_at and self.processed_until < due_at <= now else None

    def get_next_due_time(self, now: dt.datetime) -> dt.datetime | None:
        """Return the first due time after `now` and `processed_until` that is not within a pause, if any."""
        if self.paused_on_import:
            return None
        due_at = self._get_due_time_after(max(now, self.processed_until))
        while due_at and (pause := self.find_mute_period(MuteKind.PAUSE, timezone.localdate(due_at))):
            try:
                pause_end = get_day_start((pause.last_day or dt.date.max) + ONE_DAY)
                due_at = self._get_due_time_after(pause_end - dt.timedelta.resolution)
            except (
                OverflowError
            ):  # The pause is permanent, or no due time fits between its end and `date.max`.
                return None
        return due_at

    def _get_due_time_after(self, start: dt.datetime) -> dt.datetime | None:
        due_at = self.once_at
        if self.cron:
            due_at = cron.get_next_occurrence(self.cron, self.zone, start)
        elif self.interval:
            # Arithmetic on a local time would shift the phase across a daylight saving transition.
            start = start.astimezone(dt.UTC)
            due_at = start + self.interval - (start - self.processed_until) % self.interval
        return due_at if due_at and due_at > start else None


class RoutineMute(models.Model):
    """Applies a memory to a routine, as a pause or as a mute of its failures.

    The dates are those of `memory`, so the mute expires and is reviewed like any other standing decision.
    """

    routine = models.ForeignKey(Routine, models.CASCADE, related_name="mutes")
    memory = models.ForeignKey(Memory, models.CASCADE, related_name="routine_mutes")
    kind = models.CharField(max_length=10, choices=MuteKind)

    class Meta:
        verbose_name = _("pause or mute")
        verbose_name_plural = _("pauses and mutes")

    def __str__(self) -> str:
        return str(self.memory)

    def iter_periods(self) -> Iterator[MutePeriod]:
        """Yield the period of each version of `memory` that is a mute and applies on at least one day."""
        memory = self.memory
        while True:
            end_dates = [memory.applies_until, memory.replaced_on and memory.replaced_on - ONE_DAY]
            last_day = min(filter(None, end_dates), default=None)
            if memory.is_mute and memory.applies_from <= (last_day or dt.date.max):
                yield MutePeriod(MuteKind(self.kind), memory, memory.applies_from, last_day)
            # A replacement with its own row may be of the other kind, or for another routine.
            if not memory.replaced_by or memory.replaced_by.routine_mutes.exists():
                return
            memory = memory.replaced_by


class RoutineState(models.Model):
    """Text that one run passes to the next. A separate row, so that forgetting it keeps the routine."""

    routine = models.OneToOneField(Routine, models.CASCADE, related_name="state", verbose_name=_("routine"))
    text = models.TextField(_("note for the next run"), validators=[MaxLengthValidator(MAX_STATE_LENGTH)])
    audience = models.ForeignKey(
        Audience, models.PROTECT, editable=False, related_name="+", verbose_name=_("audience")
    )

    class Meta:
        verbose_name = _("routine state")
        verbose_name_plural = _("routine states")

    def __str__(self) -> str:
        return str(self.routine)
