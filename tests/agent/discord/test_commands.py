import datetime as dt

import pytest
from django.utils import timezone

from agent.diary.pipeline import get_pending_days
from agent.services import outbox
from memory.models import ImportRun, Memory, Message
from memory.services.diary import create_diary_line
from memory.services.memories import create_memory
from memory.storage.backups import create_backup
from tests.agent.discord.helpers import get_bot_texts

COMMAND_NAMES = {"recall", "remember", "forget", "diary", "memories", "status", "new", "import"}


@pytest.fixture
def lobby(discord):
    """A channel that the owner and a guest can read."""
    discord.add_user("guest")
    return discord.create_channel("lobby")


@pytest.fixture
def run_slash_command(discord, bot, lobby):
    """Run a command in `lobby`, assert that it responds only ephemerally, and return the interaction."""

    def run_slash_command(name, user=None, **options):
        interaction = discord.run_slash_command(user or discord.owner, lobby, name, **options)
        bot.wait_until_idle()
        assert interaction.responses
        assert all(response.is_ephemeral for response in interaction.responses)
        return interaction

    return run_slash_command


def test_commands_and_options_have_japanese_descriptions(discord, bot):
    assert set(discord.commands) == COMMAND_NAMES
    for command in discord.commands.values():
        for definition in (command, *command["options"]):
            assert not definition["description_localizations"]["ja"].isascii()


def test_commands_are_available_only_in_bots_guilds_and_dms(discord, bot):
    guild_context, bot_dm_context = 0, 1
    guild_install = 0
    for command in discord.commands.values():
        assert command["contexts"] == [guild_context, bot_dm_context]
        assert command["integration_types"] == [guild_install]


def test_command_is_rejected_for_non_owner(run_slash_command, add_member):
    create_memory("A secret")
    partner = add_member("partner", "allowed")

    assert run_slash_command("memories", user=partner).text == "Only my owner can do that."


def test_ephemeral_response_is_not_stored_and_leaves_conversation_unchanged(
    run_slash_command, lobby, get_conversation
):
    run_slash_command("status")

    conversation = get_conversation(lobby)
    assert conversation.kind == "channel"
    assert len(conversation.reader_ids) == 2
    assert not Message.objects.exists()


def test_recall_shows_private_messages_in_shared_channel(discord, run_slash_command, claude):
    discord.send_message(discord.owner, discord.get_dm_channel(discord.owner), "宿は2泊で")
    discord.wait_until(Message.objects.exists)

    assert "宿は2泊で" in run_slash_command("recall", query="宿").text
    assert run_slash_command("recall", query="zebra").text == "Nothing matches."


def test_remember_creates_memory_and_offers_undo(run_slash_command, click_button):
    [card] = run_slash_command("remember", text="No meetings", kind="decision", until="2099-01-31").responses
    assert "2099-01-31" in card.text
    assert Memory.objects.get().kind == "decision"

    click_button(card, "Undo")
    assert not Memory.objects.exists()


def test_remember_gives_mute_default_end_date(run_slash_command):
    run_slash_command("remember", text="No alerts", mute=True)
    memory = Memory.objects.get()
    assert memory.is_mute
    assert (memory.applies_until - memory.applies_from).days == 7


@pytest.mark.parametrize("until", ["soon", "0001-01-01"])
def test_remember_names_option_and_value_when_date_is_invalid(run_slash_command, until):
    interaction = run_slash_command("remember", text="No meetings", until=until)

    assert interaction.text == f"`until` must be a day such as 2027-01-31, not “{until}”."
    assert not Memory.objects.exists()


@pytest.mark.parametrize(("label", "expected_count"), [("Forget for good", 0), ("Cancel", 1)])
def test_forget_shows_preview_and_deletes_only_when_confirmed(
    discord, bot, lobby, click_button, label, expected_count
):
    discord.send_message(discord.owner, lobby, "the code is ZX-81")
    bot.wait_until_idle()
    interaction = discord.run_slash_command(discord.owner, lobby, "forget", text="zx-81")
    [preview] = discord.wait_until(lambda: interaction.responses)
    assert preview.is_ephemeral
    assert "ZX-81" in preview.text
    assert Message.objects.exists()

    click_button(preview, label)
    assert Message.objects.count() == expected_count


