import django.db.models.deletion
from django.db import migrations, models

from opoo.sqlite.operations import AddFieldPreservingCounter


class Migration(migrations.Migration):
    dependencies = [
        ("memory", "0005_add_reconciliation_fields"),
    ]

    operations = [
        AddFieldPreservingCounter(
            model_name="diaryentry",
            name="has_had_lines",
            field=models.BooleanField(default=False, editable=False),
        ),
        AddFieldPreservingCounter(
            model_name="diaryentry",
            name="pending_rewrite",
            field=models.PositiveSmallIntegerField(
                choices=[(0, "none"), (1, "stale lines"), (2, "all lines")], default=0, editable=False
            ),
        ),
        AddFieldPreservingCounter(
            model_name="diaryline",
            name="suspended_audience",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="memory.audience",
            ),
        ),
        migrations.AddField(
            model_name="diaryline",
            name="amended_messages",
            field=models.ManyToManyField(editable=False, related_name="amending_lines", to="memory.message"),
        ),
    ]
