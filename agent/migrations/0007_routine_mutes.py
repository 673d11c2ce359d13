"""Store both the pauses and the failure mutes of routines as memories, linked by `RoutineMute`."""

from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps
from django.utils import timezone
from django.utils.translation import gettext as _

from opoo.sqlite.operations import RemoveFieldPreservingCounter, RenameFieldInPlace


def link_failure_mutes(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    routine_mutes = apps.get_model("agent", "RoutineMute").objects
    for routine in apps.get_model("agent", "Routine").objects.exclude(mute=None):
        routine_mutes.create(routine=routine, memory_id=routine.mute_id, kind="failures")


def convert_pauses_to_memories(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Convert `paused`, and a `processed_until` in the future, which was a pause with an end date.

    A permanent pause has never been reviewed, so it is due today. An imported routine that has never run keeps
    `paused`.
    """
    now, today = timezone.now(), timezone.localdate()
    job_runs = apps.get_model("agent", "JobRun").objects
    for routine in list(apps.get_model("agent", "Routine").objects.all()):
        is_unstarted_import = (
            routine.import_run_id and not job_runs.filter(job=f"routine:{routine.pk}").exists()
        )
        if routine.paused and is_unstarted_import:
            continue
        if not (routine.paused or routine.processed_until > now):
            continue
        memory = apps.get_model("memory", "Memory").objects.create(
            text=_("Do not run the routine “%(name)s”.") % {"name": f"{routine.name} (#{routine.pk})"},
            kind="decision",
            is_mute=True,
            audience=apps.get_model("memory", "Audience").objects.get_or_create(key="owner")[0],
            applies_from=today,
            applies_until=None if routine.paused else timezone.localdate(routine.processed_until),
            review_on=today if routine.paused else None,
        )
        apps.get_model("agent", "RoutineMute").objects.create(routine=routine, memory=memory, kind="pause")
        routine.paused = False
        routine.processed_until = now
        routine.save(update_fields=["paused", "processed_until"])


class Migration(migrations.Migration):
    dependencies = [
        ("agent", "0006_add_reconciliation_purpose"),
        ("memory", "0005_add_reconciliation_fields"),
    ]

    operations = [
        migrations.CreateModel(
            "RoutineMute",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("routine", models.ForeignKey("agent.routine", models.CASCADE, related_name="mutes")),
                ("memory", models.ForeignKey("memory.memory", models.CASCADE, related_name="routine_mutes")),
                (
                    "kind",
                    models.CharField(
                        choices=[("pause", "Paused"), ("failures", "Failures muted")], max_length=10
                    ),
                ),
            ],
            options={"verbose_name": "pause or mute", "verbose_name_plural": "pauses and mutes"},
        ),
        migrations.RunPython(link_failure_mutes),
        migrations.RunPython(convert_pauses_to_memories),
        RemoveFieldPreservingCounter("routine", "mute"),
        RenameFieldInPlace("routine", "paused", "paused_on_import"),
        migrations.AlterField(
            "routine", "paused_on_import", models.BooleanField(default=False, editable=False)
        ),
    ]
