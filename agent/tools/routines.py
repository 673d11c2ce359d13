"""The tools that manage routines. A change needs the owner's quote and verification, or else approval."""

import datetime as dt
from typing import Annotated, Literal

from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from pydantic import BaseModel, Field, WithJsonSchema

from agent.models import MuteKind, Routine
from agent.models.routines import format_date_range
from agent.services.job_runs import get_consecutive_failures
from agent.services.routines import (
    delete_routine,
    get_destination,
    mute_routine,
    save_routine,
    unmute_routine,
    validate_routine,
)
from agent.statements import Lifespan
from agent.tools.authorization import authorize_task, require_owner_quote
from agent.tools.base import NoArguments, tool
from agent.tools.memory_write import QUOTE_FIELD
from agent.turn import Turn
from agent.utils.threads import run_in_thread
from memory.models import Conversation, Evidence, MemoryChange
from memory.queries.audience import find_conversation
from memory.services.memory_validation import check_end_date
from memory.utils.errors import ApplicationError
from memory.utils.text import indent_continuation_lines, truncate_text
from opoo.config import load_config

INSTRUCTIONS_DESCRIPTION = "All that a run needs, in the owner's language: it does not see this chat."
MAX_LISTED_PROMPT_LENGTH = 2000
# How long a one-off routine is still listed after it was due.
MAX_LISTED_AGE = dt.timedelta(days=7)
ACTION_LABELS = {
    "edit": gettext_lazy("Edit"),
    "pause": gettext_lazy("Pause"),
    "resume": gettext_lazy("Resume"),
    "delete": gettext_lazy("Delete"),
    "mute_failures": gettext_lazy("Mute failures"),
    "unmute_failures": gettext_lazy("Report failures again"),
}
MUTE_ACTIONS = {"pause": MuteKind.PAUSE, "mute_failures": MuteKind.FAILURES}
UNMUTE_ACTIONS = {"resume": MuteKind.PAUSE, "unmute_failures": MuteKind.FAILURES}


class RoutineArguments(BaseModel):
    quote: str = QUOTE_FIELD
    cron: str = Field("", description="To repeat: five fields, in the owner's time zone.")
    # The schema omits the format "date-time", which requires an offset and so leads Claude to append "Z".
    at: Annotated[dt.datetime, WithJsonSchema({"type": "string"})] | None = Field(
        None, description="For once: the owner's local time, such as 2027-01-08T09:00."
    )

    def apply_schedule(self, routine: Routine) -> None:
        """Replace the schedule of `routine`, if `at` or `cron` is set."""
        if self.at or self.cron:
            routine.cron = self.cron
            routine.once_at = self.at and (self.at if self.at.tzinfo else timezone.make_aware(self.at))
            routine.interval = None
            routine.time_zone = ""


class ScheduleArguments(RoutineArguments, title="Schedule"):
    name: str
    instructions: str = Field(
        description=f"{INSTRUCTIONS_DESCRIPTION} For a plain reminder, the words to post."
    )
    plain_reminder: bool = Field(False, description="True if there is nothing to look up or work out.")
    channel: str = Field("", description="Where it posts, if not here: a name, or `dm`.")


class ChangeArguments(RoutineArguments, Lifespan, title="Change"):
    id: int
    action: Literal["edit", "pause", "resume", "delete", "mute_failures", "unmute_failures"]
    instructions: str = Field("", description=f"To edit: {INSTRUCTIONS_DESCRIPTION}")

    @property
    def start_date(self) -> dt.date:
        return max(timezone.localdate(), self.starts or dt.date.min)

    def format_action(self) -> str:
        """Return the translated action, with its dates if it is a pause or mute."""
        label = str(ACTION_LABELS[self.action])
        if self.action in MUTE_ACTIONS:
            return f"{label} ({format_date_range(self.start_date, self.mute_end_date)})"
        return label


@tool(name="schedule")
async def schedule_routine(turn: Turn, args: ScheduleArguments) -> str:
    """Make a recurring routine or a one-off reminder. Give `cron` or `at`. Tell the owner when it will run."""
    evidence = await run_in_thread(require_owner_quote, turn.input, args.quote)
    routine = await run_in_thread(_build_routine, turn, args, evidence)
    if not _is_exempt_from_approval(turn, routine):
        await _authorize_change(turn, _("Make this routine?"), routine, args)
    await run_in_thread(save_routine, routine)
    turn.effects.completed_actions.append(f"{routine.name} ({routine.schedule_text})")
    return f"Made: {await run_in_thread(_format_routine, routine)}"


@tool(name="list_routines")
def list_routines(turn: Turn, args: NoArguments) -> str:
    """List the routines and reminders, with their ids, pauses and mutes."""
    routines = Routine.objects.select_related("audience").prefetch_related("mutes__memory")
    routines = routines.exclude(once_at__lt=timezone.now() - MAX_LISTED_AGE)
    visible_routines = list(filter(turn.scope.allows, routines))
    turn.context.audiences.update(routine.audience for routine in visible_routines)
    return "\n".join(map(_format_routine, visible_routines)) or "There are none."


@tool(name="change_routine")
async def change_routine(turn: Turn, args: ChangeArguments) -> str:
    """Edit, pause, resume or delete a routine; or stop its failures being reported, which `remember` cannot do.

    A pause or mute with no `duration` ends after a week. With `starts`, nothing changes before that day.
    Runs within a pause are skipped, not made up. Resuming or unmuting ends what is in force, or else cancels what
    is upcoming. Tell the owner the dates in the result.
    """
    evidence = await run_in_thread(require_owner_quote, turn.input, args.quote)
    routine = await run_in_thread(_prepare_change, turn, args)
    action_label = args.format_action()
    question = _("Change this routine: %(action)s?") % {"action": action_label}
    await _authorize_change(turn, question, routine, args)
    result = await run_in_thread(_apply_change, turn, routine, args, evidence)
    turn.effects.completed_actions.append(f"{routine.name}: {action_label}")
    return result


