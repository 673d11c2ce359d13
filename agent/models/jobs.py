"""Job runs and the outbox."""

import datetime as dt

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from memory.models import Conversation, DreamingCandidate, Memory
from memory.utils.text import collapse_whitespace, truncate_text

MAX_ON_TIME_DELAY = dt.timedelta(minutes=5)


class JobRun(models.Model):
    """The execution of a job for one due time. All workers and attempts share the row."""

    class State(models.TextChoices):
        WAITING = "waiting", _("Waiting")
        RUNNING = "running", _("Running")
        DONE = "done", _("Done")
        FAILED = "failed", _("Failed")

    job = models.CharField(_("job"), max_length=50)
    label = models.CharField(_("name"), max_length=100, blank=True)  # Remains after a routine is deleted.
    due_at = models.DateTimeField(_("due"))
    state = models.CharField(_("state"), max_length=10, choices=State, default=State.WAITING)
    attempts = models.PositiveIntegerField(_("attempts"), default=0)
    next_attempt_at = models.DateTimeField(_("next try"), null=True, db_index=True)
    finished_at = models.DateTimeField(_("finished"), null=True)
    error = models.TextField(_("error"), blank=True)
    outcome = models.TextField(_("outcome"), blank=True)

    class Meta:
        db_table = "agent_run"
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        constraints = [models.UniqueConstraint(fields=["job", "due_at"], name="one_run_per_due_time")]

    def __str__(self) -> str:
        return f"{self.label or self.job} {timezone.localtime(self.due_at):%Y-%m-%d %H:%M}"

    @property
    def key(self) -> str:
        """The `OutboxMessage.key` of this run's output."""
        return f"{self.job}:{self.pk}"


class OutboxMessage(models.Model):
    """A message that another process has queued for the bot to send."""

    key = models.CharField(_("identifier"), max_length=200, unique=True, editable=False)
    conversation = models.ForeignKey(
        Conversation,
        models.CASCADE,
        null=True,
        related_name="outbox_messages",
        verbose_name=_("conversation"),
        help_text=_("Without one, it goes to you by DM."),
    )
    text = models.TextField(_("text"))
    # The conversation's readers when the message was queued. It must not be sent to anyone else.
    reader_ids = models.JSONField(null=True, editable=False)
    # For routine output: the due time of the run, and the Reply that the sent messages are added to.
    # A withheld answer has only its Reply.
    due_at = models.DateTimeField(null=True, editable=False)
    reply = models.ForeignKey(
        "Reply", models.CASCADE, null=True, editable=False, related_name="outbox_messages"
    )
    # For a review card: its subject, which determines the buttons.
    memory = models.ForeignKey(Memory, models.CASCADE, null=True, editable=False, related_name="+")
    candidate = models.ForeignKey(
        DreamingCandidate, models.CASCADE, null=True, editable=False, related_name="+"
    )
    is_silent = models.BooleanField(default=False, editable=False)  # Suppresses the push notification.
    created_at = models.DateTimeField(_("created"), default=timezone.now)
    sent_at = models.DateTimeField(_("sent"), null=True, db_index=True)

    class Meta:
        db_table = "agent_post"
        verbose_name = _("outgoing post")
        verbose_name_plural = _("outgoing posts")

    def __str__(self) -> str:
        return truncate_text(collapse_whitespace(self.text), 60)

    @property
    def delivery_text(self) -> str:
        """`text`, preceded by a notice if the message is late.

        It is computed on delivery, because either the worker or the bot may have been down.
        """
        if not self.due_at or timezone.now() - self.due_at <= MAX_ON_TIME_DELAY:
            return self.text
        due_time = f"{timezone.localtime(self.due_at):%F %H:%M}"
        notice = gettext("(Late: this was due at %(time)s.)") % {"time": due_time}
        return f"{notice}\n{self.text}"
