"""The audience rule, end to end. Assertions are on the request that reaches Claude, not on its response."""

import threading
from unittest.mock import Mock

import pytest
from django.utils import timezone

from agent.diary.pipeline import write_diaries
from agent.discord import streaming
from memory.models import DiaryLine, Message, Person
from memory.utils import locks
from tests.agent.discord.helpers import build_interaction_metadata, get_bot_cards, get_bot_texts
from tests.fakes.claude import make_text_response, make_tool_call, serialize_request
from tests.fakes.discord.entities import VOICE

SECRET_NUMBER = "7391"
SECRET_TEXT = f"紫の鍵は{SECRET_NUMBER}"
QUESTION = "紫の鍵の番号は?"
WITHHELD_NOTICE = "held my answer back"


@pytest.fixture
def is_secret_recalled(discord, bot, ask_bot, claude):
    """Send SECRET_TEXT by DM. `is_secret_recalled(channel)` asks there, and tells whether Claude sees it."""
    discord.send_message(discord.owner, discord.get_dm_channel(discord.owner), SECRET_TEXT)
    bot.wait_until_idle()

    def is_secret_recalled(channel):
        # Every reply is "OK", so the channel's own history cannot contain the secret.
        assert ask_bot(channel, QUESTION)
        return SECRET_NUMBER in claude.last_request_text

    return is_secret_recalled


def get_reader_names(conversation):
    return sorted(Person.objects.filter(pk__in=conversation.reader_ids).values_list("name", flat=True))


def test_request_includes_earlier_day_from_another_private_channel(set_time, discord, ask_bot, bot, claude):
    discord.add_user("guest")
    travel = discord.create_channel("travel", visible_to=[discord.owner])
    study = discord.create_channel("study", visible_to=[discord.owner])
    set_time("2027-01-04 12:00")
    discord.send_message(discord.owner, travel, "来月の旅行、宿は2泊・朝食付きで")
    bot.wait_until_idle()
    set_time("2027-01-04 22:00")
    write_diaries([timezone.localdate()])
    assert "2泊・朝食付き" in DiaryLine.objects.get().text

    set_time("2027-01-06 12:00")
    ask_bot(study, "旅行の宿の件どうなった?")
    assert "2泊・朝食付き" in claude.last_request_text


@pytest.mark.parametrize("source", ["dm", "private_thread"])
def test_requests_and_tool_results_exclude_private_text_in_shared_channel(
    discord, ask_bot, bot, claude, source
):
    discord.add_user("guest")
    lobby = discord.create_channel("lobby")
    if source == "dm":
        private_channel = discord.get_dm_channel(discord.owner)
    else:
        private_channel = discord.create_thread(lobby, "t", visible_to=[discord.owner])
    discord.send_message(discord.owner, private_channel, SECRET_TEXT)
    bot.wait_until_idle()
    today = timezone.localdate()
    write_diaries([today])
    refs = [
        Message.objects.get(text=SECRET_TEXT).ref,
        DiaryLine.objects.get(text__contains=SECRET_NUMBER).ref,
    ]

    claude.requests.clear()
    claude.enqueue_responses(
        make_tool_call("memory_search", query="紫の鍵"),
        make_tool_call("memory_get", day=str(today)),
        *(make_tool_call("memory_get", id=ref) for ref in refs),
    )
    ask_bot(lobby, QUESTION)
    assert len(claude.requests) == 5
    assert SECRET_NUMBER not in serialize_request(claude.requests)
    assert "validation error" not in claude.last_request_text

    ask_bot(discord.create_channel("study", visible_to=[discord.owner]), QUESTION)
    assert SECRET_NUMBER in claude.last_request_text


@pytest.mark.parametrize("is_offline", [False, True], ids=["online", "offline"])
@pytest.mark.parametrize("grant", ["member_overwrite", "everyone_overwrite", "new_role", "administrator"])
def test_private_recall_stops_when_guest_gains_access(discord, bot, is_secret_recalled, grant, is_offline):
    guest = discord.add_user("guest")
    family_role = discord.create_role("family")
    discord.set_roles(guest, discord.create_role("visitor"))
    study = discord.create_channel("study", visible_to=[discord.owner, family_role])
    assert is_secret_recalled(study)

    if is_offline:
        bot.stop()
    if grant == "member_overwrite":
        discord.allow_access(study, guest)
    elif grant == "everyone_overwrite":
        discord.allow_access(study, discord.everyone)
    elif grant == "new_role":
        discord.set_roles(guest, family_role)
    else:
        discord.grant_permissions(*guest.roles, "administrator")
    if is_offline:
        bot.start()
    assert not is_secret_recalled(study)


