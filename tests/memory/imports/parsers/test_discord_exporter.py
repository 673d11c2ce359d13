import json

import pytest

from memory.imports import files
from memory.models import Conversation, Message
from memory.services.conversations import upsert_conversation
from memory.services.messages import delete_messages_by_key
from tests.memory.imports.samples import (
    BOT_ID,
    GARDEN_CHANNEL_ID,
    GUEST_ID,
    OWNER_ID,
    get_message_texts,
    make_exporter_json,
    make_exporter_message,
)


def test_import_keeps_discord_ids_and_skips_system_notices(import_files, monkeypatch):
    monkeypatch.setenv("OPOO_OWNER_ID", OWNER_ID)
    export = make_exporter_json(
        make_exporter_message(
            1, "見て", attachments=[{"fileName": "rose.png"}], embeds=[{"title": "A link's preview"}]
        ),
        make_exporter_message(2, "Started a call.", type="Call"),
        {"id": "incomplete"},
        make_exporter_message(3, "きれい", author_id=GUEST_ID, type="Reply", reference={"messageId": "1"}),
        make_exporter_message(4, "", author_id=BOT_ID, embeds=[{"title": "Forecast", "description": "Rain"}]),
    )
    report = import_files({"garden.json": export, "package.json": "{}"})
    assert [
        (message.key, message.author.role, message.text, message.reply_to)
        for message in Message.objects.chronological()
    ] == [
        ("discord:1", "owner", "見て\n[rose.png]", ""),
        ("discord:3", "guest", "きれい", "discord:1"),
        ("discord:4", "bot", "Forecast\nRain", ""),
    ]
    assert list(report.format_problems()) == ["garden.json:3: It has no field 'author'."]


def test_import_reports_line_number_when_json_is_invalid(import_files):
    report = import_files({"a.json": '{\n"guild": {},\n"channel"'})
    assert list(report.format_problems()) == ["a.json:3: It is not valid JSON."]


def test_import_keeps_latest_edit_when_exports_arrive_out_of_order(import_files):
    for name, text, edited_at in [
        ("a", "first", None),
        ("c", "third", "2026-03-03"),
        ("b", "second", "2026-03-02"),
    ]:
        import_files(
            {f"{name}.json": make_exporter_json(make_exporter_message(1, text, timestampEdited=edited_at))}
        )
    assert get_message_texts() == ["third"]


def test_import_skips_message_deleted_on_discord(import_files):
    delete_messages_by_key(["discord:1"])
    import_files(
        {
            "garden.json": make_exporter_json(
                make_exporter_message(1, "regretted"), make_exporter_message(2, "kept")
            )
        }
    )
    assert get_message_texts() == ["kept"]


def test_import_skips_off_record_channel(import_files):
    upsert_conversation(f"discord:{GARDEN_CHANNEL_ID}", name="garden", off_record=True)
    report = import_files({"garden.json": make_exporter_json(make_exporter_message(1, "hush"))})
    assert "off the record" in report.format_text()
    assert get_message_texts() == []


def test_import_skips_thread_when_parent_channel_is_off_record(import_files):
    Conversation.objects.create(key="discord:21", name="garden", off_record=True)
    thread = json.loads(make_exporter_json(make_exporter_message(1, "between us"), channel_id="23"))
    thread["channel"] |= {"type": "GuildPublicThread", "categoryId": "21"}
    report = import_files({"thread.json": json.dumps(thread)})
    assert report.skipped == {"in a conversation that is off the record": {"thread.json": 1}}
    assert not report.imported_counts.total()

    Conversation.objects.update(off_record=False)
    import_files()
    assert get_message_texts() == ["between us"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp932"])
def test_import_reads_export_only_with_its_encoding(import_files, encoding):
    export = json.loads(make_exporter_json(make_exporter_message(1, "旅行")))
    report = import_files({"garden.json": json.dumps(export, ensure_ascii=False).encode(encoding)})
    (problem,) = report.format_problems()
    assert problem.startswith("garden.json: It is not UTF-8")

    import_files(encoding=encoding)
    assert get_message_texts() == ["旅行"]


@pytest.mark.parametrize("file_encoding", ["utf-8", "cp932", "utf-16"])
def test_import_skips_other_json_without_parsing_it(import_files, monkeypatch, file_encoding):
    monkeypatch.setattr(files, "MAX_JSON_BYTES", 0)  # Parsing would report the file as too large.
    report = import_files({"settings.json": '{"name": "設定"}'.encode(file_encoding)})
    assert report.skipped == {"not a kind of file that opoo reads": {"settings.json": 1}}
    assert not report.unreadable


def test_import_reports_message_when_id_is_not_a_number(import_files):
    export = make_exporter_json(make_exporter_message("1:0", "invalid"), make_exporter_message(2, "valid"))
    report = import_files({"garden.json": export})
    assert list(report.format_problems()) == ["garden.json:1: It does not have the expected fields."]
    assert get_message_texts() == ["valid"]
