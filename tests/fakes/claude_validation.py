"""The checks behind the Messages API's 400 responses, from its documentation and its users' reports."""

import base64
import hashlib
import io
import json
import re
from functools import cache

from jsonschema import Draft202012Validator

UNSUPPORTED_PARAMETERS = {"temperature", "top_p", "top_k", "output_format"}
OUTPUT_SCHEMA_KEYWORDS = {
    *("type", "enum", "const", "anyOf", "allOf", "$ref", "$defs", "default", "title", "description"),
    *("properties", "required", "additionalProperties", "items", "minItems", "format", "pattern"),
}
MEDIA_TYPES = {
    "image": {"image/jpeg", "image/png", "image/gif", "image/webp"},
    "document": {"application/pdf"},
}


def find_request_errors(request):
    """Yield an error message for each rule that `request` violates."""
    if unsupported := UNSUPPORTED_PARAMETERS & request.keys():
        yield f"{unsupported} is not accepted"
    if request.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "tool_choice.type must not be 'any' or 'tool'"
    if request.get("thinking", {}).get("type") in ("enabled", "disabled"):
        yield "thinking.type must not be 'enabled' or 'disabled'"
    body = json.dumps(request, ensure_ascii=False)
    if body.count('"cache_control": {') > 4:
        yield "at most 4 blocks may have cache_control"
    if len(body.encode()) > 32_000_000:
        yield "the request body must be at most 32 MB"
    if schema := request.get("output_config", {}).get("format", {}).get("schema"):
        yield from find_output_schema_errors(schema)
    yield from find_tool_errors(request.get("tools", []))
    yield from find_message_errors(request)
    for content in (request.get("system", []), *(message["content"] for message in request["messages"])):
        for block in get_content_blocks(content):
            yield from find_block_errors(block)


def find_message_errors(request):
    messages = request["messages"]
    if messages[0]["role"] != "user":
        yield "messages[0].role must be 'user'"
    is_paused = any(
        block["type"] == "server_tool_use" for block in get_content_blocks(messages[-1]["content"])
    )
    if messages[-1]["role"] != "user" and not is_paused:
        yield "prefill is not supported"
    pending_tool_use_ids = set()
    for message_index, message in enumerate(messages):
        if not (blocks := get_content_blocks(message["content"])):
            yield "content must not be empty"
            continue
        result_ids = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
        if result_ids != pending_tool_use_ids:
            yield "each tool_use needs its tool_result in the next message"
        pending_tool_use_ids = {block["id"] for block in blocks if block["type"] == "tool_use"}
        if pending_tool_use_ids and blocks[0]["type"] != "thinking":
            yield "a message with tool_use must start with its thinking block"
        if blocks[0]["type"] == "thinking" and blocks[0]["signature"] != compute_thinking_signature(
            request, message_index
        ):
            yield f"the thinking signature of messages[{message_index}] does not match the preceding content"


def find_block_errors(block):
    if block["type"] == "text" and not block["text"].strip():
        yield "text must not be blank"
    if block["type"] == "tool_result" and isinstance(block["content"], list):
        if len({child["type"] == "search_result" for child in block["content"]}) > 1:
            yield "a tool result must not mix search_result blocks with other blocks"
        for child in block["content"]:
            yield from find_block_errors(child)
    if block["type"] == "search_result":
        if not (block["source"] and block["title"] and block["content"]):
            yield "a search_result needs a source, a title and content"
        for child in block["content"]:
            yield from find_block_errors(child)
    if block["type"] in MEDIA_TYPES and block["source"]["media_type"] not in MEDIA_TYPES[block["type"]]:
        yield f"media_type {block['source']['media_type']} is not supported"
    if block["type"] == "image" and len(block["source"]["data"]) > 5 * 2**20:
        yield "an image must be at most 5 MB"
    if block["type"] == "document":
        import pypdf

        if pypdf.PdfReader(io.BytesIO(base64.b64decode(block["source"]["data"]))).is_encrypted:
            yield "a PDF must not be encrypted"


def find_tool_errors(tools):
    names = [tool["name"] for tool in tools]
    if len(set(names)) < len(names) or not all(
        re.fullmatch(r"[\w-]{1,128}", name, re.ASCII) for name in names
    ):
        yield f"tool names must be unique and 1 to 128 ASCII letters, digits, _ or -: {names}"
    for tool in tools:
        if "type" not in tool and (error := find_input_schema_error(json.dumps(tool["input_schema"]))):
            yield error
        for source in tool.get("url_sources", {}).values():
            if any(tool_reference["name"] not in names for tool_reference in source.get("tools", [])):
                yield "url_sources may name only declared tools"


@cache
def find_input_schema_error(schema_json):
    schema = json.loads(schema_json)
    if not Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema):
        return "input_schema must match JSON Schema draft 2020-12"
    if schema.get("type") != "object" or {"anyOf", "oneOf", "allOf"} & schema.keys():
        return "input_schema must have type 'object' and no top-level anyOf, oneOf or allOf"
    if not all(re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII) for key in schema.get("properties", {})):
        return "property keys must be 1 to 64 ASCII letters, digits, _, . or -"
    return None


def find_output_schema_errors(schema):
    optional_count = union_count = 0
    for subschema in iterate_subschemas(schema):
        if subschema.get("type") == "object" and subschema.get("additionalProperties") is not False:
            yield "objects need additionalProperties: false"
        if unsupported := subschema.keys() - OUTPUT_SCHEMA_KEYWORDS:
            yield f"{unsupported} is not supported"
        if "anyOf" in subschema and {"type", "properties"} & subschema.keys():
            yield "anyOf must not be combined with type or properties"
        optional_count += len(subschema.get("properties", {}).keys() - set(subschema.get("required", [])))
        union_count += "anyOf" in subschema or isinstance(subschema.get("type"), list)
    if optional_count > 24 or union_count > 16:
        yield "at most 24 optional parameters and 16 unions"


def iterate_subschemas(schema):
    yield schema
    named_schemas = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in [*named_schemas, *schema.get("anyOf", []), *filter(None, [schema.get("items")])]:
        yield from iterate_subschemas(child)


def get_content_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def compute_thinking_signature(request, message_index):
    """Hash the tools, the system prompt and the messages before `message_index`."""
    prefix = [request.get("tools"), request.get("system"), request["messages"][:message_index]]
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()
