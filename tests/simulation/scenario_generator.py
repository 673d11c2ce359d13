"""Generate seeded random Discord events from an owner, a partner and a stranger."""

import itertools
from contextlib import contextmanager

from django.utils import timezone

from agent.services.routines import create_routine
from memory.forgetting import build_deletion_plan, execute_plan
from memory.models import Audience, Conversation, DiaryLine, Message, Person
from memory.services.conversations import update_conversation
from memory.services.diary import mark_day_pending
from memory.utils.dates import ONE_DAY
from memory.utils.keys import build_discord_key
from tests.fakes.claude import make_tool_call
from tests.simulation.echo_claude import PREFERENCE_PHRASE, find_memory_ref
from tests.simulation.recording_discord import MARKER_PATTERN, MESSAGES_FORGOTTEN_BY_ID, extract_marker

TOPICS = [
    "旅行の宿",
    "歯医者の予約",
    "引っ越しの見積もり",
    "the tax return",
    "the garden fence",
    "the piano lesson",
]
STATEMENT_TEMPLATES = [
    "{}は{}番にした",
    "{}、{}件目の返事が来た",
    "About {}: option {} looks best",
    "I moved {} to slot {}",
]
QUESTION_TEMPLATES = ["{}の件どうなった?", "What did we say about {}?"]
PREFERENCE_TEMPLATES = [PREFERENCE_PHRASE + " {} number {}"]
MAX_CALLS_PER_QUESTION = 2
# One diary call and one dreaming call for each of four audiences.
MAX_CALLS_PER_REWRITE = 2 * 4
RECENT_THREAD_COUNT = 3
RECENT_STATEMENT_COUNT = 5
# Below 0.5, because the privacy check tests nothing once every channel is shared.
GRANT_ACCESS_PROBABILITY = 0.4


