import datetime as dt
import json
import shutil

import pytest
from django.db import connection
from hypothesis import given, settings
from hypothesis import strategies as st

from memory.exports import export_to_directory, run_nightly_export, serializers
from memory.forgetting import forget_targets
from memory.imports.parsers import opoo_export
from memory.imports.pipeline import run_import
from memory.imports.undo import undo_import
from memory.models import (
    Audience,
    Conversation,
    DiaryEntry,
    DiaryLine,
    Dream,
    DreamingCandidate,
    Memory,
    Message,
    Problem,
    Settings,
)
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory, edit_memory, expire_memory, replace_memory
from memory.utils.errors import ApplicationError
from tests.memory.imports.samples import read_files, write_files

MARKUP_TEXT = "# not a heading\n\n- not an item\n---\n<!-- {} -->"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def sample_data(scenario, set_time):
    """Store one of each exported kind, and return the message that a diary line and a memory cite."""
    set_time("2027-01-04 20:00")
    message = scenario.create_message(scenario.family, "宿は2泊で", sent_at="2027-01-03 23:59")
    scenario.create_message(scenario.family, MARKUP_TEXT, author=scenario.partner, reply_to=message.key)
    scenario.create_message(scenario.family, "a.txt", kind=Message.Kind.EXTERNAL, parent_message=message)
    scenario.create_message(scenario.create_conversation("../up"), "了解", author=scenario.assistant)
    DiaryEntry.objects.create(day="2027-01-02")
    entry = DiaryEntry.objects.create(day=dt.date(2027, 1, 3))
    entry.lines.create(
        text="旅行の相談。", audience=Audience.get_everyone(), sensitivity="money"
    ).messages.add(message)
    entry.lines.create(text=MARKUP_TEXT, audience=Audience.get_owner_only())
    old = create_memory(
        "宿は2泊", evidence=[build_evidence(message, "宿は2泊")], audience=Audience.get_everyone()
    )
    edit_memory(replace_memory(old, "宿は3泊"), pinned=True, subject="宿泊 --> 日数")
    expire_memory(create_memory("通知しないで", kind="decision"))
    Dream.objects.create().candidates.create(text="A dreamt thing.", audience=Audience.get_owner_only())
    Settings.objects.update(persona="Be brief.", rules="# Rules\n\n- Ask first.")
    return message


def snapshot_data():
    message_fields = (
        "key",
        "text",
        "sent_at",
        "kind",
        "reply_to",
        "parent_message__key",
        "conversation__key",
        "conversation__name",
        "author__name",
    )
    return (
        set(Message.objects.values_list(*message_fields)),
        list(
            DiaryEntry.objects.values_list("day", "lines__text", "lines__sensitivity", "lines__messages__key")
        ),
        set(
            Memory.objects.values_list(
                "text", "replaced_by__text", "evidence__quote", *serializers.MEMORY_FIELD_BY_KEY.values()
            )
        ),
    )


def test_export_round_trips_into_empty_directory_as_owner_only(
    sample_data, output_directory, data_directory, template_directory
):
    expected = snapshot_data()
    export_to_directory(output_directory)
    connection.close()
    shutil.rmtree(data_directory)
    shutil.copytree(template_directory, data_directory)
    report = run_import(output_directory)
    assert snapshot_data() == expected
    assert Memory.objects.get(text="宿は3泊").subject == "宿泊 --> 日数"
    assert report.instructions == {"persona": "Be brief.", "rules": "# Rules\n\n- Ask first."}
    assert {item.audience.key for item in [*Memory.objects.all(), *DiaryLine.objects.all()]} == {
        Audience.OWNER
    }
    assert not Conversation.objects.filter(reader_ids__isnull=False).exists()
    assert not DreamingCandidate.objects.exists()
    undo_import(report.import_run)
    assert not any(model.objects.exists() for model in (Message, DiaryLine, Memory))


