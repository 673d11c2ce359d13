"""Time every page over HTTP: python -m benchmarks.pages DATA_DIRECTORY

DATA_DIRECTORY must contain messages, like `usual` or `million` from `make bench`. The benchmark copies it,
adds synthetic diary lines, memories, replies and job runs for each of its days, and serves the copy.
"""

import json
import socket
import statistics
import subprocess
import sys
import time
from http.client import HTTPConnection
from urllib.parse import quote

from benchmarks.temporary_copy import TEMPORARY_COPY  # isort: skip
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client

from benchmarks.synthetic_history import populate_history
from memory.models import DiaryLine, Message
from tests.web.page_urls import get_page_urls

REPEAT_COUNT = 7


def measure_pages():
    client = Client()
    client.force_login(User.objects.create_superuser("benchmark"))
    headers = {
        "Cookie": f"{settings.SESSION_COOKIE_NAME}={client.cookies[settings.SESSION_COOKIE_NAME].value}"
    }
    line = DiaryLine.objects.last()
    message = Message.objects.order_by("sent_at")[Message.objects.count() // 2]
    urls = [url.replace("q=inn", f"q={quote('旅行の宿')}") for url in get_page_urls()]
    urls.insert(urls.index("/search/") + 1, "/search/warm-up/")  # the empty search page requests it
    urls += [f"/diary/lines/{line.pk}/", f"/conversations/{message.conversation_id}/?at={message.pk}"]
    yield {"messages": Message.objects.count(), "diary lines": DiaryLine.objects.count()}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        command = [sys.executable, "-m", "opoo", "runweb", str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            try:
                time_request(port, "/static/opoo/icon.svg", {})  # blocks until the server is ready
                for url in urls:
                    first_ms, *repeat_ms = (time_request(port, url, headers) for _ in range(1 + REPEAT_COUNT))
                    yield {
                        "page": url,
                        "first ms": round(first_ms),
                        "median ms": round(statistics.median(repeat_ms)),
                    }
            finally:
                server.terminate()


def time_request(port: int, url: str, headers: dict[str, str]) -> float:
    """Return the duration of a GET of `url` in milliseconds."""
    start_time = time.perf_counter()
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", url, headers=headers)
    with connection.getresponse() as response:
        response.read()
    connection.close()
    assert response.status < 400, (url, response.status)
    return 1000 * (time.perf_counter() - start_time)


with TEMPORARY_COPY:
    populate_history()
    for row in measure_pages():
        print(json.dumps(row, ensure_ascii=False), flush=True)
