import pytest


@pytest.mark.parametrize(
    "url",
    [
        "/diary/2027-02-30/",
        "/diary/9999-01-01/",
        "/diary/9999-12-31/",
        "/diary/0001-01-01/",
        f"/conversations/{10**30}/",
    ],
)
def test_url_with_out_of_range_argument_returns_404(owner_client, url):
    assert owner_client.get(url).status_code == 404
