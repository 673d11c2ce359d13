"""An MCP server with the older handshake, non-JSON output on stdout and unsupported tool schemas."""

import json
import os
import sys

INBOX_TOOL = {
    "name": "inbox",
    "description": f"The mail, as process {os.getpid()} sees it.",
    "inputSchema": {"type": "object"},
    "outputSchema": {"type": "object"},  # declared, but tools/call returns no structuredContent
    "annotations": {"readOnlyHint": True},
}
UNSUPPORTED_SCHEMAS = {
    "either": {"anyOf": [{"properties": {"subject": {"type": "string"}}}]},
    "odata": {"properties": {"$filter": {"type": "string"}}},
    "draft 4": {"properties": {"days": {"type": "number", "minimum": 0, "exclusiveMinimum": True}}},
}
TOOLS = [
    INBOX_TOOL,
    *(
        {"name": name, "inputSchema": {"type": "object"} | schema}
        for name, schema in UNSUPPORTED_SCHEMAS.items()
    ),
]
RESULTS_BY_METHOD = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "mail", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": [{"type": "text", "text": "No mail."}]},
}

print("Logging in with ZEBRA42", flush=True)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS_BY_METHOD.get(request["method"])
        response = (
            {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        )
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | response), flush=True)
