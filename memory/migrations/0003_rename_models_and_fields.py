"""Rename models and fields. No table is renamed or copied."""

import django.utils.timezone
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps

from opoo.sqlite.operations import RenameFieldInPlace

MEMORY_RENAMES = {
    "silences": "is_mute",
    "imported_id": "import_run_id",
    "asked_about_end": "expiry_warned_for",
    "kept_end": "expiry_confirmed_for",
    "told_of_end": "expiry_notified_for",
}


def rename_history_keys(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Rename the keys of `MemoryChange.before`, which undo reads as `Memory` field names."""
    for change in apps.get_model("memory", "MemoryChange").objects.filter(
        before__has_any_keys=MEMORY_RENAMES
    ):
        change.before = {MEMORY_RENAMES.get(key, key): value for key, value in change.before.items()}
        change.save(update_fields=["before"])


class Migration(migrations.Migration):
    dependencies = [
        ("memory", "0002_keywords"),
        ("agent", "0001_initial"),
        ("contenttypes", "0002_remove_content_type_name"),
    ]

    operations = [
        migrations.RunPython(rename_history_keys),
        migrations.RemoveIndex("message", "memory_mess_status_26f60d_idx"),
        # SQLite renames the column in this index, so rebuilding it from every vector is unnecessary.
        migrations.SeparateDatabaseAndState(
            state_operations=[migrations.RemoveIndex("vector", "vector_signs")]
        ),
        migrations.AlterModelTable("Forgotten", "memory_forgotten"),
        migrations.RenameModel("Forgotten", "Tombstone"),
        migrations.AlterModelTable("Import", "memory_import"),
        migrations.RenameModel("Import", "ImportRun"),
        migrations.AlterModelTable("Receipt", "memory_receipt"),
        migrations.RenameModel("Receipt", "ImportedFile"),
        migrations.AlterModelTable("Deletions", "memory_deletions"),
        migrations.RenameModel("Deletions", "DeletionCounter"),
        migrations.AlterModelTable("Recollection", "memory_recollection"),
        migrations.RenameModel("Recollection", "RecallHit"),
        RenameFieldInPlace("person", "introduced", "is_onboarded"),
        RenameFieldInPlace("conversation", "server", "guild_id"),
        RenameFieldInPlace("conversation", "readers", "reader_ids"),
        RenameFieldInPlace("conversation", "readers_without_history", "reader_ids_without_history"),
        RenameFieldInPlace("conversation", "widened_to", "extended_audience"),
        RenameFieldInPlace("conversation", "fresh_since", "history_starts_at"),
        RenameFieldInPlace("conversation", "cursor", "sync_cursor"),
        RenameFieldInPlace("message", "part_of", "parent_message"),
        RenameFieldInPlace("message", "status", "diary_status"),
        RenameFieldInPlace("message", "imported", "import_run"),
        RenameFieldInPlace("diaryentry", "bad_answers", "invalid_response_count"),
        RenameFieldInPlace("diaryline", "lost_source", "has_stale_source"),
        RenameFieldInPlace("diaryline", "imported", "import_run"),
        RenameFieldInPlace("memory", "silences", "is_mute"),
        RenameFieldInPlace("memory", "imported", "import_run"),
        RenameFieldInPlace("memory", "asked_about_end", "expiry_warned_for"),
        RenameFieldInPlace("memory", "kept_end", "expiry_confirmed_for"),
        RenameFieldInPlace("memory", "told_of_end", "expiry_notified_for"),
        RenameFieldInPlace("memorychange", "at", "created_at"),
        RenameFieldInPlace("dreamingcandidate", "silences", "is_mute"),
        RenameFieldInPlace("dreamingcandidate", "imported", "import_run"),
        RenameFieldInPlace("dreamingcandidate", "lasting", "is_durable"),
        RenameFieldInPlace("dreamingcandidate", "ends", "expires_target"),
        RenameFieldInPlace("dreamingcandidate", "signals", "score_components"),
        RenameFieldInPlace("dream", "at", "created_at"),
        RenameFieldInPlace("dream", "gathered", "input_count"),
        RenameFieldInPlace("dream", "dropped", "dropped_count"),
        RenameFieldInPlace("dream", "calls", "call_count"),
        RenameFieldInPlace("dream", "refused", "rejected_count"),
        RenameFieldInPlace("dream", "postponed", "needs_retry"),
        RenameFieldInPlace("recallhit", "at", "created_at"),
        RenameFieldInPlace("recallhit", "question", "query_hash"),
        RenameFieldInPlace("settings", "night_model", "background_model"),
        RenameFieldInPlace("settings", "export_folder", "export_directory"),
        RenameFieldInPlace("importedfile", "imported", "import_run"),
        RenameFieldInPlace("importedfile", "file", "file_hash"),
        RenameFieldInPlace("importedfile", "marks", "item_hashes"),
        RenameFieldInPlace("chunk", "place", "scope_id"),
        RenameFieldInPlace("chunk", "speaker", "author_id"),
        RenameFieldInPlace("chunk", "time", "timestamp"),
        RenameFieldInPlace("chunk", "asks", "is_question"),
        RenameFieldInPlace("vectorspace", "centre", "centroid"),
        RenameFieldInPlace("vector", "signs", "sign_bits"),
        migrations.AlterField(
            "tombstone",
            "at",
            models.DateTimeField(db_column="at", default=django.utils.timezone.now, verbose_name="when"),
        ),
        RenameFieldInPlace("tombstone", "at", "created_at"),
        migrations.AddIndex(
            "message",
            models.Index(fields=["diary_status", "dreamt", "sent_at"], name="memory_mess_diary_s_c7ecee_idx"),
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AddIndex(
                    "vector", models.Index(fields=["space", "id", "chunk", "sign_bits"], name="vector_signs")
                ),
                migrations.AlterModelOptions(
                    "dream",
                    {"ordering": ["-created_at"], "verbose_name": "dream", "verbose_name_plural": "dreams"},
                ),
                migrations.AlterField(
                    "dreamingcandidate",
                    "replaces",
                    models.ForeignKey(
                        "memory.memory",
                        models.SET_NULL,
                        editable=False,
                        null=True,
                        related_name="replacement_candidates",
                        verbose_name="replaces",
                    ),
                ),
                migrations.AlterField(
                    "importedfile",
                    "import_run",
                    models.ForeignKey(
                        "memory.importrun", models.CASCADE, related_name="files", verbose_name="import"
                    ),
                ),
                migrations.AlterField(
                    "recallhit",
                    "line",
                    models.ForeignKey(
                        "memory.diaryline",
                        models.CASCADE,
                        null=True,
                        related_name="recall_hits",
                        verbose_name="diary line",
                    ),
                ),
                migrations.AlterField(
                    "recallhit",
                    "message",
                    models.ForeignKey(
                        "memory.message",
                        models.CASCADE,
                        null=True,
                        related_name="recall_hits",
                        verbose_name="message",
                    ),
                ),
                migrations.AlterField(
                    "settings",
                    "export_directory",
                    models.CharField(
                        blank=True, max_length=1000, verbose_name="directory for the nightly export"
                    ),
                ),
            ]
        ),
    ]
