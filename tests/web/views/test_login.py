from opoo.web.forms.auth import MAX_ATTEMPTS_PER_ADDRESS, MAX_TOTAL_ATTEMPTS
from tests.web.helpers import PASSWORD


def test_login_rejects_valid_password_after_too_many_attempts_from_address(owner_client, client):
    for _ in range(MAX_ATTEMPTS_PER_ADDRESS):
        client.post("/login/", {"username": "owner", "password": "wrong"})
    valid_credentials = {"username": "owner", "password": PASSWORD}
    assert "Too many attempts" in client.post("/login/", valid_credentials).text
    assert client.post("/admin/login/", valid_credentials).url == "/login/"
    assert client.get("/").status_code == 302
    assert client.post("/login/", valid_credentials, REMOTE_ADDR="192.0.2.1").url == "/"


def test_login_is_throttled_after_too_many_attempts_in_total(owner_client, client):
    for number in range(MAX_TOTAL_ATTEMPTS + 1):
        response = client.post(
            "/login/", {"username": "owner", "password": "x"}, REMOTE_ADDR=f"192.0.2.{number}"
        )
    assert "Too many attempts" in response.text
    assert owner_client.get("/").status_code == 200


def test_logout_redirects_to_login_without_next_when_anonymous(client):
    assert client.post("/logout/").url == "/login/"
