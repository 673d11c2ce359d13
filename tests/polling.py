"""Poll a condition until it is true."""

import asyncio
import time

DEFAULT_TIMEOUT_SECONDS = 120
DEFAULT_INTERVAL_SECONDS = 0.05


def wait_until(condition, timeout=DEFAULT_TIMEOUT_SECONDS, interval=DEFAULT_INTERVAL_SECONDS):
    """Return the first truthy result of `condition()`. Raise TimeoutError after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        _check_deadline(deadline, timeout)
        time.sleep(interval)
    return result


async def wait_until_async(condition, timeout=DEFAULT_TIMEOUT_SECONDS, interval=DEFAULT_INTERVAL_SECONDS):
    """Poll as `wait_until` does, yielding to the event loop between calls to `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        _check_deadline(deadline, timeout)
        await asyncio.sleep(interval)
    return result


def _check_deadline(deadline, timeout):
    if time.monotonic() >= deadline:
        raise TimeoutError(f"condition is still false after timeout={timeout} seconds")
