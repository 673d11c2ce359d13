import pytest
from django.core.management import call_command

from memory.models import Memory


def test_remember_prints_confirmation(run_command):
    result = run_command("remember", "Away", "--until", "2099-01-31")
    assert result.stdout == "Remembered until 2099-01-31: Away\n"


def test_remember_prints_one_line_error_when_end_date_has_passed(run_command):
    result = run_command("remember", "Away", "--until", "2001-01-01")
    assert result.returncode == 1
    assert result.stderr == "The end date 2001-01-01 has already passed.\n"


@pytest.mark.parametrize("text", ["Mute swans nest behind the bakery", "今週は通知しないで"])
def test_remember_stores_text_as_entered(run_command, text):
    assert run_command("remember", text).stdout == f"Remembered, with no end date: {text}\n"


@pytest.mark.parametrize(
    ("options", "expected"), [([], "2027-01-12"), (["--until", "2027-03-01"], "2027-03-01")]
)
def test_remember_mute_ends_after_a_week_by_default(set_time, options, expected):
    set_time("2027-01-05 10:00")
    call_command("remember", "No alerts", "--mute", *options)
    memory = Memory.objects.get()
    assert (memory.is_mute, memory.applies_until.isoformat()) == (True, expected)
