"""The set-up page."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _

from agent.discord.credentials import fetch_invitation_url
from agent.llm import cost
from memory.models import Settings
from opoo.config import load_config
from opoo.web.forms.setup import (
    BasicSetupForm,
    ClaudeSetupForm,
    DiscordSetupForm,
    PersonaSetupForm,
    SetupForm,
    get_time_zone_names,
)
from opoo.web.middleware import activate_configured_locale

FORM_CLASS_BY_SECTION: dict[str, type[SetupForm]] = {
    "basics": BasicSetupForm,
    "claude": ClaudeSetupForm,
    "discord": DiscordSetupForm,
    "character": PersonaSetupForm,
}


def show_setup(request: HttpRequest) -> HttpResponse:
    """Show every form. On POST, validate and save only the one that the `section` field names."""
    instance = Settings.load()
    submitted_section = request.POST.get("section", "")
    forms = {
        section: form_class(request.POST if section == submitted_section else None, instance)
        for section, form_class in FORM_CLASS_BY_SECTION.items()
    }
    if submitted_section in forms and forms[submitted_section].is_valid():
        forms[submitted_section].save()
        # The form may have changed the language.
        with activate_configured_locale():
            messages.success(request, _("Saved."))
        return redirect("setup")
    config = load_config()
    context = {
        "forms": forms,
        "time_zones": get_time_zone_names(),
        "monthly_cost": cost.get_monthly_cost(),
        "has_api_key": bool(config.anthropic_api_key),
        "has_discord_token": bool(config.discord_token),
    }
    return render(request, "web/setup.html", context)


def redirect_to_invitation(request: HttpRequest) -> HttpResponse:
    if not (token := load_config().discord_token):
        return redirect("setup")
    return redirect(fetch_invitation_url(token))
