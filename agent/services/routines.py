"""Creates and changes routines, for the admin, Claude's tools and the importer."""

import datetime as dt
from collections.abc import Iterable
from functools import partial

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from agent.models import JobRun, MuteKind, Reply, Routine, RoutineState
from memory.models import (
    Audience,
    Conversation,
    Evidence,
    ImportRun,
    Memory,
    MemoryChange,
    Message,
)
from memory.queries.audience import HasAudience, get_conversation_scope, get_untrusted_readers
from memory.services.memories import create_memory, expire_memory, replace_memory
from memory.services.memory_validation import check_end_date
from memory.utils.errors import ApplicationError
from memory.utils.text import collapse_whitespace, sanitize_text


def create_routine(
    name: str,
    prompt: str,
    *,
    cron: str = "",
    time_zone: str = "",
    interval: dt.timedelta | None = None,
    once_at: dt.datetime | None = None,
    conversation: Conversation | None = None,
    audience: Audience | None = None,
    is_reminder: bool = False,
    paused_on_import: bool = False,
    import_run: ImportRun | None = None,
) -> Routine:
    """Validate and save a new routine.

    Exactly one of `cron`, `interval` and `once_at` is required. For the default `audience`, see
    `get_destination_audience`.
    """
    routine = Routine(
        name=name,
        prompt=prompt,
        cron=cron,
        time_zone=time_zone,
        interval=interval,
        once_at=once_at,
        conversation=conversation,
        audience=audience or get_destination_audience(conversation),
        is_reminder=is_reminder,
        paused_on_import=paused_on_import,
        import_run=import_run,
    )
    return save_routine(routine)


@transaction.atomic
def save_routine(routine: Routine) -> Routine:
    """Validate and save `routine`. A changed or resumed schedule skips its past due times and retries."""
    validate_routine(routine)
    if routine.pk:
        # The routine may have run since this instance was loaded.
        routine.refresh_from_db(fields=["processed_until"])
    if routine.is_rescheduled():
        _skip_due_times(routine, timezone.now())
    routine.save()
    return routine


@transaction.atomic
def delete_routine(routine: Routine, *, actor: str = MemoryChange.Actor.OWNER) -> None:
    """Delete `routine` and expire its mutes, which would otherwise keep coming up for review."""
    for period in routine.get_current_mute_periods():
        expire_memory(period.memory, actor=actor)
    routine.delete()


def validate_routine(routine: Routine) -> None:
    """Sanitize the name and prompt of `routine`. Raise ApplicationError for its first invalid field."""
    routine.name = collapse_whitespace(sanitize_text(routine.name))
    routine.prompt = sanitize_text(routine.prompt)
    try:
        routine.full_clean()
    except ValidationError as error:
        field_name, messages = next(iter(error.message_dict.items()))
        raise ApplicationError(f"{field_name}: {messages[0]}".removeprefix("__all__: ")) from None


@transaction.atomic
def mute_routine(
    routine: Routine,
    kind: MuteKind,
    *,
    applies_until: dt.date | None,
    applies_from: dt.date | None = None,
    audience: Audience | None = None,
    actor: str = MemoryChange.Actor.OWNER,
    evidence: Iterable[Evidence] = (),
) -> Memory:
    """Pause `routine` or mute its failures, by default from today, and return the decision memory for that.

    If `applies_until` is None, the mute is permanent and is reviewed monthly. It replaces a mute of the same
    `kind` whose remaining days start on the same day. The others stay.
    """
    today = timezone.localdate()
    applies_from = max(applies_from or today, today)
    check_end_date(applies_from, applies_until)
    if kind == MuteKind.PAUSE and routine.paused_on_import:
        raise ApplicationError(_("It has been paused since it was imported. Resume it first."))
    audience = audience or Audience.get_owner_only()
    replaced_memory = None
    for period in routine.get_current_mute_periods(kind):
        if max(period.first_day, today) != applies_from:
            continue
        # A replacement inherits text fields, so it must have the same audience.
        if replaced_memory or period.memory.replaced_on or period.memory.audience != audience:
            expire_memory(period.memory, actor=actor)
        else:
            replaced_memory = period.memory
    save_memory = (
        partial(replace_memory, replaced_memory, clear_expiry=True) if replaced_memory else create_memory
    )
    memory = save_memory(
        _format_mute_text(routine, kind),
        is_mute=True,
        applies_from=applies_from,
        applies_until=applies_until,
        audience=audience,
        actor=actor,
        evidence=evidence,
    )
    routine.mutes.get_or_create(memory=memory, kind=kind)
    return memory


