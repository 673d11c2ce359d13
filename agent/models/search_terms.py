"""The private terms that the owner allows in web searches."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from memory.models import DiaryLine, Memory, Message


class AllowedSearchTerm(models.Model):
    """A word or phrase that a search query may contain without approval."""

    text = models.TextField(_("text"), unique=True)
    created_at = models.DateTimeField(_("when"), default=timezone.now)
    # The items that contained `text` when it was allowed. Forgetting one of them deletes this row.
    source_messages = models.ManyToManyField(Message, related_name="+", editable=False)
    source_lines = models.ManyToManyField(DiaryLine, related_name="+", editable=False)
    source_memories = models.ManyToManyField(Memory, related_name="+", editable=False)

    class Meta:
        verbose_name = _("allowed search term")
        verbose_name_plural = _("allowed search terms")

    def __str__(self) -> str:
        return self.text
