"""The review page. The session holds an undo stack with the ids that the latest actions affected."""

import time
from collections.abc import Callable

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from memory.forms import offer_previous_audience
from memory.models import DreamingCandidate, Memory, MemoryChange
from memory.queries.review import get_due_memories, get_stale_lines, get_waiting_candidates
from memory.services.candidates import (
    get_promotion_end_date,
    promote_candidate,
    reject_candidate,
    reopen_candidate,
)
from memory.services.memories import confirm_memory, correct_memory, expire_memory, extend_memory
from memory.services.memory_history import get_last_change, undo_memory_change
from memory.services.rewording import promote_with_rewording
from memory.utils.errors import ApplicationError
from opoo.web.forms.editing import PromotionForm, StatementForm
from opoo.web.queries import get_earlier_quotes, prefetch_quotes
from opoo.web.shortcuts import HtmxHttpRequest, redirect_back, validate_form

MAX_ITEMS_PER_SECTION = 10
MAX_UNDO_ENTRIES = 20
MAX_UNDO_AGE_SECONDS = 3600
UNDO_SESSION_KEY = "verdicts"
MEMORY_ACTIONS: dict[str, Callable[[Memory], Memory]] = {
    "keep": confirm_memory,
    "extend": extend_memory,
    "expire": expire_memory,
}

# The Unix time "at", and the id of a "candidate", of a memory "change", or of both.
UndoEntry = dict[str, int]


def show_review(request: HttpRequest) -> HttpResponse:
    due_memories = (
        get_due_memories().select_related("audience").prefetch_related(prefetch_quotes(), "replaces")
    )
    candidates = get_waiting_candidates().select_related("audience", "replaces")
    listed_candidates = candidates.prefetch_related(prefetch_quotes())[:MAX_ITEMS_PER_SECTION]
    changes = MemoryChange.objects.select_related("memory")
    undo_stack = _get_undo_stack(request)
    undo_entry = undo_stack[-1] if undo_stack else {}
    context = {
        "due_memories": [
            (memory, get_earlier_quotes(memory) if memory.replaces.all() else [])
            for memory in due_memories[:MAX_ITEMS_PER_SECTION]
        ],
        "candidates": [(candidate, get_promotion_end_date(candidate)) for candidate in listed_candidates],
        "stale_lines": get_stale_lines()[:MAX_ITEMS_PER_SECTION],
        "last_candidate": DreamingCandidate.objects.filter(pk=undo_entry.get("candidate", 0)).first(),
        "last_change": changes.filter(pk=undo_entry.get("change", 0)).first(),
    }
    return render(request, "web/review.html", context)


@require_POST
def promote_from_review(request: HtmxHttpRequest, pk: int) -> HttpResponse:
    edits = validate_form(PromotionForm(request.POST)) if "text" in request.POST else {}
    candidate = get_object_or_404(DreamingCandidate, pk=pk)
    previous_audience = candidate.audience
    memory = promote_with_rewording(
        lambda: promote_candidate(candidate, **edits), edits.get("text", candidate.text), candidate.text
    )
    if not candidate.expires_target:
        offer_previous_audience(request, memory, previous_audience)
    _push_undo_entry(request, {"candidate": pk, "change": _get_last_change_id(memory)})
    messages.success(request, memory.confirmation_text)
    return redirect_back(request)


@require_POST
def reject_from_review(request: HtmxHttpRequest, pk: int) -> HttpResponse:
    reject_candidate(get_object_or_404(DreamingCandidate, pk=pk))
    _push_undo_entry(request, {"candidate": pk})
    return redirect_back(request)


@require_POST
def apply_review_action(request: HtmxHttpRequest, pk: int, action: str) -> HttpResponse:
    """Apply `action`, which is "revise" or a key of MEMORY_ACTIONS, to the memory with `pk`."""
    memory = get_object_or_404(Memory, pk=pk)
    previous_change_id = _get_last_change_id(memory)
    if action == "revise":
        updated_memory = correct_memory(memory, **validate_form(StatementForm(request.POST)))
    elif action in MEMORY_ACTIONS:
        updated_memory = MEMORY_ACTIONS[action](memory)
    else:
        raise Http404
    if (change_id := _get_last_change_id(memory)) != previous_change_id:
        _push_undo_entry(request, {"change": change_id})
    messages.success(request, updated_memory.confirmation_text)
    offer_previous_audience(request, updated_memory, memory.audience)
    return redirect_back(request)


@require_POST
def undo_review_action(request: HtmxHttpRequest) -> HttpResponse:
    if not (undo_stack := _get_undo_stack(request)):
        raise ApplicationError(_("There is nothing to undo."))
    undo_entry = undo_stack.pop()
    request.session[UNDO_SESSION_KEY] = undo_stack
    if "candidate" in undo_entry:
        candidate = get_object_or_404(DreamingCandidate, pk=undo_entry["candidate"])
        if candidate.memory and _get_last_change_id(candidate.memory) != undo_entry.get("change"):
            raise ApplicationError(_("That memory has changed since, so this can no longer be undone."))
        reopen_candidate(candidate)
    else:
        undo_memory_change(get_object_or_404(MemoryChange, pk=undo_entry["change"]))
    messages.success(request, _("Undone."))
    return redirect_back(request)


def _get_last_change_id(memory: Memory) -> int:
    """Return the id of the last change to `memory`, or 0 if there is none."""
    change = get_last_change(memory)
    return change.pk if change else 0


def _get_undo_stack(request: HttpRequest) -> list[UndoEntry]:
    """Return the entries that have not expired, oldest first."""
    cutoff = time.time() - MAX_UNDO_AGE_SECONDS
    return [entry for entry in request.session.get(UNDO_SESSION_KEY, []) if entry["at"] > cutoff]


def _push_undo_entry(request: HttpRequest, ids: dict[str, int]) -> None:
    undo_stack = [*_get_undo_stack(request), {"at": int(time.time()), **ids}]
    request.session[UNDO_SESSION_KEY] = undo_stack[-MAX_UNDO_ENTRIES:]
