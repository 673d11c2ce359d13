from memory.models import Memory
from memory.services.memories import create_memory
from opoo.web.queries import MESSAGES_PER_PAGE
from tests.fakes.claude import make_text_response, make_tool_call
from tests.scenario import generate_reply


def test_transcript_pagination_returns_each_message_once(owner_client, scenario):
    messages = [
        scenario.create_message(scenario.travel, f"Number {number}", sent_at="2027-01-01 10:00")
        for number in range(2 * MESSAGES_PER_PAGE + 5)
    ]
    url = f"/conversations/{scenario.travel.pk}/"

    def get_page(**query):
        return owner_client.get(url, query).context["page"]

    page = get_page()
    paged_messages = page.messages
    while page.has_earlier:
        page = get_page(before=paged_messages[0].pk)
        paged_messages = page.messages + paged_messages
    assert paged_messages == messages
    assert get_page(after=page.next_message.pk).messages == messages[5 : 5 + MESSAGES_PER_PAGE]
    assert get_page(after=page.next_message.pk).next_message == messages[5 + MESSAGES_PER_PAGE]
    assert messages[50] in get_page(at=messages[50].pk).messages
    assert get_page(at="nonsense").messages == messages[-MESSAGES_PER_PAGE:]


def test_configure_conversation_saves_reply_mode_and_off_record(owner_client, scenario):
    assert "partner" in owner_client.get_html(f"/conversations/{scenario.family.pk}/")
    owner_client.post_htmx(
        f"/conversations/{scenario.family.pk}/settings/", reply_mode="always", off_record="on"
    )
    scenario.family.refresh_from_db()
    assert (scenario.family.reply_mode, scenario.family.off_record) == ("always", True)


def test_reply_details_show_context_and_allow_memory_correction(owner_client, scenario, claude):
    scenario.create_message(scenario.study, "The hotel is the Seagull.")
    memory = create_memory("Stays two nights.")
    claude.enqueue_responses(
        make_tool_call("memory_search", query="booking code"), make_text_response("Two nights.")
    )
    reply = generate_reply(scenario.create_message(scenario.travel, "Which hotel was it?"))
    html = owner_client.get_html(f"/conversations/replies/{reply.pk}/")
    for expected_text in ("The hotel is the Seagull.", "Stays two nights.", "memory_search", "booking code"):
        assert expected_text in html
    owner_client.post_htmx(f"/review/memories/{memory.pk}/revise/", text="Stays three nights.", kind="fact")
    assert [current_memory.text for current_memory in Memory.objects.in_force()] == ["Stays three nights."]
