"""Counts intentional deletions, so that `memory.storage.integrity` can detect data loss."""

from typing import Any

from django.db import connection, models
from django.db.models.signals import post_delete
from django.utils.translation import gettext_lazy as _

from memory.models.conversations import Message
from memory.models.diary import DiaryLine
from memory.models.memories import Memory

MONITORED_MODELS = (Message, DiaryLine, Memory)


class DeletionCounter(models.Model):
    """The number of rows that opoo has deleted from a table. Any other missing rows count as lost."""

    name = models.CharField(_("name"), max_length=100, primary_key=True)
    total = models.PositiveBigIntegerField(_("rows deleted"))

    class Meta:
        db_table = "memory_deletions"
        verbose_name = _("count of deletions")
        verbose_name_plural = _("counts of deletions")

    def __str__(self) -> str:
        return f"{self.name}: {self.total}"


def count_deletion(sender: type[models.Model], **kwargs: Any) -> None:
    """Increment the counter of `sender`. Raw SQL is for speed: undoing an import calls this per message."""
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO memory_deletions (name, total) VALUES (%s, 1) "
            "ON CONFLICT DO UPDATE SET total = total + 1",
            [sender._meta.db_table],
        )


for model in MONITORED_MODELS:
    post_delete.connect(count_deletion, model)
