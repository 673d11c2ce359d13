"""The forms of the set-up page, one per section, so that an invalid key does not block the other sections."""

import zoneinfo
from collections.abc import Callable
from functools import cache

from django import forms
from django.conf import settings
from django.core.validators import RegexValidator
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from agent.discord.credentials import fetch_invitation_url
from agent.forms import PersonaForm
from memory.forms import convert_to_validation_error
from memory.health import ProblemKey, clear_problem
from memory.models import Settings
from opoo.config import ENVIRONMENT_VARIABLES, get_environment_overrides, load_config, save_config

MAX_SECRET_LENGTH = 500


@cache
def get_time_zone_names() -> list[str]:
    return sorted(zoneinfo.available_timezones())


class SecretField(forms.CharField):
    """An API key or token. It is never rendered, and an empty value keeps the saved one."""

    def __init__(self, label: StrOrPromise) -> None:
        validator = RegexValidator(
            r"^[!-~]+\Z", _("A key has no spaces, and only plain letters, digits and signs.")
        )
        # Browsers ignore autocomplete="off" here. They would fill in the owner's password, which validation
        # would then send to Anthropic or Discord.
        widget = forms.PasswordInput({"autocomplete": "new-password"})
        super().__init__(
            label=label, required=False, max_length=MAX_SECRET_LENGTH, validators=[validator], widget=widget
        )


class SetupForm(forms.ModelForm[Settings]):
    """A form for `Settings`. Fields named after a `Config` field are saved in the configuration file."""

    def __init__(self, data: QueryDict | None, instance: Settings) -> None:
        super().__init__(data, instance=instance, label_suffix="")
        config = load_config()
        overrides = get_environment_overrides()
        for name in self.fields.keys() & ENVIRONMENT_VARIABLES:
            field = self.fields[name]
            if not isinstance(field, SecretField):
                field.initial = getattr(config, name)
            elif getattr(config, name):
                field.widget.attrs["placeholder"] = _("Saved. Enter another to replace it.")
            if name in overrides:
                field.disabled = True
                field.help_text = _("Set by %(variable)s.") % {"variable": ENVIRONMENT_VARIABLES[name]}

    def save(self, commit: bool = True) -> Settings:
        save_config(
            **{name: self.cleaned_data[name] for name in self.changed_data if name in ENVIRONMENT_VARIABLES}
        )
        return super().save(commit)

    def validate_secret(self, field_name: str, validate: Callable[[str], object]) -> str:
        """Return the value of `field_name`, after passing it to `validate` unless it is empty."""
        secret: str = self.cleaned_data[field_name]
        if secret:
            with convert_to_validation_error():
                validate(secret)
        return secret


class BasicSetupForm(SetupForm):
    language = forms.ChoiceField(label=_("Language"), choices=settings.LANGUAGES)
    time_zone = forms.CharField(label=_("Time zone"), widget=forms.TextInput({"list": "time-zones"}))

    class Meta:
        model = Settings
        fields = ["name"]
        labels = {"name": _("The assistant's name")}

    def clean_time_zone(self) -> str:
        time_zone: str = self.cleaned_data["time_zone"]
        if time_zone not in get_time_zone_names():
            raise forms.ValidationError(_("Choose a zone from the list, such as Asia/Tokyo."))
        return time_zone


class ClaudeSetupForm(SetupForm):
    anthropic_api_key = SecretField(_("Anthropic API key"))
    field_order = ["anthropic_api_key"]

    class Meta:
        model = Settings
        fields = ["monthly_cap"]
        help_texts = {
            "monthly_cap": _(
                "Near the cap, background work stops first, and then chat. You are told when it does."
            )
        }

    def clean_anthropic_api_key(self) -> str:
        from agent.llm.client import validate_api_key  # noqa: PLC0415

        return self.validate_secret(
            "anthropic_api_key", lambda api_key: validate_api_key(api_key, self.instance.chat_model)
        )

    def save(self, commit: bool = True) -> Settings:
        # The next API call reports these problems again if they persist.
        clear_problem(ProblemKey.CLAUDE)
        clear_problem(ProblemKey.SPENDING_CAP)
        return super().save(commit)


class DiscordSetupForm(SetupForm):
    discord_token = SecretField(_("Bot token"))

    class Meta:
        model = Settings
        fields: list[str] = []

    def clean_discord_token(self) -> str:
        return self.validate_secret("discord_token", fetch_invitation_url)


class PersonaSetupForm(SetupForm, PersonaForm):
    class Meta:
        model = Settings
        fields = ["persona", "rules"]
        help_texts = {"persona": "", "rules": ""}
