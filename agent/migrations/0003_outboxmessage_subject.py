"""Store the subject of a review card in foreign keys."""

import re

from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps


def copy_subjects_from_keys(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Parse the keys `review:k12:…` and `mute:12:…` (memory 12), and `review:c34:…` (candidate 34)."""
    outbox = apps.get_model("agent", "OutboxMessage").objects
    memories = apps.get_model("memory", "Memory").objects
    candidates = apps.get_model("memory", "DreamingCandidate").objects
    outbox.filter(key__startswith="review:").update(is_silent=True)
    for pk, key in list(outbox.values_list("pk", "key")):
        if match := re.match(r"(?:review:k|mute:)(\d+):", key):
            outbox.filter(pk=pk).update(memory=memories.filter(pk=match[1]).first())
        elif match := re.match(r"review:c(\d+):", key):
            outbox.filter(pk=pk).update(candidate=candidates.filter(pk=match[1]).first())


class Migration(migrations.Migration):
    dependencies = [("agent", "0002_rename_models_and_fields")]

    operations = [
        migrations.AddField(
            "outboxmessage",
            "memory",
            models.ForeignKey("memory.memory", models.CASCADE, editable=False, null=True, related_name="+"),
        ),
        migrations.AddField(
            "outboxmessage",
            "candidate",
            models.ForeignKey(
                "memory.dreamingcandidate", models.CASCADE, editable=False, null=True, related_name="+"
            ),
        ),
        migrations.AddField("outboxmessage", "is_silent", models.BooleanField(default=False, editable=False)),
        migrations.RunPython(copy_subjects_from_keys),
    ]
