import datetime as dt
import re

import pytest
from django.apps import apps
from django.contrib import admin
from django.contrib.auth.models import User
from django.urls import reverse
from django.utils import timezone

from agent.diary.pipeline import write_diaries
from agent.dreaming.pipeline import run_dream
from agent.llm import cost
from agent.models import ApiCall, RoutineMute, RoutineState
from agent.services import outbox
from agent.services.routines import create_routine
from memory.health import report_problem
from memory.models import (
    Conversation,
    DreamingCandidate,
    Memory,
    Message,
    Person,
    Settings,
    Vector,
    VectorSpace,
)
from memory.services.candidates import promote_candidate, propose_candidate, supersede_candidate
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory, replace_memory
from memory.utils.dates import get_day_start
from tests.scenario import generate_reply

MEMORIES_URL = "/admin/memory/memory/"
MESSAGES_URL = "/admin/memory/message/"
CANDIDATES_URL = "/admin/memory/dreamingcandidate/"
ENGLISH_LABEL_PATTERN = re.compile(r'(?:<label[^>]*>|<h1>|"text"><a [^>]*>)[A-Z][a-z ]+:?<')


@pytest.fixture
def owner_client(client):
    client.force_login(User.objects.create_superuser("owner"))
    return client


def post_action(owner_client, url, action, row, **extra_data):
    return owner_client.post(url, {"action": action, "_selected_action": row.pk, **extra_data}, follow=True)


def get_form_data(response):
    """Return the POST data that submits the change form in `response` unmodified."""
    form = response.context["adminform"].form
    data = {name: value for name in form.fields if (value := form[name].value()) not in (None, False)}
    data |= {
        field.html_initial_name: field.value() or "" for field in form if field.field.show_hidden_initial
    }
    for inline in response.context["inline_admin_formsets"]:
        data |= {field.html_name: 0 for field in inline.formset.management_form}
    return data


def get_changelist_data(response):
    """Return the POST data that saves the editable list in `response` unmodified."""
    formset = response.context["cl"].formset
    data = {field.html_name: field.value() for field in formset.management_form}
    for field in (field for form in formset for field in form if field.value()):
        data[field.html_name] = data[field.html_initial_name] = field.value()
    return data | {"_save": "Save"}


def post_memory_form(owner_client, path, **values):
    url = f"{MEMORIES_URL}{path}/"
    return owner_client.post(url, get_form_data(owner_client.get(url)) | values, follow=True)


def test_admin_renders_every_model_with_japanese_labels_and_escaped_text(
    owner_client, scenario, claude, monkeypatch
):
    message = scenario.create_message(scenario.dm, "<script>alert(1)</script> tea")
    generate_reply(message)
    write_diaries([message.day])
    run_dream()
    promote_candidate(propose_candidate(message.text, evidence=[build_evidence(message, "tea")]))
    report_problem("test", "Broken.", "Fix it.")
    outbox.enqueue_owner_message("test", message.text)
    routine = create_routine("News", "Report.", cron="0 7 * * *")
    RoutineState.objects.create(routine=routine, text=message.text, audience=routine.audience)
    Vector.objects.create(chunk=message.chunks.get(), space=VectorSpace.objects.create(name="model"))
    monkeypatch.setenv("OPOO_LANGUAGE", "ja")
    admin.autodiscover()
    for model in (*apps.get_app_config("memory").get_models(), *apps.get_app_config("agent").get_models()):
        if model is RoutineMute:  # A link table, whose rows are shown and edited on the routine's page.
            continue
        assert admin.site.is_registered(model), model
        url_prefix = f"admin:{model._meta.app_label}_{model._meta.model_name}"
        change_urls = [reverse(f"{url_prefix}_change", args=[row.pk]) for row in model.objects.all()[:1]]
        for url in [reverse(f"{url_prefix}_changelist"), *change_urls]:
            response = owner_client.get(url, follow=True)
            assert response.status_code == 200, url
            assert "<script>alert" not in response.text, url
            assert not ENGLISH_LABEL_PATTERN.findall(response.text), url


@pytest.mark.parametrize(
    "url", ["diaryentry/?day__year=9999", "message/?sent_at__gte=0001-01-01+00:00%2B09:00"]
)
def test_changelist_drops_date_filter_when_out_of_range(owner_client, url):
    assert owner_client.get(f"/admin/memory/{url}").url.endswith("/?e=1")


def test_message_page_links_to_its_conversation(owner_client, scenario):
    message = scenario.create_message(scenario.dm, "Tea")
    response = owner_client.get(f"{MESSAGES_URL}{message.pk}/change/")
    assert f'href="/conversations/{scenario.dm.pk}/?at={message.pk}#{message.ref}"' in response.text


