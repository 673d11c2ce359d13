"""End-to-end tests in Chromium."""

import datetime as dt
import re
import subprocess
import sys

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from agent.models import AllowedSearchTerm
from memory.models import (
    Conversation,
    DiaryEntry,
    DiaryLine,
    DreamingCandidate,
    ImportRun,
    Memory,
    Message,
    Settings,
)
from memory.queries.review import get_due_memories
from memory.services.diary import create_diary_line
from memory.services.memories import create_memory
from opoo.web.views import registration
from tests.agent.mailbox import Mailbox
from tests.conftest import PROJECT_ROOT
from tests.fakes import claude as fake_claude
from tests.fakes.claude import make_text_response, make_tool_call
from tests.web.helpers import PASSWORD, make_notes_zip
from tests.web.page_urls import get_page_urls


def click_button(page, name):
    page.get_by_role("button", name=name).locator("visible=true").first.click()


def open_drawer(page, name):
    page.locator("summary.button", has_text=name).locator("visible=true").first.click()


def test_new_owner_registers_saves_api_key_and_creates_memory_in_chat(claude, monkeypatch, anonymous_page):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    page = anonymous_page
    page.goto(registration.get_registration_path())
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD)
    click_button(page, "Create my login")
    page.get_by_label("Anthropic API key").fill(fake_claude.API_KEY)
    click_button(page, "Check and save")
    expect(page.get_by_text("Key saved")).to_be_visible()

    instruction = "Remember that I am allergic to walnuts."
    claude.enqueue_responses(
        make_tool_call("remember", text="Is allergic to walnuts.", quote=instruction),
        make_text_response("I will **remember**."),
    )
    page.get_by_role("link", name="Start a chat").click()
    page.get_by_label("Message").fill(instruction)
    page.keyboard.press("Enter")
    expect(page.locator("#live .assistant .prose strong")).to_have_text("remember")
    expect(page.get_by_label("Message")).to_be_empty()
    expect(page.locator("#live")).to_contain_text("Remembered, with no end date")
    click_button(page, "Undo")
    expect(page.locator("#toasts")).to_have_text("Undone.")
    assert not Memory.objects.exists()

    page.get_by_role("link", name="Why this answer").click()
    expect(page.locator("code")).to_have_text("remember")


@pytest.mark.parametrize(("button", "is_sent"), [("Allow", True), ("Deny", False)])
def test_chat_runs_write_tool_only_after_approval(claude, page, tmp_path, button, is_sent):
    mailbox = Mailbox(tmp_path)
    claude.enqueue_responses(
        make_tool_call("mail__send", to="a@example.com", body="<b>hi</b>"),
        make_text_response("That is settled."),
    )
    page.goto("/chat/")
    page.get_by_label("Message").fill("Say hi")
    click_button(page, "Send")
    expect(page.locator("#approval")).to_contain_text("<b>hi</b>")
    expect(page.get_by_text("Always allow these terms")).to_be_hidden()
    assert not mailbox.sent_mail
    click_button(page, button)
    expect(page.locator("#live")).to_contain_text("That is settled.")
    assert bool(mailbox.sent_mail) == is_sent


@pytest.mark.parametrize(
    ("button", "search_count", "term_count"),
    [("Allow", 1, 0), ("Always allow these terms", 1, 1), ("Deny", 0, 0)],
)
def test_chat_searches_for_private_term_only_after_approval(claude, page, button, search_count, term_count):
    create_memory("Takes sertraline")
    claude.enqueue_responses(
        make_tool_call("web_search", query="sertraline dose"), make_text_response("Settled.")
    )
    page.goto("/chat/")
    page.get_by_label("Message").fill("Look it up")
    click_button(page, "Send")
    expect(page.locator("#approval")).to_contain_text("Terms from private records: sertraline")
    assert not claude.search_requests
    click_button(page, button)
    expect(page.locator("#live")).to_contain_text("Settled.")
    assert len(claude.search_requests) == search_count
    assert AllowedSearchTerm.objects.count() == term_count


