"""Populate an empty data directory by replaying the exchanges in sample_data.toml."""

import datetime as dt
import tomllib
from pathlib import Path
from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import get_language

from agent.diary.drafts import create_draft_lines
from agent.jobs.scheduler import get_all_jobs
from agent.llm import cost
from agent.models import ApiCall, JobRun, Reply
from agent.services.replies import link_reply_messages
from agent.services.routines import create_routine
from agent.turn import Turn, TurnInput, save_reply
from memory.models import (
    Audience,
    Basis,
    Conversation,
    DiaryEntry,
    DiaryLine,
    Dream,
    DreamingCandidate,
    Memory,
    Message,
    Person,
    Settings,
)
from memory.queries.audience import get_conversation_scope
from memory.queries.prompt_memories import select_prompt_memories
from memory.recall import recall_context
from memory.services.candidates import promote_candidate, propose_candidate
from memory.services.conversations import set_readers, upsert_conversation, upsert_person
from memory.services.diary import create_diary_line
from memory.services.evidence import build_evidence
from memory.services.memories import add_memory_evidence
from memory.services.messages import store_message
from memory.utils.dates import get_day_start

SAMPLE_DATA_PATH = Path(__file__).with_name("sample_data.toml")
DAY_COUNT = 21
ROUTINE_FAILURE_DAYS_AGO = (5, 12)

Exchange = dict[str, Any]


@transaction.atomic
def load_demo_data() -> None:
    data = tomllib.loads(SAMPLE_DATA_PATH.read_text(encoding="utf-8"))
    Settings.objects.update(installed_at=_get_past_time(DAY_COUNT, hour=0))
    loader = DemoLoader(data)
    for days_ago in range(DAY_COUNT, 0, -1):
        loader.load_day(
            days_ago, [exchange for exchange in data["exchanges"] if exchange["days_ago"] == days_ago]
        )
    _create_job_runs({name: _select_translation(texts) for name, texts in data["routine"].items()})


class DemoLoader:
    """Creates the rows for each day, and resolves the keys by which the sample data refers to them."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.memories: dict[str, Memory] = {}
        self.people = {"owner": Person.get_owner()} | {
            key: upsert_person(f"demo:{key}", _select_translation(entry["name"]), entry["role"])
            for key, entry in data["people"].items()
        }
        self.conversations: dict[str, Conversation] = {}
        for key, entry in data["conversations"].items():
            conversation = upsert_conversation(
                f"demo:{key}", name=_select_translation(entry["name"]), kind=entry["kind"]
            )
            set_readers(conversation, [self.people[reader] for reader in ["owner", *entry["readers"]]])
            self.conversations[key] = conversation

    def load_day(self, days_ago: int, exchanges: list[Exchange]) -> None:
        """Create one day's messages, diary and dream."""
        day = _get_past_time(days_ago, hour=0).date()
        reviewed_at = _get_past_time(days_ago - 1, hour=7) if days_ago > DAY_COUNT / 2 else None
        DiaryEntry.objects.create(day=day, reviewed_at=reviewed_at)
        message_groups = [
            self._create_messages(exchange, _get_past_time(days_ago, hour=8 + 2.7 * index))
            for index, exchange in enumerate(exchanges)
        ]
        if any(exchange.get("draft") for exchange in exchanges):
            create_draft_lines(day)
            return
        Message.objects.sent_on(day).update(diary_status=Message.DiaryStatus.WRITTEN, dreamt=True)
        dream_time = min(_get_past_time(days_ago - 1, hour=3), timezone.now())
        dream = Dream.objects.create(
            created_at=dream_time, input_count=2 * len(exchanges), call_count=bool(exchanges)
        )
        for exchange, messages in zip(exchanges, message_groups, strict=True):
            audience = Audience.get_or_create_for_sources([messages[0].conversation_id])
            diary_text = _select_translation(exchange["diary_line"])
            create_diary_line(
                day,
                diary_text,
                messages,
                origin=DiaryLine.Origin.WRITTEN,
                audience=audience,
                sensitivity=exchange.get("sensitivity", ""),
            )
            self._create_dream_results(dream, exchange, messages[0], audience)
            _create_api_call(ApiCall.Purpose.DIARY, _get_past_time(days_ago, hour=22), diary_text)
            _create_api_call(ApiCall.Purpose.DREAM, dream_time, _select_translation(exchange["message"]))
        DiaryLine.objects.filter(entry__day=day).update(dreamt=True)

    def _create_messages(self, exchange: Exchange, sent_at: dt.datetime) -> list[Message]:
        question = Message(
            key=f"demo:{sent_at}",
            conversation=self.conversations[exchange["conversation"]],
            author=self.people[exchange.get("author", "owner")],
            text=_select_translation(exchange["message"]),
            sent_at=sent_at,
        )
        store_message(question)
        if "reply" not in exchange:
            return [question]
        return [question, _create_reply(question, _select_translation(exchange["reply"]))]

    def _create_dream_results(
        self, dream: Dream, exchange: Exchange, message: Message, audience: Audience
    ) -> None:
        """Create the evidence, candidate and memory that `exchange` specifies, if any."""
        evidence = list(filter(None, [build_evidence(message, message.text)]))
        if "reinforces" in exchange:
            add_memory_evidence(self.memories[exchange["reinforces"]], evidence, dream)
        statement = exchange.get("memory") or exchange.get("candidate")
        if not statement:
            return
        is_promoted = "memory" in exchange
        duration_days = statement.get("duration_days")
        candidate = propose_candidate(
            _select_translation(statement["text"]),
            evidence=evidence,
            dream=dream,
            kind=statement["kind"],
            is_mute=statement.get("is_mute", False),
            reason=statement.get("reason", DreamingCandidate.Reason.EXPLICIT),
            basis=Basis.STATED if statement.get("reason", "decision") == "decision" else Basis.INFERRED,
            applies_until=message.day + dt.timedelta(days=duration_days) if duration_days else None,
            replaces=self.memories[statement["replaces"]] if "replaces" in statement else None,
            audience=audience,
            sensitivity=exchange.get("sensitivity", ""),
        )
        assert candidate
        relevance = 0.9 if is_promoted else 0.6
        candidate.score_components = {
            "relevance": relevance,
            "frequency": 0.33,
            "variety": 0,
            "recency": 1,
            "days_seen": 0.33,
        }
        candidate.score = 0.3 * relevance + 0.28
        candidate.save(update_fields=["score_components", "score"])
        if is_promoted:
            self.memories[statement.get("id", "")] = promote_candidate(candidate, dream=dream)


