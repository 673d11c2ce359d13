"""Security headers, locale, access control and error responses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponse, HttpResponseForbidden
from django.shortcuts import render
from django.utils import timezone, translation
from django.utils.deprecation import MiddlewareMixin

from memory.utils.errors import ApplicationError
from opoo.config import load_config
from opoo.web.shortcuts import HtmxHttpRequest

Handler = Callable[[HttpRequest], HttpResponse]

CONTENT_SECURITY_POLICY = (
    "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def security_headers_middleware(get_response: Handler) -> Handler:
    def handle_request(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
        response["Cache-Control"] = "private, no-store"
        # Set per request, because one process serves HTTP on loopback and HTTPS behind a proxy.
        for cookie in response.cookies.values():
            cookie["secure"] = request.is_secure()
        return response

    return handle_request


@contextmanager
def activate_configured_locale() -> Iterator[None]:
    """Activate the saved language and time zone, which the set-up page can change while this process runs."""
    config = load_config()
    with translation.override(config.language), timezone.override(config.time_zone):
        yield


def locale_middleware(get_response: Handler) -> Handler:
    return activate_configured_locale()(get_response)


class OwnerRequiredMiddleware(LoginRequiredMiddleware):
    """Require a superuser for every view that is not marked `login_not_required`."""

    def process_view(self, request: HttpRequest, view_func: Any, view_args: Any, view_kwargs: Any) -> Any:
        if request.user.is_superuser or not getattr(view_func, "login_required", True):
            return None
        # htmx would follow a redirect and swap the login form into the page.
        if cast(HtmxHttpRequest, request).htmx:
            return HttpResponseForbidden()
        return self.handle_no_permission(request, view_func)


class ApplicationErrorMiddleware(MiddlewareMixin):
    """Convert an `ApplicationError` raised by a view into a 422 response.

    An htmx request gets plain text, which opoo.js shows as a toast, so that the form keeps its input.
    """

    def process_exception(self, request: HtmxHttpRequest, exception: Exception) -> HttpResponse | None:
        if not isinstance(exception, ApplicationError):
            return None
        if request.htmx:
            return HttpResponse(str(exception), content_type="text/plain; charset=utf-8", status=422)
        return render(request, "web/error.html", {"error": exception}, status=422)
