import pytest
from playwright.sync_api import expect

from agent.models import Reply
from memory.forgetting import preview
from memory.models import Memory, Message
from memory.services.diary import create_diary_line
from memory.services.memories import create_memory, flag_for_review, replace_memory
from tests.fakes.claude import make_text_response
from tests.scenario import generate_reply


@pytest.fixture
def message(scenario):
    return scenario.create_message(scenario.dm, "My psychiatrist is Dr. Sato at the Shibuya clinic")


@pytest.fixture
def create_answer(scenario, claude):
    def create_answer(conversation):
        claude.enqueue_responses(make_text_response("You see Dr. Sato."))
        reply = generate_reply(scenario.create_message(conversation, "who is my psychiatrist?"))
        answer = scenario.create_message(conversation, reply.text, author=scenario.assistant)
        reply.messages.add(answer)
        return answer

    return create_answer


@pytest.fixture
def answer(scenario, message, create_answer):
    """List this before `page`: `generate_reply` cannot run inside Playwright's event loop."""
    return create_answer(scenario.study)


def get_forget_url(item):
    return f"/forget/{item.ref}/"


def confirm_deletion(client, item, referer=""):
    context = client.get(get_forget_url(item), headers={"Referer": referer}).context
    return client.post(get_forget_url(item), {name: context[name] for name in ("digest", "origin_url")})


def test_pages_link_to_forgetting_each_item(owner_client, scenario, message, create_answer):
    line = create_diary_line(message.day, "Saw the psychiatrist.", [message])
    memory = create_memory("Sees a psychiatrist")
    answer = create_answer(scenario.dm)
    reply = Reply.objects.get()
    flag_for_review(memory, "Check it.")
    items_by_url = {
        "/": [line, memory],
        "/review/": [memory],
        "/search/?q=psychiatrist": [message, line, memory],
        f"/conversations/{scenario.dm.pk}/": [message, answer],
        f"/conversations/replies/{reply.pk}/": [message, reply.question, answer],
        f"/diary/lines/{line.pk}/": [line, message],
        f"/memories/{memory.pk}/correction/": [memory],
        f"/admin/memory/memory/{memory.pk}/change/": [memory],
    }
    for url, items in items_by_url.items():
        html = owner_client.get_html(url)
        assert [item.ref for item in items if get_forget_url(item) not in html] == [], url


def test_off_record_message_can_be_forgotten(owner_client, message):
    Message.objects.update(diary_status=Message.DiaryStatus.OFF_RECORD)
    confirm_deletion(owner_client, message)
    assert not Message.objects.exists()


@pytest.mark.parametrize("ref", ["m999", "x1", "m", "m" + "9" * 30])
def test_unknown_ref_is_rejected(owner_client, ref):
    assert owner_client.get(f"/forget/{ref}/").status_code == 422


def test_stale_confirmation_shows_new_preview_and_deletes_nothing(owner_client, message):
    digest = owner_client.get(get_forget_url(message)).context["digest"]
    create_diary_line(message.day, "<b>Saw</b> the doctor.", [message])
    html = owner_client.post(get_forget_url(message), {"digest": digest, "selected": "k999"}).text
    assert "the list has changed" in html
    assert "&lt;b&gt;Saw" in html
    assert Message.objects.exists()


def test_refresh_with_current_digest_deletes_nothing(owner_client, message):
    digest = owner_client.get(get_forget_url(message)).context["digest"]
    owner_client.post_htmx(get_forget_url(message), digest=digest, refresh="true")
    assert Message.objects.exists()


def test_preview_counts_omitted_examples_and_unlisted_answers(
    owner_client, scenario, message, create_answer, monkeypatch
):
    monkeypatch.setattr(preview, "MAX_LISTED_ANSWERS", 0)
    create_answer(scenario.study)
    for number in range(12):
        create_diary_line(message.day, f"Visit {number}", [message])
    html = owner_client.get_html(get_forget_url(message))
    assert "and 2 more" in html
    assert "1 more answer that probably repeats it" in html
    assert "Records that are removed too: replies (1)" in html


@pytest.mark.parametrize(
    ("referer", "expected_url"),
    [
        ("http://testserver/search/?q=tea", "http://testserver/search/?q=tea"),
        ("http://testserver/admin/memory/memory/{pk}/change/", "/admin/memory/memory/"),
        ("http://testserver/conversations/replies/1/", "/admin/memory/memory/"),
        ("http://testserver/forget/k{pk}/", "/admin/memory/memory/"),
        ("http://testserver/missing/", "/admin/memory/memory/"),
        ("https://example.com/search/", "/admin/memory/memory/"),
        ("", "/admin/memory/memory/"),
    ],
)
def test_confirmation_redirects_to_origin_if_it_exists(owner_client, referer, expected_url):
    memory = create_memory("Likes tea")
    assert confirm_deletion(owner_client, memory, referer.format(pk=memory.pk)).url == expected_url


def test_transcript_reopens_at_preceding_message(owner_client, scenario):
    messages = [scenario.create_message(scenario.dm, text) for text in ("one", "two", "three")]
    url = f"/conversations/{scenario.dm.pk}/?at="
    response = confirm_deletion(owner_client, messages[1], f"http://testserver{url}{messages[1].pk}")
    assert response.url == f"{url}{messages[0].pk}#{messages[0].ref}"


def test_unchecking_likely_answer_with_keyboard_keeps_it(scenario, message, answer, page):
    page.goto(f"/conversations/{scenario.dm.pk}/")
    page.get_by_role("link", name="Forget…").press("Enter")
    expect(page.locator("#forget-removed")).to_contain_text(answer.text)
    checkbox = page.get_by_role("checkbox", name=answer.text)
    checkbox.press("Space")
    expect(page.locator("#forget-removed")).not_to_contain_text(answer.text)
    expect(checkbox).to_be_focused()
    page.get_by_role("button", name="Forget for good").click()
    expect(page.locator("#toasts")).to_contain_text("Forgotten.")
    assert list(Message.objects.filter(pk__in=[message.pk, answer.pk])) == [answer]


def test_checking_related_memory_in_admin_updates_preview_and_deletes_it(page):
    memory = create_memory("Takes lithium")
    later_memory = replace_memory(memory, "リチウムを服用")
    page.goto("/admin/memory/memory/")
    page.locator(f".action-select[value='{later_memory.pk}']").check()
    page.locator("select[name=action]").select_option("forget_selected")
    page.locator("button[name=index]").click()
    page.get_by_role("checkbox", name=memory.text).check()
    expect(page.locator("#forget-removed")).to_contain_text(memory.text)
    expect(page.get_by_role("checkbox", name=memory.text)).to_be_checked()
    page.get_by_role("button", name="Forget for good").click()
    expect(page.locator(".messagelist")).to_contain_text("Forgotten.")
    assert not Memory.objects.exists()
