"""Properties that every page must have."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agent.models import Reply
from agent.services import outbox
from agent.services.routines import create_routine
from memory.health import ProblemKey, report_problem
from memory.models import Conversation, DiaryLine, Dream, Memory, Message
from memory.services.candidates import propose_candidate
from memory.services.conversations import upsert_person
from memory.services.diary import create_diary_line
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory, flag_for_review
from memory.storage.integrity import get_loss_problem, save_row_counts
from tests.fakes.claude import make_text_response
from tests.scenario import generate_reply
from tests.web.page_urls import FIXED_URLS, get_page_urls

MALICIOUS_HTML = '<script>x()</script><img src=x onerror=x()> "><b hx-post="/logout/"> marker'


def filter_writes(queries):
    """Return the statements in `queries` that change a table other than the session table."""
    return [
        query["sql"]
        for query in queries
        if re.match(r'\s*(INSERT|REPLACE|UPDATE|DELETE)\b(?!( INTO| FROM)? "django_session")', query["sql"])
    ]


def test_pages_escape_stored_html(owner_client, scenario, claude):
    conversation = scenario.create_conversation("channel", upsert_person("test:hostile", MALICIOUS_HTML))
    Conversation.objects.update(name=MALICIOUS_HTML)
    message = scenario.create_message(conversation, MALICIOUS_HTML)
    line = create_diary_line(message.day, MALICIOUS_HTML, [message])
    memory = flag_for_review(create_memory(MALICIOUS_HTML), MALICIOUS_HTML)
    propose_candidate(MALICIOUS_HTML + "!", evidence=[build_evidence(message, MALICIOUS_HTML)])
    claude.enqueue_responses(make_text_response(MALICIOUS_HTML))
    reply = generate_reply(scenario.create_message(scenario.dm, "marker?"))
    for url in [
        "/",
        "/diary/",
        f"/diary/lines/{line.pk}/",
        f"/forget/{line.ref}/",
        f"/memories/{memory.pk}/correction/",
        "/review/",
        f"/search/?q={MALICIOUS_HTML}&view_as={conversation.pk}",
        "/conversations/",
        f"/conversations/{conversation.pk}/",
        f"/conversations/replies/{reply.pk}/",
    ]:
        html = owner_client.get_html(url)
        assert "&lt;" in html, url
        assert not re.search(r"<script>|<img|<b hx", html), url


def test_pages_render_with_empty_database(owner_client):
    for url in FIXED_URLS:
        assert "<h1" in owner_client.get_html(url)


def test_memory_list_shows_hint_only_when_unfiltered_and_empty(owner_client):
    assert "No memories yet" in owner_client.get_html("/admin/memory/memory/")
    assert "No memories yet" not in owner_client.get_html("/admin/memory/memory/", q="tea")


def test_pages_render_in_japanese_without_writes(owner_client, demo_data, monkeypatch):
    monkeypatch.setenv("OPOO_LANGUAGE", "ja")
    for url in get_page_urls():
        with CaptureQueriesContext(connection) as queries:
            assert "日記" in owner_client.get_html(url)
        assert not filter_writes(queries), url


@pytest.mark.parametrize("state", ["outdated_problems", "unreported_data_loss"])
def test_get_requests_write_no_row(owner_client, demo_data, state):
    """A write would trigger the live update of every open page, in an endless loop."""
    message = Message.objects.last()
    urls = [
        *get_page_urls(),
        "/login/",
        "/search/warm-up/",
        f"/conversations/messages/{message.pk}/",
        f"/diary/lines/{DiaryLine.objects.last().pk}/",
        f"/forget/{message.ref}/",
        f"/memories/{Memory.objects.last().pk}/correction/",
    ]
    if state == "outdated_problems":
        for key in ProblemKey:
            report_problem(key, "Outdated.", "None.")
    else:
        save_row_counts()
        # Raising the AUTOINCREMENT counter is equivalent to losing a row.
        with connection.cursor() as cursor:
            cursor.execute(
                "UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = %s", [Message._meta.db_table]
            )
        assert get_loss_problem()

    for url in urls:
        with CaptureQueriesContext(connection) as queries:
            assert owner_client.get(url, follow=True).status_code in (200, 204), url
        assert not filter_writes(queries), url


def test_page_query_counts_do_not_grow_with_row_count(owner_client, demo_data, scenario):
    day = DiaryLine.objects.last().day
    reply = Reply.objects.last()
    dream = Dream.objects.first()
    urls = get_page_urls()

    def add_rows():
        for conversation in (
            Conversation.objects.last(),
            scenario.create_conversation(f"{Message.objects.count()}", scenario.partner),
        ):
            message = scenario.create_message(
                conversation, f"The inn, part {Message.objects.count()}", author=scenario.partner
            )
            evidence = [build_evidence(message, message.text)]
            reply.shown_lines.add(create_diary_line(day, message.text, [message]))
            reply.shown_messages.add(message)
            reply.shown_memories.add(
                flag_for_review(create_memory(message.text, evidence=evidence), "?", dream)
            )
            propose_candidate(f"{message.text}?", evidence=evidence, dream=dream)
            outbox.enqueue_message(f"test:{message.pk}", conversation, message.text)
            create_routine(message.text, "Report.", cron="0 7 * * *", conversation=conversation)

    def count_queries():
        query_counts = {}
        for url in urls:
            owner_client.get_html(url)
            with CaptureQueriesContext(connection) as queries:
                owner_client.get_html(url)
            query_counts[url] = len(queries)
        return query_counts

    add_rows()
    baseline = count_queries()
    add_rows()
    add_rows()
    assert {url: count for url, count in count_queries().items() if count > baseline[url]} == {}
