"""Count the chunks in the index and those that still need a vector."""

from dataclasses import dataclass

from django.db.models import Count

from memory.index.model_files import NO_MODEL, get_current_model
from memory.models import Chunk, Vector
from opoo.config import load_config


@dataclass(frozen=True)
class IndexStatistics:
    model: str  # The configured name, or "none".
    model_ready: bool  # Whether the model's file exists.
    chunk_counts: dict[str, int]  # Chunk counts by source: "message", "diary" and "memory".
    backlog: int  # The number of chunks that have no vector from the current model.


def get_index_statistics() -> IndexStatistics:
    model = get_current_model()
    count_by_source = dict(Chunk.objects.values_list("source").annotate(Count("pk")))
    pending_count = 0
    if model:
        vector_count = Vector.objects.filter(space__key=model.key).count()
        pending_count = max(0, sum(count_by_source.values()) - vector_count)
    return IndexStatistics(
        model=load_config().embedding_model or NO_MODEL,
        model_ready=model is not None,
        chunk_counts={source.name.lower(): count_by_source.get(source, 0) for source in Chunk.Source},
        backlog=pending_count,
    )
