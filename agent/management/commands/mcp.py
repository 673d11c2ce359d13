import asyncio
from argparse import ArgumentParser
from threading import Thread
from typing import Any

from agent import mcp_server
from memory.index.embedding_queue import embed_in_background
from memory.management.base import DataCommand
from memory.queries.audience import find_conversation
from memory.recall import load_index


class Command(DataCommand):
    help = "Serve this memory to another agent, by MCP over standard input and output."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--in",
            dest="conversation_name",
            metavar="CONVERSATION",
            help="show only what this conversation's readers may know (default: everything)",
        )

    def handle(self, *args: Any, conversation_name: str | None, **options: Any) -> None:
        # An empty name, as from an unset shell variable, must fail instead of granting unrestricted access.
        conversation = None if conversation_name is None else find_conversation(conversation_name)
        server = mcp_server.build_server(conversation)
        with embed_in_background():
            Thread(target=load_index, daemon=True).start()
            asyncio.run(mcp_server.serve_stdio(server))
