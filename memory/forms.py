"""Forms and fields that the admin and the web app share."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import BLANK_CHOICE_DASH
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from memory.models import Audience, Conversation, MemoryKind, Person
from memory.queries.audience import has_lost_readers
from memory.services.candidates import get_promotion_end_date
from memory.services.diary import validate_line_text
from memory.services.memory_validation import (
    ConfirmationRequiredError,
    check_audience_change,
    check_date_range,
    check_end_date,
    check_mute_kind,
    clean_subject,
    validate_memory_text,
)
from memory.services.rewording import RewordableItem, format_rewording_notice
from memory.utils.errors import ApplicationError


class DatePickerWidget(forms.DateInput):
    input_type = "date"

    def __init__(self, attrs: dict[str, Any] | None = None) -> None:
        super().__init__(attrs, format="%Y-%m-%d")


class MultilineTextField(forms.CharField):
    """Converts the CRLF line breaks that browsers submit to LF, so that they do not count as a change."""

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class AudienceField(forms.TypedChoiceField):
    """Offers the owner, everyone, `current_audience`, and the readers of each conversation.

    The choices are `Audience.key` values. The row is created only when its key is chosen.
    """

    def __init__(self, current_audience: Audience | None, **kwargs: Any) -> None:
        labels = {} if kwargs.get("required", True) else dict(BLANK_CHOICE_DASH)
        labels |= {key: str(Audience(key=key)) for key in (Audience.OWNER, Audience.EVERYONE)}
        if current_audience:
            label = (
                _("%(audience)s (not “also recalled for”)")
                if current_audience.direct_only_ids
                else "%(audience)s"
            )
            labels[current_audience.key] = label % {"audience": current_audience}
        conversations = Conversation.objects.filter(reader_ids__isnull=False).order_by("name")
        labels |= {str(conversation.pk): str(conversation) for conversation in conversations}
        super().__init__(
            choices=list(labels.items()), coerce=self._get_or_create_audience, empty_value=None, **kwargs
        )

    @staticmethod
    def _get_or_create_audience(key: str) -> Audience:
        if key.isdecimal():
            return Audience.get_or_create_for_sources([int(key)])
        return Audience.objects.get_or_create(key=key)[0]


class AudienceForm(forms.ModelForm[Any]):
    """Requires the `confirmed` checkbox to widen the audience of a sensitive item.

    If the text changes and the audience does not, the item becomes owner-only and `previous_audience` is set.
    """

    audience_field_name = "audience"
    previous_audience: Audience | None = None
    confirmed = forms.BooleanField(label=_("Yes, widen it"), required=False, widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        field = self.fields.get(self.audience_field_name)
        if field is None:
            del self.fields["confirmed"]
            return
        audience = getattr(self.instance, self.audience_field_name, None)
        self.fields[self.audience_field_name] = AudienceField(
            audience, label=field.label, help_text=field.help_text, required=field.required
        )
        default_key = Audience.OWNER if field.required else ""
        self.initial[self.audience_field_name] = audience.key if audience else default_key
        if "text" in self.fields and audience and audience.key != Audience.OWNER:
            self.fields[self.audience_field_name].help_text = _(
                "A new wording is private until you share it, which takes one click after saving."
            )

    def clean(self) -> None:
        audience = self.cleaned_data.get(self.audience_field_name)
        if not audience:
            return
        if self.instance.pk and "text" in self.changed_data and "audience" not in self.changed_data:
            self.previous_audience = audience
            self.cleaned_data["audience"] = Audience.get_owner_only()
            self.changed_data.append("audience")
        elif not self.cleaned_data.get("confirmed"):
            item = copy.copy(self.instance)
            # The same submission can set the tag, or clear it.
            if sensitivity := self.cleaned_data.get("sensitivity"):
                item.sensitivity = sensitivity
            try:
                check_audience_change(item, audience)
            except ConfirmationRequiredError as error:
                self.fields["confirmed"].widget = forms.CheckboxInput()
                self.add_error("confirmed", str(error))


class StatementForm(AudienceForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in self.fields.keys() & {"applies_until", "review_on"}:
            self.fields[name].widget.attrs["data-presets"] = ""

    def clean_text(self) -> str:
        with convert_to_validation_error():
            return validate_memory_text(self.cleaned_data["text"])

    def clean_subject(self) -> str:
        return clean_subject(self.cleaned_data["subject"])

    @contextmanager
    def report_errors_on(self, field_name: str) -> Iterator[None]:
        """Add an ApplicationError that the block raises to the errors of `field_name`."""
        try:
            yield
        except ApplicationError as error:
            self.add_error(field_name, str(error))


class MemoryForm(StatementForm):
    """Rejects the values that `memory.services.memories` would override. The list has only `applies_until`."""

    CHECKED_FIELDS = ("kind", "is_mute", "applies_from", "applies_until", "review_on")

    def clean(self) -> None:
        super().clean()
        if self.errors:
            return
        values = {
            name: self.cleaned_data.get(name, getattr(self.instance, name)) for name in self.CHECKED_FIELDS
        }
        # Unchanged dates are not checked: a memory that was expired on its first day ends before it starts.
        if {"applies_from", "applies_until"} & set(self.changed_data):
            with self.report_errors_on("applies_until"):
                check_date_range(values["applies_from"], values["applies_until"])
        if values["is_mute"] and "kind" in self.fields:
            with self.report_errors_on("kind"):
                check_mute_kind(values["kind"])
        is_open_ended_decision = values["kind"] == MemoryKind.DECISION and not values["applies_until"]
        if is_open_ended_decision and "review_on" in self.changed_data and not values["review_on"]:
            self.add_error("review_on", _("A standing decision with no end date needs a review date."))


class CandidateForm(StatementForm):
    """Shows the end date that promotion would store."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "applies_until" in self.fields:
            self.initial["applies_until"] = get_promotion_end_date(self.instance)

    def clean(self) -> None:
        super().clean()
        if "applies_until" in self.changed_data and "applies_until" in self.cleaned_data:
            with self.report_errors_on("applies_until"):
                check_end_date(self.instance.applies_from, self.cleaned_data["applies_until"])
        is_mute = self.cleaned_data.get("is_mute")
        if is_mute and {"kind", "is_mute"} & set(self.changed_data) and "kind" in self.cleaned_data:
            with self.report_errors_on("kind"):
                check_mute_kind(self.cleaned_data["kind"])


