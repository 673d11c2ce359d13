"""Read-only admin pages for the search index. The `reindex` command rebuilds it."""

from django.contrib import admin
from django.utils.translation import gettext_lazy as _

from memory.admin.base import ReadOnlyAdmin
from memory.models import Chunk, Keywords, Vector, VectorSpace
from memory.nlp.tokenizer import FRAGMENT_PREFIX, extract_index_terms
from memory.utils.text import collapse_whitespace, truncate_text

CHUNK_ITEM_LOOKUPS = ["chunk__message", "chunk__line", "chunk__memory"]


@admin.register(Chunk)
class ChunkAdmin(ReadOnlyAdmin[Chunk]):
    list_display = ["__str__", "source", "format_preview", "length"]
    list_filter = ["source"]
    list_select_related = ["message", "line", "memory"]
    search_fields = ["message__text", "line__text", "memory__text"]
    fields = ["source", "get_text", "start", "length", "format_model_names"]

    @admin.display(description=_("text"))
    def format_preview(self, chunk: Chunk) -> str:
        return truncate_text(collapse_whitespace(chunk.text), 100)

    @admin.display(description=_("text"))
    def get_text(self, chunk: Chunk) -> str:
        return chunk.text

    @admin.display(description=_("embedding model"))
    def format_model_names(self, chunk: Chunk) -> str:
        return ", ".join(chunk.vectors.values_list("space__name", flat=True))


@admin.register(Keywords)
class KeywordsAdmin(ReadOnlyAdmin[Keywords]):
    list_display = fields = ("chunk", "format_terms")
    list_select_related = CHUNK_ITEM_LOOKUPS

    @admin.display(description=_("keywords"))
    def format_terms(self, keywords: Keywords) -> str:
        """Tokenize the chunk again, because `Keywords.terms` stores only hashes."""
        terms = extract_index_terms(keywords.chunk.text)
        return " ".join(term for term in terms if not term.startswith(FRAGMENT_PREFIX))


@admin.register(Vector)
class VectorAdmin(ReadOnlyAdmin[Vector]):
    list_display = fields = ("chunk", "space")
    list_select_related = [*CHUNK_ITEM_LOOKUPS, "space"]


@admin.register(VectorSpace)
class VectorSpaceAdmin(ReadOnlyAdmin[VectorSpace]):
    list_display = fields = ("name", "get_dimensions", "format_progress")

    @admin.display(description=_("dimensions"))
    def get_dimensions(self, space: VectorSpace) -> int:
        return space.dimensions

    @admin.display(description=_("chunks embedded"))
    def format_progress(self, space: VectorSpace) -> str:
        return f"{space.vectors.count():,} / {Chunk.objects.count():,}"
