"""The embedding protocol: each Unix socket connection sends a JSON list of texts and receives float32 vectors."""

import json
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread

import numpy as np

from memory.embedding.types import EmbeddingError, Vectors

EmbedFunction = Callable[[Sequence[str]], Vectors]

# The longest that a stalled client can block a server thread, per read or write.
SERVER_TIMEOUT_SECONDS = 5


def create_listener(socket_path: Path) -> socket.socket:
    """Listen at `socket_path`, replacing a stale socket. Raise OSError if the path is too long."""
    socket_path.unlink(missing_ok=True)
    return socket.create_server(str(socket_path), family=socket.AF_UNIX, backlog=128)


def serve_in_background(listener: socket.socket, embed: EmbedFunction, thread_count: int) -> None:
    """Start `thread_count` daemon threads that handle the requests on `listener`."""

    def handle_requests() -> None:
        while True:
            connection, _address = listener.accept()
            # The client may have timed out. A client that receives no vectors reports the failure.
            with connection, suppress(OSError, ValueError, EmbeddingError):
                connection.settimeout(SERVER_TIMEOUT_SECONDS)
                texts = json.loads(_read_until_eof(connection))
                connection.sendall(embed(texts).tobytes())

    for _thread_index in range(thread_count):
        Thread(target=handle_requests, daemon=True).start()


def request_embeddings(socket_path: Path, texts: Sequence[str], timeout: float | None) -> Vectors:
    """Return one unit vector per text. Raise OSError if the server is absent, fails or exceeds `timeout`."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        connection.connect(str(socket_path))
        connection.sendall(json.dumps(texts).encode())
        connection.shutdown(socket.SHUT_WR)
        if not (response := _read_until_eof(connection)):
            raise ConnectionResetError(f"The embedding worker at {socket_path} returned no vectors.")
    return np.frombuffer(response, np.float32).reshape(len(texts), -1)


def _read_until_eof(connection: socket.socket) -> bytes:
    with connection.makefile("rb") as stream:
        return stream.read()
