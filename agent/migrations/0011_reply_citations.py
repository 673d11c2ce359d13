import django.db.models.deletion
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps


def link_replies_to_routines(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    replies = apps.get_model("agent", "Reply").objects
    for routine_id in list(apps.get_model("agent", "Routine").objects.values_list("pk", flat=True)):
        replies.filter(outbox_messages__key__startswith=f"routine:{routine_id}:").update(routine=routine_id)


class Migration(migrations.Migration):
    dependencies = [
        ("agent", "0009_reply_shareable_memories"),
        ("memory", "0007_fill_diary_rewrite_fields"),
    ]

    operations = [
        migrations.AddField(
            model_name="reply",
            name="cited_lines",
            field=models.ManyToManyField(editable=False, related_name="cited_by", to="memory.diaryline"),
        ),
        migrations.AddField(
            model_name="reply",
            name="cited_memories",
            field=models.ManyToManyField(editable=False, related_name="cited_by", to="memory.memory"),
        ),
        migrations.AddField(
            model_name="reply",
            name="cited_messages",
            field=models.ManyToManyField(editable=False, related_name="cited_by", to="memory.message"),
        ),
        migrations.AddField(
            model_name="reply",
            name="routine",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="replies",
                to="agent.routine",
            ),
        ),
        migrations.RunPython(link_replies_to_routines, migrations.RunPython.noop),
    ]
