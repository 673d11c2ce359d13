from collections.abc import Callable
from typing import ParamSpec, TypeVar

from asgiref.sync import sync_to_async

P = ParamSpec("P")
T = TypeVar("T")


async def run_in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a synchronous `function`, such as an ORM call, in a thread pool.

    With `thread_sensitive=True`, all calls would share one thread and a slow one would block the others.
    The pool's threads keep their database connections open, because a SQLite connection does not time out.
    """
    return await sync_to_async(function, thread_sensitive=False)(*args, **kwargs)
