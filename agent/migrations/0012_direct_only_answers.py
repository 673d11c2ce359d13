from django.db import migrations, models

from opoo.sqlite.operations import AddFieldPreservingCounter


class Migration(migrations.Migration):
    dependencies = [
        ("agent", "0011_reply_citations"),
    ]

    operations = [
        AddFieldPreservingCounter(
            model_name="reply",
            name="is_self_contained",
            field=models.BooleanField(default=False, editable=False),
        ),
    ]
