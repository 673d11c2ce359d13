"""Long-term memories, with their evidence and history."""

import datetime as dt
from typing import Self

from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from memory.models.conversations import Audience, Message
from memory.models.diary import DiaryLine, Sensitivity
from memory.utils.dates import get_day_start
from memory.utils.text import collapse_whitespace, truncate_text

DEFAULT_MUTE_DURATION = dt.timedelta(days=7)
MAX_SUBJECT_LENGTH = 100


def get_default_mute_end(applies_from: dt.date | None = None) -> dt.date:
    """Return the last day of a mute whose duration the owner did not specify."""
    return max(timezone.localdate(), applies_from or dt.date.min) + DEFAULT_MUTE_DURATION


class MemoryKind(models.TextChoices):
    FACT = "fact", _("Fact")
    PREFERENCE = "preference", _("Preference")
    DECISION = "decision", _("Standing decision")
    LESSON = "lesson", _("Lesson")


class Basis(models.TextChoices):
    STATED = "said", _("You said it")
    INFERRED = "inferred", _("Inferred")
    VERIFIED = "verified", _("Verified")


class MemoryStatus(models.TextChoices):
    IN_FORCE = "in_force", _("In force")
    UPCOMING = "upcoming", _("Not yet in force")
    ENDED = "ended", _("Ended")
    REPLACED = "replaced", _("Replaced")


