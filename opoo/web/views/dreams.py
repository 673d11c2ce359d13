"""The page of one dream."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from memory.models import Dream
from memory.queries.candidate_explanations import explain_candidates
from memory.queries.dream_report import count_unlisted_findings, get_confirmed_memories, get_reported_changes
from memory.services.candidates import undo_dream
from opoo.web.queries import prefetch_quotes
from opoo.web.shortcuts import HtmxHttpRequest, redirect_back

MAX_NEARBY_DREAMS = 14
CANDIDATES_PER_PAGE = 40


def show_dream(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    """Show the dream with `pk`, or the latest dream if `pk` is None."""
    dream = Dream.objects.first() if pk is None else get_object_or_404(Dream, pk=pk)
    if dream is None:
        return render(request, "web/dreams.html", {"dream": None})
    candidates = dream.candidates.select_related("audience", "superseded_by").prefetch_related(
        prefetch_quotes()
    )
    page = Paginator(candidates, CANDIDATES_PER_PAGE).get_page(request.GET.get("page"))
    changes = list(get_reported_changes(dream))
    confirmed_memories = list(get_confirmed_memories(dream))
    has_results = bool(page or confirmed_memories) or any(change.dream_id for change in changes)
    context = {
        "dream": dream,
        "nearby_dreams": _get_nearby_dreams(dream),
        "page": page,
        "explanations": explain_candidates(page),
        "unlisted_count": count_unlisted_findings(dream),
        "changes": changes,
        "confirmed_memories": confirmed_memories,
        "can_undo": has_results and not dream.undone,
    }
    return render(request, "web/dreams.html", context)


@require_POST
def undo_dream_changes(request: HtmxHttpRequest, pk: int) -> HttpResponse:
    undo_dream(get_object_or_404(Dream, pk=pk))
    messages.success(request, _("Undone."))
    return redirect_back(request)


def _get_nearby_dreams(dream: Dream) -> list[Dream]:
    """Return `dream` and the dreams around it, newest first."""
    later = list(Dream.objects.filter(created_at__gt=dream.created_at).reverse()[: MAX_NEARBY_DREAMS // 2])
    earlier = Dream.objects.filter(created_at__lte=dream.created_at)[: MAX_NEARBY_DREAMS - len(later)]
    return [*reversed(later), *earlier]
