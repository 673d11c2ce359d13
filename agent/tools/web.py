"""The `web_fetch` server tool, the URLs that it may open, and the source links under an answer.

`web_fetch` opens a URL only if it appears verbatim in one of the `url_sources`. No source contains text that
Claude wrote, so Claude cannot exfiltrate remembered text in a URL, even through an earlier reply.
"""

import re
from typing import TYPE_CHECKING

from agent.models import Reply
from agent.tools.base import NoArguments, tool
from agent.turn import Turn
from memory.models import Message, Person

if TYPE_CHECKING:
    from anthropic.types import Message as Response

SEARCH_TOOL_NAME = "web_search"
MAX_FETCHES_PER_CALL = 5
MAX_PAGE_TOKENS = 20_000
MAX_SOURCE_URLS = 5
URL_PATTERN = re.compile(r"https?://[^\s<>\"`、。「」（）]+", re.IGNORECASE)
HUMAN_ROLES = (Person.Role.OWNER, Person.Role.ALLOWED, Person.Role.GUEST)


@tool(name="links")
def list_links(turn: Turn, args: NoArguments) -> str:
    """Call this before `web_fetch`, which opens only what this lists: people's links and search results."""
    conversation_id = turn.input.conversation.pk
    messages = [message for message in turn.context.messages if message.conversation_id == conversation_id]
    human_texts = [message.text for message in messages if is_written_by_person(message)]
    earlier_logs = Reply.objects.filter(messages__in=messages).values_list("tool_calls", flat=True)
    search_results = [
        call["result"]
        for log in [*earlier_logs, turn.effects.tool_calls]
        for call in log
        if call["name"] == SEARCH_TOOL_NAME and not call.get("is_error")
    ]
    urls = extract_urls(turn.input.task, *human_texts, *search_results)
    return "\n".join(sorted(urls)) or "There are none."


def is_written_by_person(message: Message) -> bool:
    return message.kind == Message.Kind.CHAT and message.author.role in HUMAN_ROLES


def extract_urls(*texts: str) -> set[str]:
    """Return the URLs in `texts`, each with and without any trailing punctuation or non-ASCII text.

    A period, a bracket or 「を見て」 may or may not be part of the URL.
    """
    urls = {url for text in texts for url in URL_PATTERN.findall(text)}
    urls |= {re.split(r"[^!-~]", url)[0] for url in urls}
    return urls | {url.rstrip(".,;:!?)]'") for url in urls}


FETCH_TOOL_DEFINITION = {
    "type": "web_fetch_20260318",
    "name": "web_fetch",
    "max_uses": MAX_FETCHES_PER_CALL,
    # Code that Claude runs on the results could construct a URL.
    "allowed_callers": ["direct"],
    "max_content_tokens": MAX_PAGE_TOKENS,
    "url_sources": {
        # User messages include recall results, which can contain Claude's own text.
        "user_input": {"type": "none"},
        # Excludes `web_search`, whose summaries and error messages can repeat the query.
        "client_tool_results": {
            "type": "only",
            "tools": [{"type": "tool_reference", "name": list_links.name}],
        },
        # A fetched page with one link per letter would let Claude spell out any text.
        "server_tool_results": {"type": "none"},
    },
}


def record_server_tool_use(turn: Turn, response: "Response") -> None:
    """Log the server tool calls in `response`, record the text of fetched pages, and mark external content."""
    for block in response.content:
        if block.type == "server_tool_use":
            turn.effects.log_tool_call(block.name, block.input, "")
        elif block.type == "web_fetch_tool_result" and block.content.type == "web_fetch_result":
            source = block.content.content.source
            if source.type == "text":
                turn.context.web_texts.append(source.data)
        if block.type == "server_tool_use" or block.type.endswith("_tool_result"):
            turn.context.mark_external_content()


def append_source_urls(text: str, response: "Response") -> str:
    """Append up to MAX_SOURCE_URLS URLs that `response` cites and `text` does not contain."""
    citations = [
        citation for block in response.content if block.type == "text" for citation in block.citations or ()
    ]
    urls = dict.fromkeys(
        citation.source for citation in citations if citation.type == "search_result_location"
    )
    missing_links = [f"<{url}>" for url in urls if url not in text][:MAX_SOURCE_URLS]
    return "\n".join([text, "", *missing_links]).strip()
