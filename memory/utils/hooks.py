"""Calls from `memory` to the `agent` app, which it may not import."""

from typing import Generic, TypeVar

from django.core.exceptions import ImproperlyConfigured

HandlerT = TypeVar("HandlerT")


class Hook(Generic[HandlerT]):
    """Holds the one handler that another app registers in `AppConfig.ready()`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._handler: HandlerT | None = None

    def register(self, handler: HandlerT) -> None:
        self._handler = handler

    def get_handler(self) -> HandlerT:
        """Return the handler, or raise. A signal with no receiver would silently skip a deletion."""
        if self._handler is None:
            raise ImproperlyConfigured(f"No handler is registered for the hook {self.name!r}.")
        return self._handler
