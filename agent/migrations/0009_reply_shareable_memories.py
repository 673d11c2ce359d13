from django.db import migrations, models

from opoo.sqlite.operations import AddFieldPreservingCounter


class Migration(migrations.Migration):
    dependencies = [("agent", "0008_narrow_routine_audiences")]

    operations = [
        AddFieldPreservingCounter(
            model_name="reply",
            name="shareable_memories",
            field=models.ManyToManyField(editable=False, related_name="+", to="memory.memory"),
        ),
    ]
