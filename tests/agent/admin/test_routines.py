import datetime as dt

import pytest
from django.contrib.auth.models import User
from django.test import Client

from agent.models import MuteKind, Routine, RoutineState
from agent.services.routines import (
    create_routine,
    get_destination,
    mute_routine,
)
from memory.models import Audience, Memory
from memory.services.conversations import set_readers
from tests.fakes.claude import make_tool_call
from tests.scenario import generate_reply

CHANGELIST_URL = "/admin/agent/routine/"
FORM_DATA = {
    "name": "Gift",
    "prompt": "Order ZEBRA42",
    "cron": "0 7 * * *",
    "state-TOTAL_FORMS": 0,
    "state-INITIAL_FORMS": 0,
}


@pytest.fixture(autouse=True)
def set_time_to_monday(set_time):
    set_time("2027-01-04 10:00")


@pytest.fixture
def client():
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("owner"))
    return client


def test_admin_creates_lists_pauses_and_mutes_routines(scenario, client):
    form_data = {
        "name": "Bins",
        "prompt": "Bins",
        "conversation": scenario.family.pk,
        "state-TOTAL_FORMS": 0,
        "state-INITIAL_FORMS": 0,
    }
    assert "five cron fields" in client.post(f"{CHANGELIST_URL}add/", form_data | {"cron": "soon"}).text
    assert client.post(f"{CHANGELIST_URL}add/", form_data | {"cron": "0 7 * * 1"}).status_code == 302
    routine = Routine.objects.get()
    assert get_destination(routine) == scenario.family
    for action in ("pause_selected", "mute_selected"):
        client.post(CHANGELIST_URL, {"action": action, "_selected_action": routine.pk})
    page_text = client.get(f"{CHANGELIST_URL}?paused=1").text
    assert "Paused from 2027-01-04 with no end date (review on 2027-02-03)" in page_text
    assert "Failures muted from 2027-01-04 through 2027-01-11" in page_text
    assert "0 7 * * 1" not in client.get(f"{CHANGELIST_URL}?paused=0").text
    assert "0 7 * * 1" in client.get(f"{CHANGELIST_URL}{routine.pk}/change/").text


@pytest.mark.parametrize(
    ("submitted_text", "expected_text"), [("read up to 1", "read up to 2"), ("start over", "start over")]
)
def test_outdated_admin_form_overwrites_state_only_when_edited(client, submitted_text, expected_text):
    routine = create_routine("Mail", "Read mail", cron="0 7 * * *")
    state = RoutineState.objects.create(routine=routine, text="read up to 2", audience=routine.audience)
    form_data = {"name": "Post", "prompt": "Read mail", "cron": routine.cron}
    form_data |= {"state-TOTAL_FORMS": 1, "state-INITIAL_FORMS": 1, "state-0-id": state.pk}
    form_data |= {"initial-state-0-text": "read up to 1", "state-0-text": submitted_text}
    assert "initial-state-0-text" in client.get(f"{CHANGELIST_URL}{routine.pk}/change/").text
    assert client.post(f"{CHANGELIST_URL}{routine.pk}/change/", form_data).status_code == 302
    assert RoutineState.objects.get().text == expected_text


def save_form(client, routine=None, **fields):
    url = f"{CHANGELIST_URL}{routine.pk}/change/" if routine else f"{CHANGELIST_URL}add/"
    return client.post(url, FORM_DATA | fields)


@pytest.mark.parametrize(
    ("fields", "expected_dates"),
    [
        ({"paused": "on"}, (dt.date(2027, 1, 4), None)),
        ({"paused": "on", "pause_until": "2027-03-01"}, (dt.date(2027, 1, 4), dt.date(2027, 3, 1))),
        ({"pause_from": "2027-01-11"}, (dt.date(2027, 1, 11), None)),
    ],
)
def test_form_stores_pause_as_entered(client, fields, expected_dates):
    save_form(client, **fields)
    [period] = Routine.objects.get().get_current_mute_periods()
    assert (period.first_day, period.last_day) == expected_dates


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"pause_from": "2027-01-03"}, "cannot start before today"),
        ({"pause_from": "2027-01-11", "pause_until": "2027-01-10"}, "before the start date"),
    ],
)
def test_form_rejects_invalid_pause_dates(client, fields, expected_error):
    assert expected_error in save_form(client, **fields).text
    assert not Routine.objects.exists()


@pytest.mark.parametrize(
    ("fields", "expected_period_count"),
    [
        ({"initial-paused": "True", "paused": "on"}, 1),
        ({"initial-paused": "False"}, 1),
        ({"initial-paused": "True"}, 0),
    ],
)
def test_form_changes_pause_only_when_checkbox_is_changed(client, fields, expected_period_count):
    routine = create_routine("Mail", "Read mail", cron="0 7 * * *")
    pause = mute_routine(routine, MuteKind.PAUSE, applies_until=dt.date(2027, 1, 8))
    assert save_form(client, routine, **fields).status_code == 302
    assert [period.memory for period in routine.get_current_mute_periods()] == [pause] * expected_period_count


def test_form_resumes_imported_routine_unless_its_time_has_passed(client):
    routine = create_routine("Mail", "Read mail", cron="0 7 * * *", paused_on_import=True)
    fields = {"initial-paused": "True"}
    assert (
        "already passed"
        in save_form(client, routine, cron="", once_at_0="2027-01-01", once_at_1="09:00", **fields).text
    )
    save_form(client, routine, **fields)
    assert not Routine.objects.get().is_paused


def test_delete_action_expires_pause(client):
    save_form(client, paused="on")
    form_data = {"action": "delete_selected", "_selected_action": Routine.objects.get().pk, "post": "yes"}
    client.post(CHANGELIST_URL, form_data)
    assert Memory.objects.ended().count() == 1


@pytest.mark.parametrize("is_edit", [False, True])
def test_instructions_for_owner_only_channel_stay_owner_only_after_partner_joins(
    scenario, client, claude, is_edit
):
    routine = None
    if is_edit:
        audience = Audience.get_or_create_for_sources([scenario.study.pk])
        routine = create_routine(
            "Mail", "Read mail", cron="0 7 * * *", conversation=scenario.study, audience=audience
        )
    save_form(client, routine, conversation=scenario.study.pk)
    assert get_destination(Routine.objects.get()) == scenario.study
    set_readers(scenario.study, [scenario.owner, scenario.partner])
    save_form(client, Routine.objects.get(), conversation=scenario.study.pk, cron="0 8 * * *")

    claude.enqueue_responses(make_tool_call("list_routines"))
    reply = generate_reply(
        scenario.create_message(scenario.study, "What is scheduled?", author=scenario.partner)
    )
    assert reply.tool_calls[0]["result"] == "There are none."
    assert get_destination(Routine.objects.get()) is None
