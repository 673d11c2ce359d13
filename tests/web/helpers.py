"""Constants and helpers that several web test modules share."""

import io
import zipfile

from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile
from websockets.sync.client import connect

PASSWORD = "a long enough password"


def open_socket(server_url, path, client=None, origin=""):
    """Connect with the session of `client`. `origin` defaults to `server_url`; None omits the header."""
    cookie_name = settings.SESSION_COOKIE_NAME
    headers = {"Cookie": f"{cookie_name}={client.cookies[cookie_name].value}"} if client else {}
    origin = server_url if origin == "" else origin
    return connect(
        server_url.replace("http", "ws") + path, origin=origin, additional_headers=headers, proxy=None
    )


def make_notes_zip():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("notes/2026-12-01.md", "- Planted the tulips.\n")
    return SimpleUploadedFile("notes.zip", content.getvalue())
