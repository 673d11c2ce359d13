"""The filters of the search page."""

import datetime as dt

from django import forms
from django.utils.translation import gettext_lazy as _

from memory.forms import convert_to_validation_error
from memory.models import Chunk, Conversation, Person
from memory.services.memory_validation import check_date_range


class SearchForm(forms.Form):
    source = forms.ChoiceField(
        label=_("Source"),
        choices=[("", _("Everything")), *((source.name.lower(), source.label) for source in Chunk.Source)],
        required=False,
    )
    since = forms.DateField(label=_("From"), widget=forms.DateInput({"type": "date"}), required=False)
    until = forms.DateField(label=_("To"), widget=forms.DateInput({"type": "date"}), required=False)
    channel = forms.ModelChoiceField(Conversation.objects.all(), label=_("Channel"), required=False)
    person = forms.ModelChoiceField(Person.objects.all(), label=_("Person"), required=False)
    view_as = forms.ModelChoiceField(Conversation.objects.all(), label=_("View as"), required=False)

    def clean_until(self) -> dt.date | None:
        until: dt.date | None = self.cleaned_data["until"]
        with convert_to_validation_error():
            check_date_range(self.cleaned_data.get("since"), until)
        return until
