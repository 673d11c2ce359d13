"""Authentication and origin checks for every websocket."""

from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.conf import settings
from django.contrib import auth
from django.contrib.sessions.backends.db import SessionStore
from django.http import HttpRequest
from django.http.request import split_domain_port, validate_host

from agent.utils.threads import run_in_thread


class OwnerConsumer(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    """A consumer that accepts only the logged-in owner, from this site's origin."""

    async def connect(self) -> None:
        if not self._has_allowed_origin():
            await self.close()
        elif await self.check_login():
            await self.accept()
            await self.on_accept()

    async def on_accept(self) -> None:
        """Run after the connection is accepted."""

    async def check_login(self) -> bool:
        """Return True if the session belongs to the owner; otherwise close the socket.

        Subclasses call this on every use, so that a logout or a password change also closes open sockets.
        """
        request = HttpRequest()
        request.session = SessionStore(self.scope["cookies"].get(settings.SESSION_COOKIE_NAME))
        user = await run_in_thread(auth.get_user, request)
        if not user.is_superuser:
            await self.close()
        return user.is_superuser

    def _has_allowed_origin(self) -> bool:
        """Check the Origin header, including its port, which Channels' AllowedHostsOriginValidator ignores."""
        headers: dict[bytes, bytes] = dict(self.scope["headers"])
        origin = headers.get(b"origin", b"").decode("latin-1")
        host = headers.get(b"host", b"").decode("latin-1")
        scheme = "https" if self.scope.get("scheme") == "wss" else "http"
        is_allowed_host = validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
        return is_allowed_host and origin in (f"{scheme}://{host}", *settings.CSRF_TRUSTED_ORIGINS)
