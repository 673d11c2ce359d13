import pytest
from django.db import connection

from memory.forgetting import forget_targets
from memory.imports.report import ImportedKind
from memory.imports.undo import undo_import
from memory.models import Conversation, DiaryEntry, DiaryLine
from memory.queries.audience import OWNER_SCOPE
from memory.recall import SearchFilters, recall_context
from tests.memory.imports.samples import get_diary_lines


def test_undo_deletes_one_run_keeps_owner_edits_and_allows_reimport(import_files):
    import_files({"2024-06-01.md": "first"})
    import_run = import_files(
        {"2024-06-02.md": "second", "2024-06-03.md": "third", "note.md": "loose"}
    ).import_run
    DiaryLine.objects.filter(text="third").update(origin=DiaryLine.Origin.OWNER)
    undo_import(import_run)
    assert [text for _day, text in get_diary_lines()] == ["first", "third"]
    assert DiaryEntry.objects.count() == 2
    assert Conversation.objects.count() == 0
    assert +import_files().imported_counts == {ImportedKind.LINE: 1, ImportedKind.NOTE: 1}


def test_undo_then_forget_leaves_no_keywords_in_index(import_files):
    import_files({"2024-06-01.md": "wombat"})
    undo_import(import_files({"2024-06-02.md": "quokka", "note.md": "numbat"}).import_run)
    assert "wombat" in recall_context("wombat", OWNER_SCOPE, filters=SearchFilters()).context
    forget_targets("wombat")
    with connection.cursor() as cursor:
        blocks = cursor.execute("SELECT block FROM memory_keywords_data WHERE id > 10").fetchall()
    assert sum(len(block) for (block,) in blocks) < 20


@pytest.mark.parametrize("name", ["2024-06-01.md", "plans.md"])
def test_undo_allows_reimport_when_later_run_updated_passage(import_files, name):
    passage = "We stay {} nights at the inn by the lake, with breakfast."
    first_run = import_files({name: passage.format(2)}).import_run
    import_files({name: passage.format(3)})
    undo_import(first_run)
    assert import_files().imported_counts.total() == 1
