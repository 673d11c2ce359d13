import datetime as dt
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from memory.models import (
    Audience,
    DiaryEntry,
    Dream,
    DreamingCandidate,
    Evidence,
    Memory,
    RecallHit,
    Settings,
)
from memory.queries.dream_report import format_dream_report
from memory.services.candidates import (
    propose_candidate,
    record_dropped_finding,
    reject_candidate,
    supersede_candidate,
)
from memory.services.evidence import build_evidence
from memory.services.memories import add_memory_evidence, create_memory, flag_for_review, supersede_memory
from opoo.web.views.dreams import CANDIDATES_PER_PAGE


@pytest.fixture
def dream():
    return Dream.objects.create(input_count=1)


@pytest.fixture
def render_page_and_report(owner_client):
    return lambda dream: (unescape(owner_client.get_html(f"/dreams/{dream.pk}/")), format_dream_report(dream))


def create_scored_candidate(dream, *messages, reason="weak", **fields):
    evidence = [build_evidence(message, message.text) for message in messages]
    candidate = propose_candidate(
        messages[0].text, evidence=evidence, dream=dream, status="watching", reason=reason, **fields
    )
    DreamingCandidate.objects.filter(pk=candidate.pk).update(score=0.62, score_components={"relevance": 0.5})
    return candidate


def create_unquoted_finding(dream, text, message):
    evidence = [Evidence(message=message, day=timezone.localdate())]
    record_dropped_finding(
        text, "unquoted", audience=Audience.get_owner_only(), sensitivity="", evidence=evidence, dream=dream
    )


def test_dream_page_shows_changes_and_undo_reverts_them(owner_client, demo_data):
    assert "Windmill on the Ninth Cloud" in owner_client.get_html("/dreams/")
    owner_client.post_htmx(f"/dreams/{Dream.objects.first().pk}/undo/")
    assert not Memory.objects.filter(text__contains="Windmill").exists()


def test_dream_page_and_report_explain_superseded_and_rejected_candidates(owner_client):
    dream = Dream.objects.create()
    supersede_candidate(propose_candidate("Two nights", dream=dream))
    reject_candidate(propose_candidate("Likes tea", verification="A guest said it.", dream=dream))
    for text in (owner_client.get_html("/dreams/"), format_dream_report(dream)):
        assert "A later statement of yours replaced it." in text
        assert "You decided." in text
        assert "A guest said it." in text
        assert "needs your approval" not in text


@pytest.mark.parametrize(
    ("author_name", "fields", "expected_texts"),
    [
        ("owner", {}, ["Gathering evidence", "does not yet have the score"]),
        ("partner", {}, ["Somebody else's claim", "None of its evidence is your own words"]),
        ("owner", {"reason": "decision"}, ["Review queue full", "A standing decision needs your approval."]),
        ("owner", {"reason": "recalled"}, ["Review queue full", "It is often recalled"]),
        ("partner", {"reason": "outside"}, ["Review queue full", "It does not rest on your own words."]),
        ("owner", {"applies_until": dt.date(2001, 1, 1)}, ["Its end date passed"]),
    ],
)
def test_collecting_candidate_shows_its_cause(
    owner_client, scenario, dream, render_page_and_report, author_name, fields, expected_texts
):
    message = scenario.create_message(scenario.family, "Tea is best", author=getattr(scenario, author_name))
    candidate = create_scored_candidate(dream, message, **fields)
    admin_html = unescape(owner_client.get_html(f"/admin/memory/dreamingcandidate/{candidate.pk}/change/"))
    for text in (*render_page_and_report(dream), admin_html):
        assert all(expected_text in text for expected_text in expected_texts)
        assert ("Gathering evidence" in text) == ("Gathering evidence" in expected_texts)


def test_candidate_statistics_are_shown_beside_thresholds(scenario, dream, render_page_and_report):
    Settings.load()
    Settings.objects.update(promotion_score=0.8, promotion_days=4, promotion_recalls=5, promotion_questions=6)
    messages = [
        scenario.create_message(
            scenario.family, "Tea is best", sent_at=f"2027-01-0{day} 12:00", author=author
        )
        for day, author in [
            (1, scenario.owner),
            (1, scenario.owner),
            (2, scenario.owner),
            (3, scenario.partner),
        ]
    ]
    create_scored_candidate(dream, *messages)
    line = DiaryEntry.objects.create(day="2027-01-01").lines.create(
        text="Tea.", audience=Audience.get_everyone()
    )
    line.messages.add(messages[0])
    now = timezone.now()
    RecallHit.objects.create(message=messages[0], query_hash="first", created_at=now)
    RecallHit.objects.create(line=line, query_hash="first", created_at=now)
    RecallHit.objects.create(line=line, query_hash="first", created_at=now - dt.timedelta(1))
    RecallHit.objects.create(message=messages[2], query_hash="first", created_at=now - dt.timedelta(2))
    RecallHit.objects.create(message=scenario.create_message(scenario.dm, "Unrelated"), query_hash="second")
    for text in render_page_and_report(dream):
        for expected in ("0.62 (threshold 0.8)", "2 (threshold 4)", "3 (threshold 5)", "1 (threshold 6)"):
            assert expected in text


