"""The tools that change long-term memory. A change that fails verification is only proposed."""

import datetime as dt
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import BaseModel, Field

from agent.llm.errors import ClaudeError
from agent.reconciliation import reconcile_statements
from agent.statements import Interpretation
from agent.tools.base import tool
from agent.turn import Turn
from agent.utils.threads import run_in_thread
from agent.verification import Claim, verify_turn_claim
from memory.models import (
    Audience,
    Basis,
    DreamingCandidate,
    Evidence,
    Memory,
    MemoryChange,
    MemoryKind,
    MemoryStatus,
    Sensitivity,
)
from memory.queries.audience import MemoryOrCandidate
from memory.queries.formatting import format_memory
from memory.queries.staleness import StaleMark, Staleness
from memory.services import memories as memory_services
from memory.services.candidates import propose_candidate, supersede_candidate
from memory.services.evidence import build_evidence
from memory.services.memory_validation import validate_memory_text
from memory.services.reconciliation import mark_reconciled
from memory.services.sharing import expire_in_conversation
from memory.utils.errors import ApplicationError

QUOTE_FIELD = Field(
    description="The exact words in the latest message that ask for this, state it or agree to it."
)
TARGET_ID_FIELD = Field(description="The id of a memory or a pending proposal, such as k12 or c3.")
NARROWED_AUDIENCE_NOTICE = (
    "The old one applied everywhere. This one does not until the owner widens it: tell them so."
)


class StatementArguments(Interpretation):
    text: str = Field(
        description="One statement that will be clear a year from now, in the owner's language."
    )
    quote: str = QUOTE_FIELD
    matters_to_others: bool = Field(
        False,
        description="True if it should apply in shared channels too, like a child's allergy or how you should "
        "write. The receipt then offers to share it, so do not ask.",
    )


class RememberArguments(StatementArguments, title="Remember"):
    kind: MemoryKind = Field(
        MemoryKind.FACT, description="A `decision` is a standing instruction about what to do or not do."
    )
    basis: Basis = Field(Basis.STATED, description="`verified` only if you checked it in this conversation.")
    review_when: str = Field("", description="A condition under which it should be looked at again.")
    sensitivity: Sensitivity | None = None


class ReviseArguments(StatementArguments, title="Revise"):
    id: str = TARGET_ID_FIELD
    is_exception: bool = Field(False, description="True if the old one applies again after this one ends.")


class ExpireArguments(BaseModel, title="Expire"):
    id: str = TARGET_ID_FIELD
    quote: str = QUOTE_FIELD


@dataclass(frozen=True)
class Support:
    """The evidence for a change, and whether it is enough to apply the change without approval."""

    evidence: list[Evidence]
    reason: str
    is_verified: bool = False

    @property
    def basis(self) -> Basis:
        return Basis.STATED if self.is_verified else Basis.INFERRED


@tool(name="remember")
async def remember_statement(turn: Turn, args: RememberArguments) -> str:
    """Write something to long-term memory. To correct a memory or proposal that exists, use `revise` instead.

    Use it when asked to remember, for a standing instruction, and for a safety fact. Other facts that come up in
    passing are picked up at night. A mute with no stated duration ends after 7 days.
    """
    support = await _verify_statement(turn, args)
    return await _write_statement(turn, args, support)


@tool(name="revise")
async def revise_statement(turn: Turn, args: ReviseArguments) -> str:
    """Replace a memory or proposal with its correction, at once when the owner says that it has changed.

    With no `duration`, a memory keeps its last day.
    """
    target = await run_in_thread(load_target, turn, args.id)
    statement = RememberArguments(
        **args.model_dump(exclude={"subject"}),
        subject=target.subject or args.subject,
        kind=MemoryKind.DECISION if args.is_exception else MemoryKind(target.kind),
        sensitivity=Sensitivity(target.sensitivity) if target.sensitivity else None,
    )
    if args.is_exception:
        # It is a separate decision, so that `target` still applies after it ends.
        support = await _verify_statement(turn, statement, exception_to=target.text)
        return await _write_statement(turn, statement, support, is_exception=True)
    support = await _verify_statement(turn, statement, replaces=target.text)
    return await _write_statement(turn, statement, support, target)


