"""Helpers for tests that use the fake mail MCP server."""

import json
import sys
from pathlib import Path

from memory.utils.paths import get_mcp_config_path

MAIL_SERVER_PATH = Path(__file__).parent.parent / "fakes" / "mail_mcp_server.py"


class Mailbox:
    """Configures the fake mail server in mcp.json, and reads and writes its files in `directory`."""

    def __init__(self, directory, *messages, **options):
        self.directory = directory
        self.receive_mail(*messages)
        self.configure(**options)

    def configure(self, **options):
        entry = {"command": sys.executable, "args": [str(MAIL_SERVER_PATH), str(self.directory)]} | options
        get_mcp_config_path().touch(mode=0o600)
        get_mcp_config_path().write_text(json.dumps({"mcpServers": {"mail": entry}}))

    def receive_mail(self, *messages):
        with (self.directory / "inbox").open("a") as inbox:
            inbox.writelines(f"{message}\n" for message in messages)

    def inject_failure(self, failure_mode):
        (self.directory / failure_mode).touch()

    @property
    def sent_mail(self):
        return (self.directory / "sent").exists() and (self.directory / "sent").read_text()

    @property
    def server_pids(self):
        return [int(pid) for pid in (self.directory / "starts").read_text().split()]


class FakeApprover:
    """Records each approval request and always returns `is_approved`."""

    def __init__(self, is_approved):
        self.is_approved = is_approved
        self.requests = []

    async def request_approval(self, description):
        self.requests.append(description)
        return self.is_approved
