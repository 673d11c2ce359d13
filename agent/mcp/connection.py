"""A connection to one MCP server for one turn. It opens on first use and is not retried after a failure."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from django.utils.translation import gettext as _
from mcp import Client, ConnectionClosedError, MCPError, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, Tool

from agent.mcp.config import ServerConfig
from memory.utils.errors import ApplicationError

T = TypeVar("T")

# The SDK logs output that it cannot parse, which may be private, and URLs, which may contain a token.
for logger_name in ("mcp.client", "client"):
    logging.getLogger(logger_name).setLevel(logging.CRITICAL)


class Connection:
    def __init__(self, name: str, config: ServerConfig) -> None:
        self.name = name
        self.config = config
        # Set if the server times out, exits or cannot be started. Every later request raises it.
        self.fatal_error: ApplicationError | None = None
        self._client_future: asyncio.Future[Client] = asyncio.Future()
        self._client_task: asyncio.Task[None] | None = None

    async def list_tools(self) -> list[Tool]:
        return await self._send_request(_list_all_tools)

    async def call_tool(self, tool_name: str, arguments: dict[str, Any]) -> CallToolResult:
        return await self._send_request(lambda client: client.call_tool(tool_name, arguments))

    async def close(self) -> None:
        if self._client_task:
            self._client_task.cancel()
            await asyncio.gather(self._client_task, return_exceptions=True)

    async def _send_request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Connect if necessary and await `send(client)`. Raise ApplicationError on any failure."""
        if self.fatal_error:
            raise self.fatal_error
        # The SDK's task groups cancel the task that entered them, so that cannot be the turn's task.
        self._client_task = self._client_task or asyncio.create_task(self._run_client())
        try:
            async with asyncio.timeout(self.config.timeout):
                futures: list[asyncio.Future[Any]] = [self._client_future, self._client_task]
                await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
                if self._client_task.done():
                    self._client_task.result()  # Raises the exception that ended the task.
                return await send(self._client_future.result())
        except Exception as error:
            # An error response leaves the connection usable.
            if (
                self._client_future.done()
                and isinstance(error, MCPError)
                and not isinstance(error, ConnectionClosedError)
            ):
                raise ApplicationError(error.message) from None
            self.fatal_error = self._convert_error(error)
            raise self.fatal_error from None

    async def _run_client(self) -> None:
        """Open the client, and keep it open until this task is canceled."""
        async with _open_client(self.config) as client:
            self._client_future.set_result(client)
            await asyncio.Event().wait()

    def _convert_error(self, error: Exception) -> ApplicationError:
        """Return an error that omits the message of `error`, which may contain a URL with a token."""
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        params = {"name": self.name, "seconds": self.config.timeout, "error": type(error).__name__}
        if isinstance(error, TimeoutError):
            return ApplicationError(
                _("The MCP server %(name)s did not answer in %(seconds)g seconds.") % params
            )
        return ApplicationError(_("The MCP server %(name)s could not be used (%(error)s).") % params)


@asynccontextmanager
async def _open_client(config: ServerConfig) -> AsyncIterator[Client]:
    async with AsyncExitStack() as stack:
        if config.command:
            # The SDK adds only basic variables, such as HOME and PATH, to `env`.
            parameters = StdioServerParameters(
                command=config.command, args=config.args, env=config.env, cwd=config.cwd
            )
            # Discard the server's stderr, which may contain private data.
            devnull = stack.enter_context(Path(os.devnull).open("w"))  # noqa: SIM115
            transport = stdio_client(parameters, errlog=devnull)
        elif config.type == "sse":
            transport = sse_client(config.url, headers=config.headers)
        else:
            http_client = await stack.enter_async_context(
                httpx2.AsyncClient(headers=config.headers, timeout=config.timeout + 1)
            )
            transport = streamable_http_client(config.url, http_client=http_client)
        # Validation happens after the tool has run, so it would report a completed write as a failure.
        yield await stack.enter_async_context(Client(transport, validate_tool_results=False))


async def _list_all_tools(client: Client) -> list[Tool]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools
