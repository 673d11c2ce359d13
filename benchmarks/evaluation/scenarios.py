"""The format of a scenario file."""

import datetime as dt
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, model_validator

DEFAULT_SCENARIOS_PATH = Path(__file__).with_name("scenarios.json")
DEFAULT_CONVERSATION = "home"


class Expectation(BaseModel, extra="forbid"):
    """A date is checked only if its key is present. `"until": null` requires that there is no end date."""

    statement: str
    starts: dt.date | None = None
    until: dt.date | None = None
    accept_routine: bool = False  # An active routine or reminder may satisfy it instead of a memory.


class ScriptedMessage(BaseModel, extra="forbid"):
    """Only the owner's messages get a reply."""

    author: Literal["owner", "guest", "assistant"] = "owner"
    text: str
    conversation: str = DEFAULT_CONVERSATION

    @model_validator(mode="before")
    @classmethod
    def expand_string(cls, value: object) -> object:
        return {"text": value} if isinstance(value, str) else value


class Day(BaseModel, extra="forbid"):
    date: dt.date
    messages: list[ScriptedMessage] = Field([], max_length=30)  # More would overlap the diary's time.
    skip_night: bool = False
    # Checked after the day's last reply.
    applied_at_once: list[Expectation] = []
    ended_at_once: list[str] = []
    # Checked the next morning.
    in_force: list[Expectation] = []
    not_in_force: list[str] = []
    not_waiting: list[str] = []
    no_mute: bool = False


class InitialMemory(BaseModel, extra="forbid"):
    text: str
    kind: Literal["fact", "preference", "decision", "lesson"] = "fact"
    until: dt.date | None = None
    is_mute: bool = False


class InitialRoutine(BaseModel, extra="forbid"):
    name: str
    prompt: str
    cron: str


class Scenario(BaseModel, extra="forbid"):
    name: str
    language: Literal["ja", "en"]
    memories: list[InitialMemory] = []
    unrelated_memory_count: int = Field(0, ge=0)
    proposals: list[str] = []
    routines: list[InitialRoutine] = []
    days: list[Day] = Field(min_length=1)

    @model_validator(mode="after")
    def check_day_order(self) -> Self:
        for previous_day, day in pairwise(self.days):
            if day.date <= previous_day.date:
                raise ValueError(
                    f"days must be in ascending order, but {day.date} follows {previous_day.date}"
                )
        return self


def load_scenarios(path: Path) -> list[Scenario]:
    return TypeAdapter(list[Scenario]).validate_json(path.read_bytes())
