"""Records of replies and of model calls."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from memory.models import Conversation, DiaryLine, DreamingCandidate, Memory, Message
from memory.utils.text import collapse_whitespace, truncate_text


class Reply(models.Model):
    """An assistant reply, with the context that Claude received for it."""

    conversation = models.ForeignKey(
        Conversation, models.CASCADE, related_name="replies", verbose_name=_("conversation")
    )
    question = models.ForeignKey(
        Message, models.CASCADE, null=True, related_name="replies", verbose_name=_("question")
    )
    routine = models.ForeignKey("Routine", models.SET_NULL, null=True, editable=False, related_name="replies")
    # The sent messages; a long reply is split into several.
    messages = models.ManyToManyField(Message, related_name="source_replies", editable=False)
    text = models.TextField(_("text"), blank=True)
    created_at = models.DateTimeField(_("when"), default=timezone.now, db_index=True)
    recall_context = models.TextField(_("recalled text"), blank=True)
    tool_calls = models.JSONField(_("tool calls"), default=list)  # [{"name", "input", "result", "is_error"}]
    # If true, `text` may repeat content from a web page, an attachment or an MCP server.
    fetched_external_content = models.BooleanField(_("read outside text"), default=False)
    # True if Claude was shown nothing that the conversation's `extended_audience` would not cover.
    is_self_contained = models.BooleanField(default=False, editable=False)
    shown_messages = models.ManyToManyField(
        Message, related_name="shown_for", verbose_name=_("messages shown")
    )
    shown_lines = models.ManyToManyField(
        DiaryLine, related_name="shown_for", verbose_name=_("diary lines shown")
    )
    shown_memories = models.ManyToManyField(
        Memory, related_name="shown_for", verbose_name=_("memories shown")
    )
    # The shown items that the reply states or repeats, according to Claude, and the messages that it answers.
    cited_messages = models.ManyToManyField(Message, related_name="cited_by", editable=False)
    cited_lines = models.ManyToManyField(DiaryLine, related_name="cited_by", editable=False)
    cited_memories = models.ManyToManyField(Memory, related_name="cited_by", editable=False)
    cited_candidates = models.ManyToManyField(DreamingCandidate, related_name="cited_by", editable=False)
    omitted_memory_count = models.PositiveIntegerField(_("memories left out"), default=0)
    # The turn's changes to long-term memory. The owner gets a confirmation of each.
    changed_memories = models.ManyToManyField(Memory, related_name="+", verbose_name=_("memories changed"))
    # The memories whose receipt asks whether to share them. The owner is asked once about each.
    shareable_memories = models.ManyToManyField(Memory, related_name="+", editable=False)
    proposals = models.ManyToManyField(DreamingCandidate, related_name="+", verbose_name=_("proposals"))

    class Meta:
        verbose_name = _("reply")
        verbose_name_plural = _("replies")

    def __str__(self) -> str:
        return truncate_text(collapse_whitespace(self.text), 60)


class ApiCall(models.Model):
    """The token usage and cost of one model call."""

    class Purpose(models.TextChoices):
        CHAT = "chat", _("Chat")
        DIARY = "diary", _("Diary")
        DREAM = "dream", _("Dreaming")
        ROUTINE = "routine", _("Routines")
        VERIFICATION = "verify", _("Verification")
        RECONCILIATION = "reconcile", _("Reconciliation")

    # The owner can be waiting for these, so they have a short timeout and can use the whole monthly cap.
    INTERACTIVE_PURPOSES = (Purpose.CHAT, Purpose.VERIFICATION, Purpose.RECONCILIATION)

    created_at = models.DateTimeField(_("when"), default=timezone.now, db_index=True)
    purpose = models.CharField(_("purpose"), max_length=10, choices=Purpose)
    model = models.CharField(_("model"), max_length=100)
    input_tokens = models.PositiveIntegerField(_("input tokens"))
    output_tokens = models.PositiveIntegerField(_("output tokens"))
    cache_write_tokens = models.PositiveIntegerField(_("tokens written to cache"))
    cache_read_tokens = models.PositiveIntegerField(_("tokens read from cache"))
    web_searches = models.PositiveIntegerField(_("web searches"), default=0)
    # In US dollars, at the prices when the call was made. Null if the model's price is unknown.
    cost = models.DecimalField(_("cost"), max_digits=14, decimal_places=8, null=True)
    reply = models.ForeignKey(Reply, models.SET_NULL, null=True, editable=False, related_name="api_calls")

    class Meta:
        db_table = "agent_usage"
        verbose_name = _("model call")
        verbose_name_plural = _("model calls")

    def __str__(self) -> str:
        return f"{self.get_purpose_display()}: {self.input_tokens} + {self.output_tokens}"
