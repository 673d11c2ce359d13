import pytest

from memory.services.diary import create_diary_line
from memory.services.memories import create_memory


def search_items(owner_client, **query):
    return {result.item for result in owner_client.get("/search/", query).context["results"]}


@pytest.mark.parametrize(
    ("text", "query", "expected_html"),
    [
        ("We booked two Hotels.", "the hotel", "<mark>Hotels</mark>"),
        ("来月の旅行、宿は2泊で", "旅行の宿の件どうなった?", "<mark>旅行</mark>、<mark>宿</mark>は"),
        ("Tom & Jerry <amp>", "amp", "&amp; Jerry &lt;<mark>amp</mark>&gt;"),
    ],
)
def test_search_highlights_matching_words(owner_client, scenario, text, query, expected_html):
    scenario.create_message(scenario.travel, text)
    assert expected_html in owner_client.get_html("/search/", q=query)


def test_search_applies_each_filter(owner_client, scenario):
    early_message = scenario.create_message(
        scenario.travel, "The hotel has a pool.", sent_at="2026-12-01 10:00"
    )
    late_message = scenario.create_message(
        scenario.family, "That hotel is dear.", author=scenario.partner, sent_at="2026-12-20 10:00"
    )
    line = create_diary_line(early_message.day, "Chose a hotel.")
    assert search_items(owner_client, q="hotel") == {early_message, late_message, line}
    assert search_items(owner_client, q="hotel", source="diary") == {line}
    assert search_items(owner_client, q="hotel", channel=scenario.travel.pk) == {early_message}
    assert search_items(owner_client, q="hotel", person=scenario.partner.pk) == {late_message}
    assert search_items(owner_client, q="hotel", since="2026-12-10") == {late_message}
    assert search_items(owner_client, q="hotel", until="2026-12-10") == {early_message, line}


def test_view_as_lists_withheld_results_with_unauthorized_readers(owner_client, scenario):
    public_message = scenario.create_message(scenario.lobby, "The hotel is by the sea.")
    family_message = scenario.create_message(scenario.family, "The hotel costs a lot.")
    private_memory = create_memory("The hotel is a surprise.")
    query = {"q": "hotel", "view_as": scenario.lobby.pk}
    assert search_items(owner_client, **query) == {public_message}
    unauthorized_readers = {
        result.item: set(result.unauthorized_readers)
        for result in owner_client.get("/search/", query).context["withheld_results"]
    }
    assert unauthorized_readers == {
        family_message: {scenario.stranger},
        private_memory: {scenario.partner, scenario.stranger},
    }


@pytest.mark.parametrize("query", [{"since": "yesterday"}, {"view_as": "999"}, {"source": "dreams"}])
def test_search_shows_error_and_no_results_when_filter_is_invalid(owner_client, scenario, query):
    scenario.create_message(scenario.dm, "The hotel is a surprise.")
    html = owner_client.get_html("/search/", q="hotel", **query)
    assert "note bad" in html
    assert "surprise" not in html


@pytest.mark.parametrize("query", ['"', "*", "a OR (", "\x00", "宿" * 5000, "\\"])
def test_search_accepts_special_characters_and_long_queries(owner_client, scenario, query):
    scenario.create_message(scenario.dm, "宿")
    assert "</html>" in owner_client.get_html("/search/", q=query, since="0001-01-01", until="9999-12-31")


def test_search_rejects_end_date_before_start_date(owner_client):
    html = owner_client.get_html("/search/", q="tea", since="2027-02-01", until="2027-01-01")
    assert "is before the start date" in html