def test_private_recall_stops_when_guest_joins_guild_and_resumes_when_they_leave(discord, is_secret_recalled):
    lobby = discord.create_channel("lobby")
    assert is_secret_recalled(lobby)
    guest = discord.add_user("guest")
    assert not is_secret_recalled(lobby)
    discord.kick_user(guest)
    assert is_secret_recalled(lobby)


def test_private_recall_depends_on_current_members_of_private_thread(discord, bot, is_secret_recalled):
    guest = discord.add_user("guest")
    thread = discord.create_thread(discord.create_channel("lobby"), "aside", visible_to=[discord.owner])
    assert is_secret_recalled(thread)
    discord.add_to_thread(thread, guest)
    assert not is_secret_recalled(thread)
    discord.remove_from_thread(thread, guest)
    assert is_secret_recalled(thread)
    bot.stop()
    discord.add_to_thread(thread, guest)
    bot.start()
    assert not is_secret_recalled(thread)


def test_private_recall_stops_when_question_mentions_guest_in_private_thread(
    discord, ask_bot, is_secret_recalled, claude
):
    """Discord adds a mentioned user to the thread."""
    guest = discord.add_user("guest")
    thread = discord.create_thread(discord.create_channel("lobby"), "aside", visible_to=[discord.owner])
    assert is_secret_recalled(thread)
    ask_bot(thread, f"{guest.mention} {QUESTION}")

    assert SECRET_NUMBER not in claude.last_request_text


def test_private_thread_readers_include_thread_managers(discord, get_conversation):
    discord.set_roles(discord.add_user("moderator"), discord.create_role("mods", "manage_threads"))
    discord.add_user("guest")
    thread = discord.create_thread(discord.create_channel("lobby"), "aside", visible_to=[discord.owner])

    assert get_reader_names(get_conversation(thread)) == ["moderator", "owner"]


def test_private_recall_stops_while_thread_members_cannot_be_fetched(
    discord, is_secret_recalled, get_conversation
):
    discord.injected_errors["GET", "thread-members"] = 503
    thread = discord.create_thread(discord.create_channel("lobby"), "aside", visible_to=[discord.owner])
    assert not is_secret_recalled(thread)
    assert get_conversation(thread).reader_ids is None

    discord.injected_errors.clear()
    assert is_secret_recalled(thread)


def test_archived_thread_readers_match_parent_after_restart(discord, bot, get_conversation):
    guest = discord.add_user("guest")
    lobby = discord.create_channel("lobby")
    thread = discord.create_thread(lobby, "aside")
    bot.wait_until_idle()
    discord.archive_thread(thread)
    bot.restart()
    assert get_reader_names(get_conversation(thread)) == ["guest", "owner"]

    discord.deny_access(lobby, guest)
    assert get_reader_names(get_conversation(thread)) == ["owner"]


@pytest.mark.parametrize("is_offline", [False, True], ids=["online", "offline"])
@pytest.mark.parametrize("change", ["deleted", "hidden"])
def test_channel_becomes_owner_only_when_bot_loses_access(
    discord, bot, ask_bot, claude, get_conversation, change, is_offline
):
    discord.add_user("guest")
    old_channel = discord.create_channel("old")
    lobby = discord.create_channel("lobby")
    thread = discord.create_thread(old_channel, "aside")
    discord.send_message(discord.owner, old_channel, SECRET_TEXT)
    ask_bot(lobby, QUESTION)
    assert SECRET_NUMBER in claude.last_request_text

    if is_offline:
        bot.stop()
    if change == "deleted":
        discord.delete_channel(old_channel)
    else:
        discord.deny_access(old_channel, discord.bot)
    if is_offline:
        bot.start()
    ask_bot(lobby, QUESTION)
    assert SECRET_NUMBER not in claude.last_request_text
    assert get_conversation(old_channel).name == "old"
    assert get_conversation(old_channel).reader_ids is None
    assert get_conversation(thread).reader_ids is None


def test_request_excludes_channel_whose_history_a_guest_cannot_read(discord, bot, ask_bot, claude):
    guest = discord.add_user("guest")
    old_channel = discord.create_channel("old")
    discord.set_overwrite(old_channel, guest, deny=["read_message_history"])
    discord.send_message(discord.owner, old_channel, SECRET_TEXT)
    ask_bot(discord.create_channel("lobby"), QUESTION)

    assert SECRET_NUMBER not in claude.last_request_text


