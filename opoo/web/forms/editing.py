"""Forms that validate inline edits. The templates write out their fields by hand."""

from django import forms
from django.utils.translation import gettext_lazy as _

from memory.forms import MultilineTextField
from memory.models import Audience, Conversation, MemoryKind

AUDIENCE_GETTERS = {Audience.OWNER: Audience.get_owner_only, Audience.EVERYONE: Audience.get_everyone}


class StatementForm(forms.Form):
    """The editable fields of a memory or a candidate."""

    text = MultilineTextField(label=_("Text"))
    kind = forms.ChoiceField(label=_("Kind"), choices=MemoryKind)
    applies_until = forms.DateField(label=_("Applies until"), required=False)


class PromotionForm(StatementForm):
    """The owner's edits to a candidate that is being promoted."""

    is_mute = forms.BooleanField(required=False)


class DiaryLineForm(forms.Form):
    """`audience` cleans to an `Audience`, or to None to keep the current one."""

    text = MultilineTextField(label=_("Text"))
    audience = forms.ChoiceField(choices=[(key, key) for key in AUDIENCE_GETTERS], required=False)
    confirmed = forms.BooleanField(required=False)

    def clean_audience(self) -> Audience | None:
        key = self.cleaned_data["audience"]
        return AUDIENCE_GETTERS[key]() if key else None


class ConversationSettingsForm(forms.ModelForm[Conversation]):
    class Meta:
        model = Conversation
        fields = ["reply_mode", "off_record"]