def test_diary_page_promotes_edits_and_forgets_lines(demo_data, page):
    page.goto("/")
    page.get_by_role("link", name="Open the day").click()
    page.get_by_text("Moon sugar croissants were a success").click()
    expect(page.locator(".source").first).to_contain_text("Tried moon sugar")
    open_drawer(page, "Promote to a memory")
    click_button(page, "1 week")
    click_button(page, "Promote")
    expect(page.locator("#toasts")).to_contain_text("Remembered until")
    assert Memory.objects.last().applies_until == timezone.localdate() + dt.timedelta(7)

    page.get_by_text("Flour now comes").click()
    open_drawer(page, "Edit")
    page.locator("textarea:focus").fill("Flour comes from the *tenth* cloud.")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".diary em")).to_have_text("tenth")

    page.get_by_text("A surprise for Fox").click()
    page.locator("a.button", has_text="Forget…").click()
    click_button(page, "Forget for good")
    expect(page.locator("#live")).not_to_contain_text("A surprise for Fox")
    assert not DiaryLine.objects.filter(text__contains="comet-tail").exists()

    click_button(page, "Mark as reviewed")
    expect(page.locator(".heading")).to_contain_text("Reviewed")
    assert DiaryEntry.objects.first().reviewed_at


def test_review_page_works_with_keyboard_only(demo_data, page):
    page.goto("/review/")
    for key, expected_count in [("w", "3"), ("p", "2"), ("u", "3"), ("r", "2")]:
        expect(page.locator(".review-card:focus")).to_be_visible()
        page.keyboard.press(key)
        expect(page.locator("#review-count")).to_have_text(expected_count)
    page.keyboard.press("j")
    page.keyboard.press("e")
    expect(page.locator("textarea:focus")).to_have_value("Buns are free for the village.")
    page.keyboard.press("Control+a")
    page.keyboard.type("Buns keep their price.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#review-count")).to_have_text("1")

    assert not get_due_memories()
    assert DreamingCandidate.objects.get(status="rejected").text == "The bakery is closed on Mondays."
    assert Memory.objects.last().text == "Buns keep their price."


