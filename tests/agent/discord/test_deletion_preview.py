import pytest

from agent.discord import deletion_preview
from memory.models import Memory, Message
from memory.services.diary import create_diary_line
from memory.services.memories import create_memory, replace_memory
from tests.fakes.discord import rest


@pytest.fixture
def open_preview(discord, bot):
    lobby = discord.create_channel("lobby")

    def open_preview(text):
        interaction = discord.run_slash_command(discord.owner, lobby, "forget", text=text)
        bot.wait_until_idle()
        [preview] = interaction.responses
        return preview

    return open_preview


@pytest.fixture
def select_options(discord, bot):
    def select_options(preview, values, user=None):
        interaction = discord.select_options(user or discord.owner, preview, values)
        bot.wait_until_idle()
        return interaction

    return select_options


@pytest.fixture
def related_memory():
    return replace_memory(create_memory("Takes lithium"), "リチウムを服用")


def test_selection_updates_preview_and_confirmation_deletes_selected_row(
    open_preview, select_options, click_button, related_memory
):
    preview = open_preview("lithium")
    initial_text = preview.text
    assert related_memory.text not in initial_text

    select_options(preview, [related_memory.ref])
    assert related_memory.text in preview.text
    assert [option["default"] for option in preview.select_menus[0]["options"]] == [True]
    select_options(preview, [])
    assert preview.text == initial_text
    select_options(preview, [related_memory.ref])
    [result] = click_button(preview, "Forget for good").responses

    assert not Memory.objects.exists()
    assert (result.text, result.is_ephemeral) == ("Forgotten.", True)
    assert (preview.text, preview.components) == ("Going ahead.", [])


def test_stale_confirmation_updates_preview_and_deletes_nothing(open_preview, click_button):
    create_memory("Takes lithium")
    preview = open_preview("lithium")
    create_memory("Buys lithium batteries")

    click_button(preview, "Forget for good")
    assert "the list has changed" in preview.text
    assert "batteries" in preview.text
    assert Memory.objects.count() == 2

    click_button(preview, "Forget for good")
    assert not Memory.objects.exists()


def test_guest_cannot_select_or_confirm(discord, open_preview, select_options, click_button, related_memory):
    guest = discord.add_user("guest")
    preview = open_preview("lithium")
    interactions = [
        select_options(preview, [related_memory.ref], guest),
        click_button(preview, "Forget for good", guest),
    ]
    assert [interaction.responses[0].text for interaction in interactions] == [
        "Only my owner can do that."
    ] * 2
    assert related_memory.text not in preview.text
    assert Memory.objects.count() == 2


def test_long_preview_fits_one_code_block_without_mentions(discord, open_preview, scenario):
    for number in range(8):
        text = f"lithium {number} ``` @everyone {discord.owner.mention} " + "`" * 200
        message = scenario.create_message(scenario.dm, text)
        create_diary_line(message.day, text, [message])
        create_memory(text)
    preview = open_preview("lithium")
    assert preview.text.startswith("```\n")
    assert preview.text.endswith("\n```")
    assert preview.text.count("```") == 2
    assert "messages: 8" in preview.text
    assert " more\n" in preview.text
    assert not preview.mentions
    assert not preview.mentions_everyone
    assert Message.objects.count() == 8


def test_timeout_removes_preview(discord, open_preview, monkeypatch):
    monkeypatch.setattr(deletion_preview, "APPROVAL_TIMEOUT_SECONDS", 0.05)
    create_memory("Takes lithium")
    preview = open_preview("lithium")
    discord.wait_until(lambda: preview.text == "That question is no longer open.")
    assert not preview.components
    assert Memory.objects.exists()


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"options": []},
        {"options": [{"label": "a", "value": str(number)} for number in range(26)]},
        {"options": [{"label": "a" * 101, "value": "a"}]},
        {"options": [{"label": "a", "value": "a"}] * 2},
        {"max_values": 2},
        {"placeholder": "a" * 151},
    ],
)
def test_fake_rejects_select_menu_outside_discord_limits(invalid_fields):
    select = {"options": [{"label": "a", "value": "a"}]}
    rest._validate_select(select)
    with pytest.raises(rest.ApiError):
        rest._validate_select(select | invalid_fields)