def _is_exempt_from_approval(turn: Turn, routine: Routine) -> bool:
    """Return True for a one-off reminder to this conversation or the DM, unless the turn fetched external content.

    Such a reminder can do no more than a reply can, so external content from earlier turns does not block it.
    """
    has_safe_destination = routine.conversation in (turn.input.conversation, None)
    is_one_off_reminder = routine.is_reminder and routine.once_at is not None
    return is_one_off_reminder and has_safe_destination and not turn.context.fetched_external_content


async def _authorize_change(
    turn: Turn, question: str, routine: Routine, args: ScheduleArguments | ChangeArguments
) -> None:
    destination = await run_in_thread(lambda: routine.conversation or "DM")
    description = f"{question}\n{routine.name} ({routine.schedule_text}) → {destination}\n{routine.prompt}"
    await authorize_task(turn, description, args.quote, args.instructions)


def _build_routine(turn: Turn, args: ScheduleArguments, evidence: list[Evidence]) -> Routine:
    """Return a validated, unsaved routine."""
    routine = Routine(name=args.name, prompt=args.instructions, is_reminder=args.plain_reminder)
    args.apply_schedule(routine)
    routine.conversation = _resolve_destination(turn.input.conversation, args.channel)
    routine.audience = turn.derive_audience()
    routine.source = evidence[0].message
    validate_routine(routine)
    if routine.conversation and routine.conversation.reader_ids is not None:
        _check_destination_audience(routine)
    return routine


def _resolve_destination(current_conversation: Conversation, channel_name: str) -> Conversation | None:
    """Return the conversation that a new routine posts to, or None for the owner's DM."""
    # The owner would miss a reminder in the web chat, so the DM is its default if Discord is configured.
    defaults_to_dm = current_conversation.kind == Conversation.Kind.WEB and load_config().discord_token
    if channel_name.lower() == "dm" or (defaults_to_dm and not channel_name):
        return None
    return find_conversation(channel_name) if channel_name else current_conversation


def _check_destination_audience(routine: Routine) -> None:
    """Raise ApplicationError unless every reader of `routine.conversation` is in the routine's audience."""
    if not get_destination(routine):
        raise ApplicationError(
            "The routine's `channel` has readers who are not allowed to see the context of this conversation. "
            "The owner must ask there."
        )


def _prepare_change(turn: Turn, args: ChangeArguments) -> Routine:
    """Load the routine `args.id` and, if the action is "edit", modify it without saving."""
    routine = Routine.objects.filter(pk=args.id).first()
    if not routine or not turn.scope.allows(routine):
        raise ApplicationError(f"There is no routine with `id` {args.id}.")
    turn.context.audiences.add(routine.audience)
    if args.action in MUTE_ACTIONS:
        check_end_date(args.start_date, args.mute_end_date)
    elif args.start_date > timezone.localdate():
        raise ApplicationError(
            f"The action `{args.action}` takes effect at once, so `starts` cannot be {args.starts}. "
            "To end a pause or mute on a later day, set it again with `until`."
        )
    if args.action == "edit":
        args.apply_schedule(routine)
        if args.instructions:
            previous_destination = get_destination(routine)
            routine.prompt = args.instructions
            routine.audience = turn.derive_audience()
            if previous_destination:
                _check_destination_audience(routine)
    return routine


def _apply_change(turn: Turn, routine: Routine, args: ChangeArguments, evidence: list[Evidence]) -> str:
    """Perform `args.action` on `routine`, and return the tool result."""
    actor = MemoryChange.Actor.CHAT
    if args.action == "delete":
        delete_routine(routine, actor=actor)
        return "Deleted."
    if args.action in MUTE_ACTIONS:
        mute = mute_routine(
            routine,
            MUTE_ACTIONS[args.action],
            applies_from=args.start_date,
            applies_until=args.mute_end_date,
            actor=actor,
            evidence=evidence,
            audience=turn.derive_audience(),
        )
        turn.effects.changed_memories.append(mute)
    elif args.action in UNMUTE_ACTIONS:
        expired_mutes = unmute_routine(routine, UNMUTE_ACTIONS[args.action], actor=actor)
        # A changed memory is posted to this conversation as a card.
        turn.effects.changed_memories.extend(filter(turn.scope.allows, expired_mutes))
    else:
        save_routine(routine)
    return f"Done: {_format_routine(routine)}"


def _format_routine(routine: Routine) -> str:
    details = [routine.schedule_text, f"to {get_destination(routine) or 'the DM'}"]
    due_at = routine.get_next_due_time(timezone.now())
    details.append(f"next {timezone.localtime(due_at):%F %a %H:%M}" if due_at else "no next run")
    if routine.paused_on_import:
        details.append("paused since it was imported")
    details.extend(map(str, routine.get_current_mute_periods()))
    if failed_runs := get_consecutive_failures(routine.job_name):
        details.append(f"last {len(failed_runs)} runs failed")
    prompt = indent_continuation_lines(truncate_text(routine.prompt, MAX_LISTED_PROMPT_LENGTH))
    return f"[id {routine.pk}, {', '.join(details)}] {routine.name}: {prompt}"
