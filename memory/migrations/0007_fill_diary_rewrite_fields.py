import datetime as dt
from typing import Any

from django.db import migrations
from django.db.models import F
from django.utils import timezone

STALE_LINES = 1


def mark_entries_with_lines(apps: Any, schema_editor: Any) -> None:
    """Set `has_had_lines` on each entry that has a line, or whose day has a message that the diary covered."""
    entries = apps.get_model("memory", "DiaryEntry").objects
    written_messages = apps.get_model("memory", "Message").objects.filter(diary_status="written")
    entries.filter(lines__isnull=False).update(has_had_lines=True)
    for entry in list(entries.filter(has_had_lines=False)):
        start = timezone.make_aware(dt.datetime.combine(entry.day, dt.time()))
        if written_messages.filter(sent_at__gte=start, sent_at__lt=start + dt.timedelta(days=1)).exists():
            entries.filter(pk=entry.pk).update(has_had_lines=True)


def suspend_stale_lines(apps: Any, schema_editor: Any) -> None:
    """Make the lines with `has_stale_source` owner-only, and queue the generated ones for a rewrite."""
    lines = apps.get_model("memory", "DiaryLine").objects.filter(has_stale_source=True)
    if not lines.exists():
        return
    owner_only, _created = apps.get_model("memory", "Audience").objects.get_or_create(key="owner")
    lines.update(suspended_audience=F("audience"), audience=owner_only)
    apps.get_model("memory", "Chunk").objects.filter(line__in=lines).update(scope_id=owner_only.pk)
    entries = apps.get_model("memory", "DiaryEntry").objects
    entries.filter(lines__in=lines.filter(origin="written")).update(pending_rewrite=STALE_LINES)


def link_amended_messages(apps: Any, schema_editor: Any) -> None:
    """Link each edited line to all of its messages, because its earlier text is unknown."""
    for line in apps.get_model("memory", "DiaryLine").objects.filter(origin="owner"):
        line.amended_messages.add(*line.messages.values_list("pk", flat=True))


class Migration(migrations.Migration):
    dependencies = [
        ("memory", "0006_diary_rewrites"),
    ]

    operations = [
        migrations.RunPython(mark_entries_with_lines, migrations.RunPython.noop),
        migrations.RunPython(suspend_stale_lines, migrations.RunPython.noop),
        migrations.RunPython(link_amended_messages, migrations.RunPython.noop),
    ]
