import pytest

from memory.imports import files
from memory.imports.report import ImportedKind
from memory.models import Message, Person
from tests.memory.imports.samples import (
    format_jsonl,
    get_message_texts,
    make_plain_message,
)
from tests.scenario import parse_local_time


def test_import_stores_channel_author_and_time_as_owner_only(import_files):
    log = format_jsonl(
        make_plain_message(1, "宿は2泊", time="2026-03-01 09:30"), make_plain_message(2, "はい", author="mio")
    )
    import_files({"log.jsonl": log})
    first, second = Message.objects.chronological()
    assert first.text == "宿は2泊"
    assert first.sent_at == parse_local_time("2026-03-01 09:30")
    assert first.author.is_owner is True
    assert second.author.name == "mio"
    assert second.author.role == Person.Role.GUEST
    assert first.conversation.name == "general"
    assert first.conversation.reader_ids is None
    assert first.diary_status == Message.DiaryStatus.ON_REQUEST


def test_import_keeps_all_messages_when_ids_collide(import_files):
    logs = {
        "a.jsonl": format_jsonl(make_plain_message(1, "from a"), make_plain_message(1, "also from a")),
        "b.jsonl": format_jsonl(make_plain_message(1, "from b")),
    }
    assert import_files(logs, dry_run=True).imported_counts[ImportedKind.MESSAGE] == 3
    import_files()
    import_files({"c.jsonl": format_jsonl(make_plain_message(1, "from c"))})
    assert not import_files().imported_counts.total()
    assert get_message_texts() == ["from a", "also from a", "from b", "from c"]


def test_import_reports_each_invalid_line_and_stores_the_rest(import_files):
    invalid_rows = [
        make_plain_message(2, "x", time="01/02/2024"),
        {"id": 3},
        [],
        make_plain_message(4, "x" * (files.MAX_TEXT_LENGTH + 1)),
    ]
    log = (
        format_jsonl(make_plain_message(1, "before"), *invalid_rows).encode()
        + b"{truncated\n\x82\xa0\n"
        + b"[" * 100_000
        + b"\n"
    )
    report = import_files(
        {"log.jsonl": log + format_jsonl(make_plain_message(9, "after\ud7ff\u2028on")).encode()}
    )
    assert get_message_texts() == ["before", "after\ud7ff\u2028on"]
    problems = "\n".join(report.format_problems())
    for expected in (
        ":2: The time '01/02/2024'",
        ":3: “time”",
        ":4:",
        "limit",
        ":6: It is not valid",
        ":7: It is not UTF-8",
        ":8:",
    ):
        assert expected in problems


@pytest.mark.parametrize(
    ("name", "encoding", "transform"),
    [
        ("LOG.JSONL", "utf-8", lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")),
        ("log.jsonl", "cp932", str),
        ("log.jsonl", "utf-16", str),
    ],
)
def test_import_reads_windows_encodings_and_line_endings(import_files, name, encoding, transform):
    log = format_jsonl(make_plain_message(1, "旅行"), make_plain_message(2, "宿"))
    report = import_files({name: transform(log).encode(encoding)}, encoding=encoding)
    assert get_message_texts() == ["旅行", "宿"]
    assert list(report.format_problems()) == []
