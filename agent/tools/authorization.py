"""Checks that the owner asked for a change: by their quote, and by verification or a button."""

from agent.tools.web import extract_urls
from agent.turn import Turn, TurnContext, TurnInput
from agent.utils.threads import run_in_thread
from agent.verification import Claim, verify_turn_claim
from memory.models import Evidence
from memory.utils.errors import ApplicationError


def require_owner_quote(turn_input: TurnInput, quote: str) -> list[Evidence]:
    evidence = turn_input.find_owner_quotes(quote)
    if not evidence:
        raise ApplicationError(
            "Only the owner can ask for this: `quote` must be their own words, from this turn."
        )
    return evidence


async def verify_or_require_approval(turn: Turn, description: str, quote: str, *, is_trusted: bool) -> None:
    """Ask the owner to approve `description`, unless `is_trusted` and verification finds that they asked."""
    claim = Claim(action="request", text=description, quotes=[quote])
    if not (is_trusted and (await verify_turn_claim(turn, claim)).is_supported):
        await turn.input.require_approval(description)


async def authorize_task(turn: Turn, description: str, quote: str, instructions: str) -> None:
    """Call `verify_or_require_approval` for a change that hands `instructions` to a routine or another bot."""
    is_trusted = not await run_in_thread(_is_untrusted, turn.context, instructions)
    await verify_or_require_approval(turn, description, quote, is_trusted=is_trusted)


def _is_untrusted(context: TurnContext, instructions: str) -> bool:
    """Return True if `context` has untrusted text, or `instructions` has a URL that the owner did not write.

    The request may come from that text, and whatever follows `instructions` may fetch any URL in them.
    """
    owner_urls = extract_urls(*(message.text for message in context.messages if message.is_owner_statement))
    has_new_url = not extract_urls(instructions) <= owner_urls
    return context.saw_third_party_text or has_new_url
