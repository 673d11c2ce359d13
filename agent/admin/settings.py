"""The admin page of the settings singleton."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _

from agent.forms import PersonaForm
from memory.admin.base import BaseAdmin
from memory.models import Settings


@admin.register(Settings)
class SettingsAdmin(BaseAdmin[Settings]):
    form = PersonaForm
    fieldsets = [
        (None, {"fields": ["name", "persona", "rules"]}),
        (
            "Claude",
            {"fields": ["chat_model", "background_model", "verification_model", "monthly_cap", "web_tools"]},
        ),
        (_("Memory"), {"fields": ["recall_budget", "memory_budget", "export_directory"]}),
        (
            _("Dreaming"),
            {"fields": ["promotion_score", "promotion_days", "promotion_recalls", "promotion_questions"]},
        ),
    ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:memory_settings_change", Settings.load().pk)