@tool(name="expire")
async def expire_statement(turn: Turn, args: ExpireArguments) -> str:
    """End a memory that no longer applies, or withdraw a proposal. Use it at once when a plan is canceled."""
    target = await run_in_thread(load_target, turn, args.id)
    support = await _verify_claim(turn, Claim(action="end", text=target.text, quotes=[args.quote]))
    return await run_in_thread(_expire_target, turn, target, support)


def load_target(turn: Turn, ref: str) -> MemoryOrCandidate:
    """Return the memory or open candidate `ref` from the turn's scope, and add it to the turn's context."""
    open_candidates = turn.scope.get_candidates().filter(status__in=DreamingCandidate.OPEN_STATUSES)
    if (
        ref.startswith("c")
        and ref[1:].isdecimal()
        and (candidate := open_candidates.filter(pk=ref[1:]).first())
    ):
        turn.context.audiences.add(candidate.audience)
        return candidate
    memory = turn.scope.get_item(ref)
    if not isinstance(memory, Memory):
        raise ApplicationError(f"`id` must identify a memory, such as k12; {ref} is not a memory.")
    turn.context.items.add(memory)
    return memory


async def _verify_statement(
    turn: Turn, args: RememberArguments, replaces: str = "", exception_to: str = ""
) -> Support:
    claim = Claim(
        action="remember",
        text=validate_memory_text(args.text),
        quotes=[args.quote],
        replaces=replaces,
        exception_to=exception_to,
        review_when=args.review_when,
        lifespan=args,
    )
    return await _verify_claim(turn, claim, is_own_words=args.own_words)


async def _verify_claim(turn: Turn, claim: Claim, *, is_own_words: bool = True) -> Support:
    """Check the provenance of the claim's quote in code, and only then its meaning with a model call."""
    [quote] = claim.quotes
    owner_evidence = await run_in_thread(turn.input.find_owner_quotes, quote)
    if not (owner_evidence and is_own_words):
        evidence = await run_in_thread(_find_other_evidence, turn, quote)
        for item in evidence:
            item.from_owner &= is_own_words
        return Support(evidence, _("The quote is not your own statement in this turn."))
    if turn.context.fetched_external_content:
        return Support(owner_evidence, _("This turn read a web page, a file or a tool's result."))
    verification = await verify_turn_claim(turn, claim)
    return Support(owner_evidence, verification.reason, verification.is_supported)


def _find_other_evidence(turn: Turn, quote: str) -> list[Evidence]:
    """Return evidence from the latest message in the turn's context that contains `quote`, if there is one."""
    messages = sorted(turn.context.messages, key=lambda message: message.sent_at)
    return [evidence for message in messages if (evidence := build_evidence(message, quote))][-1:]


async def _write_statement(
    turn: Turn,
    args: RememberArguments,
    support: Support,
    target: MemoryOrCandidate | None = None,
    *,
    is_exception: bool = False,
) -> str:
    """Store `args` as a memory that supersedes `target`, or as a proposal if `support` is not verified."""
    if not support.is_verified:
        return await run_in_thread(_propose_statement, turn, args, support, target)
    memory = await run_in_thread(_save_memory, turn, args, support, target)
    lines = [report_change(turn, memory)]
    if args.matters_to_others:
        turn.effects.shareable_memories.append(memory)
    if isinstance(target, Memory) and await run_in_thread(_is_narrowed, target, memory):
        lines.append(NARROWED_AUDIENCE_NOTICE)
    if is_exception:
        await run_in_thread(mark_reconciled, memory)
    elif memory.needs_reconciliation:
        lines += await _reconcile_memory(turn, memory)
    return "\n".join(lines)


def _propose_statement(
    turn: Turn, args: RememberArguments, support: Support, target: MemoryOrCandidate | None
) -> str:
    candidate = propose_candidate(
        args.text,
        subject=args.subject,
        kind=args.kind,
        basis=support.basis,
        audience=turn.derive_audience(),
        sensitivity=args.sensitivity or "",
        is_mute=args.is_mute,
        is_critical=args.is_critical,
        applies_from=args.starts,
        applies_until=args.stated_end_date,
        is_permanent=args.is_permanent,
        review_condition=args.review_when,
        verification=support.reason,
        replaces=target if isinstance(target, Memory) else None,
        evidence=support.evidence,
    )
    return _report_proposal(turn, candidate, support)


