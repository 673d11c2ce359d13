"""Run one web search at Anthropic, in a model call whose only input is the query.

The API encrypts the text of the results, so that call reports what they say. It cannot be forced to search,
because current models reject a `tool_choice` that names a tool.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import anthropic
from anthropic.types import ContentBlock, Message
from django.utils.translation import gettext as _

from agent.llm.client import build_assistant_message, call_model
from agent.llm.errors import ClaudeError, InvalidResponseError
from agent.models import ApiCall
from agent.prompts import render_prompt
from agent.utils.threads import run_in_thread
from memory.health import ProblemKey, clear_problem, report_problem

MAX_CALLS_PER_SEARCH = 3  # A response that stops with `pause_turn` is continued in another call.
SEARCH_TOOL_DEFINITION = {
    "type": "web_search_20260318",
    "name": "web_search",
    "max_uses": 1,
    "allowed_callers": ["direct"],
}


@dataclass(frozen=True)
class SearchResult:
    url: str
    title: str
    page_age: str
    passages: list[str]  # The lines of the model's report that cite `url`.


async def fetch_search_results(query: str, purpose: str, api_calls: list[ApiCall]) -> list[SearchResult]:
    """Search for `query`, and append each call's row to `api_calls`. Raise ClaudeError if no search succeeds."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": query}]
    blocks: list[ContentBlock] = []
    for _call_number in range(MAX_CALLS_PER_SEARCH):
        response, api_call = await _call_search_model(purpose, messages)
        api_calls.append(api_call)
        blocks += response.content
        if response.stop_reason != "pause_turn":
            break
        messages.append(build_assistant_message(response))
    return _parse_results(blocks)


async def _call_search_model(purpose: str, messages: list[dict[str, Any]]) -> tuple[Message, ApiCall]:
    """Call the model with the search tool. Report a 400, which an organization with search disabled gets."""
    try:
        result = await call_model(
            purpose, system=render_prompt("web_search"), messages=messages, tools=[SEARCH_TOOL_DEFINITION]
        )
    except ClaudeError as error:
        if not isinstance(error.__cause__, anthropic.BadRequestError):
            raise
        message = _("Anthropic rejected a web search.")
        fix = _(
            "Enable web search for your organization in the Claude Console, or turn the web off in Settings."
        )
        await run_in_thread(report_problem, ProblemKey.WEB_SEARCH, message, fix)
        raise ClaudeError(f"{message} {fix}") from error
    await run_in_thread(clear_problem, ProblemKey.WEB_SEARCH)
    return result


def _parse_results(blocks: list[ContentBlock]) -> list[SearchResult]:
    """Return one result per URL that the search tool returned. A URL that only the model wrote is ignored."""
    outcomes = [block.content for block in blocks if block.type == "web_search_tool_result"]
    page_lists = [outcome for outcome in outcomes if isinstance(outcome, list)]
    if not page_lists:
        error_codes = [outcome.error_code for outcome in outcomes if not isinstance(outcome, list)]
        raise InvalidResponseError(f"The search failed: {', '.join(error_codes) or 'it was not run'}.")
    passages_by_url = defaultdict(list)
    for line, urls in _iter_cited_lines(blocks):
        for url in urls:
            passages_by_url[url].append(line)
    pages_by_url = {page.url: page for pages in page_lists for page in pages}
    return [
        SearchResult(url, page.title, page.page_age or "", passages_by_url[url])
        for url, page in pages_by_url.items()
    ]


def _iter_cited_lines(blocks: Iterable[ContentBlock]) -> Iterator[tuple[str, set[str]]]:
    """Yield each line of text with the URLs that it cites. Citations split a line into several blocks."""
    line = ""
    urls: set[str] = set()
    for block in blocks:
        # Any other block ends the line.
        text, citations = (block.text, block.citations or []) if block.type == "text" else ("\n", [])
        for fragment in text.splitlines(keepends=True):
            line += fragment
            if fragment.strip():
                urls |= {
                    citation.url for citation in citations if citation.type == "web_search_result_location"
                }
            if fragment.endswith("\n"):
                yield line.strip(), urls
                line, urls = "", set()
    yield line.strip(), urls
