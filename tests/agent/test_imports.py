"""Imports through the `ingest` command, the Import page and the admin."""

import io
import json
import signal
import subprocess
import sys
import zipfile

import pytest
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.urls import reverse

from memory.imports import archives
from memory.imports.pipeline import run_import
from memory.models import ImportRun, Settings
from memory.storage.migrate import prepare_database
from memory.utils import locks
from memory.utils.errors import ApplicationError
from memory.utils.files import create_temporary_directory
from tests.memory.imports import samples
from tests.memory.imports.samples import (
    format_jsonl,
    get_diary_lines,
    get_message_texts,
    make_plain_message,
    read_files,
    write_files,
)


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_upload(files):
    return SimpleUploadedFile("move.zip", build_zip(files))


@pytest.fixture
def owner_client():
    client = Client(SERVER_NAME="127.0.0.1")
    client.force_login(User.objects.create_superuser("owner"))
    return client


def build_japanese_windows_zip(content):
    name = "日報\\2024\\6月\\1日.txt".encode("cp932")
    # zipfile cannot write a cp932 name, so write a placeholder of the same length and replace its bytes.
    placeholder = "x" * len(name)
    return build_zip({placeholder: content}).replace(placeholder.encode(), name)


def test_zip_import_matches_directory_import_and_deletes_extracted_files(tmp_path, data_directory):
    state_directory = samples.create_openclaw_state(tmp_path / "old/.openclaw")
    expected = run_import(state_directory, dry_run=True).imported_counts
    assert run_import(build_upload(read_files(state_directory.parent))).imported_counts == expected
    assert not run_import(build_upload(read_files(state_directory.parent))).imported_counts.total()
    assert not list(data_directory.rglob("openclaw.json"))


def test_zip_import_accesses_no_path_outside_archive(tmp_path):
    workspace = write_files(tmp_path / "elsewhere", {"2026-03-01.md": "private"})
    config = json.dumps({"agents": {"defaults": {"workspace": str(workspace)}}})
    report = run_import(build_upload({"s/openclaw.json": config, "../../../2026-03-02.md": "inside"}))
    assert get_diary_lines() == [("2026-03-02", "inside")]
    assert "is not here" in report.format_text()
    assert not list(tmp_path.rglob("2026-03-02.md"))


def test_state_directory_import_includes_configured_workspace(tmp_path):
    workspace = write_files(tmp_path / "elsewhere", {"2026-03-01.md": "kept apart"})
    config = json.dumps({"agents": {"entries": {"main": {"workspace": str(workspace)}}}})
    run_import(write_files(tmp_path / "state", {"openclaw.json": config}))
    assert get_diary_lines() == [("2026-03-01", "kept apart")]


@pytest.mark.parametrize(
    ("option", "content_encoding"), [("--encoding", "cp932"), ("--zip-encoding", "utf-8")]
)
def test_ingest_reads_cp932_zip_names_with_either_encoding_option(
    run_command, tmp_path, option, content_encoding
):
    path = (
        write_files(tmp_path, {"a.zip": build_japanese_windows_zip("晴れ".encode(content_encoding))})
        / "a.zip"
    )
    with pytest.raises(ApplicationError, match="--zip-encoding"):
        run_import(path)
    run_command("ingest", path, option, "cp932")
    assert get_diary_lines() == [("2024-06-01", "晴れ")]


def test_ingest_reads_zip_names_as_utf8_when_encoding_is_utf16(run_command, tmp_path):
    write_files(tmp_path, {"a.zip": build_zip({"2024-06-01.txt": "晴れ".encode("utf-16")})})
    run_command("ingest", tmp_path / "a.zip", "--encoding", "utf-16")
    assert get_diary_lines() == [("2024-06-01", "晴れ")]


def test_zip_import_raises_when_damaged_or_too_large(monkeypatch):
    with pytest.raises(ApplicationError, match="cannot be unpacked"):
        run_import(SimpleUploadedFile("a.zip", b"not a zip"))
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 1000)
    with pytest.raises(ApplicationError, match="A zip may be"):
        run_import(build_upload({"a.md": "a" * 1001}))


def test_ingest_reports_damaged_zip_and_imports_other_paths(run_command, tmp_path):
    write_files(tmp_path, {"damaged.zip": "PK", "2026-03-01.md": "a day"})
    result = run_command("ingest", tmp_path / "damaged.zip", tmp_path / "2026-03-01.md")
    assert result.returncode == 1
    assert get_diary_lines() == [("2026-03-01", "a day")]
    assert "damaged.zip: This zip cannot be unpacked" in result.stderr


