"""The diary: one entry per day, made of lines that cite messages."""

import datetime as dt

from django.db import models
from django.utils.translation import gettext_lazy as _

from memory.models.conversations import Audience, Message
from memory.utils.text import collapse_whitespace, truncate_text

QUIET_DAY_TEXT = _("No mentions. A quiet day.")
EMPTIED_DAY_TEXT = _("The lines of this day were removed.")


class Sensitivity(models.TextChoices):
    HEALTH = "health", _("Health")
    MONEY = "money", _("Money")
    FAMILY = "family", _("Family")
    CLIENT = "client", _("Clients")


class DiaryEntry(models.Model):
    """The diary of one day. An entry with a draft line is unfinished."""

    class RewriteScope(models.IntegerChoices):
        NONE = 0, "none"
        STALE_LINES = 1, "stale lines"
        ALL_LINES = 2, "all lines"

    day = models.DateField(_("day"), unique=True)
    reviewed_at = models.DateTimeField(_("reviewed"), null=True, blank=True)
    invalid_response_count = models.PositiveIntegerField(default=0, editable=False)
    # Distinguishes a quiet day from one whose lines were deleted.
    has_had_lines = models.BooleanField(default=False, editable=False)
    # The generated lines that the next diary run replaces. They are unchanged until it succeeds.
    pending_rewrite = models.PositiveSmallIntegerField(
        choices=RewriteScope, default=RewriteScope.NONE, editable=False
    )

    class Meta:
        verbose_name = _("diary entry")
        verbose_name_plural = _("diary entries")
        ordering = ["-day"]

    def __str__(self) -> str:
        return self.day.isoformat()

    @property
    def placeholder_text(self) -> str:
        """The text to show if the entry has no lines."""
        return str(EMPTIED_DAY_TEXT if self.has_had_lines else QUIET_DAY_TEXT)


class DiaryLine(models.Model):
    """One item of a diary entry, with the messages that it summarizes."""

    class Origin(models.TextChoices):
        WRITTEN = "written", _("Written by Claude")
        DRAFT = "draft", _("Draft")
        OWNER = "owner", _("Written or edited by you")
        IMPORTED = "imported", _("Imported")

    # Only lines of these origins may be replaced without the owner's approval.
    GENERATED_ORIGINS = (Origin.WRITTEN, Origin.DRAFT)

    entry = models.ForeignKey(DiaryEntry, models.CASCADE, related_name="lines", verbose_name=_("day"))
    text = models.TextField(_("text"))
    origin = models.CharField(_("origin"), max_length=10, choices=Origin, default=Origin.OWNER)
    audience = models.ForeignKey(Audience, models.PROTECT, related_name="lines", verbose_name=_("audience"))
    messages = models.ManyToManyField(Message, blank=True, related_name="lines", verbose_name=_("sources"))
    sensitivity = models.CharField(_("sensitive"), max_length=10, choices=Sensitivity, blank=True)
    has_stale_source = models.BooleanField(_("a source was deleted or edited"), default=False)
    # While `has_stale_source` is set, `audience` is owner-only. Confirming the line restores this one.
    suspended_audience = models.ForeignKey(
        Audience, models.PROTECT, null=True, editable=False, related_name="+"
    )
    # The cited messages that may disagree with the owner's edits of `text`.
    amended_messages = models.ManyToManyField(Message, editable=False, related_name="amending_lines")
    dreamt = models.BooleanField(default=False, editable=False)
    import_run = models.ForeignKey(
        "ImportRun", models.SET_NULL, null=True, editable=False, related_name="lines"
    )
    # Identifies an imported line in its source, which makes importing idempotent.
    key = models.TextField(_("identifier"), blank=True, editable=False, db_index=True)

    class Meta:
        verbose_name = _("diary line")
        verbose_name_plural = _("diary lines")
        ordering = ["pk"]

    def __str__(self) -> str:
        return truncate_text(collapse_whitespace(self.text), 60)

    @property
    def ref(self) -> str:
        return f"d{self.pk}"

    @property
    def day(self) -> dt.date:
        return self.entry.day
