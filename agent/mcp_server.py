"""An MCP server for the memory. A client reads within a scope, and nothing that it writes counts as the owner's."""

from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from mcp import stdio_server, types
from mcp.server import Server, ServerRequestContext
from pydantic import BaseModel, Field

from agent.prompts import render_prompt
from agent.tools import Tool, read_memory, search_memory, tool
from agent.tools.base import run_tool
from agent.utils.threads import run_in_thread
from memory.models import Audience, Basis, Conversation, DreamingCandidate, MemoryKind, Message, Person
from memory.queries.audience import (
    OWNER_SCOPE,
    Item,
    Scope,
    derive_audience,
    get_verified_scope,
    is_self_contained,
)
from memory.services.candidates import propose_candidate
from memory.services.conversations import upsert_conversation, upsert_person
from memory.services.messages import store_messages

MAX_LOGGED_TEXT_LENGTH = 50_000


@dataclass(frozen=True)
class Session:
    """The state that the server's tools receive."""

    conversation: Conversation
    scope: Scope
    # Everything returned since the server started. A proposal inherits its audience from these items.
    context_items: set[Item]


class ProposeArguments(BaseModel, title="Remember"):
    text: str = Field(description="One statement that will be clear a year from now.")
    kind: MemoryKind = MemoryKind.FACT


class ExchangeArguments(BaseModel, title="Exchange"):
    user: str = Field(min_length=1, max_length=MAX_LOGGED_TEXT_LENGTH, description="What you were asked.")
    assistant: str = Field(
        min_length=1, max_length=MAX_LOGGED_TEXT_LENGTH, description="What you answered or did."
    )
    agent: str = Field("agent", pattern=r"^[\w .-]{1,40}$", description="Your name, such as Claude Code.")


@tool(name="remember")
def propose_memory(session: Session, args: ProposeArguments) -> str:
    """Propose something for long-term memory. It applies only once the owner has approved it."""
    propose_candidate(
        args.text,
        kind=args.kind,
        basis=Basis.INFERRED,
        reason=DreamingCandidate.Reason.EXTERNAL,
        audience=derive_audience(session.context_items, session.conversation),
    )
    # The result is the same if the statement was already known, because that fact may be private.
    return "Proposed. Unless the owner has already decided on it, it waits for their review."


@tool(name="log_exchange")
def log_exchange(session: Session, args: ExchangeArguments) -> str:
    """Log a request and your answer, so that they can be found later and go into the diary."""
    agent = upsert_person(f"mcp:agent:{args.agent}", args.agent, Person.Role.OWN_BOT)
    user = upsert_person(f"mcp:user:{args.agent}", f"user of {args.agent}")
    log_conversation = _upsert_log_conversation(session.conversation)
    # The log of a conversation is extended to its readers, who may see all that the client was shown.
    is_direct_only = not log_conversation.parent_id and not is_self_contained(
        log_conversation, session.context_items
    )
    messages = store_messages(
        [
            Message(
                key=f"mcp:{uuid4()}",
                conversation=log_conversation,
                author=author,
                text=text,
                is_direct_only=is_direct_only or None,
            )
            for author, text in [(user, args.user), (agent, args.assistant)]
        ]
    )
    return f"Logged: {', '.join(message.ref for message in messages)}."


READ_ONLY_TOOLS: tuple[Tool[Session], ...] = (search_memory, read_memory)
TOOLS_BY_NAME = {
    server_tool.name: server_tool for server_tool in (*READ_ONLY_TOOLS, propose_memory, log_exchange)
}


def build_server(conversation: Conversation | None) -> Server[Any]:
    """Return a server that reads within the scope of `conversation`, or with OWNER_SCOPE if that is None."""
    session_conversation = conversation or _upsert_log_conversation(None)
    context_items: set[Item] = set()

    async def list_tools(context: ServerRequestContext[Any], params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_convert_tool, TOOLS_BY_NAME.values())))

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # The conversation's readers can change between calls.
        scope = await run_in_thread(get_verified_scope, conversation) if conversation else OWNER_SCOPE
        session = Session(session_conversation, scope, context_items)
        text, is_error = await run_tool(session, TOOLS_BY_NAME, params.name, params.arguments or {})
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    instructions = render_prompt("mcp")
    return Server("opoo", instructions=instructions, on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


def _convert_tool(server_tool: Tool[Session]) -> types.Tool:
    annotations = types.ToolAnnotations(
        read_only_hint=server_tool in READ_ONLY_TOOLS, destructive_hint=False, open_world_hint=False
    )
    return types.Tool(**server_tool.definition, annotations=annotations)


def _upsert_log_conversation(parent: Conversation | None) -> Conversation:
    """Return the conversation for logged exchanges. It is owner-only, but also recalled for readers of `parent`."""
    if parent is None or parent.key == "mcp":
        return upsert_conversation("mcp", name="Other agents", kind=Conversation.Kind.LOG)
    return upsert_conversation(
        f"mcp:{parent.pk}",
        name=f"Other agents in {parent}",
        kind=Conversation.Kind.LOG,
        parent=parent,
        extended_audience=Audience.get_or_create_for_sources([parent.pk]),
    )
