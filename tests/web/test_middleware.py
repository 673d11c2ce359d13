import re

import pytest
from django.contrib.auth.models import User
from django.test import Client

from opoo import urls
from tests.web.helpers import PASSWORD


def test_every_private_route_redirects_to_login_when_anonymous(client):
    sample_arguments = {
        "int:pk": "1",
        "int:audience_id": "1",
        "day:day": "2027-01-01",
        "slug:action": "keep",
        "slug:ref": "m1",
    }
    public_routes = {"login/", "logout/", "admin/login/", "welcome/<token>/"}
    routes = {str(url_pattern.pattern) for url_pattern in urls.urlpatterns} - public_routes
    for route in routes:
        url = "/" + re.sub("<(.*?)>", lambda match: sample_arguments[match[1]], route)
        for response in (client.get(url, follow=True), client.post(url, follow=True)):
            assert response.request["PATH_INFO"] == "/login/", url


def test_htmx_request_gets_403_when_anonymous(client):
    assert client.post("/review/undo/", headers={"HX-Request": "true"}).status_code == 403


def test_dashboard_redirects_to_login_when_user_is_not_owner(client):
    client.force_login(User.objects.create_user("guest"))
    assert client.get("/").url == "/login/?next=/"


def test_cookies_are_secure_only_when_request_is_secure(owner_client):
    for secure in (True, False):
        response = Client().post("/login/", {"username": "owner", "password": PASSWORD}, secure=secure)
        assert {cookie["secure"] for cookie in response.cookies.values()} == {secure}


def test_post_gets_403_without_csrf_token(owner_client):
    owner_client.handler.enforce_csrf_checks = True
    assert owner_client.post_htmx("/diary/2027-01-01/add/", text="forged").status_code == 403


@pytest.mark.parametrize("url", ["/", "/admin/", "/login/", "/no-such-page/"])
def test_response_has_content_security_policy_and_is_not_cached(owner_client, url):
    response = owner_client.get(url)
    assert "default-src 'self'" in response["Content-Security-Policy"]
    assert "no-store" in response["Cache-Control"]


def test_csrf_failure_page_asks_for_reload():
    assert "Reload it" in Client(enforce_csrf_checks=True).post("/login/").text