class Statement(models.Model):
    """The fields that `Memory` and `DreamingCandidate` share."""

    text = models.TextField(_("text"))
    subject = models.CharField(
        _("subject"),
        max_length=MAX_SUBJECT_LENGTH,
        blank=True,
        help_text=_("What it is about, in a few words. Memories with one subject are checked for conflicts."),
    )
    kind = models.CharField(_("kind"), max_length=12, choices=MemoryKind, default=MemoryKind.FACT)
    basis = models.CharField(_("how it is known"), max_length=10, choices=Basis, default=Basis.STATED)
    audience = models.ForeignKey(Audience, models.PROTECT, related_name="+", verbose_name=_("audience"))
    sensitivity = models.CharField(_("sensitive"), max_length=10, choices=Sensitivity, blank=True)
    is_mute = models.BooleanField(
        _("hides failures or pauses work"),
        default=False,
        help_text=_("With no end date, it comes up for review every month."),
    )
    is_critical = models.BooleanField(
        _("matters for safety"), default=False, help_text=_("Such as an allergy. It goes into prompts first.")
    )
    applies_until = models.DateField(_("applies until"), null=True, blank=True)
    review_condition = models.TextField(_("review when"), blank=True)
    # Set when the text is written, and cleared once it has been compared with the related statements.
    needs_reconciliation = models.BooleanField(default=False, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    import_run = models.ForeignKey(
        "memory.ImportRun", models.SET_NULL, null=True, editable=False, related_name="+"
    )

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return truncate_text(collapse_whitespace(self.text), 60)


class MemoryQuerySet(models.QuerySet["Memory"]):
    """Computes status from dates at query time, so that expiry does not depend on a job."""

    def in_force(self, day: dt.date | None = None) -> Self:
        """Filter to the memories that apply on `day`, by default today. Must agree with `Memory.get_status`."""
        day = day or timezone.localdate()
        return self.in_force_or_upcoming(day).filter(applies_from__lte=day)

    def in_force_or_upcoming(self, day: dt.date | None = None) -> Self:
        day = day or timezone.localdate()
        return self.filter(
            Q(applies_until=None) | Q(applies_until__gte=day), Q(replaced_on=None) | Q(replaced_on__gt=day)
        )

    def ended(self) -> Self:
        return self.filter(applies_until__lt=timezone.localdate(), replaced_on=None)

    def replaced(self) -> Self:
        return self.filter(replaced_on__lte=timezone.localdate())

    def expiring_within(self, days: int) -> Self:
        return self.in_force().filter(applies_until__lte=timezone.localdate() + dt.timedelta(days=days))

    def due_for_review(self) -> Self:
        return self.in_force().filter(review_on__lte=timezone.localdate())


class Memory(Statement):
    """A long-term memory. Change it through `memory.services.memories`, which records its history."""

    applies_from = models.DateField(_("applies from"), default=timezone.localdate)
    verified_on = models.DateField(_("verified on"), null=True, blank=True)
    review_on = models.DateField(_("review on"), null=True, blank=True)
    review_reason = models.TextField(_("why it is up for review"), blank=True, editable=False)
    pinned = models.BooleanField(_("pinned"), default=False)
    replaced_by = models.ForeignKey(
        "self",
        models.SET_NULL,
        null=True,
        editable=False,
        related_name="replaces",
        verbose_name=_("replaced by"),
    )
    replaced_on = models.DateField(_("replaced on"), null=True, editable=False)
    # Each stores the `applies_until` that it was set for, so a new end date invalidates all three.
    expiry_warned_for = models.DateField(null=True, editable=False)
    expiry_confirmed_for = models.DateField(null=True, editable=False)
    expiry_notified_for = models.DateField(null=True, editable=False)

    objects = MemoryQuerySet.as_manager()

    class Meta:
        verbose_name = _("memory")
        verbose_name_plural = _("memories")

    @property
    def ref(self) -> str:
        return f"k{self.pk}"

    @property
    def day(self) -> dt.date:
        return self.applies_from

    @property
    def is_current(self) -> bool:
        """True if this is in force or upcoming."""
        return self.get_status() in (MemoryStatus.IN_FORCE, MemoryStatus.UPCOMING)

    @property
    def latest_version(self) -> "Memory":
        memory = self
        while memory.replaced_by:
            memory = memory.replaced_by
        return memory

    def get_earlier_versions(self) -> MemoryQuerySet:
        """Return the versions that this memory replaces, directly or not."""
        earlier_ids: list[int] = []
        version_ids = [self.pk]
        while version_ids := list(
            Memory.objects.filter(replaced_by__in=version_ids).values_list("pk", flat=True)
        ):
            earlier_ids += version_ids
        return Memory.objects.filter(pk__in=earlier_ids)

    def get_earlier_evidence(self) -> "models.QuerySet[Evidence]":
        """Return the evidence of the earlier versions. Copying it here would make a corrected statement current."""
        return Evidence.objects.filter(memory__in=self.get_earlier_versions())

    @property
    def stated_at(self) -> dt.datetime:
        """When the owner last asserted this: in a message, or by entering, rewording or extending it."""
        is_assertion = Q(action__in=[MemoryChange.Action.CREATED, MemoryChange.Action.EXTENDED]) | Q(
            action=MemoryChange.Action.EDITED, before__has_key="text"
        )
        changes = self.history.filter(is_assertion, actor=MemoryChange.Actor.OWNER)
        times = [change.created_at for change in changes]
        times += [evidence.stated_at for evidence in self.evidence.filter(from_owner=True)]
        return max(times, default=self.created_at)

    @property
    def repetition_summary(self) -> str:
        """How often the owner has stated this, or "" if fewer than two times."""
        days = [evidence.day for evidence in self.evidence.all() if evidence.from_owner]
        if len(days) < 2:
            return ""
        params = {"times": len(days), "days": (max(days) - min(days)).days + 1, "last": max(days)}
        return gettext("said %(times)d times in %(days)d days, last on %(last)s") % params

    @property
    def confirmation_text(self) -> str:
        """The notice that the owner sees after this memory is created or changed."""
        params = {
            "text": truncate_text(collapse_whitespace(self.text), 200),
            "until": self.applies_until,
            "review": self.review_on,
        }
        status = self.get_status()
        if status == MemoryStatus.ENDED:
            return gettext("Ended: %(text)s") % params
        if self.replaced_on:
            return gettext("Replaced: %(text)s") % params
        if status == MemoryStatus.UPCOMING:
            params["text"] = gettext("%(text)s (from %(day)s)") % (params | {"day": self.applies_from})
        if self.applies_until:
            return gettext("Remembered until %(until)s: %(text)s") % params
        if self.review_on:
            return gettext("Remembered, to be reviewed on %(review)s: %(text)s") % params
        return gettext("Remembered, with no end date: %(text)s") % params

    def get_status(self, day: dt.date | None = None) -> MemoryStatus:
        """Return the status on `day`, by default today."""
        day = day or timezone.localdate()
        if self.replaced_on and self.replaced_on <= day:
            return MemoryStatus.REPLACED
        if self.applies_until and self.applies_until < day:
            return MemoryStatus.ENDED
        return MemoryStatus.UPCOMING if day < self.applies_from else MemoryStatus.IN_FORCE


class Evidence(models.Model):
    """A verified quote from a message or diary line, in support of a memory or candidate."""

    memory = models.ForeignKey(
        Memory, models.CASCADE, null=True, related_name="evidence", verbose_name=_("memory")
    )
    candidate = models.ForeignKey(
        "DreamingCandidate", models.CASCADE, null=True, related_name="evidence", verbose_name=_("candidate")
    )
    message = models.ForeignKey(
        Message, models.CASCADE, null=True, related_name="evidence", verbose_name=_("message")
    )
    line = models.ForeignKey(
        DiaryLine, models.CASCADE, null=True, related_name="evidence", verbose_name=_("diary line")
    )
    quote = models.TextField(_("quote"))
    day = models.DateField(_("day"))
    from_owner = models.BooleanField(_("your own words"), default=False)
    dream = models.ForeignKey(
        "Dream", models.SET_NULL, null=True, related_name="evidence", verbose_name=_("dream")
    )

    class Meta:
        verbose_name = _("evidence")
        verbose_name_plural = _("evidence")
        ordering = ["day", "pk"]

    def __str__(self) -> str:
        return truncate_text(collapse_whitespace(self.quote), 60)

    @property
    def statement(self) -> Statement:
        statement = self.memory or self.candidate
        assert statement
        return statement

    @property
    def stated_at(self) -> dt.datetime:
        return self.message.sent_at if self.message else get_day_start(self.day)


class MemoryChange(models.Model):
    """One entry in a memory's history, with the previous field values that undo restores."""

    class Actor(models.TextChoices):
        OWNER = "owner", _("You")
        CHAT = "chat", _("The assistant, at your word")
        DREAM = "dream", _("Dreaming")
        SYSTEM = "system", _("opoo")

    class Action(models.TextChoices):
        CREATED = "created", _("Created")
        EDITED = "edited", _("Edited")
        EXTENDED = "extended", _("Extended")
        KEPT = "kept", _("Kept")
        EXPIRED = "expired", _("Expired")
        REPLACED = "replaced", _("Replaced")
        SUPERSEDED = "superseded", _("Superseded by a later memory")
        FLAGGED = "flagged", _("Sent to review")
        UNDONE = "undone", _("Undone")

    memory = models.ForeignKey(Memory, models.CASCADE, related_name="history", verbose_name=_("memory"))
    actor = models.CharField(_("who"), max_length=10, choices=Actor)
    action = models.CharField(_("what"), max_length=10, choices=Action)
    # Keyed by the `attname` of each changed `Memory` field, so renaming a field needs a data migration.
    before = models.JSONField(_("before"), default=dict, encoder=DjangoJSONEncoder)
    created_at = models.DateTimeField(_("when"), default=timezone.now)
    undone = models.BooleanField(_("undone"), default=False)
    dream = models.ForeignKey(
        "Dream", models.SET_NULL, null=True, related_name="changes", verbose_name=_("dream")
    )
    # For an expiry that was requested in a conversation, who may know of it. Null means only the owner.
    audience = models.ForeignKey(Audience, models.PROTECT, null=True, editable=False, related_name="+")

    class Meta:
        verbose_name = _("change")
        verbose_name_plural = _("history")
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.get_action_display()} ({self.get_actor_display()})"


class RecallHit(models.Model):
    """A message or diary line that recall returned for a query of the owner. Dreaming counts these."""

    message = models.ForeignKey(
        Message, models.CASCADE, null=True, related_name="recall_hits", verbose_name=_("message")
    )
    line = models.ForeignKey(
        DiaryLine, models.CASCADE, null=True, related_name="recall_hits", verbose_name=_("diary line")
    )
    # Queries are only compared for equality, so their text is not stored.
    query_hash = models.CharField(_("question"), max_length=64)
    created_at = models.DateTimeField(_("when"), default=timezone.now)

    class Meta:
        db_table = "memory_recollection"
        verbose_name = _("recollection")
        verbose_name_plural = _("recollections")

    def __str__(self) -> str:
        return str(self.message or self.line)
