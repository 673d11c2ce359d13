from memory.index import index_items
from memory.models import Audience, DiaryEntry
from memory.queries.audience import OWNER_SCOPE
from memory.recall import recall_context
from tests.memory.index.conftest import granite_model  # noqa: F401
from tests.scenario import parse_local_time


def run_recall(query, scope=OWNER_SCOPE, query_time=None, timeout=60, **options):
    """Call recall_context, with `query_time` as a local time string and a `timeout` that suits a slow machine."""
    return recall_context(
        query, scope, at=query_time and parse_local_time(query_time), timeout=timeout, **options
    )


def create_diary_line(text, day="2027-01-04", source_messages=(), audience=None):
    """Create and index a diary line, which is visible only to the owner unless `audience` is set."""
    entry = DiaryEntry.objects.get_or_create(day=parse_local_time(day).date())[0]
    line = entry.lines.create(text=text, audience=audience or Audience.get_owner_only())
    line.messages.set(source_messages)
    index_items([line])
    return line
