import pytest
from django.utils import timezone

from agent.diary.pipeline import write_diaries
from memory.forgetting import forget_targets
from memory.models import Audience, DiaryEntry, DiaryLine, Message
from memory.queries.audience import get_conversation_scope
from memory.queries.review import get_stale_lines
from memory.recall import recall_context
from memory.services.diary import create_diary_line, format_diary
from memory.services.messages import delete_messages_by_key


@pytest.mark.parametrize("model", [DiaryLine, DiaryEntry, Message])
def test_day_whose_lines_were_forgotten_is_not_quiet(
    scenario, claude, owner_client, run_command, tmp_path, model
):
    day = scenario.create_message(scenario.dm, "by train").day
    write_diaries([day])
    forget_targets(model.objects.get())
    run_command("export", str(tmp_path / "export"))

    exported_page = (tmp_path / "export" / "memory" / f"{day}.md").read_text()
    pages = [owner_client.get_html(f"/diary/{day}/"), owner_client.get_html("/")]
    for text in (format_diary(day), exported_page, *pages):
        assert "The lines of this day were removed." in text
        assert "quiet day" not in text


def test_rewrite_reports_when_every_line_is_protected(scenario, claude, owner_client):
    day = scenario.create_message(scenario.dm, "by train").day
    write_diaries([day])
    forget_targets(DiaryLine.objects.get())
    owner_client.post_htmx(f"/diary/{day}/write/", rewrite="1")

    assert "Nothing is rewritten" in owner_client.get_html(f"/diary/{day}/")


def test_owner_line_with_deleted_source_is_owner_only_until_confirmed(scenario, claude, owner_client):
    messages = [scenario.create_message(scenario.family, text) for text in ("it is 4821", "two nights")]
    audience = Audience.get_or_create_for_sources([scenario.family.pk])
    line = create_diary_line(timezone.localdate(), "Lockbox 4821, two nights.", messages, audience=audience)
    delete_messages_by_key([messages[0].key])
    write_diaries([line.day])
    scope = get_conversation_scope(scenario.family)
    assert "4821" not in recall_context("Lockbox", scope).context
    assert "shared again with: #family" in owner_client.get_html("/review/")

    owner_client.post_htmx(f"/diary/lines/{line.pk}/edit/", text=line.text)
    assert "4821" in recall_context("Lockbox", scope).context
    assert not get_stale_lines().exists()
