"""Run recall from the command line, for one query or a file of queries."""

import datetime as dt
import json
import time
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from django.utils import timezone
from django.utils.translation import gettext as _

from memory.index.embedding_client import warm_up_embedder
from memory.index.embedding_queue import embed_pending_chunks
from memory.index.model_files import get_current_model
from memory.management.base import DataCommand
from memory.models import Message
from memory.queries.audience import (
    OWNER_SCOPE,
    Scope,
    find_conversation,
    get_verified_scope,
    has_stale_readers,
)
from memory.recall import Hit, recall_context
from memory.utils.dates import parse_datetime
from memory.utils.errors import ApplicationError

# Long enough for the model to load. This command delays no reply.
EMBEDDING_TIMEOUT_SECONDS = 20.0


class _BatchQuery(NamedTuple):
    id: object
    text: str
    query_time: dt.datetime | None


class Command(DataCommand):
    help = "Recall as the bot does it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        input_group = parser.add_mutually_exclusive_group(required=True)
        input_group.add_argument("query", nargs="?")
        input_group.add_argument(
            "--batch", type=Path, metavar="FILE", help="JSON Lines with id, text and at."
        )
        parser.add_argument("--budget", type=int, metavar="CHARS", help="The most characters to recall.")
        parser.add_argument("--at", metavar="TIME", help="When the question is asked.")
        parser.add_argument("--in", dest="conversation", metavar="CONVERSATION", help="Where it is asked.")
        parser.add_argument("--json", action="store_true", help="Also show the hits and why they rank.")

    def execute(self, *args: Any, **options: Any) -> str | None:
        self.model = get_current_model()
        warm_up_embedder()  # The model loads while the database is prepared.
        return super().execute(*args, **options)

    def handle(self, *args: Any, **options: Any) -> None:
        query_time = _parse_query_time(options["at"])
        budget = options["budget"]
        if budget is not None and budget < 0:
            raise ApplicationError(_("--budget must be 0 or more, not %(budget)d.") % {"budget": budget})
        scope = OWNER_SCOPE
        if options["conversation"] is not None:
            conversation = find_conversation(options["conversation"])
            scope = get_verified_scope(conversation)
            if has_stale_readers(conversation):
                self.stderr.write(
                    _(
                        "The bot is not connected, so the readers of %(conversation)s may have changed. "
                        "Only its own messages are searched."
                    )
                    % {"conversation": conversation}
                )
        if not self.model:
            self.stderr.write(_("No embedding model is ready, so this search is by keyword only."))
        # One batch covers what `remember` or `diary` has just stored. A larger backlog is left to `reindex`.
        next(embed_pending_chunks(), None)
        if options["batch"]:
            for query in _read_batch(options["batch"]):
                result = _run_search(query.text, scope, budget, query.query_time or query_time)
                self._write_json({"id": query.id, **result})
            return
        result = _run_search(options["query"], scope, budget, query_time)
        if options["json"]:
            self._write_json(result)
        elif result["context"]:
            self.stdout.write(result["context"])
        else:
            self.stderr.write(_("Nothing was recalled."))

    def _write_json(self, result: dict[str, Any]) -> None:
        # An id may contain a lone surrogate, which UTF-8 cannot encode, so it is written as an escape.
        self.stdout.write(json.dumps(result, ensure_ascii=False).encode(errors="backslashreplace").decode())


def _run_search(
    text: str, scope: Scope, budget: int | None, query_time: dt.datetime | None
) -> dict[str, Any]:
    start_time = time.perf_counter()
    result = recall_context(text, scope, budget=budget, at=query_time, timeout=EMBEDDING_TIMEOUT_SECONDS)
    elapsed_ms = round((time.perf_counter() - start_time) * 1000, 1)
    return {"ms": elapsed_ms, "hits": [_serialize_hit(hit) for hit in result.hits], "context": result.context}


def _serialize_hit(hit: Hit) -> dict[str, Any]:
    item = hit.item
    message_fields = {}
    if isinstance(item, Message):
        message_fields = {
            "conversation": str(item.conversation),
            "author": item.author.name,
            "role": item.author.role,
        }
    return {
        "ref": hit.ref,
        "day": item.day.isoformat(),
        **message_fields,
        "text": hit.text,
        "score": round(hit.score, 2),
        "reasons": hit.reasons,
    }


def _parse_query_time(value: object) -> dt.datetime | None:
    """Parse the value of `--at`, or the `at` of a batch line, which may be any JSON value."""
    if value is None:
        return None
    if isinstance(value, str):
        with suppress(ValueError):
            return timezone.localtime(parse_datetime(value))
    raise ApplicationError(_("%(text)s is not a time such as 2027-01-04T21:30.") % {"text": value})


def _read_batch(path: Path) -> list[_BatchQuery]:
    queries = []
    for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            query_id = record["id"]
            text = str.strip(record["text"])  # Raises TypeError for any other type.
        except (ValueError, KeyError, TypeError):
            message = _("Line %(number)d of %(path)s is not a JSON object with an id and a text.")
            raise ApplicationError(message % {"number": line_number, "path": path}) from None
        queries.append(_BatchQuery(query_id, text, _parse_query_time(record.get("at"))))
    return queries
