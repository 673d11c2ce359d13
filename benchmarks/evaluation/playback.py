"""Play a scenario through chat, the diary and dreaming, on a simulated clock."""

import datetime as dt
from typing import NamedTuple
from uuid import uuid4

import time_machine
from asgiref.sync import async_to_sync
from django.utils import timezone

from agent.chat.reply import answer_messages
from agent.diary.pipeline import get_pending_days, write_diaries
from agent.dreaming.pipeline import run_dream
from benchmarks.evaluation.initial_state import store_initial_state
from benchmarks.evaluation.scenarios import DEFAULT_CONVERSATION, Day, Scenario, ScriptedMessage
from benchmarks.evaluation.snapshots import Item, list_proposals, take_snapshot
from memory.models import Conversation, DreamingCandidate, Message, Person
from memory.services.conversations import set_readers, upsert_conversation, upsert_person
from memory.services.messages import store_messages
from memory.storage.migrate import prepare_database
from memory.utils.dates import get_day_start

INITIAL_STATE_AGE = dt.timedelta(days=7)
FIRST_MESSAGE_TIME = dt.timedelta(hours=10)
MESSAGE_INTERVAL = dt.timedelta(minutes=20)
DIARY_TIME = dt.timedelta(hours=22)
DREAM_TIME = dt.timedelta(days=1, hours=3)


class DayOutcome(NamedTuple):
    after_replies: list[Item]
    next_morning: list[Item]
    proposals: list[Item]


class Playback:
    """One run of a scenario. `trace` records what happened, also if `play_days` raises an error."""

    def __init__(self, scenario: Scenario) -> None:
        """Create the database and the initial state. The data directory must be empty."""
        self.scenario = scenario
        self.trace: list[str] = []
        with time_machine.travel((get_day_start(scenario.days[0].date) - INITIAL_STATE_AGE).timestamp()):
            prepare_database()
            self.authors = {
                "owner": Person.get_owner(),
                "assistant": Person.get_assistant(),
                "guest": upsert_person("guest", "guest", Person.Role.ALLOWED),
            }
            self.conversations = self._create_conversations()
            store_initial_state(scenario)

    def play_days(self) -> list[DayOutcome]:
        return [self._play_day(day) for day in self.scenario.days]

    def _create_conversations(self) -> dict[str, Conversation]:
        """Return the conversations by name. The guest can read only those that they write in."""
        messages = [message for day in self.scenario.days for message in day.messages]
        shared_names = {message.conversation for message in messages if message.author == "guest"}
        conversations = {}
        for name in dict.fromkeys(message.conversation for message in messages):
            is_shared = name in shared_names
            is_dm = name == DEFAULT_CONVERSATION and not is_shared
            kind = Conversation.Kind.DM if is_dm else Conversation.Kind.CHANNEL
            conversations[name] = upsert_conversation(f"evaluation:{name}", name=name, kind=kind)
            readers = [self.authors["owner"], *([self.authors["guest"]] if is_shared else [])]
            set_readers(conversations[name], readers)
        return conversations

    def _play_day(self, day: Day) -> DayOutcome:
        midnight = get_day_start(day.date)
        has_night = bool(day.messages) and not day.skip_night
        for index, message in enumerate(day.messages):
            with time_machine.travel((midnight + FIRST_MESSAGE_TIME + index * MESSAGE_INTERVAL).timestamp()):
                self._play_message(message)
        # Before the evening, when a reminder for the same day would already be over.
        last_reply_time = midnight + FIRST_MESSAGE_TIME + len(day.messages) * MESSAGE_INTERVAL
        with time_machine.travel(last_reply_time.timestamp()):
            after_replies = take_snapshot()
        with time_machine.travel((midnight + DIARY_TIME).timestamp()):
            if has_night:
                write_diaries(get_pending_days(day.date))
        with time_machine.travel((midnight + DREAM_TIME).timestamp()):
            if has_night:
                self.trace.append(f"{timezone.localdate()} dream report: {run_dream().strip()}")
            if day.messages:
                self.trace += map(_format_candidate, DreamingCandidate.objects.order_by("pk"))
            return DayOutcome(after_replies, take_snapshot(), list_proposals())

    def _play_message(self, message: ScriptedMessage) -> None:
        stored_message = self._store_message(message.conversation, message.author, message.text)
        if message.author == "owner":
            reply = async_to_sync(answer_messages)(stored_message.conversation, [stored_message])
            self.trace += [f"  tool call: {tool_call}" for tool_call in reply.tool_calls]
            reply.messages.add(self._store_message(message.conversation, "assistant", reply.text))

    def _store_message(self, conversation_name: str, author: str, text: str) -> Message:
        self.trace.append(f"{timezone.localdate()} #{conversation_name} {author}: {text}")
        message = Message(
            key=str(uuid4()),
            conversation=self.conversations[conversation_name],
            author=self.authors[author],
            text=text,
            sent_at=timezone.now(),
        )
        [stored_message] = store_messages([message])
        return stored_message


def _format_candidate(candidate: DreamingCandidate) -> str:
    details = filter(None, [candidate.status, candidate.reason, candidate.verification])
    return f"  candidate {candidate.ref} ({'; '.join(details)}): {candidate.text}"
