from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps

TRUSTED_ROLES = ("owner", "assistant", "own_bot")


def narrow_routine_audiences(apps: StateApps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Make each routine that was written in the admin owner-only, unless it was written for a shared conversation.

    The readers at the time of writing were not stored. Those of the routine's first post stand in for them.
    """
    untrusted_people = apps.get_model("memory", "Person").objects.exclude(role__in=TRUSTED_ROLES)
    outbox = apps.get_model("agent", "OutboxMessage").objects.order_by("pk")
    audiences = apps.get_model("memory", "Audience").objects
    routines = apps.get_model("agent", "Routine").objects
    for routine in list(routines.filter(source=None).exclude(audience__key="owner")):
        first_post = outbox.filter(
            key__startswith=f"routine:{routine.pk}:", conversation=routine.conversation_id
        ).first()
        reader_ids = (first_post and first_post.reader_ids) or []
        if not untrusted_people.filter(pk__in=reader_ids).exists():
            routine.audience = audiences.get_or_create(key="owner")[0]
            routine.save(update_fields=["audience"])


class Migration(migrations.Migration):
    dependencies = [("agent", "0007_routine_mutes")]

    operations = [migrations.RunPython(narrow_routine_audiences)]
