"""The tools that list what awaits the owner, decide proposals, and pin or share memories."""

from typing import Literal

from django.utils.translation import gettext as _
from pydantic import BaseModel, Field

from agent.services.receipts import format_share_question
from agent.tools.authorization import require_owner_quote, verify_or_require_approval
from agent.tools.base import NoArguments, tool
from agent.tools.memory_write import QUOTE_FIELD, load_target, report_change
from agent.tools.pending_proposals import select_pending_proposals
from agent.turn import Turn
from agent.utils.threads import run_in_thread
from memory.models import DreamingCandidate, Memory, MemoryChange
from memory.queries.formatting import format_memory
from memory.queries.review import get_due_memories
from memory.services.candidates import promote_candidate, reject_candidate
from memory.services.memories import edit_memory
from memory.services.sharing import share_memory
from memory.utils.errors import ApplicationError
from memory.utils.text import collapse_whitespace

MAX_LISTED_ITEMS = 20


class DecideArguments(BaseModel, title="Decide"):
    id: str = Field(description="The proposal's id, such as c3.")
    action: Literal["approve", "reject"]
    quote: str = QUOTE_FIELD


class ManageArguments(BaseModel, title="Manage"):
    id: str = Field(description="The memory's id, such as k12.")
    action: Literal["pin", "unpin", "share"]
    quote: str = QUOTE_FIELD


@tool(name="list_waiting")
def list_waiting(turn: Turn, args: NoArguments) -> str:
    """List the proposals that await the owner's approval, and the memories that are due for review or about to end."""
    proposals = select_pending_proposals(turn.scope, MAX_LISTED_ITEMS)
    proposals.add_to_context(turn.context)
    lines = [
        f"{proposal.header} {proposal.text or '(text withheld: the owner can read it on the Review page)'}"
        for proposal in proposals.listed
    ]
    due_memories = get_due_memories() & turn.scope.get_memories()
    listed_memories = list(due_memories[:MAX_LISTED_ITEMS])
    turn.context.items.update(listed_memories)
    lines += [f"Due for review: {format_memory(memory)}" for memory in listed_memories]
    if omitted_count := proposals.omitted_count + due_memories.count() - len(listed_memories):
        lines.append(f"{omitted_count} more are on the Review page.")
    return "\n".join(lines) or "Nothing is waiting."


@tool(name="decide_proposal")
async def decide_proposal(turn: Turn, args: DecideArguments) -> str:
    """Approve or reject a pending proposal, when the owner tells you to. To change its wording, use `revise`."""
    await run_in_thread(require_owner_quote, turn.input, args.quote)
    candidate = await run_in_thread(load_target, turn, args.id)
    if not isinstance(candidate, DreamingCandidate):
        raise ApplicationError(f"`id` must identify a proposal, such as c3; {args.id} is a memory.")
    if args.action == "reject":
        await _authorize_change(turn, _("Reject this proposal?"), candidate, args.quote)
        await run_in_thread(reject_candidate, candidate)
        turn.effects.completed_actions.append(_("Rejected; it will not be proposed again."))
        return f"Proposal {candidate.ref} is rejected."
    question = _("Shall I end this?") if candidate.expires_target else _("Shall I remember this?")
    await _authorize_change(turn, question, candidate, args.quote)
    return await run_in_thread(_promote_proposal, turn, candidate)


@tool(name="manage_memory")
async def manage_memory(turn: Turn, args: ManageArguments) -> str:
    """Pin a memory so that it is always in your prompt, unpin it, or share it with every conversation.

    Sharing asks the owner for a button press.
    """
    await run_in_thread(require_owner_quote, turn.input, args.quote)
    memory = await run_in_thread(load_target, turn, args.id)
    if not isinstance(memory, Memory) or memory.replaced_on:
        raise ApplicationError(f"`id` must identify a current memory, such as k12; {args.id} does not.")
    actor = MemoryChange.Actor.CHAT
    if args.action == "share":
        await turn.input.require_approval(_describe_change(format_share_question(memory), memory))
        await run_in_thread(share_memory, memory, actor=actor, confirmed=True)
        return (
            f"The owner pressed the button, so every conversation now has it. {report_change(turn, memory)}"
        )
    is_pinned = args.action == "pin"
    await _authorize_change(turn, _("Pin this?") if is_pinned else _("Unpin this?"), memory, args.quote)
    await run_in_thread(edit_memory, memory, actor=actor, pinned=is_pinned)
    return report_change(turn, memory)


async def _authorize_change(
    turn: Turn, question: str, statement: Memory | DreamingCandidate, quote: str
) -> None:
    is_trusted = not await run_in_thread(lambda: turn.context.saw_third_party_text)
    await verify_or_require_approval(
        turn, _describe_change(question, statement), quote, is_trusted=is_trusted
    )


def _describe_change(question: str, statement: Memory | DreamingCandidate) -> str:
    return f"{question}\n[{statement.ref}] {collapse_whitespace(statement.text)}"


def _promote_proposal(turn: Turn, candidate: DreamingCandidate) -> str:
    target = candidate.target_memory
    if target and not turn.scope.allows(target):
        raise ApplicationError(
            f"Proposal {candidate.ref} can be approved only in private, or on the Review page."
        )
    memory = promote_candidate(candidate)
    turn.context.items.add(memory)
    return report_change(turn, memory)