def test_export_writes_readable_private_files(sample_data, output_directory, scenario):
    export_to_directory(output_directory)
    files = {name: content.decode() for name, content in read_files(output_directory).items()}
    assert "- 旅行の相談。\n" in files["memory/2027-01-03.md"]
    assert "quiet day" in files["memory/2027-01-02.md"]
    assert "## In force\n\n- 宿は3泊\n  (Fact, 2027-01-04 → )" in files["MEMORY.md"]
    assert "A dreamt thing." in files["DREAMS.md"]
    assert "Ask first." in files["AGENTS.md"]
    assert json.loads(files[f"logs/family-{scenario.family.pk}/2027-01-03.jsonl"])["text"] == "宿は2泊で"
    assert (output_directory / "MEMORY.md").stat().st_mode & 0o077 == 0


def test_import_of_own_export_adds_nothing(sample_data, output_directory):
    export_to_directory(output_directory)
    edit_memory(Memory.objects.get(text="宿は3泊"), text="宿は三泊")
    assert run_import(output_directory).import_run is None


@settings(max_examples=100)
@given(st.text("-# \n\t>\u3000あ<!{}\u2028", min_size=1).map(str.strip).filter(bool))
def test_diary_item_round_trips_for_any_text(text):
    body = "\n".join(
        [serializers._format_item(text, {}), serializers._format_item(text, {"sources": ["a-->"]})]
    )
    assert [
        line.text
        for line in opoo_export.parse_page({"opoo": "diary", "date": "2027-01-01", "escaped": "true"}, body)
    ] == [
        text,
        text,
    ]


def test_import_of_old_export_skips_items_derived_from_forgotten_message(sample_data, output_directory):
    export_to_directory(output_directory)
    forget_targets(sample_data)
    expected = snapshot_data()
    run_import(output_directory)
    assert snapshot_data() == expected


def test_export_raises_when_directory_is_not_writable(output_directory):
    output_directory.touch()
    with pytest.raises(ApplicationError, match="export could not be written"):
        export_to_directory(output_directory)


def test_export_omits_off_record_messages(scenario, output_directory):
    scenario.create_message(scenario.create_conversation("vent", off_record=True), "hush-hush")
    scenario.create_message(scenario.dm, "on the record")
    export_to_directory(output_directory)
    exported = b"".join(read_files(output_directory).values())
    assert b"on the record" in exported
    assert b"hush-hush" not in exported


def test_nightly_export_rewrites_only_its_own_changed_files(sample_data, output_directory):
    write_files(output_directory, {"AGENTS.md": "mine", "memory/idea.md": "mine"})
    Settings.objects.update(export_directory=str(output_directory))
    run_nightly_export()
    write_files(output_directory, {"DREAMS.md": "edited"})
    old_inode = (output_directory / "memory/2027-01-02.md").stat().st_ino
    forget_targets("宿は2泊")
    files = read_files(output_directory)
    assert [files[name] for name in ("AGENTS.md", "memory/idea.md", "DREAMS.md")] == [
        b"mine",
        b"mine",
        b"edited",
    ]
    assert not any("宿は2泊".encode() in content for content in files.values())
    assert (output_directory / "memory/2027-01-02.md").stat().st_ino == old_inode
    assert "AGENTS.md, DREAMS.md" in Problem.objects.get(key="export").message


def test_export_preserves_previous_files_after_loss_or_from_other_installation(sample_data, output_directory):
    export_to_directory(output_directory)
    expected = read_files(output_directory)
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM memory_diaryline WHERE sensitivity = ''")
    with pytest.raises(ApplicationError, match="shrunk"):
        export_to_directory(output_directory)
    Settings.objects.update(installed_at=sample_data.sent_at)
    with pytest.raises(ApplicationError, match="another data directory"):
        export_to_directory(output_directory)
    assert read_files(output_directory) == expected


def test_export_omits_quote_from_off_record_message(scenario, tmp_path):
    conversation = scenario.create_conversation("secret", off_record=True)
    message = scenario.create_message(conversation, "remember my locker, and zebra42")
    create_memory("Has a locker", evidence=[build_evidence(message, message.text)])
    export_to_directory(tmp_path / "export")
    text = (tmp_path / "export" / "MEMORY.md").read_text()
    assert "Has a locker" in text
    assert "zebra42" not in text
