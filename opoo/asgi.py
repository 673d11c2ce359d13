"""The ASGI application: Django for HTTP requests, Channels for websockets."""

from channels.routing import ProtocolTypeRouter, URLRouter
from channels.sessions import CookieMiddleware
from django.core.asgi import get_asgi_application
from django.urls import path

http_application = get_asgi_application()

# The consumers import models, which requires the django.setup() call in get_asgi_application().
from opoo.web.consumers.changes import ChangeConsumer  # noqa: E402
from opoo.web.consumers.chat import ChatConsumer  # noqa: E402

websocket_routes = [path("ws/changes/", ChangeConsumer.as_asgi()), path("ws/chat/", ChatConsumer.as_asgi())]
application = ProtocolTypeRouter(
    {"http": http_application, "websocket": CookieMiddleware(URLRouter(websocket_routes))}
)
