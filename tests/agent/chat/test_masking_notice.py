import pytest

from tests.fakes.claude import make_text_response, serialize_request
from tests.scenario import generate_reply

PASSWORD = "ab1" * 3


@pytest.mark.parametrize(
    ("author_name", "text", "expected_notice_count"),
    [
        ("owner", f"password: {PASSWORD} and DB_PASS={PASSWORD}", 1),
        ("owner", "token = tokens[0]", 0),
        ("partner", f"password: {PASSWORD}", 0),
    ],
)
def test_reply_tells_owner_once_that_text_was_masked(
    scenario, claude, author_name, text, expected_notice_count
):
    claude.enqueue_responses(make_text_response("Noted."))
    reply = generate_reply(
        scenario.create_message(scenario.family, text, author=getattr(scenario, author_name))
    )
    assert reply.text.count("[masked] in your message") == expected_notice_count
    request = serialize_request(claude.requests[-1])
    assert "`[masked]` is where" in request
    assert PASSWORD not in request
