from django.contrib.auth.models import User
from django.test import Client

from opoo.web.views import registration
from tests.web.helpers import PASSWORD

REGISTRATION_DATA = {"username": "me", "password1": PASSWORD, "password2": PASSWORD}


def test_registration_link_creates_only_one_user(client):
    path = registration.get_registration_path()
    assert client.post("/welcome/guess/", REGISTRATION_DATA).status_code == 404
    assert client.post(path, REGISTRATION_DATA).url == "/setup/"
    assert client.get("/setup/").status_code == 200

    Client().post(path, REGISTRATION_DATA | {"username": "second"})
    assert [user.username for user in User.objects.all()] == ["me"]
    assert registration.get_registration_path() is None


def test_registration_rejects_weak_password(client):
    response = client.post(
        registration.get_registration_path(), REGISTRATION_DATA | {"password1": "abc", "password2": "abc"}
    )
    assert "too short" in response.text
    assert not User.objects.exists()