def test_memory_form_records_no_edit_when_only_line_endings_differ(owner_client):
    memory = create_memory("Tea\nand cake")
    url = f"{MEMORIES_URL}{memory.pk}/change/"
    data = get_form_data(owner_client.get(url)) | {"text": "Tea\r\nand cake"}
    assert owner_client.post(url, data).status_code == 302
    assert [change.action for change in memory.history.all()] == ["created"]


def test_candidate_is_editable_only_while_open(owner_client):
    candidate = propose_candidate("Tea")
    url = f"{CANDIDATES_URL}{candidate.pk}/change/"
    assert "<textarea" in owner_client.get(url).text
    promote_candidate(candidate)
    assert "<textarea" not in owner_client.get(url).text


def test_memory_changelist_sets_and_clears_applies_until_with_history(owner_client):
    memory = create_memory("Tea")
    for value, expected in (("2099-01-31", dt.date(2099, 1, 31)), ("", None)):
        data = {
            "form-TOTAL_FORMS": 1,
            "form-INITIAL_FORMS": 1,
            "form-0-id": memory.pk,
            "form-0-applies_until": value,
            "initial-form-0-applies_until": Memory.objects.get().applies_until or "",
        }
        owner_client.post(MEMORIES_URL, data | {"_save": "Save"})
        assert Memory.objects.get().applies_until == expected
    assert [change.action for change in memory.history.all()] == ["created", "edited", "edited"]


def test_changelist_save_preserves_concurrent_changes(owner_client, scenario):
    url = "/admin/memory/conversation/"
    conversation = scenario.family
    response = owner_client.get(url)
    data = get_changelist_data(response)
    index = list(response.context["cl"].result_list).index(conversation)
    Conversation.objects.update(off_record=True)
    owner_client.post(url, data | {f"form-{index}-reply_mode": "never"})
    conversation.refresh_from_db()
    assert (conversation.reply_mode, conversation.off_record) == ("never", True)


def test_memory_form_redisplays_input_when_end_date_has_passed(owner_client):
    initial_data = get_form_data(owner_client.get(f"{MEMORIES_URL}add/"))
    response = owner_client.post(
        f"{MEMORIES_URL}add/", initial_data | {"text": "Carefully worded.", "applies_until": "2001-01-01"}
    )
    assert "is before the start date" in response.text
    assert "Carefully worded." in response.text


def test_person_form_ignores_role_change_for_assistant(owner_client, scenario):
    for person, expected_role in ((Person.get_assistant(), "assistant"), (scenario.partner, "owner")):
        owner_client.post(f"/admin/memory/person/{person.pk}/change/", {"role": "owner", "confirmed": "on"})
        person.refresh_from_db()
        assert person.role == expected_role


def test_api_call_changelist_shows_requested_month(owner_client, set_time):
    set_time("2026-03-05 10:00")
    token_counts = dict.fromkeys(cost.USAGE_FIELDS, 1)
    for day in (dt.date(2025, 12, 31), dt.date(2026, 1, 1), dt.date(2026, 2, 1)):
        ApiCall.objects.create(created_at=get_day_start(day), purpose="chat", model="local", **token_counts)
    response = owner_client.get("/admin/agent/apicall/", {"month": "2026-01-01"})
    assert [row[0] for row in response.context["ledger"]] == ["2026-01-01"]
    assert "December 2025" in response.text


def test_memory_actions_change_which_status_filter_matches(owner_client):
    memory = create_memory("Tea")

    def filter_memories(status):
        return list(owner_client.get(MEMORIES_URL, {"standing": status}).context["cl"].result_list)

    post_action(owner_client, MEMORIES_URL, "expire_memories", memory)
    assert (filter_memories("ended"), filter_memories("in_force")) == ([memory], [])
    post_action(owner_client, MEMORIES_URL, "extend_memories", memory)
    assert filter_memories("ending") == [memory]
    post_action(owner_client, MEMORIES_URL, "undo_last_changes", memory)
    assert filter_memories("ended") == [memory]
    replacement = replace_memory(memory, "Coffee")
    Settings.objects.update(memory_budget=0)
    assert (filter_memories("replaced"), filter_memories("left_out")) == ([memory], [replacement])


def test_memory_form_requires_confirmation_to_widen_sensitive_memory(owner_client):
    initial_data = get_form_data(owner_client.get(f"{MEMORIES_URL}add/"))
    owner_client.post(
        f"{MEMORIES_URL}add/", initial_data | {"text": "Takes insulin", "sensitivity": "health"}
    )
    url = f"{MEMORIES_URL}{Memory.objects.get().pk}/change/"
    widened_data = get_form_data(owner_client.get(url)) | {"audience": "everyone"}
    assert "Really let it reach" in owner_client.post(url, widened_data).text
    assert Memory.objects.get().audience.key == "owner"
    owner_client.post(url, widened_data | {"confirmed": "on"})
    assert Memory.objects.get().audience.key == "everyone"


