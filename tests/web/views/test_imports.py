import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.web.helpers import make_notes_zip


def test_import_stores_notes_only_without_dry_run(owner_client):
    assert 'id="report"' in owner_client.post_htmx("/import/", archive=make_notes_zip(), dry_run="1").text
    assert "Nothing found" in owner_client.get_html("/search/", q="tulips")
    owner_client.post_htmx("/import/", archive=make_notes_zip())
    assert "<mark>tulips</mark>" in owner_client.get_html("/search/", q="tulips")


@pytest.mark.parametrize("content", [b"", b"not a zip"])
def test_import_rejects_file_that_is_not_zip(owner_client, content):
    assert (
        owner_client.post_htmx("/import/", archive=SimpleUploadedFile("notes.zip", content)).status_code
        == 422
    )