KILL_AFTER_EXTRACTION_SCRIPT = """
import os, signal, django
os.environ["DJANGO_SETTINGS_MODULE"] = "opoo.settings"
django.setup()
from memory.imports import discovery
from opoo import cli
discovery.discover_sources = lambda *args, **kwargs: os.kill(os.getpid(), signal.SIGKILL)
cli.main()
"""


def test_next_command_deletes_files_extracted_by_killed_import(run_command, tmp_path, data_directory):
    write_files(tmp_path, {"a.zip": build_zip({"tokens.md": "private"})})
    process = subprocess.run(
        [sys.executable, "-c", KILL_AFTER_EXTRACTION_SCRIPT, "ingest", tmp_path / "a.zip"]
    )
    assert process.returncode == -signal.SIGKILL
    assert list(data_directory.rglob("tokens.md"))
    run_command("status")
    assert not list(data_directory.rglob("tokens.md"))


LIST_MODULES_SCRIPT = """
import os, sys, django
os.environ["DJANGO_SETTINGS_MODULE"] = "opoo.settings"
django.setup()
print(*sys.modules)
"""


def test_django_setup_loads_routine_importer_but_no_parser():
    modules = subprocess.check_output([sys.executable, "-c", LIST_MODULES_SCRIPT], text=True).split()
    assert "agent.imports" in modules
    assert not {"yaml", "markdown_it", "json5", "zstandard", "tqdm"}.intersection(modules)


def test_prepare_database_keeps_files_extracted_by_running_import():
    with locks.acquire_lock_nowait("ingest"), create_temporary_directory() as directory:
        prepare_database()
        assert directory.exists()


def test_upload_reports_wrong_encoding_and_succeeds_with_correct_ones(owner_client):
    def post_archive(**form_data):
        archive = SimpleUploadedFile("a.zip", build_japanese_windows_zip("晴れ".encode("cp932")))
        return owner_client.post(reverse("import"), {"archive": archive} | form_data).text

    assert "file names in this zip are not UTF-8: choose their encoding" in post_archive()
    page = post_archive(zip_encoding="cp932")
    assert "日報/2024/6月/1日.txt: It is not UTF-8" in page
    assert '<select name="encoding"' in page
    page = post_archive(zip_encoding="cp932", encoding="cp932")
    change_url = reverse("admin:memory_importrun_change", args=[ImportRun.objects.get().pk])
    assert f'<a class="button" href="{change_url}">' in page
    assert get_diary_lines() == [("2024-06-01", "晴れ")]


def test_ingest_reports_invalid_line_and_prints_working_undo_command(run_command, tmp_path):
    write_files(tmp_path, {"log.jsonl": format_jsonl(make_plain_message(1, "kept")) + "{\n"})
    result = run_command("ingest", tmp_path / "log.jsonl")
    assert result.returncode == 0
    assert get_message_texts() == ["kept"]
    assert "log.jsonl:2: It is not valid JSON." in result.stderr
    undo_arguments = result.stdout.splitlines()[-1].split("opoo ")[1].split()
    assert run_command(*undo_arguments).returncode == 0
    assert get_message_texts() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "does not exist"),
        (["table.csv"], "It is not Markdown"),
        (["old.txt"], "--encoding"),
        (["old.txt", "--encoding", "base64"], "is not an encoding"),
    ],
)
def test_ingest_fails_without_traceback_when_nothing_is_readable(run_command, tmp_path, arguments, message):
    directory = write_files(tmp_path / "in", {"table.csv": "a,b", "old.txt": "日報".encode("cp932")})
    result = run_command("ingest", directory / arguments[0], *arguments[1:])
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_admin_asks_for_confirmation_before_approving_or_undoing(tmp_path, owner_client):
    import_run = run_import(
        write_files(tmp_path / "in", {"SOUL.md": "Be <b>kind</b>.", "2026-03-01.md": "a day"})
    ).import_run
    assert (
        'value="approve_selected"'
        in owner_client.get(reverse("admin:memory_importrun_change", args=[import_run.pk])).text
    )

    def post_action(action, **form_data):
        return owner_client.post(
            reverse("admin:memory_importrun_changelist"),
            {"action": action, "_selected_action": import_run.pk} | form_data,
        )

    assert "Be &lt;b&gt;kind" in post_action("approve_selected").text
    post_action("undo_selected")
    assert Settings.load().persona == ""
    assert len(get_diary_lines()) == 1
    post_action("approve_selected", confirmed="yes")
    post_action("undo_selected", confirmed="yes")
    assert Settings.load().persona == "Be <b>kind</b>."
    assert get_diary_lines() == []
    assert ImportRun.objects.count() == 0
