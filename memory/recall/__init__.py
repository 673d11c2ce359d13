"""Hybrid keyword and vector search over messages, diary lines and memories. See docs/recall.md."""

from memory.index.embedding_client import warm_up_embedder
from memory.recall.filters import SearchFilters
from memory.recall.search import RecallResult, load_index, recall_context
from memory.recall.selection import Hit

__all__ = ["Hit", "RecallResult", "SearchFilters", "load_index", "recall_context", "warm_up_embedder"]