def _create_reply(question: Message, text: str) -> Message:
    """Store `text` as the reply to `question`, and return its message. The context comes from real recall."""
    conversation = question.conversation
    turn = Turn(TurnInput(conversation, [question], get_conversation_scope(conversation)))
    memories = select_prompt_memories(turn.scope, Settings.load().memory_budget)
    turn.context.items.update(memories.lines, [question])
    recall_result = recall_context(question.text, turn.scope, at=question.sent_at, exclude=turn.context.items)
    turn.context.recall_text = recall_result.context
    turn.context.items.update(recall_result.items)
    turn.effects.api_calls.append(_create_api_call(ApiCall.Purpose.CHAT, question.sent_at, text))
    sent_at = question.sent_at + dt.timedelta(seconds=5)
    message = Message(
        key=f"demo:{sent_at}",
        conversation=conversation,
        author=Person.get_assistant(),
        text=text,
        sent_at=sent_at,
    )
    store_message(message)
    reply = save_reply(turn, text)
    link_reply_messages(reply, [message])
    Reply.objects.filter(pk=reply.pk).update(created_at=sent_at)
    return message


def _create_api_call(purpose: str, created_at: dt.datetime, text: str) -> ApiCall:
    """Create an ApiCall with plausible token counts for `text`."""
    api_call = ApiCall(
        created_at=created_at,
        purpose=purpose,
        model=Settings.load().chat_model,
        input_tokens=2400 + 20 * len(text),
        output_tokens=200 + len(text),
        cache_read_tokens=1800,
        cache_write_tokens=0,
    )
    api_call.cost = cost.calculate_cost(api_call)
    api_call.save()
    return api_call


def _create_job_runs(routine_texts: dict[str, str]) -> None:
    """Create the sample routine, and DAY_COUNT days of runs for it and for the built-in jobs."""
    built_in_jobs = get_all_jobs()
    routine = create_routine(routine_texts["name"], routine_texts["prompt"], cron="0 5 * * *")
    for days_ago in range(1, DAY_COUNT + 1):
        for job in built_in_jobs:
            if due_at := job.get_last_due_time(timezone.now() - dt.timedelta(days=days_ago - 1)):
                defaults = {
                    "label": job.label,
                    "state": JobRun.State.DONE,
                    "attempts": 1,
                    "finished_at": due_at,
                }
                JobRun.objects.get_or_create(job=job.name, due_at=due_at, defaults=defaults)
        has_failed = days_ago in ROUTINE_FAILURE_DAYS_AGO
        JobRun.objects.create(
            job=routine.job_name,
            label=routine.name,
            due_at=_get_past_time(days_ago, hour=5),
            state=JobRun.State.FAILED if has_failed else JobRun.State.DONE,
            attempts=1,
            error=routine_texts["error"] if has_failed else "",
            outcome="" if has_failed else routine_texts["outcome"],
        )


def _get_past_time(days_ago: int, *, hour: float) -> dt.datetime:
    day = timezone.localdate() - dt.timedelta(days=days_ago)
    return get_day_start(day) + dt.timedelta(hours=hour)


def _select_translation(texts: list[str]) -> str:
    english, japanese = texts
    return japanese if get_language() == "ja" else english
