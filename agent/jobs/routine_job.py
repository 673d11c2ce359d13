"""Routines as scheduled jobs. A run's message, state and completion are saved in one transaction."""

import datetime as dt
from dataclasses import dataclass

from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.utils.translation import gettext as _

from agent.models import JobRun, MuteKind, OutboxMessage, Routine, RoutineState
from agent.services import job_runs, outbox
from agent.services.replies import link_reply_messages
from agent.services.routines import get_destination, skip_run_if_paused
from agent.turn import Turn, TurnInput, save_reply
from memory.models import Conversation, Memory, Message, Person
from memory.queries.audience import OWNER_SCOPE, get_conversation_scope, has_stale_readers
from memory.services.conversations import upsert_conversation
from memory.services.messages import store_messages


@dataclass(frozen=True)
class RoutineJob:
    routine: Routine

    @property
    def name(self) -> str:
        return self.routine.job_name

    @property
    def label(self) -> str:
        return self.routine.name

    @property
    def mute(self) -> Memory | None:
        """The mute of failures that is in force or, if there is none, the last one that has started."""
        today = timezone.localdate()
        periods = [
            period for period in self.routine.get_mute_periods(MuteKind.FAILURES) if period.first_day <= today
        ]
        latest_period = max(periods, key=lambda period: period.last_day or dt.date.max, default=None)
        return latest_period.memory if latest_period else None

    def skip_if_paused(self, due_at: dt.datetime) -> bool:
        return skip_run_if_paused(self.routine, due_at)

    def get_last_due_time(self, now: dt.datetime) -> dt.datetime | None:
        """Return the last due time, or None while the reader list of the routine's channel is stale.

        A plain reminder does not wait, because its audience is checked on delivery. Nor does a paused routine,
        whose run is skipped.
        """
        conversation = self.routine.conversation
        needs_readers = not (self.routine.is_reminder or self.routine.is_paused)
        if conversation and needs_readers and has_stale_readers(conversation):
            return None
        return self.routine.get_last_due_time(now)

    def get_next_due_time(self, now: dt.datetime) -> dt.datetime | None:
        return self.routine.get_next_due_time(now)

    def execute(self, run: JobRun) -> None:
        # `self.routine` may be outdated: the jobs that ran before this one can take minutes.
        routine = self._reload_if_due(run)
        if not routine:
            return
        destination = get_destination(routine)
        turn = _build_turn(routine, destination)
        if routine.is_reminder:
            text, new_state = routine.prompt, ""
        else:
            # A worker that is idle or only sends reminders need not load the Anthropic SDK.
            from agent.jobs.routine_agent import run_routine  # noqa: PLC0415

            text, new_state = run_routine(routine, run, turn)
        with transaction.atomic():
            if self._reload_if_due(run):
                _save_progress(routine, run, turn, new_state)
                run.outcome = (
                    _post_result(routine, run, turn, destination, text) if text else _("Nothing to report.")
                )
                job_runs.mark_run_done(run)

    def _reload_if_due(self, run: JobRun) -> Routine | None:
        """Reload the routine. If it was deleted, paused or rescheduled, set `run.outcome` and return None."""
        routine = Routine.objects.filter(pk=self.routine.pk, processed_until__lt=run.due_at).first()
        if not routine or skip_run_if_paused(routine, run.due_at):
            run.outcome = _("Called off.")
            return None
        return routine


def get_routine_jobs() -> list[RoutineJob]:
    """Return a job for each routine that has due times left, also if a pause will skip them."""
    routines = Routine.objects.filter(paused_on_import=False).exclude(once_at__lte=F("processed_until"))
    return list(map(RoutineJob, routines.select_related("conversation").prefetch_related("mutes__memory")))


def _build_turn(routine: Routine, destination: Conversation | None) -> Turn:
    conversation = destination or _upsert_log_conversation()
    scope = get_conversation_scope(destination) if destination else OWNER_SCOPE
    turn = Turn(TurnInput(conversation, [], scope, task=routine.prompt))
    turn.context.audiences.add(routine.audience)
    return turn


def _save_progress(routine: Routine, run: JobRun, turn: Turn, new_state: str) -> None:
    Routine.objects.filter(pk=routine.pk).update(processed_until=run.due_at)
    if new_state:
        RoutineState.objects.update_or_create(
            routine=routine, defaults={"text": new_state, "audience": turn.derive_audience()}
        )


def _post_result(
    routine: Routine, run: JobRun, turn: Turn, destination: Conversation | None, text: str
) -> str:
    """Enqueue `text` for `destination`, or for the owner's DM if that is None. Return the run's outcome."""
    if routine.conversation and not destination:
        notice = _("“%(name)s” cannot post to %(conversation)s, whose readers may not know what it knows:")
        text = f"{notice % {'name': routine.name, 'conversation': routine.conversation}}\n{text}"
    outbox_message = outbox.enqueue_message(run.key, destination, text)
    outbox_message.due_at = run.due_at
    outbox_message.reply = save_reply(turn, text, routine)
    outbox_message.save()
    if not destination:
        return _("Sent to you by DM.")
    if destination.kind == Conversation.Kind.WEB:
        _deliver_to_web_chat(outbox_message, destination)
    return _("Posted to %(conversation)s.") % {"conversation": destination}


def _deliver_to_web_chat(outbox_message: OutboxMessage, conversation: Conversation) -> None:
    message = Message(
        key=outbox_message.key,
        conversation=conversation,
        author=Person.get_assistant(),
        text=outbox_message.delivery_text,
    )
    if outbox_message.reply:
        link_reply_messages(outbox_message.reply, store_messages([message]))
    outbox.mark_sent(outbox_message)


def _upsert_log_conversation() -> Conversation:
    """Return the owner-only conversation for runs that post by DM. The worker may not know the DM itself."""
    return upsert_conversation("routines", name=_("Routines"), kind=Conversation.Kind.LOG)
