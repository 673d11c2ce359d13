"""Shows the result of a deletion in the web app and the admin."""

from pathlib import Path

from django.contrib import messages
from django.http import HttpRequest
from django.template.loader import render_to_string

from memory.forgetting.execute import format_deletion_result
from memory.storage.backups import includes_backup


def add_deletion_message(request: HttpRequest, remaining_paths: list[Path]) -> None:
    """Add the result of `execute_plan` to `request`, with a button that scrubs the backups among its paths."""
    context = {
        "text": format_deletion_result(remaining_paths),
        "has_backup": includes_backup(remaining_paths),
    }
    level = messages.WARNING if remaining_paths else messages.SUCCESS
    messages.add_message(request, level, render_to_string("web/_deletion_result.html", context))