@transaction.atomic
def unmute_routine(
    routine: Routine, kind: MuteKind, *, actor: str = MemoryChange.Actor.OWNER
) -> list[Memory]:
    """Expire the mutes of `kind` that are in force or, if there are none, the upcoming ones. Return them.

    A paused routine resumes from now, without the runs that it missed.
    """
    if kind == MuteKind.PAUSE and routine.is_paused:
        _skip_due_times(routine, timezone.now())
        routine.paused_on_import = False
        save_routine(routine)
    periods = routine.get_current_mute_periods(kind)
    periods_in_force = [period for period in periods if period.contains_day(timezone.localdate())]
    return [expire_memory(period.memory, actor=actor) for period in periods_in_force or periods]


@transaction.atomic
def skip_run_if_paused(routine: Routine, due_at: dt.datetime) -> bool:
    """If `routine` is paused now or was at `due_at`, mark `due_at` as processed and return True.

    The run then stays skipped if the pause's memory is later ended, undone or forgotten.
    """
    is_paused = routine.is_paused or routine.is_paused_at(due_at)
    if is_paused:
        _skip_due_times(routine, due_at)
    return is_paused


def get_destination(routine: Routine) -> Conversation | None:
    """Return `routine.conversation` if its readers may see the routine's prompt and state.

    Otherwise return None, which stands for the owner's DM.
    """
    if not routine.conversation or routine.conversation.reader_ids is None:
        return None
    scope = get_conversation_scope(routine.conversation)
    items: list[HasAudience] = [routine, *RoutineState.objects.filter(routine=routine.pk)]
    return routine.conversation if all(map(scope.allows, items)) else None


@transaction.atomic
def reset_routine_audience(routine: Routine) -> None:
    """Let the readers of `routine.conversation` see the prompt, and delete a state that they may not see.

    Call this only on the owner's request.
    """
    routine.audience = get_destination_audience(routine.conversation)
    routine.save(update_fields=["audience"])
    if routine.conversation and routine.conversation.reader_ids is not None and not get_destination(routine):
        RoutineState.objects.filter(routine=routine).delete()


def restrict_audience(item: Routine | RoutineState, conversation: Conversation | None) -> None:
    """Narrow the audience of `item`, whose text the owner has edited in a form, to that of its destination."""
    audiences = [item.audience, get_destination_audience(conversation)]
    item.audience = Audience.get_or_create_for_sources(audiences=audiences)
    item.save(update_fields=["audience"])


def get_routine_messages() -> QuerySet[Message]:
    """Return the messages that routines sent, which are those whose `Reply` has no question."""
    return Message.objects.filter(source_replies__in=Reply.objects.filter(question=None))


def get_destination_audience(conversation: Conversation | None) -> Audience:
    """Return the audience for text that the owner writes in a form, to be posted to `conversation`.

    That shares the text only if `conversation` has untrusted readers now. Otherwise it is owner-only, and stays
    so when a reader is added.
    """
    if conversation:
        conversation.refresh_from_db(fields=["reader_ids"])
        if get_untrusted_readers(conversation).exists():
            return Audience.get_or_create_for_sources([conversation.pk])
    return Audience.get_owner_only()


def _format_mute_text(routine: Routine, kind: MuteKind) -> str:
    # Includes the id, so that two routines with the same name do not share a memory.
    params = {"name": f"{routine.name} (#{routine.pk})"}
    if kind == MuteKind.PAUSE:
        return _("Do not run the routine “%(name)s”.") % params
    return _("Do not tell me when the routine “%(name)s” fails.") % params


def _skip_due_times(routine: Routine, until: dt.datetime) -> None:
    """Mark the due times of `routine` up to `until` as processed, and cancel its retries."""
    routine.processed_until = max(routine.processed_until, until)
    Routine.objects.filter(pk=routine.pk, processed_until__lt=until).update(processed_until=until)
    JobRun.objects.filter(job=routine.job_name).exclude(next_attempt_at=None).update(next_attempt_at=None)
