"""Helpers for views. A view that changes data redirects back, and htmx swaps in the resulting page."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.middleware import HtmxDetails

from memory.utils.errors import ApplicationError


class HtmxHttpRequest(HttpRequest):
    """For type annotations: a request that has passed through `HtmxMiddleware`."""

    htmx: HtmxDetails


def validate_form(form: forms.BaseForm) -> dict[str, Any]:
    """Return `form.cleaned_data`. Raise ApplicationError with the first field error, if there is one."""
    for field in form:
        if field.errors:
            raise ApplicationError(f"{field.label}: {field.errors[0]}")
    return form.cleaned_data


def redirect_back(request: HtmxHttpRequest) -> HttpResponse:
    """Redirect to the page that sent `request`, or to the dashboard if that is not a page of this site."""
    url = request.htmx.current_url
    # Only the host is compared: behind a TLS proxy, the request's scheme can differ from the page's.
    if url and url_has_allowed_host_and_scheme(url, allowed_hosts={request.get_host()}):
        return HttpResponseRedirect(url)
    return redirect("dashboard")
