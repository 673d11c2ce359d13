import django.db.models.deletion
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps

from opoo.sqlite.operations import AddFieldPreservingCounter


def flag_answers(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Make every stored answer direct-only: a `Reply` did not record all that Claude was shown."""
    conversations = (
        apps.get_model("memory", "Conversation")
        .objects.exclude(key__startswith="import:")
        .exclude(key__startswith="openclaw:")
    )
    assistants = apps.get_model("memory", "Person").objects.filter(role="assistant")
    messages = apps.get_model("memory", "Message").objects
    messages.filter(author__in=assistants, conversation__in=conversations).update(is_direct_only=True)
    messages.filter(conversation__in=conversations.filter(key="mcp")).update(is_direct_only=True)


def narrow_audiences(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Limit the audiences of generated text to the direct readers of each conversation that has an answer.

    The rows are changed in place, so the chunks and the undo history that hold their ids stay valid.
    """
    answers = apps.get_model("memory", "Message").objects.filter(is_direct_only=True)
    answered_ids = set(map(str, answers.values_list("conversation", flat=True).distinct()))
    audiences = apps.get_model("memory", "Audience").objects
    conversations = apps.get_model("memory", "Conversation").objects
    for audience in list(audiences.all()):
        old_key = audience.key
        audience.key = ",".join(f"{part}!" if part in answered_ids else part for part in old_key.split(","))
        if audience.key != old_key:
            audience.save(update_fields=["key"])
            extended_conversations = conversations.filter(extended_audience=audience)
            if extended_conversations.exists():
                extended_conversations.update(
                    extended_audience=audiences.create(key=old_key, name=audience.name)
                )


class Migration(migrations.Migration):
    dependencies = [
        ("memory", "0007_fill_diary_rewrite_fields"),
    ]

    operations = [
        AddFieldPreservingCounter(
            model_name="memorychange",
            name="audience",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="memory.audience",
            ),
        ),
        AddFieldPreservingCounter(
            model_name="message",
            name="is_direct_only",
            field=models.BooleanField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="conversation",
            name="extended_audience",
            field=models.ForeignKey(
                blank=True,
                help_text="Lets what was said here reach people who cannot read it. It does not cover an answer for which the assistant was shown other conversations or private memories, the answers that follow it, or the diary lines and memories written from those.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="memory.audience",
                verbose_name="also recalled for",
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("is_direct_only", True)),
                fields=["conversation"],
                name="direct_only_messages",
            ),
        ),
        migrations.RunPython(flag_answers),
        migrations.RunPython(narrow_audiences),
    ]
