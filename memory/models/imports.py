"""Records of what `ingest` has imported."""

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _


class ImportRun(models.Model):
    """One run of `ingest`. The rows that it created reference it, so that it can be undone as a whole."""

    source = models.TextField(_("source"))
    started_at = models.DateTimeField(_("started"), default=timezone.now)
    unfinished = models.BooleanField(_("unfinished"), default=False)
    # Held here until the owner approves them, because they would apply to every conversation.
    persona = models.TextField(_("persona"), blank=True)
    rules = models.TextField(_("rules"), blank=True)

    class Meta:
        db_table = "memory_import"
        verbose_name = _("import")
        verbose_name_plural = _("imports")

    def __str__(self) -> str:
        return self.source


class ImportedFile(models.Model):
    """The hashes of the items imported from one file.

    They let a later import distinguish a change in the file from an edit by the owner.
    """

    import_run = models.ForeignKey(ImportRun, models.CASCADE, related_name="files", verbose_name=_("import"))
    file_hash = models.CharField(_("hash of the path"), max_length=20, db_index=True)
    # Maps the key of each item to the hash of its text.
    item_hashes = models.JSONField()

    class Meta:
        db_table = "memory_receipt"
        verbose_name = _("import receipt")
        verbose_name_plural = _("import receipts")

    def __str__(self) -> str:
        return self.file_hash
