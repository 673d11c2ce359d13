import socket
from argparse import ArgumentParser
from typing import Any

import uvicorn

from memory.management.base import DataCommand


class Command(DataCommand):
    help = "Run the web app on a socket that `serve` has opened."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("descriptor", type=int)

    def handle(self, *args: Any, descriptor: int, **options: Any) -> None:
        config = uvicorn.Config(
            "opoo.asgi:application",
            lifespan="off",
            log_config=None,
            # The access log would contain search queries.
            access_log=False,
            timeout_graceful_shutdown=2,
        )
        uvicorn.Server(config).run([socket.socket(fileno=descriptor)])