class PersonForm(forms.ModelForm[Person]):
    """Requires the `confirmed` checkbox for a role that grants more trust.

    `role` is disabled for the built-in rows. As an owner, the assistant could supply its own evidence.
    """

    confirmed = forms.BooleanField(label=_("Yes, change the role"), required=False, widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["role"].disabled = self.instance.key in (Person.OWNER_KEY, Person.ASSISTANT_KEY)

    def clean(self) -> None:
        role = self.cleaned_data.get("role")
        if (
            role not in Person.TRUSTED_ROLES
            or role == self.instance.role
            or self.cleaned_data.get("confirmed")
        ):
            return
        if role == Person.Role.OWNER:
            question = _(
                "As an owner, %(name)s can be told everything that you have said anywhere, and their words "
                "become memories as if they were yours. Really change the role?"
            )
        elif self.instance.role not in Person.TRUSTED_ROLES:
            question = _(
                "With this role, %(name)s can be told everything that you have said anywhere. Really change the role?"
            )
        else:
            return
        question_text = question % {"name": self.instance}
        # Only the forms of the list have a prefix. The list cannot show the checkbox.
        if self.prefix:
            url = reverse("admin:memory_person_change", args=[self.instance.pk])
            link_text = _("Change it on this person's page.")
            self.add_error("role", format_html('{} <a href="{}">{}</a>', question_text, url, link_text))
        else:
            self.fields["confirmed"].widget = forms.CheckboxInput()
            self.add_error("confirmed", question_text)


class DiaryLineForm(AudienceForm):
    def clean_text(self) -> str:
        with convert_to_validation_error():
            return validate_line_text(self.cleaned_data["text"])


class ConversationForm(AudienceForm):
    audience_field_name = "extended_audience"


def offer_previous_audience(request: HttpRequest, item: RewordableItem, audience: Audience | None) -> None:
    """If rewording `item` hid it from some of `audience`, say so in a message with a button that shares it."""
    if audience and has_lost_readers(audience, item.audience):
        html = format_html(
            '{} <button form="message-form" formaction="{}">{}</button>',
            format_rewording_notice(item, audience),
            reverse("share-rewording", args=[item.ref, audience.pk]),
            _("Share as before"),
        )
        messages.warning(request, html)


@contextmanager
def convert_to_validation_error() -> Iterator[None]:
    """Re-raise an ApplicationError as a ValidationError, so that the form displays it."""
    try:
        yield
    except ApplicationError as error:
        raise forms.ValidationError(str(error)) from error