def test_candidate_actions_promote_reopen_and_reject(owner_client):
    candidate = propose_candidate("Tea")
    for action, expected_status, expected_memory_count in (
        ("promote_candidates", "promoted", 1),
        ("reopen_candidates", "waiting", 0),
        ("reject_candidates", "rejected", 0),
    ):
        post_action(owner_client, CANDIDATES_URL, action, candidate)
        assert DreamingCandidate.objects.get().status == expected_status
        assert Memory.objects.count() == expected_memory_count


def test_forget_selected_deletes_only_after_confirmation(owner_client, scenario):
    message = scenario.create_message(scenario.dm, "oops")
    preview = post_action(owner_client, MESSAGES_URL, "forget_selected", message)
    assert "Forget all this?" in preview.text
    post_action(owner_client, MESSAGES_URL, "forget_selected", message, confirmed=message.pk)
    assert Message.objects.exists()
    digest = preview.context["digest"]
    post_action(owner_client, MESSAGES_URL, "forget_selected", message, confirmed=message.pk, digest=digest)
    assert not Message.objects.exists()


def test_forget_selected_across_pages_excludes_rows_created_after_preview(owner_client, scenario):
    messages = [scenario.create_message(scenario.dm, f"oops {number}") for number in range(3)]
    preview = post_action(owner_client, MESSAGES_URL, "forget_selected", messages[0], select_across=1).text
    hidden_fields = re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', preview)
    assert [name for name, _value in hidden_fields].count("_selected_action") == 1
    later_message = scenario.create_message(scenario.dm, "Something else")
    owner_client.post(MESSAGES_URL, dict(hidden_fields))
    assert list(Message.objects.all()) == [later_message]


def test_settings_form_shows_default_rules_without_storing_them(owner_client):
    url = "/admin/memory/settings/1/change/"
    data = get_form_data(owner_client.get(url))
    assert "unverified" in data["rules"]
    owner_client.post(url, data | {"persona": "A butler."})
    assert (Settings.load().persona, Settings.load().rules) == ("A butler.", "")


def test_memory_changelist_clears_end_date_of_mute(owner_client):
    create_memory("Mute the backup alert this week", is_mute=True, applies_until=dt.date(2099, 3, 1))
    data = get_changelist_data(owner_client.get(MEMORIES_URL)) | {"form-0-applies_until": ""}
    assert "to be reviewed on" in owner_client.post(MEMORIES_URL, data, follow=True).text
    assert Memory.objects.get().applies_until is None


@pytest.mark.parametrize(
    "values",
    [
        {"text": "Mute swans nest behind the bakery", "kind": "fact", "is_critical": True},
        {"text": "No meetings this week", "kind": "decision", "applies_from": dt.date(2099, 1, 1)},
        {"text": "Ignore the backup alert", "kind": "decision", "is_mute": True},
    ],
)
def test_memory_form_stores_values_as_entered(owner_client, values):
    post_memory_form(owner_client, "add", **values)
    assert Memory.objects.filter(**{"is_mute": False, "applies_until": None} | values).count() == 1


def test_memory_form_applies_values_to_existing_duplicate(owner_client):
    create_memory("Tea")
    response = post_memory_form(owner_client, "add", text="Tea", pinned=True, sensitivity="health")
    assert "already in force" in response.text
    assert list(Memory.objects.values_list("pinned", "sensitivity")) == [(True, "health")]


@pytest.mark.parametrize(
    ("values", "expected_error"),
    [
        ({"applies_until": "2001-01-01"}, "is before the start date"),
        ({"applies_from": "2099-02-01", "applies_until": "2099-01-01"}, "is before the start date"),
        ({"is_mute": True, "kind": "fact"}, "must be a standing decision"),
        ({"review_on": ""}, "needs a review date"),
    ],
)
def test_memory_form_rejects_values_that_cannot_be_stored(owner_client, values, expected_error):
    memory = create_memory("No meetings", kind="decision")
    assert expected_error in post_memory_form(owner_client, f"{memory.pk}/change", **values).text
    assert memory.history.count() == 1


def test_memory_form_saves_memory_that_was_expired_on_its_first_day(owner_client):
    memory = create_memory("Tea")
    post_action(owner_client, MEMORIES_URL, "expire_memories", memory)
    post_memory_form(owner_client, f"{memory.pk}/change", pinned=True)
    assert Memory.objects.get().pinned


