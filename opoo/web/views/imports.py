"""The Import page: imports or previews an uploaded zip."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from memory.imports.archives import MAX_ARCHIVE_BYTES
from memory.imports.pipeline import run_import
from memory.models import ImportRun
from opoo.web.forms.imports import ImportForm
from opoo.web.shortcuts import validate_form

MAX_RECENT_IMPORTS = 5


def import_archive(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {
        "form": ImportForm(),
        "max_archive_bytes": MAX_ARCHIVE_BYTES,
        "recent_imports": ImportRun.objects.order_by("-pk")[:MAX_RECENT_IMPORTS],
    }
    if request.method == "POST":
        cleaned_data = validate_form(ImportForm(request.POST, request.FILES))
        context["report"] = run_import(
            cleaned_data["archive"],
            encoding=cleaned_data["encoding"],
            zip_encoding=cleaned_data["zip_encoding"],
            dry_run=cleaned_data["dry_run"],
        )
    return render(request, "web/import.html", context)
