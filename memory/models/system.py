"""Settings, reported problems and tombstones."""

import datetime as dt

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _


class Settings(models.Model):
    """The owner's settings, in a single row. Credentials, language and time zone are in `opoo.config`."""

    name = models.CharField(_("name"), max_length=50, default="opoo")
    persona = models.TextField(_("persona"), blank=True, help_text=_("Goes to every conversation."))
    rules = models.TextField(_("rules"), blank=True, help_text=_("Goes to every conversation."))
    chat_model = models.CharField(_("model for chat"), max_length=100, default="claude-sonnet-5-6")
    background_model = models.CharField(
        _("model for night work"), max_length=100, default="claude-sonnet-5-6"
    )
    verification_model = models.CharField(
        _("model that verifies memories"),
        max_length=100,
        default="claude-haiku-5-5",
        help_text=_("If the model for chat is not Claude, that model is used instead."),
    )
    web_tools = models.BooleanField(_("may search and read the web"), default=True)
    monthly_cap = models.DecimalField(
        _("monthly cap in US dollars"),
        max_digits=8,
        decimal_places=2,
        default=50,
        validators=[MinValueValidator(0)],
    )
    recall_budget = models.PositiveIntegerField(_("characters of recall per reply"), default=4000)
    memory_budget = models.PositiveIntegerField(_("characters of memories per reply"), default=4000)
    promotion_score = models.FloatField(
        _("score needed for promotion"), default=0.75, validators=[MinValueValidator(0), MaxValueValidator(1)]
    )
    promotion_days = models.PositiveIntegerField(_("days of evidence needed"), default=3)
    promotion_recalls = models.PositiveIntegerField(_("recalls needed to be offered for review"), default=3)
    promotion_questions = models.PositiveIntegerField(_("by this many distinct questions"), default=3)
    export_directory = models.CharField(_("directory for the nightly export"), max_length=1000, blank=True)
    installed_at = models.DateTimeField(_("installed"), default=timezone.now, editable=False)

    class Meta:
        verbose_name = _("settings")
        verbose_name_plural = _("settings")

    def __str__(self) -> str:
        return self.name

    @property
    def installation_day(self) -> dt.date:
        return timezone.localdate(self.installed_at)

    @classmethod
    def load(cls) -> "Settings":
        return cls.objects.get_or_create(pk=1)[0]


class Problem(models.Model):
    """A fault that a process has reported, stored so that `status` and the dashboard can show it."""

    key = models.CharField(_("identifier"), max_length=200, primary_key=True)
    message = models.TextField(_("problem"))
    fix = models.TextField(_("fix"))
    since = models.DateTimeField(_("since"), default=timezone.now)

    class Meta:
        verbose_name = _("problem")
        verbose_name_plural = _("problems")

    def __str__(self) -> str:
        return f"{self.message} {self.fix}"


class Tombstone(models.Model):
    """The hash of a key or text that catch-up, import and dreaming must not store again."""

    digest = models.CharField(_("hash"), max_length=64, primary_key=True)
    # For a text, its normalized length and the checksum of its prefix, for substring search. For a key, 0.
    length = models.PositiveIntegerField(default=0, db_index=True)
    checksum = models.PositiveIntegerField(default=0)
    # `restore` reads this table from backups of every version, so its column names must not change.
    created_at = models.DateTimeField(_("when"), default=timezone.now, db_column="at")

    class Meta:
        db_table = "memory_forgotten"
        verbose_name = _("forgotten item")
        verbose_name_plural = _("forgotten items")

    def __str__(self) -> str:
        return self.digest[:12]
