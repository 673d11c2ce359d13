import pytest

from memory.forgetting import forget_targets
from memory.imports import files, pipeline
from memory.imports.report import ImportedKind
from memory.imports.undo import undo_import
from memory.imports.writers import messages
from memory.models import Conversation, ImportRun, Message, Person
from memory.services.messages import edit_message
from tests.memory.imports.samples import (
    SECRET_TOKEN,
    format_jsonl,
    get_message_texts,
    make_plain_message,
    write_files,
)


def test_second_import_adds_only_new_and_changed_messages(import_files):
    import_files({"log.jsonl": format_jsonl(make_plain_message(1, "one"), make_plain_message(2, "two"))})
    assert import_files().import_run is None
    log = format_jsonl(
        make_plain_message(1, "one"), make_plain_message(2, "TWO!"), make_plain_message(3, "three")
    )
    report = import_files({"log.jsonl": log})
    assert +report.imported_counts == {ImportedKind.MESSAGE: 1, ImportedKind.CHANGE: 1}
    assert get_message_texts() == ["one", "TWO!", "three"]


def test_import_adds_nothing_for_copy_of_file(import_files):
    log = format_jsonl(make_plain_message(1, "ok"), make_plain_message(61, "ok"))
    import_files({"log.jsonl": log, "copy/log.jsonl": log})
    assert get_message_texts() == ["ok", "ok"]


def test_import_rejects_file_larger_than_limit(import_files, source_directory):
    write_files(source_directory, {"ok.jsonl": format_jsonl(make_plain_message(1, "ok"))})
    with (source_directory / "huge.jsonl").open("wb") as file:
        file.truncate(files.MAX_JSON_BYTES + 1)
    assert list(import_files().format_problems()) == ["huge.jsonl: It is larger than the limit of 500 MB."]
    assert get_message_texts() == ["ok"]


def test_dry_run_counts_items_and_stores_nothing(import_files):
    report = import_files(
        {"log.jsonl": format_jsonl(make_plain_message(1, "one", author="mio")), "2026-03-01.md": "day"},
        dry_run=True,
    )
    assert +report.imported_counts == {ImportedKind.MESSAGE: 1, ImportedKind.LINE: 1}
    assert not any(model.objects.exists() for model in (ImportRun, Message, Conversation, Person))


def test_interrupted_import_resumes_in_same_run(import_files, monkeypatch):
    def import_then_interrupt(context, batch):
        import_messages(context, batch)
        raise KeyboardInterrupt

    import_messages = messages.import_messages
    monkeypatch.setattr(pipeline, "BATCH_SIZE", 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(messages, "import_messages", import_then_interrupt)
        import_files(
            {"log.jsonl": format_jsonl(*(make_plain_message(number, f"n{number}") for number in range(5)))}
        )
    assert import_files().imported_counts[ImportedKind.MESSAGE] == 3
    import_run = ImportRun.objects.get()
    assert import_run.messages.count() == 5
    assert import_run.unfinished is False


def test_import_skips_forgotten_text_after_undo(import_files):
    log = format_jsonl(make_plain_message(1, "the safe is behind the map"), make_plain_message(2, "lunch"))
    import_run = import_files({"log.jsonl": log}).import_run
    forget_targets("behind the map")
    undo_import(import_run)
    report = import_files({"other.jsonl": format_jsonl(make_plain_message(7, "Behind the map, I said"))})
    assert get_message_texts() == ["lunch"]
    assert report.skipped["forgotten or deleted"].total() == 2


def test_import_keeps_local_edit_when_file_also_changed(import_files):
    import_files({"log.jsonl": format_jsonl(make_plain_message(1, "first"))})
    edit_message(Message.objects.get().key, "edited here")
    import_files({"log.jsonl": format_jsonl(make_plain_message(1, "edited there"))})
    assert get_message_texts() == ["edited here"]


def test_import_masks_credentials_and_treats_masked_text_as_unchanged(import_files):
    import_files({"log.jsonl": format_jsonl(make_plain_message(1, f"use {SECRET_TOKEN}"))})
    assert not import_files().imported_counts.total()
    assert get_message_texts() == ["use [masked]"]