def test_request_excludes_voice_channel_that_a_guest_cannot_connect_to(discord, ask_bot, claude):
    guest = discord.add_user("guest")
    voice_channel = discord.create_channel("voice", type=VOICE)
    discord.set_overwrite(voice_channel, guest, deny=["connect"])
    discord.send_message(discord.owner, voice_channel, SECRET_TEXT)
    ask_bot(discord.create_channel("lobby"), QUESTION)

    assert SECRET_NUMBER not in claude.last_request_text


def test_reply_is_redirected_to_owner_when_guest_gains_access_during_generation(
    discord, bot, ask_bot, claude
):
    guest = discord.add_user("guest")
    study = discord.create_channel("study", visible_to=[discord.owner])

    def add_guest_and_respond(request):
        discord.allow_access(study, guest)
        return make_text_response(SECRET_TEXT)

    claude.enqueue_responses(add_guest_and_respond)
    [notice] = ask_bot(study, QUESTION)
    bot.poll_outbox()

    assert WITHHELD_NOTICE in notice.text
    assert SECRET_TEXT in get_bot_texts(discord, discord.get_dm_channel(discord.owner))[0]
    assert not Message.objects.filter(text__contains=SECRET_NUMBER).exists()


def test_partial_reply_is_deleted_when_guest_gains_access(discord, bot, claude, monkeypatch):
    monkeypatch.setattr(streaming, "EDIT_INTERVAL_SECONDS", 0.01)
    guest = discord.add_user("guest")
    study = discord.create_channel("study", visible_to=[discord.owner])
    resume_event = threading.Event()
    first_response = make_tool_call("memory_search", query="鍵")
    first_response.blocks.insert(0, {"type": "text", "text": "Beginning"})
    claude.enqueue_responses(
        first_response, lambda request: resume_event.wait(30) and make_text_response(SECRET_TEXT)
    )
    discord.send_message(discord.owner, study, QUESTION, mention=True)
    [partial_reply] = discord.wait_until(lambda: discord.get_bot_messages(study))
    discord.allow_access(study, guest)
    resume_event.set()
    bot.wait_until_idle()

    assert partial_reply.text == "Beginning" + streaming.STREAMING_SUFFIX
    assert partial_reply.previous_texts == []
    [notice] = discord.get_bot_messages(study)
    assert WITHHELD_NOTICE in notice.text


def test_reply_is_withheld_when_guest_gains_access_during_outage(discord, bot, claude):
    guest = discord.add_user("guest")
    study = discord.create_channel("study", visible_to=[discord.owner])
    resume_event = threading.Event()
    claude.enqueue_responses(lambda request: resume_event.wait(30) and make_text_response(SECRET_TEXT))
    discord.send_message(discord.owner, study, QUESTION, mention=True)
    discord.wait_until(lambda: claude.requests)
    with discord.simulate_outage(resumable=True):
        discord.wait_until(lambda: not bot.client.is_online())
        discord.allow_access(study, guest)
        resume_event.set()
        discord.wait_until(lambda: Message.objects.get().replies.exists())
    bot.wait_until_idle()

    [notice] = discord.get_bot_messages(study)
    assert WITHHELD_NOTICE in notice.text


def test_reply_is_sent_when_readers_are_unchanged_in_new_session(discord, ask_bot, claude):
    def reconnect_and_respond(request):
        with discord.simulate_outage():
            pass
        discord.wait_until(lambda: discord.session)
        return make_text_response("Still here")

    claude.enqueue_responses(reconnect_and_respond)

    assert [message.text for message in ask_bot(discord.create_channel("lobby"), "hello")] == ["Still here"]


def test_another_bot_blocks_private_recall_until_owner_claims_it(discord, bot, is_secret_recalled):
    discord.add_user("claw", bot=True)
    lobby = discord.create_channel("lobby")
    assert not is_secret_recalled(lobby)
    bot.poll_outbox()
    bot.poll_outbox()
    [ownership_card] = get_bot_cards(discord, discord.get_dm_channel(discord.owner))
    assert "claw" in ownership_card.text

    bot.restart()
    discord.click_button(discord.owner, ownership_card, "It is mine")
    bot.wait_until_idle()
    assert is_secret_recalled(lobby)


def test_privacy_notice_is_sent_once_to_each_non_owner_in_dm(discord, bot, add_member, claude):
    partner = add_member("partner", "allowed")
    guest = discord.add_user("guest")
    for user, expected_replies in [(partner, ["OK", "OK"]), (guest, [])]:
        dm_channel = discord.get_dm_channel(user)
        for text in ("hello", "hello again"):
            discord.send_message(user, dm_channel, text)
            bot.wait_until_idle()
        notice, *replies = get_bot_texts(discord, dm_channel)
        assert "my owner can read all of it" in notice
        assert replies == expected_replies


