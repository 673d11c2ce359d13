import json
import stat

import pytest


def test_command_creates_data_directory_with_owner_only_permissions(run_command, tmp_path):
    directory = tmp_path / "新しい フォルダ #1?"
    assert run_command("status", OPOO_HOME=str(directory)).returncode == 0
    assert (directory / "opoo.sqlite3").stat().st_size
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (directory, *directory.rglob("*")))


def test_status_lists_problems_with_fixes_and_restricted_channels(run_command, scenario):
    status = json.loads(run_command("status", "--json").stdout)
    assert {"no-api-key", "no-discord-token", "no-worker"} <= {
        problem["key"] for problem in status["problems"]
    }
    assert all(problem["fix"] for problem in status["problems"])
    assert "Private recall is kept out of #lobby by: partner, stranger" in run_command("status").stdout


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OPOO_TIME_ZONE", "Tokyo"),
        ("OPOO_LANGUAGE", "fr"),
        ("OPOO_OWNER_ID", "me"),
        ("ANTHROPIC_BASE_URL", "here"),
    ],
)
def test_command_names_environment_variable_when_its_value_is_invalid(run_command, variable, value):
    result = run_command("status", **{variable: value})
    assert result.returncode == 1
    assert result.stderr.startswith(variable)
    assert result.stderr.count("\n") == 1


def test_command_prints_one_line_when_database_is_corrupt(run_command, tmp_path):
    (tmp_path / "opoo.sqlite3").write_text("not a database" * 100)
    result = run_command("status", OPOO_HOME=str(tmp_path))
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1


def test_language_from_first_start_persists_when_locale_changes(run_command, tmp_path):
    run_command("status", OPOO_HOME=str(tmp_path / "new"), OPOO_LANGUAGE="", LC_ALL="ja_JP.UTF-8")
    assert (
        "データフォルダ"
        in run_command("status", OPOO_HOME=str(tmp_path / "new"), OPOO_LANGUAGE="", LC_ALL="C").stdout
    )
