import datetime as dt

from django.utils import timezone

from agent.models import ApiCall


def test_insights_reports_unpriced_calls_separately_from_cost(owner_client):
    token_counts = dict.fromkeys(
        ["input_tokens", "output_tokens", "cache_write_tokens", "cache_read_tokens"], 1
    )
    ApiCall.objects.create(purpose="chat", model="local", cost=None, **token_counts)
    ApiCall.objects.create(
        purpose="diary", model="claude", cost=2, created_at=timezone.now() - dt.timedelta(1), **token_counts
    )
    html = owner_client.get_html("/insights/")
    assert "Diary · $2.00" in html
    assert "1 call has an unknown price" in html
