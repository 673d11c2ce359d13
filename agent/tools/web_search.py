"""The `web_search` tool, which checks a query for private terms before it is sent."""

from typing import Any

from django.utils.translation import gettext as _
from pydantic import BaseModel, Field

from agent.llm.web_search import SearchResult, fetch_search_results
from agent.services.search_terms import allow_search_term
from agent.tools.base import BlockResult, tool
from agent.tools.search_guard import find_private_terms, find_term_sources
from agent.tools.web import SEARCH_TOOL_NAME
from agent.turn import Decision, Turn
from agent.utils.threads import run_in_thread
from memory.utils.errors import ApplicationError
from memory.utils.text import collapse_whitespace

MAX_QUERY_LENGTH = 300
MAX_SEARCHES_PER_TURN = 10
PRIVATE_TERMS_INSTRUCTION = "Leave them out, and do not translate or paraphrase them."


class WebSearchArguments(BaseModel, title="WebSearch"):
    query: str = Field(max_length=MAX_QUERY_LENGTH, description="What you would type into a search engine.")


@tool(name=SEARCH_TOOL_NAME)
async def search_web(turn: Turn, args: WebSearchArguments) -> str:
    """Search the web, and get a summary of each page found. To read one in full, call `links` and then `web_fetch`."""
    # The owner must be able to see all of the query, so invisible characters are removed.
    query = "".join(filter(str.isprintable, collapse_whitespace(args.query))).strip()
    if not query:
        raise ApplicationError("`query` is empty.")
    if sum(call["name"] == SEARCH_TOOL_NAME for call in turn.effects.tool_calls) >= MAX_SEARCHES_PER_TURN:
        raise ApplicationError(f"The limit of {MAX_SEARCHES_PER_TURN} searches per turn is reached.")
    if terms := await run_in_thread(find_private_terms, turn, query):
        await _require_approval(turn, query, terms)
    turn.context.web_texts.append(query)
    results = await fetch_search_results(query, turn.input.purpose, turn.effects.api_calls)
    if not results:
        return "No results."
    turn.context.mark_external_content()
    turn.context.web_texts += [
        text for result in results for text in (result.url, result.title, *result.passages)
    ]
    # `list_links` makes every URL in the logged text fetchable, so that text has nothing that a model wrote.
    return BlockResult("\n".join(result.url for result in results), list(map(_build_result_block, results)))


async def _require_approval(turn: Turn, query: str, terms: list[str]) -> None:
    """Ask the owner whether `query` may contain `terms`. Raise ApplicationError unless they allow it."""
    term_list = ", ".join(terms)
    if not (turn.input.approve_search and turn.input.is_from_owner):
        raise ApplicationError(
            "Not searched: these terms come from private records, and the owner is not here to allow them: "
            f"{term_list}. {PRIVATE_TERMS_INSTRUCTION}"
        )
    description = _("Search the web for: %(query)s\nTerms from private records: %(terms)s")
    decision = await turn.input.approve_search(description % {"query": query, "terms": term_list})
    if decision == Decision.ALWAYS_ALLOW:
        turn.effects.answer_parts += await run_in_thread(_save_allowed_terms, turn, terms)
    elif decision != Decision.ALLOW:
        raise ApplicationError(
            f"Not searched: the owner did not allow these terms: {term_list}. {PRIVATE_TERMS_INSTRUCTION}"
        )


def _save_allowed_terms(turn: Turn, terms: list[str]) -> list[str]:
    """Store `terms` as allowed, and return a notice for the owner if one could not be stored."""
    outcomes = [allow_search_term(term, sources) for term, sources in find_term_sources(turn, terms).items()]
    notice = _("(A term was allowed only this once, because it looks like a credential or was deleted.)")
    return [] if all(outcomes) else [notice]


def _build_result_block(result: SearchResult) -> dict[str, Any]:
    """Return a `search_result` block, whose `source` Claude's citations carry."""
    title = result.title.strip() or result.url
    header = f"{title} (updated: {result.page_age})" if result.page_age else title
    return {
        "type": "search_result",
        "source": result.url,
        "title": title,
        "content": [{"type": "text", "text": text} for text in (header, *result.passages)],
        "citations": {"enabled": True},
    }