def test_search_results_update_on_typing_and_view_as(demo_data, page):
    page.goto("/search/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("acorns")
    expect(page.locator("#hits mark").first).to_have_text("acorns")
    page.get_by_label("View as").select_option(label="#home")
    expect(page.locator("#withheld")).to_contain_text("cannot be read by: Fox")
    expect(page.locator("#hits")).to_have_count(0)
    expect(page).to_have_url(re.compile("q=acorns"))


def test_live_update_waits_while_form_is_open(page):
    today = timezone.localdate()
    page.goto(f"/diary/{today}/")
    create_diary_line(today, "The first line.")
    expect(page.locator(".diary")).to_contain_text("The first line.")

    with page.expect_websocket() as websocket_info:
        page.reload()
    websocket_info.value.wait_for_event("framereceived")
    open_drawer(page, "Add a line")
    page.locator("textarea:focus").fill("Half a thou")
    with websocket_info.value.expect_event("framereceived"):
        create_diary_line(today, "The second line.")
    page.wait_for_timeout(1200)
    page.keyboard.type("ght")
    expect(page.locator("textarea:focus")).to_have_value("Half a thought")
    page.keyboard.press("Escape")
    expect(page.locator(".diary")).to_contain_text("The second line.")
    open_drawer(page, "Add a line")
    expect(page.locator("textarea:focus")).to_have_value("Half a thought")


def test_form_keeps_input_after_application_error(page):
    line = create_diary_line(timezone.localdate(), "On leave.")
    page.goto(f"/diary/{line.day}/#{line.ref}")
    open_drawer(page, "Promote to a memory")
    page.locator("textarea:focus").fill("Carefully worded.")
    page.get_by_label("Applies until").fill("2001-01-01")
    click_button(page, "Promote")
    expect(page.locator("#toasts .error")).to_contain_text("has already passed")
    expect(page.locator("textarea").first).to_have_value("Carefully worded.")


def test_double_click_rejects_only_one_candidate(demo_data, page):
    page.goto("/review/")
    button = page.get_by_role("button", name="Reject").first
    button.click()
    expect(page.locator("#review-count")).to_have_text("3")
    button.dispatch_event("click", {"detail": 2})
    assert "htmx-request" not in (button.get_attribute("class") or "")
    page.reload()
    expect(page.locator("#review-count")).to_have_text("3")


def test_setup_asks_before_discarding_input_in_another_section(page):
    page.goto("/setup/")
    page.get_by_label("Persona").click()
    page.get_by_label("Persona").fill("A butler.")
    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog"):
        page.locator("#basics button").click(no_wait_after=True)
    page.locator("#character button").click()
    expect(page.locator("#toasts")).to_have_text("Saved.")
    assert Settings.load().persona == "A butler."


def test_empty_search_page_requests_warm_up(page):
    with page.expect_response("**/warm-up/") as response_info:
        page.goto("/search/")
    assert response_info.value.status == 204


def test_import_preview_button_creates_no_import_run(page):
    page.goto("/import/")
    page.get_by_label("Zip file").set_input_files(
        {"name": "notes.zip", "mimeType": "application/zip", "buffer": make_notes_zip().read()}
    )
    click_button(page, "Preview")
    expect(page.locator("#report")).to_be_visible()
    assert not ImportRun.objects.exists()
    click_button(page, "Import it")
    expect(page.get_by_role("link", name="notes.zip")).to_be_visible()


def test_owner_navigates_from_conversation_to_reply_details_and_corrects_memory(demo_data, page):
    page.goto("/conversations/")
    page.get_by_role("link", name="#home").click()
    page.get_by_label("Off the record").check()
    expect(page.locator("#toasts")).to_have_text("Saved.")
    assert Conversation.objects.get(name="home").off_record

    page.get_by_role("link", name="Why this answer").last.click()
    page.locator("summary", has_text="trip is three nights").click()
    page.get_by_label("Text").fill("The trip is four nights.")
    click_button(page, "Save")
    expect(page.locator("summary", has_text="trip is three nights")).to_contain_text("Replaced")
    assert Memory.objects.last().text == "The trip is four nights."


def test_admin_date_preset_sets_applies_until(page):
    create_memory("On leave.")
    page.goto("/admin/memory/memory/")
    click_button(page, "1 week")
    click_button(page, "Save")
    expect(page.locator(".messagelist")).to_be_visible()
    assert Memory.objects.get().applies_until == timezone.localdate() + dt.timedelta(7)


def test_enter_in_admin_list_saves_complete_date_only(page):
    create_memory("On leave.", applies_until=dt.date(2098, 1, 1))
    page.goto("/admin/memory/memory/")
    date_input = page.locator("#id_form-0-applies_until")
    date_input.press("Backspace")
    date_input.press("Enter")
    expect(date_input).to_be_focused()
    date_input.fill("2099-01-01")
    date_input.press("Enter")
    expect(page.locator(".messagelist")).to_contain_text("changed successfully")
    assert Memory.objects.get().applies_until == dt.date(2099, 1, 1)
    assert Memory.objects.get().history.count() == 2


def test_admin_list_error_fits_phone_viewport(page):
    create_memory("On leave.")
    page.set_viewport_size({"width": 375, "height": 1200})
    page.goto("/admin/memory/memory/")
    page.locator("#id_form-0-applies_until").fill("2001-01-01")
    click_button(page, "Save")
    expect(page.get_by_text("is before the start date")).to_be_in_viewport(ratio=1)
    assert page.locator(".results").evaluate("element => element.scrollWidth <= element.clientWidth")


@pytest.mark.parametrize("language", ["en", "ja"])
def test_pages_do_not_overflow_phone_viewport(demo_data, page, monkeypatch, language):
    monkeypatch.setenv("OPOO_LANGUAGE", language)
    Message.objects.update(text="unbroken" * 60)
    page.set_viewport_size({"width": 375, "height": 700})
    for url in get_page_urls():
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, url


def test_demo_command_runs_without_keys_in_temporary_data_directory(anonymous_page, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, PROJECT_ROOT / "manage.py", "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            password, url = (process.stdout.readline().split()[-1] for _ in range(2))
            anonymous_page.goto(url, timeout=90_000)
            anonymous_page.get_by_label("Username").fill("demo")
            anonymous_page.get_by_label("Password").fill(password)
            click_button(anonymous_page, "Log in")
            expect(anonymous_page.locator(".demo-banner")).to_contain_text("fictional")
            expect(anonymous_page.locator(".diary")).to_contain_text("Moon sugar")
        finally:
            process.terminate()
    assert not Message.objects.exists()
    assert not list(tmp_path.glob("opoo-demo-*"))