def test_dropped_finding_is_listed_with_its_source_but_not_in_review(
    owner_client, scenario, render_page_and_report
):
    dream = Dream.objects.create(input_count=1, rejected_count=3)
    create_unquoted_finding(dream, "Has a dog", scenario.create_message(scenario.dm, "I walked past a dog"))
    html, report = render_page_and_report(dream)
    for text in (html, report):
        assert "Has a dog" in text
        assert "Its quotes are not in the sources that it names." in text
        assert "named no real source: 2." in text
        assert "(threshold" not in text
    assert "I walked past a dog" in html
    assert "Has a dog" not in owner_client.get_html("/review/")


def test_dream_page_paginates_candidates(owner_client, dream):
    for index in range(CANDIDATES_PER_PAGE + 1):
        propose_candidate(f"Finding {index}.", dream=dream)
    assert "?page=2" in owner_client.get_html("/dreams/")
    assert f"Finding {CANDIDATES_PER_PAGE}." in owner_client.get_html("/dreams/", page=2)


def test_only_existing_memory_is_listed_as_confirmed_again(scenario, dream, render_page_and_report):
    messages = [scenario.create_message(scenario.dm, text) for text in ("I like tea", "Tea, always")]
    evidence = [build_evidence(message, message.text) for message in messages]
    create_memory("Drinks tea daily", actor="dream", evidence=evidence, dream=dream)
    assert not any("Confirmed again" in text for text in render_page_and_report(dream))
    add_memory_evidence(create_memory("Likes tea"), evidence, dream)
    for text in render_page_and_report(dream):
        assert text.count("Confirmed again") == text.count("Likes tea") == 1


def test_reconciliation_results_show_replacement_or_review_reason(dream, render_page_and_report):
    current_memory = create_memory("3 nights")
    supersede_memory(create_memory("2 nights"), current_memory, dream)
    supersede_candidate(propose_candidate("1 night"), current_memory, dream)
    flag_for_review(create_memory("No trips"), "It seems to conflict.", dream)
    html, report = render_page_and_report(dream)
    assert "- 2 nights → 3 nights\n" in report
    assert "- 1 night → 3 nights\n" in report
    assert "- No trips\n  It seems to conflict.\n" in report
    assert html.count("3 nights") == 2
    assert "It seems to conflict." in html


def test_supersession_without_dream_is_listed_only_by_next_dream(render_page_and_report):
    previous_dream = Dream.objects.create()
    supersede_memory(create_memory("2 nights"), create_memory("3 nights"))
    dreams = [previous_dream, Dream.objects.create(), Dream.objects.create()]
    for dream, is_listed in zip(dreams, [False, True, False], strict=True):
        html, report = render_page_and_report(dream)
        assert ("2 nights" in html) == ("2 nights → 3 nights" in report) == is_listed
        assert "Undo this night" not in html


def test_keep_both_undoes_supersession(owner_client, dream):
    old_memory = create_memory("2 nights")
    supersede_memory(old_memory, create_memory("3 nights"), dream)
    url = f"/memories/changes/{old_memory.history.last().pk}/undo/"
    assert url in owner_client.get_html("/dreams/")
    owner_client.post_htmx(url)
    assert Memory.objects.in_force().count() == 2
    assert "Keep both" not in owner_client.get_html("/dreams/")


def test_dream_query_count_does_not_grow_with_row_count(
    owner_client, scenario, dream, render_page_and_report
):
    query_counts = []
    for index in range(3):
        message = scenario.create_message(scenario.family, f"Claim {index}", author=scenario.partner)
        create_scored_candidate(dream, message)
        create_unquoted_finding(dream, f"Dropped {index}", message)
        memory = create_memory(f"Current {index}")
        add_memory_evidence(memory, [build_evidence(message, message.text)], dream)
        supersede_memory(create_memory(f"Old {index}"), memory, dream)
        supersede_candidate(propose_candidate(f"Proposed {index}"), memory, dream)
        with CaptureQueriesContext(connection) as queries:
            render_page_and_report(dream)
            owner_client.get_html("/admin/memory/dreamingcandidate/")
        query_counts.append(len(queries))
    # The first requests fill caches.
    assert query_counts[1] == query_counts[2]
