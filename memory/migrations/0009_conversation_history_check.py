from django.db import migrations, models

from opoo.sqlite.operations import AddFieldPreservingCounter


class Migration(migrations.Migration):
    dependencies = [
        ("memory", "0008_direct_only_answers"),
    ]

    operations = [
        AddFieldPreservingCounter(
            model_name="conversation",
            name="history_check_due_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        AddFieldPreservingCounter(
            model_name="conversation",
            name="history_check_cursor",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        AddFieldPreservingCounter(
            model_name="conversation",
            name="history_check_needs_repeat",
            field=models.BooleanField(default=False, editable=False),
        ),
    ]
