"""The search page. `memory.recall` is imported on first use, because it imports numpy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.db.models import prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from memory.models import Conversation, DiaryLine, Memory, Message, Person
from memory.nlp.tokenizer import FRAGMENT_PREFIX, extract_query_terms
from memory.queries.audience import (
    OWNER_SCOPE,
    Item,
    Scope,
    get_untrusted_readers,
    get_verified_scope,
    group_by_readers,
    has_stale_readers,
)
from memory.queries.staleness import StaleMark, get_stale_marks
from opoo.web.forms.search import SearchForm
from opoo.web.shortcuts import HtmxHttpRequest

if TYPE_CHECKING:
    from memory.recall import Hit

MAX_HITS = 30
MAX_QUERY_LENGTH = 2000
RECALL_BUDGET = 6000
EMBEDDING_TIMEOUT_SECONDS = 3
SCORE_COMPONENT_LABELS = {
    "keyword": _("Words"),
    "meaning": _("Meaning"),
    "context": _("The talk around it"),
    "person": _("Who said it"),
    "date": _("The date asked for"),
    "recency": _("Recent"),
    "source": _("Your own talk or notes"),
    "form": _("Length and form"),
}


@dataclass(frozen=True)
class SearchResult:
    item: Item
    text: str
    score_components: list[tuple[StrOrPromise, float]]
    stale_mark: StaleMark | None
    # For a withheld result: the readers of the `view_as` conversation who cannot read `item`.
    unauthorized_readers: list[Person]
    is_withdrawn: bool

    @property
    def is_message(self) -> bool:
        return isinstance(self.item, Message)

    @property
    def is_diary_line(self) -> bool:
        return isinstance(self.item, DiaryLine)


def show_search(request: HtmxHttpRequest) -> HttpResponse:
    form = SearchForm(request.GET)
    query = request.GET.get("q", "").strip()[:MAX_QUERY_LENGTH]
    context: dict[str, Any] = {
        "form": form,
        "query": query,
        "has_filters": bool(set(form.changed_data) - {"view_as"}),
        "conversation_choices": [],
        "person_choices": [],
    }
    if form.is_valid() and query:
        context |= _build_results_context(query, form.cleaned_data)
    # These lists can be long, and an htmx request swaps only the results.
    if not request.htmx:
        conversations = Conversation.objects.only("name", "kind").order_by("kind", "name")
        context["conversation_choices"] = [(conversation.pk, conversation) for conversation in conversations]
        context["person_choices"] = Person.objects.order_by("name").values_list("pk", "name")
    return render(request, "web/search.html", context)


def warm_up_search(request: HttpRequest) -> HttpResponse:
    """Load the embedder and the index. The empty search page requests this while the owner types."""
    from memory.index.embedding_client import warm_up_embedder  # noqa: PLC0415
    from memory.recall import load_index  # noqa: PLC0415

    warm_up_embedder()
    load_index()
    return HttpResponse(status=204)


def _build_results_context(query: str, cleaned_data: dict[str, Any]) -> dict[str, Any]:
    """Search in the scope of the `view_as` conversation, and list the hits that this scope withholds."""
    view_as: Conversation | None = cleaned_data["view_as"]
    scope = get_verified_scope(view_as) if view_as else OWNER_SCOPE
    hits = _find_hits(query, scope, cleaned_data)
    withheld_hits = []
    if not scope.is_unrestricted:
        owner_hits = _find_hits(query, OWNER_SCOPE, cleaned_data)
        withheld_hits = [hit for hit in owner_hits if not scope.allows(hit.item)]
    withheld_items = [hit.item for hit in withheld_hits]
    marks = get_stale_marks([hit.item for hit in hits], timezone.localdate(), scope)
    marks |= get_stale_marks(withheld_items, timezone.localdate(), OWNER_SCOPE)
    unauthorized_readers = _get_unauthorized_readers(withheld_items, view_as) if view_as else {}

    def build_result(hit: "Hit") -> SearchResult:
        return SearchResult(
            item=hit.item,
            text=hit.text,
            score_components=_label_score_components(hit),
            stale_mark=marks.get(hit.ref),
            unauthorized_readers=unauthorized_readers.get(hit.item, []),
            is_withdrawn=isinstance(hit.item, Memory) and hit.item.pk in scope.withdrawn_memory_ids,
        )

    return {
        "results": [build_result(hit) for hit in hits],
        "withheld_results": [build_result(hit) for hit in withheld_hits],
        "view_as": view_as,
        "has_stale_readers": view_as is not None and has_stale_readers(view_as),
        "is_unrestricted": scope.is_unrestricted,
        "query_words": _get_words_to_highlight(query),
    }


def _find_hits(query: str, scope: Scope, cleaned_data: dict[str, Any]) -> "list[Hit]":
    from memory.recall import SearchFilters, recall_context  # noqa: PLC0415

    filters = SearchFilters(
        since=cleaned_data["since"],
        until=cleaned_data["until"],
        conversations=[cleaned_data["channel"].pk] if cleaned_data["channel"] else [],
        people=[cleaned_data["person"].pk] if cleaned_data["person"] else [],
        sources=[cleaned_data["source"]] if cleaned_data["source"] else [],
    )
    result = recall_context(
        query, scope, budget=RECALL_BUDGET, filters=filters, timeout=EMBEDDING_TIMEOUT_SECONDS
    )
    return result.hits[:MAX_HITS]


def _label_score_components(hit: "Hit") -> list[tuple[StrOrPromise, float]]:
    """Return (label, value) pairs, largest first, without the values that would be displayed as 0.0."""
    components = sorted(hit.reasons.items(), key=lambda component: -component[1])
    return [(SCORE_COMPONENT_LABELS.get(name, name), value) for name, value in components if round(value, 1)]


def _get_unauthorized_readers(items: list[Item], conversation: Conversation) -> dict[Item, list[Person]]:
    """Map each of `items` to the readers of `conversation` who cannot read it."""
    for model in {type(item) for item in items} - {Message}:
        prefetch_related_objects([item for item in items if isinstance(item, model)], "audience")
    untrusted_readers = list(get_untrusted_readers(conversation))
    return {
        item: [person for person in untrusted_readers if person.pk not in reader_ids]
        for reader_ids, group in group_by_readers(items).items()
        for item in group
    }


def _get_words_to_highlight(query: str) -> set[str]:
    """Return the searchable words of `query`, both as typed and as index terms."""
    terms = {term for term in extract_query_terms(query) if not term.startswith(FRAGMENT_PREFIX)}
    return terms | {word for word in query.split() if extract_query_terms(word)}
