import pytest

from agent.models import AllowedSearchTerm
from memory.models import Memory
from memory.services.memories import create_memory
from tests.agent.discord.helpers import get_bot_cards, get_bot_texts
from tests.agent.mailbox import Mailbox
from tests.fakes.claude import make_tool_call


def test_writing_tool_shows_all_arguments_and_runs_after_owner_allows(
    discord, bot, claude, click_button, tmp_path
):
    mailbox = Mailbox(tmp_path)
    dm_channel = discord.get_dm_channel(discord.owner)
    body = "``` " + "word " * 500 + "THE END"
    claude.enqueue_responses(make_tool_call("mail__send", to="inn@example.com", body=body))
    discord.send_message(discord.owner, dm_channel, "mail the inn")
    [approval_card] = discord.wait_until(lambda: get_bot_cards(discord, dm_channel))

    parts = get_bot_texts(discord, dm_channel)
    assert "inn@example.com" in parts[0]
    assert "THE END" in approval_card.text
    assert all(part.count("```") == 2 for part in parts)
    assert not mailbox.sent_mail

    click_button(approval_card, "Allow")
    assert mailbox.sent_mail == f"inn@example.com: {body}"


@pytest.mark.parametrize(
    ("label", "expected_text", "expected_count"), [("Forget for good", "Forgotten.", 0), ("Cancel", "OK", 1)]
)
def test_forget_tool_deletes_its_preview_after_the_decision(
    discord, bot, claude, click_button, label, expected_text, expected_count
):
    memory = create_memory("The code is ZX-81")
    dm_channel = discord.get_dm_channel(discord.owner)
    claude.enqueue_responses(make_tool_call("forget", ids=[memory.ref], quote="forget the code"))
    discord.send_message(discord.owner, dm_channel, "forget the code")
    [preview] = discord.wait_until(lambda: get_bot_cards(discord, dm_channel))
    assert "ZX-81" in preview.text

    click_button(preview, label)
    assert Memory.objects.count() == expected_count
    assert get_bot_texts(discord, dm_channel) == [expected_text]


@pytest.mark.parametrize(
    ("label", "search_count", "term_count"),
    [("Allow", 1, 0), ("Always allow these terms", 1, 1), ("Deny", 0, 0)],
)
def test_search_with_private_term_waits_for_button_and_deletes_its_question(
    discord, bot, claude, click_button, label, search_count, term_count
):
    create_memory("Takes sertraline")
    dm_channel = discord.get_dm_channel(discord.owner)
    claude.enqueue_responses(make_tool_call("web_search", query="sertraline dose"))
    discord.send_message(discord.owner, dm_channel, "look it up")
    [question] = discord.wait_until(lambda: get_bot_cards(discord, dm_channel))
    assert "sertraline dose\nTerms from private records: sertraline\n" in question.text
    assert not claude.search_requests

    click_button(question, label)
    assert len(claude.search_requests) == search_count
    assert AllowedSearchTerm.objects.count() == term_count
    assert get_bot_texts(discord, dm_channel) == ["OK"]
