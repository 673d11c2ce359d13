"""Runs of dreaming, and the candidates for long-term memory."""

import datetime as dt

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from memory.models.memories import Memory, Statement, get_default_mute_end


class Dream(models.Model):
    """One run of dreaming. It stores only counts; its report is built from its candidates and changes."""

    created_at = models.DateTimeField(_("when"), default=timezone.now)
    input_count = models.PositiveIntegerField(_("gathered"), default=0)
    dropped_count = models.PositiveIntegerField(_("dropped as noise or repeats"), default=0)
    call_count = models.PositiveIntegerField(_("model calls"), default=0)
    rejected_count = models.PositiveIntegerField(_("refused for lack of evidence"), default=0)
    # An invalid model response left part of the input unprocessed.
    needs_retry = models.BooleanField(default=False, editable=False)
    undone = models.BooleanField(_("undone"), default=False)

    class Meta:
        verbose_name = _("dream")
        verbose_name_plural = _("dreams")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return f"{timezone.localtime(self.created_at):%Y-%m-%d %H:%M}"


class DreamingCandidate(Statement):
    """A statement that may become a memory. It comes from dreaming, a chat or an import."""

    class Status(models.TextChoices):
        COLLECTING = "watching", _("Gathering evidence")
        WAITING = "waiting", _("Waiting for review")
        PROMOTED = "promoted", _("Promoted")
        REJECTED = "rejected", _("Rejected")
        SUPERSEDED = "superseded", _("Superseded by what you said")
        DROPPED = "dropped", _("Dropped")

    class Reason(models.TextChoices):
        EXPLICIT = "plainly_said", _("You plainly said it.")
        RECURS = "recurs", _("It has enough score, and you said it on several days.")
        RECALLED = "recalled", _("It is often recalled, which does not make it true.")
        WEAK = "weak", _("It does not yet have the score, days or recalls that it needs.")
        EXTERNAL = "outside", _("It does not rest on your own words.")
        DECISION = "decision", _("A standing decision needs your approval.")
        DOUBTFUL = "doubtful", _("The quotes do not plainly say it.")
        CONFLICT = "conflict", _("It would change or end a memory that only you should.")
        PROPOSED = "proposed", _("It was proposed, and needs your approval.")
        IMPORTED = "imported", _("It was imported, and may be out of date.")
        OWNER = "owner", _("You decided.")
        # The reasons for Status.DROPPED.
        UNQUOTED = "unquoted", _("Its quotes are not in the sources that it names.")
        EXPIRED = "expired", _("It is already over, or has nothing left to end.")
        KNOWN = "known", _("The same words are already behind a memory or candidate.")
        RETRACTED = "retracted", _("You have already rejected, ended or replaced it.")

    SCORE_COMPONENT_LABELS = {
        "relevance": _("relevance"),
        "frequency": _("frequency"),
        "variety": _("variety of questions"),
        "recency": _("recency"),
        "days_seen": _("days seen"),
    }
    OPEN_STATUSES = (Status.COLLECTING, Status.WAITING)

    status = models.CharField(
        _("status"), max_length=10, choices=Status, default=Status.WAITING, db_index=True
    )
    reason = models.CharField(_("why"), max_length=12, choices=Reason, default=Reason.PROPOSED)
    # The verification call's reason for its verdict, or why no call was made.
    verification = models.TextField(_("verification"), blank=True, editable=False)
    applies_from = models.DateField(_("applies from"), null=True, editable=False)
    # The owner said that it has no end, so it gets neither a default nor an inherited `applies_until`.
    is_permanent = models.BooleanField(default=False, editable=False)
    is_durable = models.BooleanField(default=False, editable=False)
    score = models.FloatField(_("score"), default=0, editable=False)
    score_components = models.JSONField(_("signals"), default=dict, editable=False)
    relevance = models.FloatField(default=0.5, editable=False)
    replaces = models.ForeignKey(
        Memory,
        models.SET_NULL,
        null=True,
        editable=False,
        related_name="replacement_candidates",
        verbose_name=_("replaces"),
    )
    # If true, promotion expires `replaces` and creates no memory.
    expires_target = models.BooleanField(default=False, editable=False)
    memory = models.ForeignKey(
        Memory,
        models.SET_NULL,
        null=True,
        editable=False,
        related_name="candidates",
        verbose_name=_("memory"),
    )
    superseded_by = models.ForeignKey(
        Memory,
        models.SET_NULL,
        null=True,
        editable=False,
        related_name="superseded_candidates",
        verbose_name=_("replaced by"),
    )
    dream = models.ForeignKey(
        Dream, models.SET_NULL, null=True, editable=False, related_name="candidates", verbose_name=_("dream")
    )

    class Meta:
        verbose_name = _("candidate")
        verbose_name_plural = _("candidates")
        ordering = ["-score", "pk"]

    @property
    def ref(self) -> str:
        return f"c{self.pk}"

    @property
    def is_current(self) -> bool:
        """True if this can still be promoted."""
        return self.status in self.OPEN_STATUSES

    @property
    def stated_at(self) -> dt.datetime:
        """When the owner last said this, or else when it was proposed."""
        times = [evidence.stated_at for evidence in self.evidence.filter(from_owner=True)]
        return max(times, default=self.created_at)

    @property
    def target_memory(self) -> Memory | None:
        """The latest version of `replaces`, which may have been corrected since. None if that was forgotten."""
        memory = self.replaces and self.replaces.latest_version
        return None if memory and memory.replaced_on else memory

    @property
    def proposed_end_date(self) -> dt.date | None:
        """`applies_until`, or the default end if this is a mute of unspecified duration."""
        if self.is_mute and not (self.applies_until or self.is_permanent):
            return get_default_mute_end(self.applies_from)
        return self.applies_until

    @property
    def labeled_score_components(self) -> list[tuple[str, float]]:
        return [
            (str(self.SCORE_COMPONENT_LABELS.get(name, name)), value)
            for name, value in self.score_components.items()
        ]
