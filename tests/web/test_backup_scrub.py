"""The result of a deletion has a button that removes the text from the backups."""

import pytest
from playwright.sync_api import expect

from memory.services.diary import create_diary_line
from memory.storage.backups import create_backup

SECRET = "zebraclinic"


@pytest.fixture
def message(scenario):
    return scenario.create_message(scenario.dm, f"Went to {SECRET}")


def scrub_from_result(page, backup_path):
    expect(page.get_by_text(str(backup_path))).to_be_visible()
    assert SECRET.encode() in backup_path.read_bytes()
    page.get_by_role("button", name="Remove it from the backups").click()
    expect(page.locator("#toasts")).to_contain_text("Backups rewritten: 1.", timeout=60_000)
    assert SECRET.encode() not in backup_path.read_bytes()


def test_diary_page_scrubs_backup_after_forgetting_line(message, page, tmp_path):
    create_diary_line(message.day, message.text, [message])
    create_backup(backup_path := tmp_path / "<b>saved.sqlite3")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"/diary/{message.day}/")
    page.locator(".diary").get_by_text(message.text).click()
    page.locator("a.button", has_text="Forget…").click()
    page.get_by_role("button", name="Forget for good").click()

    scrub_from_result(page, backup_path)


def test_admin_scrubs_backup_after_forgetting_message(message, page, tmp_path):
    create_backup(backup_path := tmp_path / "saved.sqlite3")
    page.goto("/admin/memory/message/")
    page.locator("#action-toggle").check()
    page.locator("select[name=action]").select_option("forget_selected")
    page.locator("button[name=index]").click()
    page.get_by_role("button", name="Forget for good").click()

    scrub_from_result(page, backup_path)
