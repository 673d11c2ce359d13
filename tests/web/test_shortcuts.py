from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

# A view that changes nothing in an empty database, and then calls redirect_back.
ACTION_URL = "/chat/afresh/"


def get_redirect_url(client, current_url):
    response = client.post(ACTION_URL, headers={"HX-Request": "true", "HX-Current-URL": current_url})
    assert response.status_code == 302
    return response.url


@pytest.mark.parametrize("current_url", ["http://testserver/search/?q=tea", "https://testserver/review/"])
def test_redirect_back_returns_to_current_url_with_either_scheme(owner_client, current_url):
    assert get_redirect_url(owner_client, current_url) == current_url


@pytest.mark.parametrize(
    "current_url",
    [
        "",
        "http://[",
        "javascript:x()",
        "//other.example/review/",
        "http://other.example/review/",
        "http://testserver:1/review/",
        "http://testserver@other.example/review/",
        "///other.example/",
        "/\\other.example/",
    ],
)
def test_redirect_back_returns_to_dashboard_when_current_url_is_not_local(owner_client, current_url):
    assert get_redirect_url(owner_client, current_url) == "/"


def test_redirect_back_returns_to_current_path_behind_tls_proxy(owner_client, server_url, settings):
    """The test sends the loopback server the headers that docs/web.md requires of a proxy."""
    settings.ALLOWED_HOSTS = ["opoo.example"]
    csrf_token = "x" * 32
    session_key = owner_client.cookies[settings.SESSION_COOKIE_NAME].value
    headers = {
        "Host": "opoo.example",
        "X-Forwarded-Proto": "https",
        "Origin": "https://opoo.example",
        "Cookie": f"{settings.SESSION_COOKIE_NAME}={session_key}; {settings.CSRF_COOKIE_NAME}={csrf_token}",
        "X-CSRFToken": csrf_token,
        "HX-Request": "true",
        "HX-Current-URL": "https://opoo.example/review/",
    }
    with closing(HTTPConnection(urlsplit(server_url).netloc, timeout=30)) as connection:
        connection.request("POST", ACTION_URL, headers=headers)
        with connection.getresponse() as response:
            assert (response.status, response.headers["Location"]) == (302, headers["HX-Current-URL"])
