"""`forget` names the exported files that still hold the text."""

import datetime as dt
import shutil

import pytest

from memory.exports import export_to_directory, run_nightly_export
from memory.exports.registry import refresh_export_directories
from memory.forgetting import forget_targets
from memory.models import DiaryEntry, Settings
from memory.services.diary import create_diary_line
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory

TEXT = 'The "safe" is <behind>\nthe ZEBRA painting'


@pytest.fixture
def message(scenario):
    other_message = scenario.create_message(scenario.study, "Buy milk", sent_at="2026-01-01 10:00")
    create_diary_line(other_message.day, "Bought milk", [other_message])
    message = scenario.create_message(scenario.dm, TEXT, sent_at="2026-02-02 10:00")
    create_diary_line(message.day, "Hid the ZEBRA strongbox", [message])
    create_memory("Has a ZEBRA strongbox", evidence=[build_evidence(message, TEXT)])
    return message


def find_files_containing(directory, text):
    return {path for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()}


@pytest.mark.parametrize("target_kind", ["text", "message", "day", "conversation"])
def test_forget_names_exactly_the_files_of_manual_export_that_hold_text(message, tmp_path, target_kind):
    export_to_directory(directory := tmp_path / "out")
    targets = {
        "text": '"safe" is <behind> the zebra',
        "message": message,
        "day": DiaryEntry(day=message.day),
        "conversation": message.conversation,
    }
    expected_paths = find_files_containing(directory, "ZEBRA")
    assert len(expected_paths) == 3

    assert set(forget_targets(targets[target_kind])) == expected_paths

    export_to_directory(directory)
    assert forget_targets("zebra") == []


def test_forget_names_export_whose_rows_are_already_deleted(message, tmp_path):
    export_to_directory(directory := tmp_path / "out")
    forget_targets(message)
    assert set(forget_targets("ｚｅｂｒａ")) == find_files_containing(directory, "ZEBRA")


def test_forget_names_page_of_short_line_without_sources(tmp_path):
    line = create_diary_line(dt.date(2026, 2, 2), "Tea")
    create_diary_line(dt.date(2026, 2, 3), "Tea")
    export_to_directory(tmp_path / "out")
    assert forget_targets(line) == [tmp_path / "out/memory/2026-02-02.md"]


def test_forget_names_only_edited_nightly_page_that_holds_text(message, tmp_path):
    Settings.objects.update(export_directory=(directory := tmp_path / "vault"))
    run_nightly_export()
    for page in directory.glob("memory/*.md"):
        page.write_text(page.read_text() + "\n#tag\n")

    assert forget_targets(message) == [directory / "memory/2026-02-02.md"]
    assert find_files_containing(directory, "ZEBRA") == {directory / "memory/2026-02-02.md"}


def test_forget_drops_export_directory_that_is_gone(message, tmp_path):
    export_to_directory(directory := tmp_path / "out")
    shutil.rmtree(directory)
    assert forget_targets(message) == []
    directory.mkdir()
    assert refresh_export_directories() == []
