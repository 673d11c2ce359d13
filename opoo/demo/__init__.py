"""Fills an empty data folder by acting out story.toml."""

import datetime as dt
import tomllib
from pathlib import Path
from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import get_language

from agent import cost, routines
from agent.diary.drafts import draft
from agent.jobs import all_jobs
from agent.models import Reply, Run, Usage
from agent.turn import Turn
from memory import diary, recording, review
from memory.audience import scope_for
from memory.briefing import briefing
from memory.evidence import quoting
from memory.lifecycle import support
from memory.models import (
    Audience,
    DiaryEntry,
    DiaryLine,
    Dream,
    DreamingCandidate,
    Memory,
    Message,
    Person,
    Settings,
)
from memory.recall import recall

DAYS = 21
ROUTINE_FAILED = (4, 11)
Scene = dict[str, Any]


@transaction.atomic
def fill() -> None:
    story = tomllib.loads(Path(__file__).with_name("story.toml").read_text(encoding="utf-8"))
    Settings.objects.update(installed_at=_moment(DAYS, 0))
    play = Play(story)
    for ago in range(DAYS, 0, -1):
        play.day(ago, [scene for scene in story["scenes"] if scene["ago"] == ago])
    _runs({name: _text(pair) for name, pair in story["routine"].items()})


class Play:
    def __init__(self, story: dict[str, Any]) -> None:
        self.memories: dict[str, Memory] = {}
        self.people = {"owner": Person.owner()} | {
            key: recording.meet(f"demo:{key}", _text(person["name"]), person["role"])
            for key, person in story["people"].items()
        }
        self.places = {}
        for key, place in story["places"].items():
            self.places[key] = recording.open_conversation(
                f"demo:{key}", name=_text(place["name"]), kind=place["kind"]
            )
            recording.set_readers(
                self.places[key], [self.people[name] for name in ["owner", *place["readers"]]]
            )

    def day(self, ago: int, scenes: list[Scene]) -> None:
        day = _moment(ago, 0).date()
        DiaryEntry.objects.create(day=day, reviewed_at=_moment(ago - 1, 7) if ago > DAYS / 2 else None)
        said = [self.talk(scene, _moment(ago, 8 + 2.7 * turn)) for turn, scene in enumerate(scenes)]
        if any(scene.get("draft") for scene in scenes):
            draft(day, Message.objects.on(day))
            return
        Message.objects.on(day).update(status=Message.Status.WRITTEN, dreamt=True)
        night = min(_moment(ago - 1, 3), timezone.now())
        dream = Dream.objects.create(at=night, gathered=2 * len(scenes), calls=bool(scenes))
        for scene, messages in zip(scenes, said, strict=True):
            fields = {
                "audience": Audience.of([messages[0].conversation_id]),
                "sensitivity": scene.get("sensitivity", ""),
            }
            diary.add_line(day, _text(scene["line"]), messages, origin=DiaryLine.Origin.WRITTEN, **fields)
            self.dream(dream, scene, messages[0], fields)
            _spend(Usage.Purpose.DIARY, _moment(ago, 22), _text(scene["line"]))
            _spend(Usage.Purpose.DREAM, night, _text(scene["said"]))
        DiaryLine.objects.filter(entry__day=day).update(dreamt=True)

    def talk(self, scene: Scene, at: dt.datetime) -> list[Message]:
        place, author = self.places[scene["place"]], self.people[scene.get("by", "owner")]
        question = Message(
            key=f"demo:{at}", conversation=place, author=author, text=_text(scene["said"]), sent_at=at
        )
        recording.record(question)
        return [question, _answer(question, _text(scene["answer"]))] if "answer" in scene else [question]

    def dream(self, dream: Dream, scene: Scene, message: Message, fields: dict[str, Any]) -> None:
        evidence = list(filter(None, [quoting(message, message.text)]))
        if "again" in scene:
            support(self.memories[scene["again"]], evidence, dream)
        if not (told := scene.get("memory") or scene.get("candidate")):
            return
        relevance = 0.9 if "memory" in scene else 0.6
        candidate = review.propose(
            _text(told["text"]),
            evidence=evidence,
            dream=dream,
            kind=told["kind"],
            reason=told.get("reason", DreamingCandidate.Reason.PLAINLY_SAID),
            basis="said" if told.get("reason", "decision") == "decision" else "inferred",
            applies_until=message.day + dt.timedelta(told["days"]) if "days" in told else None,
            replaces=self.memories[told["replaces"]] if "replaces" in told else None,
            **fields,
        )
        assert candidate
        candidate.signals = {
            "relevance": relevance,
            "frequency": 0.33,
            "variety": 0,
            "recency": 1,
            "days_seen": 0.33,
        }
        candidate.score = 0.3 * relevance + 0.28
        candidate.save(update_fields=["signals", "score"])
        if "memory" in scene:
            self.memories[told.get("id", "")] = review.promote(candidate, dream=dream)


def _answer(question: Message, text: str) -> Message:
    """The words are scripted, but what the answer was shown is really recalled."""
    place, settings = question.conversation, Settings.load()
    turn = Turn(place, [question], scope_for(place))
    turn.shown.update(briefing(turn.scope, settings.memory_budget).lines, [question])
    found = recall(question.text, turn.scope, at=question.sent_at, exclude=turn.shown)
    turn.recalled, turn.usage = found.context, [_spend(Usage.Purpose.CHAT, question.sent_at, text)]
    turn.shown.update(found.shown)
    at = question.sent_at + dt.timedelta(seconds=5)
    answer = Message(key=f"demo:{at}", conversation=place, author=Person.assistant(), text=text, sent_at=at)
    recording.record(answer)
    reply = turn.save(text)
    reply.messages.add(answer)
    Reply.objects.filter(pk=reply.pk).update(at=at)
    return answer


def _spend(purpose: str, at: dt.datetime, text: str) -> Usage:
    tokens = {"input_tokens": 2400 + 20 * len(text), "output_tokens": 200 + len(text)}
    cached = {"cache_read_tokens": 1800, "cache_write_tokens": 0}
    usage = Usage(at=at, purpose=purpose, model=Settings.load().chat_model, **tokens, **cached)
    usage.cost = cost.price_of(usage)
    usage.save()
    return usage


def _runs(told: dict[str, str]) -> None:
    nightly = all_jobs()
    routine = routines.create(told["name"], told["prompt"], cron="0 5 * * *")
    for ago in range(DAYS):
        for job in nightly:
            if due := job.last_due(timezone.now() - dt.timedelta(ago)):
                done = {"label": job.label, "state": Run.State.DONE, "attempts": 1, "finished_at": due}
                Run.objects.get_or_create(job=job.name, due=due, defaults=done)
        failed = ago in ROUTINE_FAILED
        result = {"error": told["error"]} if failed else {"outcome": told["outcome"]}
        state, due = Run.State.FAILED if failed else Run.State.DONE, _moment(ago + 1, 5)
        Run.objects.create(job=routine.job, label=routine.name, due=due, state=state, attempts=1, **result)


def _moment(ago: int, hour: float) -> dt.datetime:
    day = timezone.localdate() - dt.timedelta(days=ago)
    return timezone.make_aware(dt.datetime.combine(day, dt.time.min)) + dt.timedelta(hours=hour)


def _text(pair: list[str]) -> str:
    return pair[get_language() == "ja"]
