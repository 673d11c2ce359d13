"""Actions on a memory that other pages offer inline. The admin provides the memory list and editor."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from memory.models import Memory, MemoryChange
from memory.services.memory_history import undo_memory_change
from opoo.web.shortcuts import HtmxHttpRequest, redirect_back


def show_correction_form(request: HttpRequest, pk: int) -> HttpResponse:
    memory = get_object_or_404(Memory, pk=pk).latest_version
    return render(request, "web/_correction_form.html", {"memory": memory})


@require_POST
def undo_change(request: HtmxHttpRequest, pk: int) -> HttpResponse:
    undo_memory_change(get_object_or_404(MemoryChange, pk=pk))
    messages.success(request, _("Undone."))
    return redirect_back(request)
