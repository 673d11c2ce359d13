"""Offer the tools of the owner's MCP servers, and enforce where and by whom they can be called."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from django.core.cache.backends.filebased import FileBasedCache
from django.utils.translation import gettext as _

from agent.mcp.adapters import ToolDefinition, build_tool_name, convert_tools, extract_text
from agent.mcp.config import ServerConfig, load_server_configs
from agent.tools import Tool
from agent.turn import Turn, TurnEffects, TurnInput
from agent.utils.threads import run_in_thread
from memory.health import ProblemKey, clear_problem, report_problem
from memory.models import Audience, Problem
from memory.utils.errors import ApplicationError
from memory.utils.paths import get_cache_directory, get_mcp_config_path
from memory.utils.text import hash_text


@asynccontextmanager
async def open_mcp_tools(turn_input: TurnInput) -> AsyncIterator[list[Tool[Turn]]]:
    """Yield the tools of the servers available in the turn's conversation, and close the connections on exit.

    The list does not depend on the message's author, so that the prompt cache stays valid.
    """
    configs = await run_in_thread(_load_available_servers, turn_input)
    providers = [ServerToolProvider(name, config) for name, config in configs.items()]
    try:
        tool_lists = await asyncio.gather(*(provider.get_tools() for provider in providers))
        yield [tool for tools in tool_lists for tool in tools]
    finally:
        await asyncio.gather(*(provider.connection.close() for provider in providers))


class ServerToolProvider:
    """The tools of one server. Definitions are cached on disk, so a turn that calls none starts no process."""

    def __init__(self, name: str, config: ServerConfig) -> None:
        # Most installations have no server, and need not load the MCP SDK.
        from agent.mcp.connection import Connection  # noqa: PLC0415

        self.name = name
        self.config = config
        self.connection = Connection(name, config)
        self._cache = FileBasedCache(str(get_cache_directory()), {"TIMEOUT": None})
        self._cache_key = f"mcp:{hash_text(config.model_dump_json())}"
        self._fetched_definitions: list[ToolDefinition] | None = None

    async def get_tools(self) -> list[Tool[Turn]]:
        """Return the server's tools, or only a `reconnect` tool if none are known."""
        definitions = self._cache.get(self._cache_key)
        if definitions is None:
            try:
                definitions = await self._fetch_definitions()
            except ApplicationError:
                # Cache the failure, so that the next turn does not wait for the server again.
                self._cache.add(self._cache_key, [])
        if not definitions:
            description = f"The server {self.name} was out of order. If you need it, call this to try again."
            return [
                Tool(
                    build_tool_name(self.name, "reconnect"),
                    description,
                    {"type": "object"},
                    self._reconnect_server,
                )
            ]
        return [
            Tool(
                build_tool_name(self.name, definition["name"]),
                definition["description"],
                definition["schema"],
                partial(self._call_tool, definition["name"]),
            )
            for definition in definitions
        ]

    async def _reconnect_server(self, turn: Turn, arguments: dict[str, Any]) -> str:
        """Refresh the cached definitions. Raise even on success, because this turn cannot use the tools."""
        self._check_permission(turn.input)
        with self._record_outcome(turn.effects):
            await self._fetch_definitions()
            raise ApplicationError(f"{self.name} is back, but its tools arrive only with the next message.")

    async def _call_tool(self, tool_name: str, turn: Turn, arguments: dict[str, Any]) -> str:
        self._check_permission(turn.input)
        action = f"{self.name}: {tool_name}"
        with self._record_outcome(turn.effects):
            # Do not trust the cached `read_only` flag: a server update may have changed it.
            is_read_only = any(
                definition["name"] == tool_name and definition["read_only"]
                for definition in await self._fetch_definitions()
            )
            if not is_read_only and tool_name not in self.config.auto_approve:
                arguments_json = json.dumps(arguments, ensure_ascii=False, indent=2)
                await turn.input.require_approval(f"{action}\n{arguments_json}")
            turn.context.mark_external_content()
            if not self.config.is_shared_with(turn.input.conversation):
                turn.context.audiences.add(await run_in_thread(Audience.get_owner_only))
            result = await self.connection.call_tool(tool_name, arguments)
            if result.is_error:
                raise ApplicationError(extract_text(result))
        if not is_read_only:
            turn.effects.completed_actions.append(action)
        return extract_text(result)

    def _check_permission(self, turn_input: TurnInput) -> None:
        if not (turn_input.is_from_owner or turn_input.is_unattended or self.config.for_guests):
            raise ApplicationError("Only the owner may use this tool.")

    @contextmanager
    def _record_outcome(self, effects: TurnEffects) -> Iterator[None]:
        """Record in `effects.server_failures` whether the block raises ApplicationError."""
        try:
            yield
        except ApplicationError as error:
            # After a successful call, only a timeout or a crash counts as a failure of the server.
            if self.connection.fatal_error or self.name not in effects.server_failures:
                effects.server_failures[self.name] = str(error)
            raise
        effects.server_failures[self.name] = ""

    async def _fetch_definitions(self) -> list[ToolDefinition]:
        """Request the definitions from the server, once per turn, and update the cache and its Problem."""
        if self._fetched_definitions is None:
            problem_key = _build_problem_key(self.name)
            try:
                tools = await self.connection.list_tools()
            except ApplicationError as error:
                path = get_mcp_config_path()
                fix = _("Check its entry in %(path)s, and run its command by hand.") % {"path": path}
                await run_in_thread(report_problem, problem_key, str(error), fix)
                raise
            await run_in_thread(clear_problem, problem_key)
            self._fetched_definitions = await run_in_thread(convert_tools, tools)
            self._cache.set(self._cache_key, self._fetched_definitions)
        return self._fetched_definitions


def _load_available_servers(turn_input: TurnInput) -> dict[str, ServerConfig]:
    """Return the servers that the turn's conversation can use, and clear the problems of removed servers."""
    configs = load_server_configs()
    server_problems = Problem.objects.filter(key__startswith=ProblemKey.MCP_SERVER_PREFIX)
    for problem in server_problems.exclude(key__in=[_build_problem_key(name) for name in configs]):
        clear_problem(problem.key)
    return {
        name: config
        for name, config in configs.items()
        if turn_input.scope.is_unrestricted or config.is_shared_with(turn_input.conversation)
    }


def _build_problem_key(server_name: str) -> str:
    return ProblemKey.MCP_SERVER_PREFIX + server_name
