from typing import Any

from django.utils.translation import gettext as _
from tqdm import tqdm

from memory.index import get_index_statistics
from memory.index.embedding_queue import embed_backlog
from memory.index.model_files import ensure_model
from memory.index.sync import get_indexable_querysets, rebuild_index
from memory.index.vectors import delete_other_spaces
from memory.management.base import DataCommand


class Command(DataCommand):
    help = "Rebuild the search index. Search keeps working meanwhile."

    def handle(self, *args: Any, **options: Any) -> None:
        ensure_model()
        item_count = sum(queryset.count() for queryset in get_indexable_querysets())
        with tqdm(desc=_("Indexing"), total=item_count, unit="", delay=1) as progress_bar:
            for batch_size in rebuild_index():
                progress_bar.update(batch_size)
        if space := embed_backlog(show_progress=True):
            delete_other_spaces(space)
        chunk_count = sum(get_index_statistics().chunk_counts.values())
        self.stdout.write(_("Chunks in the index: %(count)d.") % {"count": chunk_count})
