import pytest

from memory.forgetting import forget_targets
from memory.imports.undo import undo_import
from memory.models import DiaryLine
from memory.queries.audience import OWNER_SCOPE
from memory.recall import SearchFilters, recall_context
from tests.memory.imports.samples import get_diary_lines, get_message_texts


@pytest.mark.parametrize("name", ["2024-06-01.md", "plans.md"])
def test_reimport_replaces_passage_when_edited_and_reverted(import_files, name):
    for nights in "232":
        import_files({name: f"- 朝は雨\n- 宿は{nights}泊"})
        assert not import_files().imported_counts.total()
        stored_texts = get_message_texts() + [text for _day, text in get_diary_lines()]
        assert [text.removeprefix("plans: ") for text in stored_texts] == ["朝は雨", f"宿は{nights}泊"]
    assert "3泊" not in recall_context("宿", OWNER_SCOPE, filters=SearchFilters()).context


def test_reimport_updates_files_of_same_day_without_duplicates(import_files):
    import_files({"2024-05-30/a.md": "朝は公園を散歩した。", "2024-05-30/b.md": "夜は映画を観た。"})
    edited_texts = {
        "a": "朝は公園を長く散歩した。",
        "b": "夜は古い映画を観た。",
        "c": "朝は公園を長く散歩した。",
    }
    import_files({f"2024-05-30/{name}.md": text for name, text in edited_texts.items()})
    assert [text for _day, text in get_diary_lines()] == [edited_texts["a"], edited_texts["b"]]


def test_reimport_deletes_nothing_when_file_is_truncated(import_files):
    import_files({"2024-06-01.md": "- 朝は雨\n- 宿は2泊"})
    import_files({"2024-06-01.md": "No entries."})
    assert [text for _day, text in get_diary_lines()] == ["朝は雨", "宿は2泊", "No entries."]


def test_reimport_keeps_owner_edits_and_deletions(import_files):
    import_files({"2024-06-01.md": "- 朝は雨だった\n- 宿は2泊の予定\n- 秘密の話"})
    DiaryLine.objects.filter(text="宿は2泊の予定").update(text="宿は5泊の予定", origin=DiaryLine.Origin.OWNER)
    DiaryLine.objects.filter(text="朝は雨だった").delete()
    forget_targets("秘密")
    import_files()
    import_files(
        {"2024-06-01.md": "- 朝は雨だった\n- 宿は3泊の予定", "2024-06-02.md": "秘密の続き", "秘密.md": "note"}
    )
    assert get_diary_lines() == [("2024-06-01", "宿は5泊の予定")]
    assert get_message_texts() == []


def test_reimport_adds_nothing_when_note_is_copied_or_renamed(import_files, source_directory):
    note = "Simmer the broth for two hours, and skim it as often as you can."
    import_run = import_files({"Broth.md": note, "Copy of Broth.md": note}).import_run
    (source_directory / "Broth.md").rename(source_directory / "Stock.md")
    import_files()
    assert get_message_texts() == [f"Broth: {note}"]
    undo_import(import_run)
    assert import_files().imported_counts.total() == 1


def test_reimport_keeps_owner_edit_when_diary_file_is_moved(import_files):
    import_files({"2024-06-01.md": "宿は2泊"})
    DiaryLine.objects.update(text="宿は5泊", origin=DiaryLine.Origin.OWNER)
    import_files({"archive/2024-06-01.md": "宿は2泊"})
    assert get_diary_lines() == [("2024-06-01", "宿は5泊")]
