from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps


def delete_queued_tasks(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Delete django-q2 tasks, whose signed payloads name functions that have moved.

    No work is lost: `JobRun` rows and `Message.diary_status` record what is pending.
    """
    apps.get_model("django_q", "OrmQ").objects.all().delete()


class Migration(migrations.Migration):
    dependencies = [("agent", "0003_outboxmessage_subject"), ("django_q", "0007_ormq")]

    operations = [migrations.RunPython(delete_queued_tasks)]
