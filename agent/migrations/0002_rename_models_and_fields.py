"""Rename models and fields. No table is renamed or copied."""

from django.db import migrations, models

from opoo.sqlite.operations import RenameFieldInPlace


class Migration(migrations.Migration):
    dependencies = [("agent", "0001_initial"), ("memory", "0003_rename_models_and_fields")]

    operations = [
        migrations.AlterModelTable("Run", "agent_run"),
        migrations.RenameModel("Run", "JobRun"),
        migrations.AlterModelTable("Post", "agent_post"),
        migrations.RenameModel("Post", "OutboxMessage"),
        migrations.AlterModelTable("Usage", "agent_usage"),
        migrations.RenameModel("Usage", "ApiCall"),
        RenameFieldInPlace("jobrun", "due", "due_at"),
        RenameFieldInPlace("jobrun", "next_try", "next_attempt_at"),
        RenameFieldInPlace("outboxmessage", "readers", "reader_ids"),
        RenameFieldInPlace("outboxmessage", "due", "due_at"),
        RenameFieldInPlace("reply", "at", "created_at"),
        RenameFieldInPlace("reply", "recalled", "recall_context"),
        RenameFieldInPlace("reply", "fetched_outside_text", "fetched_external_content"),
        RenameFieldInPlace("reply", "memories_left_out", "omitted_memory_count"),
        RenameFieldInPlace("apicall", "at", "created_at"),
        RenameFieldInPlace("routine", "every", "interval"),
        RenameFieldInPlace("routine", "settled_until", "processed_until"),
        RenameFieldInPlace("routine", "imported", "import_run"),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveConstraint("jobrun", "one_run_per_due_time"),
                migrations.AddConstraint(
                    "jobrun", models.UniqueConstraint(fields=("job", "due_at"), name="one_run_per_due_time")
                ),
                migrations.AlterField(
                    "apicall",
                    "reply",
                    models.ForeignKey(
                        "agent.reply", models.SET_NULL, editable=False, null=True, related_name="api_calls"
                    ),
                ),
                migrations.AlterField(
                    "outboxmessage",
                    "conversation",
                    models.ForeignKey(
                        "memory.conversation",
                        models.CASCADE,
                        help_text="Without one, it goes to you by DM.",
                        null=True,
                        related_name="outbox_messages",
                        verbose_name="conversation",
                    ),
                ),
                migrations.AlterField(
                    "outboxmessage",
                    "reply",
                    models.ForeignKey(
                        "agent.reply",
                        models.SET_NULL,
                        editable=False,
                        null=True,
                        related_name="outbox_messages",
                    ),
                ),
                migrations.AlterField(
                    "reply",
                    "messages",
                    models.ManyToManyField("memory.message", editable=False, related_name="source_replies"),
                ),
            ]
        ),
    ]