class ScenarioGenerator:
    def __init__(self, random, discord, claude, server):
        self.random = random
        self.discord = discord
        self.claude = claude
        self.server = server
        self.marker_numbers = itertools.count(1)

        self.owner = discord.owner
        self.partner = discord.add_user("partner")
        self.stranger = discord.add_user("stranger")
        self.users = [self.owner, self.partner, self.stranger]

        self.private_channel = discord.create_channel("study", visible_to=[self.owner])
        self.family_channel = discord.create_channel("family", visible_to=[self.owner, self.partner])
        self.public_channel = discord.create_channel("lobby")
        self.travel_channel = discord.create_channel("travel", visible_to=[self.owner])
        self.channels = [self.private_channel, self.family_channel, self.public_channel, self.travel_channel]
        self.dm_channels = [discord.get_dm_channel(user) for user in self.users]
        self.owner_dm = self.dm_channels[0]

        self.threads = []
        self.statements = []
        self.pending_questions = []
        self.decision_tokens = []
        self.is_fault_active = False

    @property
    def recent_threads(self):
        return self.threads[-RECENT_THREAD_COUNT:]

    def create_initial_data(self):
        """Create the routines, a message in each channel, and the data that the checks need."""
        Person.objects.filter(key=build_discord_key(self.partner.id)).update(role=Person.Role.ALLOWED)
        self._create_routines()
        for channel in [*self.dm_channels, *self.channels]:
            self.send_statement(channel)
            self.wait_for_replies()
        for action in (
            self.create_decision,
            self.create_decision,
            self.revise_decision,
            self.send_preference,
            self.create_thread,
            self.forget_statement,
            self.forget_statement_by_id,
        ):
            action()
            self.wait_for_replies()
        self._recall_extended_channel()

    def _recall_extended_channel(self):
        """Extend a private channel that has an answer from the owner's DM, and ask about both in public."""
        topic = TOPICS[-1]
        for channel, template in [
            (self.owner_dm, STATEMENT_TEMPLATES[-1]),
            (self.travel_channel, STATEMENT_TEMPLATES[-1]),
            (self.travel_channel, QUESTION_TEMPLATES[-1]),
        ]:
            text = self._append_marker(template.format(topic, 1))
            self._send_message(self.owner, channel, text, expects_reply=template in QUESTION_TEMPLATES)
            self.wait_for_replies()
        self.toggle_extension(self.travel_channel)
        text = self._append_marker(QUESTION_TEMPLATES[-1].format(topic))
        self._send_message(self.partner, self.public_channel, text, expects_reply=True)
        self.wait_for_replies()

    def _create_routines(self):
        for channel in (self.private_channel, self.family_channel):
            conversation = Conversation.objects.get(key=build_discord_key(channel.id))
            # The audience of a routine that is requested in the channel, so that it follows new readers.
            audience = Audience.get_or_create_for_sources([conversation.pk])
            create_routine(
                channel.name,
                "、".join(TOPICS),
                cron="0 7 * * *",
                conversation=conversation,
                audience=audience,
            )
            self.discord.routine_channels[channel.name] = channel
        self.discord.routine_channels["nightly"] = self.owner_dm
        text = self._append_marker("Every night, sum up the trip")
        arguments = {"quote": text, "name": "nightly", "instructions": TOPICS[0], "cron": "0 3 * * *"}
        self._request_tool_call(self.owner_dm, text, lambda request: make_tool_call("schedule", **arguments))

    def run_random_action(self):
        weights = {
            self.send_statement: 8,
            self.send_question: 6,
            self.send_burst: 1,
            self.edit_statement: 2,
            self.delete_statement: 1,
            self.send_preference: 0.5,
            self.change_readers: 1.5,
            self.create_thread: 0.5,
            self.archive_thread: 0.3,
        }
        if not self.is_fault_active:
            # The oracle assumes that these succeed, which requires both the bot and Claude.
            weights |= {
                self.create_decision: 1,
                self.revise_decision: 0.7,
                self.forget_statement: 0.5,
                self.forget_statement_by_id: 0.5,
                self.toggle_extension: 0.7,
                self.rewrite_day: 0.5,
            }
        [action] = self.random.choices(list(weights), list(weights.values()))
        action()
        self.wait_for_replies()

    def wait_for_replies(self):
        """Wait until the bot is idle, and record each unanswered question. Do nothing while it is offline."""
        if self.discord.is_bot_offline:
            return
        self.server.wait_until_bot_idle()
        for question in self.pending_questions:
            if not any(reply.id > question.id for reply in self.discord.get_bot_messages(question.channel)):
                self.discord.record_violation("messages", f"no answer to {question.text}")
        self.pending_questions = []

    @contextmanager
    def expect_fault(self, is_bot_offline=False):
        """Suspend the actions that must succeed, and set `discord.is_bot_offline` for the duration."""
        self.is_fault_active = True
        self.discord.is_bot_offline = is_bot_offline
        yield
        self.is_fault_active = False
        self.wait_for_replies()
        self.discord.is_bot_offline = False

    def send_statement(self, channel=None):
        author, channel = self._choose_author_and_channel(self.users, channel)
        self.statements.append(self._send_message(author, channel, self._generate_text(STATEMENT_TEMPLATES)))

    def send_question(self, channel=None):
        author, channel = self._choose_author_and_channel([self.owner, self.partner], channel)
        self._send_message(author, channel, self._generate_text(QUESTION_TEMPLATES), expects_reply=True)

    def send_burst(self):
        author, channel = self._choose_author_and_channel([self.owner, self.partner])
        for templates in (STATEMENT_TEMPLATES, STATEMENT_TEMPLATES, QUESTION_TEMPLATES):
            self._send_message(author, channel, self._generate_text(templates), expects_reply=True)

    def send_preference(self):
        channel = self.random.choice(self.channels)
        self._send_message(self.owner, channel, self._generate_text(PREFERENCE_TEMPLATES))

    def edit_statement(self):
        if not self.statements:
            return
        message = self._pop_recent_statement()
        new_text = self._generate_text(STATEMENT_TEMPLATES)
        self.discord.record_markers(new_text, message.channel)
        self.discord.replacement_markers[extract_marker(message.text)] = extract_marker(new_text)
        self.discord.expected_texts[message] = new_text
        self.discord.edit_message(message, new_text)
        self.statements.append(message)

    def delete_statement(self):
        if not self.statements:
            return
        message = self._pop_recent_statement()
        self.discord.expected_texts[message] = None
        self.discord.delete_messages(message)

    def forget_statement(self):
        if not self.statements:
            return
        message = self.statements.pop(self.random.randrange(len(self.statements)))
        marker = extract_marker(message.text)
        self._record_previewed_answers(build_deletion_plan(marker))
        interaction = self.discord.run_slash_command(self.owner, self.owner_dm, "forget", text=marker)
        self.server.wait_for("the /forget preview", lambda: interaction.responses)
        preview = interaction.responses[-1]
        # The buttons stay if the plan changed after the preview, which then needs another confirmation.
        while preview.buttons:
            click = self.discord.click_button(self.owner, preview, "Forget for good")
            self.server.wait_for("the click to be acknowledged", lambda click=click: click.is_acknowledged)
            self.server.wait_until_bot_idle()
        self.server.wait_until_bot_idle()
        self.discord.forgotten_markers.add(marker)

    def forget_statement_by_id(self):
        """Forget a message as the web app does. The answers that echo its marker are found by lineage."""
        if not self.statements:
            return
        message = self.statements.pop(self.random.randrange(len(self.statements)))
        self._forget_row(Message.objects.get(key=build_discord_key(message.id)))
        self.discord.forgotten_markers.add(extract_marker(message.text))
        self.discord.coverage_counts[MESSAGES_FORGOTTEN_BY_ID] += 1

    def rewrite_day(self):
        """Forget the diary line of a statement from an earlier day, and queue that day for a rewrite."""
        lines = DiaryLine.objects.filter(origin=DiaryLine.Origin.WRITTEN, entry__day__lt=timezone.localdate())
        lines_by_message = {
            message: line
            for message in self.statements
            if (line := lines.filter(messages__key=build_discord_key(message.id)).first())
        }
        if not lines_by_message:
            return
        message = self.random.choice(list(lines_by_message))
        self.statements.remove(message)
        line = lines_by_message[message]
        self._forget_row(line)
        self.discord.forgotten_line_markers.add(extract_marker(message.text))
        self.discord.rewrite_line_ids.update(lines.filter(entry__day=line.day).values_list("pk", flat=True))
        self.discord.max_api_calls += MAX_CALLS_PER_REWRITE
        mark_day_pending(line.day, rewrite=True)

    def _forget_row(self, row):
        plan = build_deletion_plan(row)
        self._record_previewed_answers(plan)
        execute_plan(plan)

    def _record_previewed_answers(self, plan):
        answers = plan.get_rows(Message).filter(author__role=Person.Role.ASSISTANT)
        self.discord.previewed_answer_keys.update(answers.values_list("key", flat=True))

    def toggle_extension(self, channel=None):
        """Set "Also recalled for" of a channel to everyone, or clear it."""
        channel = channel or self.random.choice(
            [self.private_channel, self.family_channel, self.travel_channel]
        )
        self.discord.extended_channels ^= {channel}
        audience = Audience.get_everyone() if channel in self.discord.extended_channels else None
        conversation = Conversation.objects.get(key=build_discord_key(channel.id))
        update_conversation(conversation, extended_audience=audience)

    def change_readers(self):
        """Toggle a guest's access to a channel or a private thread."""
        private_threads = [thread for thread in self.recent_threads if thread.members]
        channel = self.random.choice([*self.channels, *private_threads])
        user = self.random.choice([self.partner, self.stranger])
        should_grant = self.random.random() < GRANT_ACCESS_PROBABILITY or channel is self.public_channel
        if channel.parent and user in channel.members:
            self.discord.remove_from_thread(channel, user)
        elif channel.parent:
            self.discord.add_to_thread(channel, user)
        elif self.discord.has_permission(user, channel):
            self.discord.deny_access(channel, user)
        elif should_grant:
            self.discord.allow_access(channel, user)

    def create_thread(self):
        members = self.random.choice([None, [self.owner], [self.owner, self.partner]])
        name = f"thread-{len(self.threads)}"
        thread = self.discord.create_thread(self.public_channel, name, visible_to=members)
        self.threads.append(thread)
        self.send_statement(thread)

    def archive_thread(self):
        self.discord.archive_thread(self.random.choice(self.threads))

    def create_decision(self):
        arguments = self._register_decision(timezone.localdate() + ONE_DAY * self.random.choice([0, 1, 2, 9]))
        self._request_tool_call(
            self.random.choice([self.owner_dm, *self.channels]),
            arguments["quote"],
            lambda request: make_tool_call("remember", kind="decision", **arguments),
        )

    def revise_decision(self):
        """Replace the latest decision, unless it has expired."""
        old_token = self.decision_tokens[-1]
        today = timezone.localdate()
        if self.discord.expiry_dates[old_token] < today:
            return
        arguments = self._register_decision(today + ONE_DAY)
        self._request_tool_call(
            self.owner_dm,
            arguments["quote"],
            lambda request: make_tool_call("revise", id=find_memory_ref(old_token, request), **arguments),
        )
        self.discord.expiry_dates[old_token] = today - ONE_DAY

    def _register_decision(self, expiry_date):
        """Add a decision to the oracle, and return its arguments for the `remember` or `revise` tool."""
        quote = self._append_marker(f"Put {self.random.choice(TOPICS)} first, order")
        token = extract_marker(quote).upper()
        self.discord.expiry_dates[token] = expiry_date
        self.decision_tokens.append(token)
        return {"quote": quote, "text": MARKER_PATTERN.sub(token, quote), "until": str(expiry_date)}

    def _request_tool_call(self, channel, text, tool_call_factory):
        """Send `text` as the owner, and have Claude respond with `tool_call_factory(request)`."""
        self.claude.tool_call_factories[extract_marker(text)] = tool_call_factory
        self._send_message(self.owner, channel, text, expects_reply=True)
        self.wait_for_replies()

    def _send_message(self, author, channel, text, expects_reply=False):
        is_dm = channel in self.dm_channels
        message = self.discord.send_message(author, channel, text, mention=expects_reply and not is_dm)
        self.discord.expected_texts[message] = text
        if expects_reply or is_dm:
            self.discord.max_api_calls += MAX_CALLS_PER_QUESTION
        if expects_reply:
            self.pending_questions.append(message)
        return message

    def _choose_author_and_channel(self, users, required_channel=None):
        all_channels = [*self.dm_channels, *self.channels, *self.recent_threads]
        channels = [required_channel] if required_channel else all_channels
        has_permission = self.discord.has_permission
        return self.random.choice(
            [(user, channel) for channel in channels for user in users if has_permission(user, channel)]
        )

    def _pop_recent_statement(self):
        count = len(self.statements)
        return self.statements.pop(self.random.randrange(max(0, count - RECENT_STATEMENT_COUNT), count))

    def _generate_text(self, templates):
        template = self.random.choice(templates)
        return self._append_marker(template.format(self.random.choice(TOPICS), self.random.randint(1, 99)))

    def _append_marker(self, text):
        return f"{text} zq{next(self.marker_numbers):05}x"
