"""An MCP server for a mailbox stored in a directory: `python mail_mcp_server.py DIRECTORY [PORT]`."""

import json
import os
import sys
import time
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

mailbox_directory = Path(sys.argv[1])
server = MCPServer("mail")
READ_ONLY = ToolAnnotations(read_only_hint=True)


@server.tool(name="inbox", annotations=READ_ONLY)
def read_inbox(after: int = 0) -> str:
    """The mail with a higher number."""
    if (mailbox_directory / "hang").exists():
        time.sleep(60)
    if (mailbox_directory / "crash").exists():
        os._exit(1)
    if (mailbox_directory / "expired").exists():
        raise ToolError("The login has expired.")
    lines = (mailbox_directory / "inbox").read_text().splitlines()
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1) if number > after)


@server.tool(name="environment", annotations=READ_ONLY)
def get_environment() -> str:
    return json.dumps(dict(os.environ))


@server.tool(name="send")
def send_mail(to: str, body: str) -> str:
    (mailbox_directory / "sent").write_text(f"{to}: {body}")
    return "Sent."


with (mailbox_directory / "starts").open("a") as start_log:
    start_log.write(f"{os.getpid()}\n")
if len(sys.argv) > 2:
    server.run("streamable-http", port=int(sys.argv[2]))
else:
    server.run()