def test_forget_result_has_button_that_scrubs_backups(discord, bot, lobby, click_button, tmp_path):
    discord.send_message(discord.owner, lobby, "the code is ZX-81")
    bot.wait_until_idle()
    create_backup(backup_path := tmp_path / "saved.sqlite3")
    interaction = discord.run_slash_command(discord.owner, lobby, "forget", text="zx-81")
    [preview] = discord.wait_until(lambda: interaction.responses)
    [result] = click_button(preview, "Forget for good").responses
    assert str(backup_path) in result.text

    click_button(result, "Remove it from the backups")

    discord.wait_until(lambda: "Backups rewritten: 1." in result.text)
    assert b"ZX-81" not in backup_path.read_bytes()


def test_diary_shows_requested_day_or_latest_by_default(run_slash_command):
    assert run_slash_command("diary").text == "That diary has not been written."
    create_diary_line(dt.date(2026, 5, 1), "Booked the inn")
    create_diary_line(dt.date(2026, 5, 2), "Packed")

    assert "Packed" in run_slash_command("diary").text
    assert "Booked the inn" in run_slash_command("diary", day="2026-05-01").text


def test_memories_truncates_long_list_and_adds_buttons_to_single_match(run_slash_command, click_button):
    for number in range(80):
        create_memory(f"Number {number}: " + "word " * 40)
    assert run_slash_command("memories").responses[-1].text == "The rest is in the web app."

    click_button(run_slash_command("memories", containing="number 42").responses[0], "End")
    assert Memory.objects.in_force().count() == 79


def test_status_names_readers_who_restrict_recall(run_slash_command):
    assert "#lobby by: guest" in run_slash_command("status").text


def test_new_excludes_history_from_next_request(run_slash_command, lobby, ask_bot, claude):
    ask_bot(lobby, "ZX-81")
    run_slash_command("new")
    ask_bot(lobby, "hello")

    assert "ZX-81" not in claude.last_request_text


def test_import_is_rejected_when_bot_cannot_see_channel(discord, run_slash_command, lobby):
    discord.deny_access(lobby, discord.bot)

    assert run_slash_command("import").text == "I cannot see this channel."


def test_import_stores_channel_and_threads_once_without_pending_diary_days(discord, stopped_bot, claude):
    now = timezone.now()
    lobby = discord.create_channel("lobby")
    thread = discord.create_thread(lobby, "aside")
    for number in range(1, 151):
        discord.send_message(
            discord.owner, lobby, f"old {number}", mention=True, sent_at=now - dt.timedelta(hours=number)
        )
    discord.send_message(discord.owner, thread, "in a thread", sent_at=now - dt.timedelta(minutes=1))
    discord.archive_thread(thread)
    stopped_bot.start()
    for _ in range(2):
        discord.run_slash_command(discord.owner, lobby, "import")
        stopped_bot.poll_outbox()

    assert get_bot_texts(discord, discord.get_dm_channel(discord.owner)) == [
        "Fetched 151 new messages from #lobby.",
        "Fetched 0 new messages from #lobby.",
    ]
    assert ImportRun.objects.get().messages.count() == 151
    assert get_pending_days(timezone.localdate()) == []
    assert not claude.requests


def test_import_skips_messages_before_since(discord, bot, run_slash_command, lobby):
    discord.deny_access(lobby, discord.bot)
    for day in (1, 20):
        discord.send_message(
            discord.owner, lobby, f"May {day}", sent_at=dt.datetime(2026, 5, day, tzinfo=dt.UTC)
        )
    discord.allow_access(lobby, discord.bot)
    run_slash_command("import", since="2026-05-10")

    assert Message.objects.get().text == "May 20"


def test_import_skips_bots_own_notices(discord, stopped_bot):
    dm_channel = discord.get_dm_channel(discord.owner)
    yesterday = timezone.now() - dt.timedelta(days=1)
    discord.send_message(discord.owner, dm_channel, "before opoo", sent_at=yesterday)
    stopped_bot.start()
    outbox.enqueue_owner_message("failing", "The diary keeps failing")
    stopped_bot.poll_outbox()
    assert get_bot_texts(discord, dm_channel) == ["The diary keeps failing"]

    discord.run_slash_command(discord.owner, dm_channel, "import")
    stopped_bot.wait_until_idle()

    imported_message = Message.objects.get()
    assert imported_message.text == "before opoo"
    assert imported_message.import_run == ImportRun.objects.get()
