"""The child process that runs the model, so that a crash or a hang in llama.cpp does not affect its clients."""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from memory.embedding import PROJECT_ROOT, protocol
from memory.embedding.types import EmbeddingError, Vectors

# Two, so that a query never waits behind one long request.
QUERY_THREAD_COUNT = 2
# The child writes one of these lines to stdout when it has tried to load the model.
MODEL_LOADED = b"loaded\n"
MODEL_INVALID = b"invalid\n"


class WorkerProcess:
    """Start a worker that exits with this process. Requests queue up until it has loaded the model.

    `thread_count` threads, at priority `niceness`, serve `embed` over a private socket. If
    `shared_listener` is given, the worker takes it over and serves other processes on it at normal priority.
    """

    def __init__(
        self,
        model_path: Path,
        thread_count: int = QUERY_THREAD_COUNT,
        *,
        niceness: int = 0,
        shared_listener: socket.socket | None = None,
    ) -> None:
        self.thread_count = thread_count
        # Not in the data directory, whose path may be too long for a Unix socket.
        self._socket_path = Path(tempfile.mkdtemp(prefix="opoo-"), "socket")
        listeners = [protocol.create_listener(self._socket_path)]
        if shared_listener:
            listeners.append(shared_listener)
        descriptors = [listener.fileno() for listener in listeners]
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, model_path, *map(str, [thread_count, niceness, *descriptors])],
            cwd=PROJECT_ROOT,
            pass_fds=descriptors,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        # Only the child keeps the listeners open, so a request to a dead worker fails immediately.
        for listener in listeners:
            listener.close()
        atexit.register(self.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def has_crashed(self) -> bool:
        """False while the worker runs, and also after it has rejected the model, which a restart cannot fix."""
        return bool(self.process.poll())

    def wait_until_loaded(self) -> bool:
        """Block until loading ends. Return False if llama.cpp rejected the model. Call this at most once."""
        assert self.process.stdout
        return self.process.stdout.readline() != MODEL_INVALID

    def embed(self, texts: Sequence[str], timeout: float | None = None) -> Vectors:
        return protocol.request_embeddings(self._socket_path, texts, timeout)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        with self.process:
            self.process.kill()
        shutil.rmtree(self._socket_path.parent, ignore_errors=True)


def _run_worker(
    model_path: Path,
    thread_count: int,
    niceness: int,
    private_listener: socket.socket,
    shared_listener: socket.socket | None = None,
) -> None:
    from memory.embedding.llama import EmbeddingModel  # noqa: PLC0415

    try:
        model = EmbeddingModel(model_path)
    except EmbeddingError:
        os.write(sys.stdout.fileno(), MODEL_INVALID)
        return
    if shared_listener:
        protocol.serve_in_background(shared_listener, model.embed, QUERY_THREAD_COUNT)
    # On Linux this applies only to the calling thread and to the threads that it starts afterwards.
    os.nice(niceness)
    protocol.serve_in_background(private_listener, model.embed, thread_count)
    os.write(sys.stdout.fileno(), MODEL_LOADED)
    # Returns when the parent exits, even by SIGKILL, because that closes the pipe.
    sys.stdin.read()


def main() -> None:
    thread_count, niceness, *descriptors = map(int, sys.argv[2:])
    listeners = [socket.socket(fileno=descriptor) for descriptor in descriptors]
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _run_worker(Path(sys.argv[1]), thread_count, niceness, *listeners)
    # A killed parent cannot delete the private socket's directory.
    shutil.rmtree(Path(listeners[0].getsockname()).parent, ignore_errors=True)


if __name__ == "__main__":
    main()
