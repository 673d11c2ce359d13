from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps


def link_withheld_answers(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Link each withheld answer to its reply. Delete it if it was sent and the reply no longer exists."""
    replies = apps.get_model("agent", "Reply").objects
    for post in list(apps.get_model("agent", "OutboxMessage").objects.filter(key__startswith="withheld:")):
        post.reply = replies.filter(pk=post.key.removeprefix("withheld:")).first()
        if post.reply:
            post.save(update_fields=["reply"])
        elif post.sent_at:
            post.delete()


class Migration(migrations.Migration):
    dependencies = [("agent", "0012_direct_only_answers")]

    operations = [
        migrations.AlterField(
            model_name="outboxmessage",
            name="reply",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=models.CASCADE,
                related_name="outbox_messages",
                to="agent.reply",
            ),
        ),
        migrations.RunPython(link_withheld_answers, migrations.RunPython.noop),
    ]