def test_private_thread_readers_are_stored_when_guest_cannot_read_parent_history(discord, get_conversation):
    lobby = discord.create_channel("lobby")
    discord.set_overwrite(lobby, discord.add_user("guest"), deny=["read_message_history"])
    get_conversation(lobby)
    thread = discord.create_thread(lobby, "aside", visible_to=[discord.owner])

    assert get_reader_names(get_conversation(thread)) == ["owner"]


def test_reader_is_removed_after_leaving_archived_private_thread(discord, get_conversation):
    guest = discord.add_user("guest")
    thread = discord.create_thread(
        discord.create_channel("lobby"), "aside", visible_to=[discord.owner, guest]
    )
    discord.send_message(discord.owner, thread, "hello")
    assert len(get_conversation(thread).reader_ids) == 2

    discord.archive_thread(thread)
    discord.remove_from_thread(thread, guest)
    assert len(get_conversation(thread).reader_ids) == 1


def test_readers_stay_known_after_duplicate_member_remove_event(discord, get_conversation):
    lobby = discord.create_channel("lobby")
    discord.kick_user(discord.add_user("guest"))
    discord.repeat_event("GUILD_MEMBER_REMOVE")

    assert get_reader_names(get_conversation(lobby)) == ["owner"]


@pytest.mark.parametrize("is_archived", [False, True], ids=["active", "archived"])
def test_private_thread_readers_include_user_who_joined_while_parent_was_hidden(
    discord, get_conversation, is_archived
):
    guest = discord.add_user("guest")
    lobby = discord.create_channel("lobby")
    thread = discord.create_thread(lobby, "aside", visible_to=[discord.owner])
    assert get_reader_names(get_conversation(thread)) == ["owner"]
    discord.deny_access(lobby, discord.bot)
    discord.add_to_thread(thread, guest)
    discord.archive_thread(thread, is_archived)
    discord.allow_access(lobby, discord.bot)

    assert get_reader_names(get_conversation(thread)) == ["guest", "owner"]


def test_thread_event_causes_no_api_request_for_other_threads(discord, bot):
    lobby = discord.create_channel("lobby")
    old_thread = discord.create_thread(lobby, "old", visible_to=[discord.owner])
    bot.wait_until_idle()
    discord.archive_thread(old_thread)
    bot.wait_until_idle()
    discord.requests.clear()
    discord.send_message(discord.owner, discord.create_thread(lobby, "new"), "hello")
    bot.wait_until_idle()

    assert not discord.requests


def test_dm_readers_exclude_another_app_that_responds_there(discord, bot, get_conversation):
    dm_channel = discord.get_dm_channel(discord.owner)
    app = discord.add_user("dice", bot=True)
    discord.send_message(
        discord.owner,
        dm_channel,
        "",
        author=app.to_payload(),
        content="You rolled 4",
        interaction_metadata=build_interaction_metadata(discord.owner),
    )

    conversation = get_conversation(dm_channel)
    assert conversation.name == "owner"
    assert get_reader_names(conversation) == ["owner"]
    assert conversation.messages.get().author.role == "bot"
    assert not discord.get_bot_messages(dm_channel)


@pytest.mark.parametrize("resumable", [True, False], ids=["resumed_session", "new_session"])
def test_readers_lock_is_held_only_while_bot_is_connected(discord, bot, resumable):
    assert locks.is_locked("readers")
    with discord.simulate_outage(resumable):
        discord.wait_until(lambda: not locks.is_locked("readers"))
    discord.wait_until(lambda: locks.is_locked("readers"))
    bot.stop()
    assert not locks.is_locked("readers")


def test_readers_lock_is_held_when_bot_is_in_no_guild(discord, stopped_bot):
    discord.members.remove(discord.bot)
    stopped_bot.start()

    assert locks.is_locked("readers")


def test_readers_lock_is_released_until_failed_save_is_retried(discord, bot, monkeypatch, caplog):
    monkeypatch.setattr("agent.discord.bot.RETRY_SECONDS", 0.1)
    bot.restart()
    with monkeypatch.context() as patch:
        patch.setattr("agent.discord.readers.save_snapshots", Mock(side_effect=OSError))
        discord.create_channel("lobby")
        discord.wait_until(lambda: not bot.client.caught_up)
        assert not locks.is_locked("readers")

    assert discord.wait_until(lambda: locks.is_locked("readers"))
    caplog.clear()  # The injected OSError was logged, which would fail the `stopped_bot` fixture.
