import pytest

from agent.discord import reply_queue
from agent.models import Reply
from memory.models import Conversation, Memory, Problem
from tests.agent.discord.helpers import get_bot_texts
from tests.fakes.claude import ErrorResponse, make_text_response, make_tool_call


def test_bot_replies_to_dm_to_reply_and_to_mention_of_its_role(discord, bot, ask_bot, claude):
    lobby = discord.create_channel("lobby")
    [reply] = ask_bot(lobby, "hello")
    for channel, text, message_options in [
        (discord.get_dm_channel(discord.owner), "hello", {}),
        (lobby, "and?", {"reply_to": reply}),
        (lobby, f"<@&{discord.bot_role.id}> hello", {}),
    ]:
        discord.send_message(discord.owner, channel, text, **message_options)
        bot.wait_until_idle()

    assert len(claude.requests) == 4


def test_bot_ignores_everyone_mention(discord, bot, claude):
    discord.send_message(discord.owner, discord.create_channel("lobby"), "@everyone lunch")
    bot.wait_until_idle()

    assert not claude.requests


@pytest.mark.parametrize(
    ("role", "expects_reply"), [("allowed", True), ("own_bot", True), ("guest", False), ("bot", False)]
)
def test_bot_replies_only_to_permitted_roles(discord, ask_bot, add_member, claude, role, expects_reply):
    replies = ask_bot(discord.create_channel("lobby"), "hello", author=add_member("somebody", role))

    assert bool(replies) == expects_reply


def test_reply_mode_always_applies_to_threads_but_not_to_bots(
    discord, bot, add_member, get_conversation, claude
):
    lobby = discord.create_channel("lobby")
    Conversation.objects.filter(pk=get_conversation(lobby).pk).update(reply_mode="always")
    thread = discord.create_thread(lobby, "aside")
    discord.send_message(discord.owner, thread, "hello")
    discord.send_message(add_member("claw", "own_bot"), lobby, "done")
    bot.wait_until_idle()

    assert len(discord.get_bot_messages(thread)) == 1
    assert not discord.get_bot_messages(lobby)


def test_reply_mode_never_stores_mention_without_replying(discord, ask_bot, get_conversation, claude):
    lobby = discord.create_channel("lobby")
    Conversation.objects.filter(pk=get_conversation(lobby).pk).update(reply_mode="never")

    assert not ask_bot(lobby, "hello")
    assert get_conversation(lobby).messages.count() == 1


def test_burst_gets_one_reply_and_speculative_turn_has_no_side_effects(discord, bot, claude, monkeypatch):
    monkeypatch.setattr(reply_queue, "DEBOUNCE_SECONDS", 2)
    claude.enqueue_responses(make_tool_call("remember", text="About the trip", quote="about the trip"))
    lobby = discord.create_channel("lobby")
    discord.send_message(discord.owner, lobby, "about the trip", mention=True)
    discord.wait_until(lambda: claude.requests)
    discord.send_message(discord.owner, lobby, "two nights")
    discord.send_message(discord.owner, lobby, "with breakfast", mention=True)
    bot.wait_until_idle()

    assert len(discord.get_bot_messages(lobby)) == 1
    assert len(claude.requests) == 2
    assert not Memory.objects.exists()
    assert Reply.objects.get().question.text == "with breakfast"


def test_question_sent_during_reply_is_answered_next(discord, ask_bot, claude):
    lobby = discord.create_channel("lobby")

    def send_question_and_respond(request):
        discord.send_message(discord.owner, lobby, "two", mention=True)
        return make_text_response("First")

    claude.enqueue_responses(send_question_and_respond, make_text_response("Second"))

    assert [message.text for message in ask_bot(lobby, "one")] == ["First", "Second"]


def test_question_deleted_during_debounce_gets_no_reply(discord, bot, claude, monkeypatch):
    monkeypatch.setattr(reply_queue, "DEBOUNCE_SECONDS", 0.3)
    lobby = discord.create_channel("lobby")
    discord.delete_messages(discord.send_message(discord.owner, lobby, "oops", mention=True))
    bot.wait_until_idle()

    assert not discord.get_bot_messages(lobby)


def test_question_edited_during_debounce_is_answered_with_new_text(discord, bot, claude, monkeypatch):
    def edit_question_and_fail(request):
        discord.edit_message(question, "two nights?")
        return ErrorResponse(401)

    monkeypatch.setattr(reply_queue, "DEBOUNCE_SECONDS", 1)
    dm_channel = discord.get_dm_channel(discord.owner)
    question = discord.send_message(discord.owner, dm_channel, "two nihgts?")
    claude.enqueue_responses(edit_question_and_fail)
    bot.wait_until_idle()

    assert get_bot_texts(discord, dm_channel) == ["OK"]
    assert "two nights?" in claude.last_request_text


@pytest.mark.parametrize("outage_status", [None, 401], ids=["claude_responds", "claude_fails"])
def test_replies_to_a_bot_stop_after_three_until_a_person_writes(
    discord, ask_bot, add_member, claude, outage_status
):
    claude.outage_status = outage_status
    lobby = discord.create_channel("lobby")
    own_bot = add_member("claw", "own_bot")
    was_answered = [bool(ask_bot(lobby, "your turn", author=own_bot)) for _ in range(5)]
    assert was_answered == [True, True, True, False, False]

    ask_bot(lobby, "go on, you two")
    assert ask_bot(lobby, "your turn", author=own_bot)


def test_missing_send_permission_is_reported_once_without_calling_claude(discord, bot, ask_bot, claude):
    lobby = discord.create_channel("lobby")
    discord.set_overwrite(lobby, discord.bot, deny=["send_messages"])
    ask_bot(lobby, "hello")
    ask_bot(lobby, "hello?")
    bot.poll_outbox()

    [notice] = discord.get_bot_messages(discord.get_dm_channel(discord.owner))
    assert "“Send Messages” in #lobby" in notice.text
    assert notice.text == str(Problem.objects.get())
    assert not claude.requests

    discord.set_overwrite(lobby, discord.bot)
    bot.wait_until_idle()
    assert not Problem.objects.exists()
