"""One night's dreaming: light, REM, deep. Every model call is over before anything is written."""

from django.db import transaction

from agent.batches import batches
from agent.dreaming import checking, deep, light, rem
from agent.errors import BadAnswer, ClaudeError
from memory import locks
from memory.dream_report import report
from memory.models import DiaryLine, Dream, Message


def dream(*, history: bool = False, dry_run: bool = False) -> str:
    """Returns the report. If Claude fails, what it did answer is kept, the rest waits, and the failure is raised."""
    with locks.waiting_for("dream"):
        new = light.gather(history)
        readings, unread, failure = _read(new)
        garbled = isinstance(failure, BadAnswer)
        if failure and not garbled and not readings:
            raise failure
        if garbled and _is_last_try():
            unread, garbled = set(), False
        with transaction.atomic():
            text = report(_settle(new, readings, unread, postponed=garbled))
            transaction.set_rollback(dry_run)
    if failure:
        raise failure
    return text


def _is_last_try() -> bool:
    """Material that has been garbled this often in a row is let go, rather than paid for every night."""
    earlier = BadAnswer.TRIES - 1
    return sum(night.postponed for night in Dream.objects.all()[:earlier]) == earlier


def _read(new: light.Gathered) -> tuple[list[rem.Reading], set[light.Source], ClaudeError | None]:
    readings, unread, failure = [], set(new.kept), None
    for readers, batch in batches({source: rem.source_line(source) for source in new.kept}):
        try:
            readings += rem.read(readers, batch)
            unread.difference_update(batch)
        except BadAnswer as error:
            failure = error
        except ClaudeError as error:
            return readings, unread, error
    return readings, unread, failure


def _settle(
    new: light.Gathered, readings: list[rem.Reading], unread: set[light.Source], postponed: bool
) -> Dream:
    night = Dream.objects.create(
        gathered=len(new), dropped=len(new) - len(new.kept), calls=len(readings), postponed=postponed
    )
    for reading in readings:
        checking.keep(night, reading, new)
    deep.consolidate(
        night, [memory for reading in readings for memory in checking.conditions_met(reading, new)]
    )
    checking.count_repeats(night, new)
    night.save()
    later = unread.union(*(new.kept[source] for source in unread))
    Message.objects.filter(pk__in=[each.pk for each in new.messages if each not in later]).update(dreamt=True)
    DiaryLine.objects.filter(pk__in=[each.pk for each in new.lines if each not in later]).update(dreamt=True)
    return night
