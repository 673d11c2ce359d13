"""Removes forgotten text from the backups."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from memory.restore.scrub import scrub_backups


@require_POST
def scrub_all_backups(request: HttpRequest) -> HttpResponse:
    result = scrub_backups()
    level = messages.WARNING if result.failures else messages.SUCCESS
    messages.add_message(request, level, result.format_summary())
    return redirect("dashboard")
