"""Read the memories, routines and proposals that exist at the current simulated time."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal

from django.utils import timezone

from agent.models import Routine
from memory.models import DreamingCandidate, Memory


@dataclass(frozen=True)
class Item:
    kind: Literal["memory", "routine", "proposal"]
    text: str
    starts: dt.date | None = None
    until: dt.date | None = None
    is_mute: bool = False
    is_upcoming: bool = False

    def __str__(self) -> str:
        label = "mute" if self.is_mute else self.kind
        return f"[{label}, {self.starts or 'now'} to {self.until or 'no end'}] {self.text}"


def take_snapshot() -> list[Item]:
    """Return the memories that are in force or start later, and the active routines. A pause is a memory."""
    memories = [
        Item(
            "memory",
            memory.text,
            memory.applies_from,
            memory.applies_until,
            is_mute=memory.is_mute,
            is_upcoming=memory.applies_from > timezone.localdate(),
        )
        for memory in Memory.objects.in_force_or_upcoming().order_by("pk")
    ]
    routines = [
        _convert_routine(routine)
        for routine in Routine.objects.all()
        if not routine.is_paused and routine.get_next_due_time(timezone.now())
    ]
    return memories + routines


def list_proposals() -> list[Item]:
    """Return the open candidates that would create a memory if they were promoted."""
    candidates = DreamingCandidate.objects.filter(
        status__in=DreamingCandidate.OPEN_STATUSES, expires_target=False
    )
    return [
        Item("proposal", candidate.text, candidate.applies_from, candidate.applies_until)
        for candidate in candidates
    ]


def _convert_routine(routine: Routine) -> Item:
    label = "reminder" if routine.is_reminder else "routine"
    text = f"Active {label} “{routine.name}” (schedule: {routine.schedule_text}): {routine.prompt}"
    return Item("routine", text, until=timezone.localdate(routine.once_at) if routine.once_at else None)
