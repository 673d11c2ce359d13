"""Fixtures that log the owner in, with Django's test client or with Chromium."""

import shutil
import socket
import threading

import pytest
import uvicorn
from django.conf import settings as django_settings
from django.contrib.auth.models import User
from django.core.cache import cache
from django.db import connections
from django.test import Client
from playwright.sync_api import expect, sync_playwright

from opoo.asgi import application
from opoo.demo.loader import load_demo_data
from tests.web.helpers import PASSWORD
from tests.web.template_checks import fail_on_undefined_template_variables  # noqa: F401

CHROMIUM_EXECUTABLES = ["chromium", "chromium-browser", "google-chrome"]


class OwnerClient(Client):
    def get_html(self, url, **query):
        response = self.get(url, query or None, follow=True)
        assert response.status_code == 200
        return response.text

    def post_htmx(self, url, **data):
        """Send a POST with the headers that htmx sends from the dashboard."""
        headers = {"HX-Request": "true", "HX-Current-URL": "http://testserver/"}
        return self.post(url, data, headers=headers)


@pytest.fixture(autouse=True)
def fast_password_hasher(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    cache.clear()


@pytest.fixture
def owner_client():
    client = OwnerClient()
    client.force_login(User.objects.create_superuser("owner", password=PASSWORD))
    return client


@pytest.fixture
def demo_data():
    load_demo_data()


@pytest.fixture
def server_url():
    config = uvicorn.Config(application, lifespan="off", log_config=None, timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def anonymous_page(server_url, monkeypatch):
    """A browser page without a session. A script error or a content security policy violation fails the test."""
    if not (executable := next(filter(None, map(shutil.which, CHROMIUM_EXECUTABLES)), None)):
        pytest.skip("Chromium is not installed, so this journey was not run; .ci/browser installs it")
    # Playwright runs an event loop in this thread, between the test's own queries.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    expect.set_options(timeout=20_000)
    errors = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        page = browser.new_page(base_url=server_url)
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and errors.append(message.text),
        )
        yield page
        connections.close_all()
    assert not errors


@pytest.fixture
def page(owner_client, anonymous_page, server_url):
    cookie_name = django_settings.SESSION_COOKIE_NAME
    anonymous_page.context.add_cookies(
        [{"name": cookie_name, "value": owner_client.cookies[cookie_name].value, "url": server_url}]
    )
    return anonymous_page