@transaction.atomic
def _save_memory(
    turn: Turn, args: RememberArguments, support: Support, target: MemoryOrCandidate | None
) -> Memory:
    applies_until = args.end_date
    save_memory = partial(memory_services.create_memory)
    if isinstance(target, Memory):
        save_memory = partial(memory_services.replace_memory, target, clear_expiry=args.is_permanent)
        # A reworded mute inherits the old one's end, as any replacement does, instead of the default.
        if target.is_mute and target.get_status() != MemoryStatus.ENDED:
            applies_until = args.stated_end_date
    memory = save_memory(
        args.text,
        subject=args.subject,
        kind=args.kind,
        basis=args.basis,
        audience=turn.derive_audience(),
        sensitivity=args.sensitivity or "",
        is_mute=args.is_mute,
        is_critical=args.is_critical,
        applies_from=args.starts,
        applies_until=applies_until,
        review_condition=args.review_when,
        actor=MemoryChange.Actor.CHAT,
        evidence=support.evidence,
    )
    if isinstance(target, DreamingCandidate):
        supersede_candidate(target, memory)
    return memory


def _is_narrowed(old_memory: Memory, new_memory: Memory) -> bool:
    return old_memory.audience.key == Audience.EVERYONE != new_memory.audience.key


async def _reconcile_memory(turn: Turn, memory: Memory) -> list[str]:
    """Reconcile `memory`, and return a line for each other memory in the turn's scope that this changed."""
    started_at = timezone.now()
    # After a failure, the worker reconciles it.
    with suppress(ClaudeError):
        turn.effects.api_calls += await reconcile_statements([memory])
    return await run_in_thread(_report_reconciled_memories, turn, started_at)


def _report_reconciled_memories(turn: Turn, since: dt.datetime) -> list[str]:
    changes = MemoryChange.objects.filter(
        created_at__gte=since, action__in=[MemoryChange.Action.SUPERSEDED, MemoryChange.Action.FLAGGED]
    )
    lines = []
    for memory in turn.scope.get_memories().filter(history__in=changes).distinct():
        turn.context.items.add(memory)
        if memory.replaced_on:
            turn.effects.changed_memories.append(memory)
            lines.append(f"It supersedes this one, as the receipt shows: {format_memory(memory)}")
        else:
            lines.append(
                "This one seems to conflict with it, and is still in force. Use `revise` or `expire` if the "
                f"owner's words settle it, or else ask: {format_memory(memory)}"
            )
    return lines


def _expire_target(turn: Turn, target: MemoryOrCandidate, support: Support) -> str:
    if isinstance(target, DreamingCandidate):
        if not support.is_verified:
            raise ApplicationError(f"Proposal {target.ref} is still pending. {support.reason}")
        supersede_candidate(target)
        return f"Proposal {target.ref} is withdrawn."
    if support.is_verified:
        return report_change(turn, expire_in_conversation(target, turn.derive_audience()))
    candidate = propose_candidate(
        target.text,
        subject=target.subject,
        kind=target.kind,
        basis=support.basis,
        audience=turn.derive_audience(),
        verification=support.reason,
        replaces=target,
        expires_target=True,
        evidence=support.evidence,
    )
    return _report_proposal(turn, candidate, support)


def report_change(turn: Turn, memory: Memory) -> str:
    """Record `memory` in the turn's effects, and return the tool result."""
    turn.effects.changed_memories.append(memory)
    mark = StaleMark(Staleness.ENDED) if memory.get_status() == MemoryStatus.ENDED else None
    return f"Done, and a receipt is shown with your answer: {format_memory(memory, mark)}"


def _report_proposal(turn: Turn, candidate: DreamingCandidate | None, support: Support) -> str:
    """Record `candidate` in the turn's effects, if one was created, and return the tool result."""
    if candidate:
        turn.effects.proposals.append(candidate)
    elif turn.scope.is_unrestricted:  # In any other scope, this result would disclose a private decision.
        return "Nothing has changed: the owner has already kept, rejected or forgotten this."
    return (
        "Nothing has changed yet: this is only a proposal until the owner approves it. Say so. "
        f"The reason, as the owner sees it: {support.reason}"
    )
