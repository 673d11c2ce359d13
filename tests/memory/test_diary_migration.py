from importlib import import_module

from django.apps import apps

from memory.models import Audience, DiaryEntry, DiaryLine, Message
from memory.services.diary import create_diary_line
from memory.utils.dates import ONE_DAY

migration = import_module("memory.migrations.0007_fill_diary_rewrite_fields")


def test_migration_suspends_stale_line_and_queues_its_rewrite(scenario):
    message = scenario.create_message(scenario.family, "two nights")
    everyone = Audience.get_everyone()
    create_diary_line(message.day, "A stay.", [message], origin=DiaryLine.Origin.WRITTEN, audience=everyone)
    DiaryLine.objects.update(has_stale_source=True)
    migration.suspend_stale_lines(apps, None)

    line = DiaryLine.objects.get()
    assert (line.audience, line.suspended_audience) == (Audience.get_owner_only(), everyone)
    assert line.chunks.get().scope_id == line.audience_id
    assert line.entry.pending_rewrite == DiaryEntry.RewriteScope.STALE_LINES


def test_migration_distinguishes_emptied_day_from_quiet_day(scenario):
    day = scenario.create_message(scenario.dm, "two nights").day
    Message.objects.update(diary_status=Message.DiaryStatus.WRITTEN)
    DiaryEntry.objects.bulk_create([DiaryEntry(day=day), DiaryEntry(day=day - ONE_DAY)])
    migration.mark_entries_with_lines(apps, None)

    assert [entry.has_had_lines for entry in DiaryEntry.objects.all()] == [True, False]
