"""Tool definition and dispatch.

A tool's name and docstring, and the title, docstring and fields of its argument model, are all sent to Claude.
Changing any of them changes the prompt.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, get_type_hints

from pydantic import BaseModel, ValidationError

from agent.turn import Turn
from agent.utils.threads import run_in_thread
from memory.utils.errors import ApplicationError

if TYPE_CHECKING:
    from anthropic.types import ToolUseBlock

# The caller's state, which a tool receives as its first argument: a Turn, or a session of the MCP server.
StateT = TypeVar("StateT")
StateT_contra = TypeVar("StateT_contra", contravariant=True)
ToolFunction = Callable[[StateT, Any], str | Awaitable[str]]


class NoArguments(BaseModel, title="Nothing"):
    pass


class BlockResult(str):
    """A tool result that is logged as this string, and sent to Claude as the content `blocks`."""

    blocks: list[dict[str, Any]]

    def __new__(cls, text: str, blocks: list[dict[str, Any]]) -> Self:
        result = super().__new__(cls, text)
        result.blocks = blocks
        return result


@dataclass(frozen=True)
class Tool(Generic[StateT_contra]):
    name: str
    description: str
    schema: dict[str, Any]
    run: Callable[[StateT_contra, dict[str, Any]], Awaitable[str]]

    @property
    def definition(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "input_schema": self.schema}


def tool(*, name: str) -> Callable[[ToolFunction[StateT]], Tool[StateT]]:
    """Turn `function(state, args: PydanticModel)` into the tool `name`, with its docstring as the description.

    A synchronous function runs in a worker thread. If it returns an awaitable, that runs in the event loop.
    """

    def build_tool(function: ToolFunction[StateT]) -> Tool[StateT]:
        argument_model = get_type_hints(function)["args"]
        is_async = inspect.iscoroutinefunction(function)

        async def call_function(state: StateT, arguments: dict[str, Any]) -> str:
            args = argument_model.model_validate(arguments)
            result = function(state, args) if is_async else await run_in_thread(function, state, args)
            return result if isinstance(result, str) else await result

        return Tool(name, inspect.getdoc(function) or "", argument_model.model_json_schema(), call_function)

    return build_tool


async def handle_tool_use(
    turn: Turn, tools_by_name: Mapping[str, Tool[Turn]], block: "ToolUseBlock"
) -> dict[str, Any]:
    """Run and log the tool call in `block`, and return its `tool_result` block."""
    result, is_error = await run_tool(turn, tools_by_name, block.name, block.input)
    turn.effects.log_tool_call(block.name, block.input, result, is_error=is_error)
    return {
        "type": "tool_result",
        "tool_use_id": block.id,
        "content": result.blocks if isinstance(result, BlockResult) else result or "Done.",
        "is_error": is_error,
    }


async def run_tool(
    state: StateT, tools_by_name: Mapping[str, Tool[StateT]], name: str, arguments: dict[str, Any]
) -> tuple[str, bool]:
    """Run the tool `name` and return `(result, is_error)`. Errors are returned so that the model can retry."""
    try:
        if name not in tools_by_name:
            raise ApplicationError(f"There is no tool called {name}.")
        return await tools_by_name[name].run(state, arguments), False
    except (
        ApplicationError,
        ValidationError,
        OverflowError,
    ) as error:  # A date such as 9999-12-31 overflows.
        return str(error), True