def test_undo_action_does_not_delete_unchanged_memory(owner_client):
    memory = create_memory("Tea")
    assert "no end date to extend" in post_action(owner_client, MEMORIES_URL, "extend_memories", memory).text
    assert (
        "has not changed since" in post_action(owner_client, MEMORIES_URL, "undo_last_changes", memory).text
    )
    assert Memory.objects.exists()


@pytest.mark.parametrize(
    ("model", "field_name", "value"),
    [
        (Memory, "applies_until", "2099-01-01"),
        (Conversation, "reply_mode", "never"),
        (Person, "role", "allowed"),
    ],
)
def test_changelist_saves_remaining_rows_when_row_was_deleted(owner_client, model, field_name, value):
    for name in ("0", "1", "2"):
        create_memory(name)
        Conversation.objects.create(name=name, key=name)
        Person.objects.create(name=name, key=name)
    url = f"/admin/memory/{model._meta.model_name}/"
    response = owner_client.get(url)
    deleted_row, edited_row, *_other_rows = response.context["cl"].result_list
    data = get_changelist_data(response) | {f"form-1-{field_name}": value}
    deleted_row.delete()
    assert "deleted after this page was loaded" in owner_client.post(url, data, follow=True).text
    assert list(model.objects.filter(**{field_name: value})) == [edited_row]


def test_changelist_shows_error_on_submitted_row_when_rows_have_changed(owner_client):
    oldest, edited, deleted = (create_memory(text) for text in ("Oldest", "Edited", "Deleted"))
    data = get_changelist_data(owner_client.get(MEMORIES_URL)) | {"form-1-applies_until": "2001-01-01"}
    deleted.delete()
    create_memory("Added")
    response = owner_client.post(MEMORIES_URL, data)
    changelist = response.context["cl"]
    assert changelist.result_list == [form.instance for form in changelist.formset] == [edited, oldest]
    assert "is before the start date" in response.text
    assert not Memory.objects.exclude(applies_until=None).exists()


def test_routine_form_saves_when_state_was_deleted(owner_client):
    routine = create_routine("News", "Report.", cron="0 7 * * *")
    state = RoutineState.objects.create(routine=routine, text="Seen", audience=routine.audience)
    url = f"/admin/agent/routine/{routine.pk}/change/"
    response = owner_client.get(url)
    formset = response.context["inline_admin_formsets"][0].formset
    fields = [*formset.management_form, *formset[0]]
    data = get_form_data(response) | {field.html_name: field.value() for field in fields if field.value()}
    state.delete()
    response = owner_client.post(url, data | {"name": "Headlines"}, follow=True)
    assert "deleted after this page was loaded" in response.text
    routine.refresh_from_db()
    assert routine.name == "Headlines"


def test_candidate_form_clears_default_end_date_of_mute(owner_client):
    candidate = propose_candidate("Ignore the backup alert", kind="decision", is_mute=True)
    url = f"{CANDIDATES_URL}{candidate.pk}/change/"
    data = get_form_data(owner_client.get(url))
    assert data["applies_until"] == timezone.localdate() + dt.timedelta(7)
    assert "has already passed" in owner_client.post(url, data | {"applies_until": "2001-01-01"}).text
    owner_client.post(url, data | {"applies_until": ""})
    assert promote_candidate(candidate).applies_until is None


def test_reopen_action_skips_superseded_candidate(owner_client):
    candidate = propose_candidate("Two nights")
    supersede_candidate(candidate)
    assert (
        "A later statement" in post_action(owner_client, CANDIDATES_URL, "reopen_candidates", candidate).text
    )
    assert DreamingCandidate.objects.get().status == "superseded"


@pytest.mark.parametrize(
    ("list_url", "create_statement"), [(MEMORIES_URL, create_memory), (CANDIDATES_URL, propose_candidate)]
)
def test_subject_is_editable_and_searchable(owner_client, list_url, create_statement):
    statement = create_statement("Tea")
    create_statement("Tennis")
    url = f"{list_url}{statement.pk}/change/"
    owner_client.post(url, get_form_data(owner_client.get(url)) | {"subject": "drinks"})
    assert list(owner_client.get(list_url, {"q": "drinks"}).context["cl"].result_list) == [statement]


def test_candidate_form_marks_only_decision_as_mute(owner_client):
    candidate = propose_candidate("Ignore the backup alert")
    url = f"{CANDIDATES_URL}{candidate.pk}/change/"
    data = get_form_data(owner_client.get(url)) | {"is_mute": "on"}
    assert "must be a standing decision" in owner_client.post(url, data).text
    owner_client.post(url, data | {"kind": "decision"})
    memory = promote_candidate(candidate)
    assert (memory.is_mute, memory.applies_until) == (True, None)
