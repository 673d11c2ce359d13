"""Convert MCP tools and results for the Messages API, where one invalid tool would fail every request."""

import json
import re
from typing import TYPE_CHECKING, Any, TypedDict

from memory.utils.text import hash_text, truncate_text

if TYPE_CHECKING:
    from mcp.types import CallToolResult, Tool

MAX_RESULT_LENGTH = 30_000
MAX_TOOL_NAME_LENGTH = 64
PARAMETER_NAME_PATTERN = re.compile(r"[A-Za-z0-9_.-]{1,64}")
UNSUPPORTED_TOP_LEVEL_KEYWORDS = ("anyOf", "oneOf", "allOf")


class ToolDefinition(TypedDict):
    name: str
    description: str
    schema: dict[str, Any]
    read_only: bool


def convert_tools(tools: list["Tool"]) -> list[ToolDefinition]:
    """Return one definition per tool name, sorted so that the prompt cache stays valid."""
    tools_by_name = {tool.name: tool for tool in tools}
    return [_convert_tool(tools_by_name[name]) for name in sorted(tools_by_name)]


def build_tool_name(server_name: str, tool_name: str) -> str:
    """Return `server__tool`. If the API would reject that name, sanitize it and append a hash for uniqueness."""
    name = f"{server_name}__{tool_name}"
    valid_name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:MAX_TOOL_NAME_LENGTH]
    if name == valid_name:
        return name
    suffix = f"_{hash_text(name)[:8]}"
    return valid_name[: MAX_TOOL_NAME_LENGTH - len(suffix)] + suffix


def extract_text(result: "CallToolResult") -> str:
    """Return the text of `result`, with a placeholder for each non-text block, or else its structured content."""
    block_texts = [
        getattr(getattr(block, "resource", block), "text", f"({block.type} left out)")
        for block in result.content
    ]
    text = "\n".join(block_texts) or json.dumps(result.structured_content or "Done.", ensure_ascii=False)
    return truncate_text(text, MAX_RESULT_LENGTH)


def _convert_tool(tool: "Tool") -> ToolDefinition:
    description = tool.description or ""
    schema = _sanitize_schema(tool.input_schema)
    if schema != tool.input_schema:
        description += f"\n\nIts input in full: {json.dumps(tool.input_schema, ensure_ascii=False)}"
    read_only = bool(tool.annotations and tool.annotations.read_only_hint)
    return ToolDefinition(name=tool.name, description=description, schema=schema, read_only=read_only)


def _sanitize_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return `schema` without unsupported keywords, or a bare object schema if the API would still reject it."""
    # Slow to import, and needed only when an MCP server is configured.
    from jsonschema import Draft202012Validator  # noqa: PLC0415

    reduced_schema = {
        key: value for key, value in schema.items() if key not in UNSUPPORTED_TOP_LEVEL_KEYWORDS
    }
    is_valid = Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(reduced_schema)
    if is_valid and all(map(PARAMETER_NAME_PATTERN.fullmatch, reduced_schema.get("properties", {}))):
        return reduced_schema | {"type": "object"}
    return {"type": "object"}
