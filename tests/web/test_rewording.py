"""Text that is reworded in a form is private until the owner shares it, and risky changes need a confirmation."""

import re

import pytest
from django.contrib.messages import get_messages
from django.urls import reverse
from django.utils import timezone
from playwright.sync_api import expect

from memory.models import Audience, Memory, Person
from memory.queries.audience import derive_audience, get_conversation_scope
from memory.services.candidates import propose_candidate
from memory.services.diary import create_diary_line
from memory.services.memories import create_memory, flag_for_review

OLD_TEXT = "Skips Friday dinners."
NEW_TEXT = "Skips Friday dinners to see the lawyer."
ITEM_FACTORIES = {
    "memory": lambda audience: create_memory(OLD_TEXT, audience=audience),
    "dreamingcandidate": lambda audience: propose_candidate(OLD_TEXT, audience=audience),
    "diaryline": lambda audience: create_diary_line(timezone.localdate(), OLD_TEXT, audience=audience),
}
FORMS = [
    ("memory", "review-memory", ["revise"]),
    ("dreamingcandidate", "promote-candidate", []),
    ("diaryline", "edit-line", []),
    ("diaryline", "promote-line", []),
    *((model_name, f"admin:memory_{model_name}_change", []) for model_name in ITEM_FACTORIES),
]


def get_visible_texts(conversation):
    scope = get_conversation_scope(conversation)
    querysets = [scope.get_memories(), scope.get_diary_lines(), scope.get_candidates()]
    return {item.text for queryset in querysets for item in queryset}


def post_admin_form(client, url, **changes):
    """Submit the admin form at `url` with its initial values and `changes`."""
    context = client.get(url).context
    forms = [
        context["adminform"].form,
        *(inline.formset.management_form for inline in context["inline_admin_formsets"]),
        *(form for inline in context["inline_admin_formsets"] for form in inline.formset),
    ]
    data = {field.html_name: field.value() for form in forms for field in form if field.value() is not None}
    return client.post(url, data | changes)


def submit_text(client, url_name, args, text):
    """Submit `text`, and return the URLs of the share buttons in the resulting messages."""
    url = reverse(url_name, args=args)
    if url_name.startswith("admin:"):
        response = post_admin_form(client, url, text=text)
    else:
        response = client.post_htmx(url, text=text, kind="fact")
    assert response.status_code == 302
    return re.findall(
        r'#family\. <button [^>]*formaction="(.+?)"', " ".join(map(str, get_messages(response.wsgi_request)))
    )


@pytest.mark.parametrize(("model_name", "url_name", "extra_args"), FORMS)
def test_new_wording_is_private_until_shared(owner_client, scenario, model_name, url_name, extra_args):
    item = ITEM_FACTORIES[model_name](derive_audience([], scenario.family))
    [share_url] = submit_text(owner_client, url_name, [item.pk, *extra_args], NEW_TEXT)
    assert NEW_TEXT not in get_visible_texts(scenario.family)

    owner_client.post(share_url)
    assert NEW_TEXT in get_visible_texts(scenario.family)
    assert not get_visible_texts(scenario.lobby)


@pytest.mark.parametrize(("model_name", "url_name", "extra_args"), FORMS)
def test_unchanged_wording_keeps_its_audience(owner_client, scenario, model_name, url_name, extra_args):
    item = ITEM_FACTORIES[model_name](derive_audience([], scenario.family))

    assert submit_text(owner_client, url_name, [item.pk, *extra_args], OLD_TEXT) == []
    assert get_visible_texts(scenario.family) == {OLD_TEXT}
    assert not Memory.objects.filter(audience__key=Audience.OWNER).exists()


def test_audience_chosen_with_the_new_wording_is_stored(owner_client, scenario):
    memory = create_memory(OLD_TEXT, audience=derive_audience([], scenario.family))
    url = reverse("admin:memory_memory_change", args=[memory.pk])
    post_admin_form(owner_client, url, text=NEW_TEXT, audience=Audience.EVERYONE)

    assert get_visible_texts(scenario.lobby) == {NEW_TEXT}


@pytest.mark.parametrize("interface", ["review", "admin"])
def test_button_in_the_message_shares_the_new_wording(page, scenario, interface):
    memory = flag_for_review(create_memory(OLD_TEXT, audience=derive_audience([], scenario.family)), "Check")
    page.set_viewport_size({"width": 390, "height": 800})
    if interface == "review":
        page.goto(reverse("review"))
        page.locator("summary", has_text="Edit").click()
    else:
        page.goto(reverse("admin:memory_memory_change", args=[memory.pk]))
    expect(page.get_by_text("A new wording is private until you share it")).to_be_visible()
    page.locator("textarea[name=text]").fill(NEW_TEXT)
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("button", name="Share as before").click()

    expect(page.get_by_text("Audience: #family.", exact=True)).to_be_visible()
    assert NEW_TEXT in get_visible_texts(scenario.family)


@pytest.mark.parametrize("role", Person.TRUSTED_ROLES)
def test_trusted_role_requires_confirmation(owner_client, scenario, role):
    url = reverse("admin:memory_person_change", args=[scenario.stranger.pk])
    assert "can be told everything" in owner_client.post(url, {"role": role}).text
    assert Person.objects.get(pk=scenario.stranger.pk).role == Person.Role.GUEST

    owner_client.post(url, {"role": role, "confirmed": "on"})
    assert Person.objects.get(pk=scenario.stranger.pk).role == role


@pytest.mark.parametrize(("role", "expected_role"), [("owner", "guest"), ("allowed", "allowed")])
def test_list_saves_only_an_untrusted_role(owner_client, scenario, role, expected_role):
    data = {"form-TOTAL_FORMS": 1, "form-INITIAL_FORMS": 1, "form-0-id": scenario.stranger.pk, "_save": "1"}
    response = owner_client.post(reverse("admin:memory_person_changelist"), data | {"form-0-role": role})

    assert Person.objects.get(pk=scenario.stranger.pk).role == expected_role
    assert ("can be told everything" in response.text) == (role != expected_role)


@pytest.mark.parametrize("is_new", [True, False])
def test_sharing_a_memory_while_tagging_it_as_sensitive_requires_confirmation(owner_client, scenario, is_new):
    url = reverse("admin:memory_memory_add")
    if not is_new:
        url = reverse("admin:memory_memory_change", args=[create_memory(OLD_TEXT).pk])
    values = {"text": OLD_TEXT, "audience": Audience.EVERYONE, "sensitivity": "health"}
    assert "Really let it reach" in post_admin_form(owner_client, url, **values).text
    assert not get_visible_texts(scenario.lobby)

    post_admin_form(owner_client, url, confirmed="on", **values)
    assert get_visible_texts(scenario.lobby) == {OLD_TEXT}
