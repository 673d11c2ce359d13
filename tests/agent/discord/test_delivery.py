import datetime as dt

import pytest

from agent.jobs.routine_job import RoutineJob
from agent.models import OutboxMessage
from agent.services import job_runs, outbox
from agent.services.routines import create_routine
from memory.models import Memory, Message, Problem
from memory.services.memories import create_memory
from memory.utils.keys import build_discord_key
from tests.agent.discord.helpers import get_bot_texts
from tests.fakes.claude import make_tool_call


def test_owner_message_is_sent_once_and_not_stored(deliver_direct_messages):
    outbox.enqueue_owner_message("failed", "The backup failed.")

    assert [message.text for message in deliver_direct_messages()] == ["The backup failed."]
    assert deliver_direct_messages() == []
    assert not Message.objects.exists()


@pytest.mark.parametrize("downtime_hours", [0, 5])
def test_message_sent_just_before_crash_is_not_sent_again(
    set_time, discord, bot, get_conversation, downtime_hours
):
    lobby = discord.create_channel("lobby")
    outbox.enqueue_message("news", get_conversation(lobby), "宿は二泊です。" * 400)
    bot.poll_outbox()
    OutboxMessage.objects.update(sent_at=None)
    Message.objects.all().delete()
    if downtime_hours:
        set_time(f"2027-01-01 {9 + downtime_hours}:00")
        discord.nonces.clear()
    bot.poll_outbox()

    assert len(discord.get_bot_messages(lobby)) == 2
    assert Message.objects.count() == 2
    assert not outbox.get_unsent_messages()


def test_late_messages_with_identical_text_are_both_sent(deliver_direct_messages):
    for key in ("monday", "tuesday"):
        outbox.enqueue_owner_message(key, "Take the pill.")
    OutboxMessage.objects.update(created_at=OutboxMessage.objects.first().created_at - dt.timedelta(hours=1))

    assert len(deliver_direct_messages()) == 2


def test_message_is_retried_after_server_error(discord, bot, get_conversation):
    lobby = discord.create_channel("lobby")
    outbox.enqueue_message("news", get_conversation(lobby), "News")
    discord.injected_errors["POST", "/messages$"] = 503
    bot.poll_outbox()
    discord.injected_errors.clear()
    bot.poll_outbox()

    assert get_bot_texts(discord, lobby) == ["News"]


@pytest.mark.parametrize("change", ["guest_added", "channel_deleted", "content_rejected", "read_only"])
def test_message_is_redirected_to_owner_when_channel_cannot_receive_it(
    discord, bot, get_conversation, deliver_direct_messages, change
):
    guest = discord.add_user("guest")
    study = discord.create_channel("study", visible_to=[discord.owner])
    conversation = get_conversation(study)
    bot.stop()
    if change == "guest_added":
        discord.allow_access(study, guest)
    elif change == "channel_deleted":
        discord.delete_channel(study)
    elif change == "content_rejected":
        discord.injected_errors["POST", f"{study.id}/messages$"] = 400
    else:
        discord.set_overwrite(study, discord.bot, allow=["view_channel"], deny=["send_messages"])
    outbox.enqueue_message("mail", conversation, "Your bank wrote.")
    bot.start()

    assert "Your bank wrote." in deliver_direct_messages()[0].text
    assert not discord.get_bot_messages(study)


def test_closed_dms_are_reported_and_message_is_sent_once_they_reopen(discord, deliver_direct_messages):
    outbox.enqueue_owner_message("failed", "The backup failed.")
    discord.owner.accepts_dms = False
    assert not deliver_direct_messages()
    assert "cannot send you direct messages" in Problem.objects.get().message

    discord.owner.accepts_dms = True
    assert deliver_direct_messages()
    assert not Problem.objects.exists()


@pytest.mark.parametrize("is_dm", [False, True], ids=["channel", "dm"])
def test_routine_output_is_stored_and_included_in_follow_up_request(
    set_time, discord, bot, get_conversation, ask_bot, claude, is_dm
):
    channel = discord.get_dm_channel(discord.owner) if is_dm else discord.create_channel("news")
    destination = None if is_dm else get_conversation(channel)
    routine = create_routine("News", "List the news.", cron="0 7 * * *", conversation=destination)
    claude.enqueue_responses(make_tool_call("finish", post="1. 天気\n2. 為替"))
    set_time("2027-01-02 07:00")
    job_runs.run_if_due(RoutineJob(routine))
    set_time("2027-01-02 07:50")
    bot.poll_outbox()

    [message] = discord.get_bot_messages(channel)
    assert message.text.startswith("(Late:")
    assert OutboxMessage.objects.get().reply.messages.get().key == build_discord_key(message.id)

    ask_bot(channel, "2番目を詳しく")
    assert "2. 為替" in claude.last_request_text


def test_owner_message_about_a_memory_has_its_review_buttons(set_time, deliver_direct_messages, click_button):
    set_time("2027-01-01 23:00")
    mute = create_memory("Mute the mail job", is_mute=True)
    outbox.enqueue_owner_message(
        f"mute:{mute.pk}:1", "It has failed for three days. Does the mute stand?", memory=mute
    )
    click_button(deliver_direct_messages()[0], "End")

    assert not Memory.objects.in_force()


def test_message_is_redirected_to_owner_when_reader_lost_access_to_its_source(
    set_time, discord, bot, get_conversation, deliver_direct_messages, claude
):
    guest = discord.add_user("guest")
    source_channel = discord.create_channel("plans")
    lobby = discord.create_channel("lobby")
    discord.send_message(discord.owner, source_channel, "The hotel is the Seaside")
    routine = create_routine(
        "news", "Which hotel is it?", cron="0 10 * * *", conversation=get_conversation(lobby)
    )
    set_time("2027-01-01 10:00")
    job_runs.run_if_due(RoutineJob(routine))
    discord.deny_access(source_channel, guest)

    assert "Seaside" in claude.last_request_text
    assert "#lobby" in deliver_direct_messages()[0].text
    assert not discord.get_bot_messages(lobby)


def test_message_sent_before_crash_is_stored_and_not_redirected_when_readers_change(
    discord, bot, get_conversation, deliver_direct_messages, monkeypatch
):
    study = discord.create_channel("study", visible_to=[discord.owner])
    outbox.enqueue_message("digest", get_conversation(study), "The digest")
    with monkeypatch.context() as patch:
        patch.setattr("agent.discord.delivery._record_delivery", lambda *args: None)
        bot.poll_outbox()
    discord.allow_access(study, discord.add_user("guest"))

    assert deliver_direct_messages() == []
    assert [message.text for message in get_conversation(study).messages.all()] == ["The digest"]


def test_rejected_owner_message_is_reported_and_does_not_block_later_ones(discord, deliver_direct_messages):
    outbox.enqueue_owner_message("news", f"See {discord.blocked_url}")
    outbox.enqueue_owner_message("failed", "The backup failed.")
    notice, later_message = deliver_direct_messages()

    assert "harmful links filter" in notice.text
    assert later_message.text == "The backup failed."
    assert not outbox.get_unsent_messages()
