import json
from urllib.parse import parse_qs, urlsplit

import discord as discord_py
import pytest

from agent.discord.permissions import PERMISSIONS
from agent.prompts import render_prompt
from memory.models import Settings
from opoo.config import get_config_path, load_config
from tests.fakes import claude as fake_claude
from tests.fakes.discord import FakeDiscord, redirect_client


def submit_section(owner_client, section, **fields):
    return owner_client.post("/setup/", {"section": section, **fields}, follow=True).text


@pytest.fixture
def without_api_key(claude, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")


@pytest.fixture
def discord():
    with FakeDiscord() as fake:
        redirect_client(fake.url)
        yield fake


def test_setup_applies_language_and_time_zone_to_next_request(owner_client, scenario, monkeypatch):
    monkeypatch.delenv("OPOO_LANGUAGE")
    monkeypatch.delenv("OPOO_TIME_ZONE")
    scenario.create_message(scenario.dm, "Hello", sent_at="2027-01-01 21:00")
    assert "保存しました" in submit_section(
        owner_client, "basics", name="Mimi", language="ja", time_zone="Europe/London"
    )
    html = owner_client.get_html(f"/conversations/{scenario.dm.pk}/")
    assert "<time>12:00</time>" in html
    assert "Mimi" in html


def test_setup_rejects_unknown_time_zone(owner_client, monkeypatch):
    monkeypatch.delenv("OPOO_TIME_ZONE")
    assert "Choose a zone" in submit_section(owner_client, "basics", name="Mimi", time_zone="Mars/Olympus")
    assert Settings.load().name == "opoo"


def test_setup_disables_field_set_by_environment_variable(owner_client):
    assert "Set by OPOO_LANGUAGE" in submit_section(owner_client, "basics", name="Mimi", language="ja")
    assert json.loads(get_config_path().read_text())["language"] != "ja"


def test_setup_saves_valid_api_key_privately_and_never_renders_it(owner_client, without_api_key):
    html = submit_section(
        owner_client, "claude", anthropic_api_key=f" {fake_claude.API_KEY} ", monthly_cap="20"
    )
    assert load_config().anthropic_api_key == fake_claude.API_KEY
    assert get_config_path().stat().st_mode & 0o077 == 0
    assert fake_claude.API_KEY not in html
    assert "cap of $20.00" in html

    submit_section(owner_client, "claude", anthropic_api_key="", monthly_cap="30")
    assert load_config().anthropic_api_key == fake_claude.API_KEY


@pytest.mark.parametrize(
    ("key", "expected_error"), [("wrong-key", "refused the API key"), ("鍵 です", "no spaces")]
)
def test_setup_neither_saves_nor_renders_invalid_api_key(owner_client, without_api_key, key, expected_error):
    html = submit_section(owner_client, "claude", anthropic_api_key=key, monthly_cap="50")
    assert expected_error in html
    assert key not in html
    assert not load_config().anthropic_api_key


def test_invitation_requests_required_permissions_when_token_is_valid(owner_client, discord):
    assert discord.token not in submit_section(owner_client, "discord", discord_token=discord.token)
    query = parse_qs(urlsplit(owner_client.get("/setup/invite/").url).query)
    granted = {name for name, is_set in discord_py.Permissions(int(query["permissions"][0])) if is_set}
    assert query["client_id"] == [str(discord.bot.id)]
    assert len(granted) == len(PERMISSIONS)
    assert "administrator" not in granted


def test_setup_rejects_token_that_is_invalid_or_lacks_intents(owner_client, discord):
    assert "refused the bot" in submit_section(owner_client, "discord", discord_token="wrong")
    discord.privileged_intents = 0
    assert (
        "Message Content Intent."
        in submit_section(owner_client, "discord", discord_token=discord.token).split("errorlist")[1]
    )
    assert not load_config().discord_token


def test_setup_stores_persona_and_rules_only_when_they_differ_from_default(owner_client):
    submit_section(
        owner_client, "character", persona="Dry wit.", rules=render_prompt("rules").replace("\n", "\r\n")
    )
    assert (Settings.load().persona, Settings.load().rules) == ("Dry wit.", "")


def test_setup_disables_password_autofill_for_secret_fields(owner_client):
    html = owner_client.get_html("/setup/")
    assert html.count('type="password"') == html.count('autocomplete="new-password"') == 2
