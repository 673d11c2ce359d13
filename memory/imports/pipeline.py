"""The entry point of an import: finds the files, parses them and passes the records to the writers."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from django.core.files import File
from django.utils.translation import gettext as _
from tqdm import tqdm

from memory.imports import archives, deduplication, discovery, files
from memory.imports.context import ImportContext
from memory.imports.legacy_masking import sanitize_legacy_text
from memory.imports.records import (
    CandidateRecord,
    DiaryLineRecord,
    InstructionsRecord,
    MemoryRecord,
    MessageRecord,
    NoteDigest,
    Record,
    RoutineRecord,
    SkippedRecord,
    UnreadableRecord,
)
from memory.imports.report import ImportedKind, ImportReport, SkipReason
from memory.imports.writers import messages, passages, statements
from memory.models import Conversation, ImportRun
from memory.utils import locks
from memory.utils.errors import ApplicationError
from memory.utils.iterables import BATCH_SIZE, split_batches
from memory.utils.text import sanitize_text


def run_import(
    source: "Path | File[bytes]",
    *,
    encoding: str = "utf-8",
    zip_encoding: str = "utf-8",
    dry_run: bool = False,
    progress: bool = False,
) -> ImportReport:
    """Import `source`: the path of a file, directory or zip, or an uploaded zip.

    Each batch is committed separately, so an interrupted import resumes when it is run again.
    """
    if isinstance(source, Path):
        source = Path(os.path.normpath(source.absolute()))
    context = ImportContext(ImportReport(files.normalize_name(source), dry_run))
    with (
        locks.acquire_lock_nowait("ingest"),
        _open_source(source, zip_encoding) as root,
        tqdm(desc=_("Reading"), unit="", delay=1, mininterval=1, disable=not progress) as progress_bar,
    ):
        for path, parser in discovery.discover_sources(root, encoding, confined=root != source):
            context.start_file(path, root)
            records = files.catch_read_errors(partial(parser, path, encoding))
            _import_records(context, records, progress_bar.update)
        statements.save_pending_instructions(context)
        _finish_run(context.report)
    return context.report


def _open_source(source: "Path | File[bytes]", zip_encoding: str) -> AbstractContextManager[Path]:
    """Return a context manager that yields the path to read: `source` itself, or the extracted zip."""
    if isinstance(source, Path) and not (source.suffix.lower() == ".zip" and source.is_file()):
        return nullcontext(source)
    return archives.extract_archive(source, zip_encoding)


def _finish_run(report: ImportReport) -> None:
    if report.import_run:
        report.imported_counts[ImportedKind.REPLACEMENT] = deduplication.delete_snapshot_duplicates()
    if not report.dry_run:
        ImportRun.objects.filter(source=report.source, unfinished=True).update(unfinished=False)


def _import_records(
    context: ImportContext, records: Iterable[Record], update_progress: Callable[[int], object]
) -> None:
    """Import the records of one file, storing chat messages batch by batch.

    The other records are buffered: they come from small files, and are compared as a whole.
    """
    buffered_records: list[Record] = []
    for batch in split_batches(records, BATCH_SIZE):
        chat_messages = []
        for record in filter(partial(_prepare_record, context), batch):
            if isinstance(record, MessageRecord) and record.conversation.kind != Conversation.Kind.NOTES:
                chat_messages.append(record)
            else:
                buffered_records.append(record)
        if chat_messages:
            messages.import_messages(context, chat_messages)
        update_progress(len(batch))
    _import_buffered_records(context, buffered_records)


def _import_buffered_records(context: ImportContext, records: list[Record]) -> None:
    note_digest = next((record for record in records if isinstance(record, NoteDigest)), None)
    if note_digest and context.is_duplicate_note(note_digest):
        context.report_skipped(SkipReason.DUPLICATE)
        return
    passages.import_passages(
        context, [record for record in records if isinstance(record, MessageRecord | DiaryLineRecord)]
    )
    if note_digest:
        context.record_note_digest(note_digest)
    if memory_records := [record for record in records if isinstance(record, MemoryRecord)]:
        statements.import_memories(context, memory_records)
    for record in records:
        _import_statement(context, record)


def _prepare_record(context: ImportContext, record: Record) -> bool:
    """Sanitize the text of `record` and return True, or report it as skipped or unreadable and return False."""
    if (
        isinstance(record, MessageRecord | DiaryLineRecord | RoutineRecord | InstructionsRecord)
        and len(record.text) > files.MAX_TEXT_LENGTH
    ):
        reason = _("A text that starts “%(start)s” is longer than the limit of %(limit)d characters.")
        text_start = sanitize_text(record.text[:1000])[:20]
        record = UnreadableRecord(reason % {"start": text_start, "limit": files.MAX_TEXT_LENGTH})
    elif isinstance(record, MessageRecord | DiaryLineRecord):
        record.legacy_text = sanitize_legacy_text(record.text)
        record.text = sanitize_text(record.text)
        if isinstance(record, MessageRecord) and not record.text:
            record = SkippedRecord(_("messages with no text"))
    match record:
        case SkippedRecord():
            context.report_skipped(record.reason)
        case UnreadableRecord():
            context.report_unreadable(record)
        case _:
            context.report.has_valid_records = True
            return True
    return False


def _import_statement(context: ImportContext, record: Record) -> None:
    """Import `record` if it is a candidate, a routine or instructions. Report it if it fails validation."""
    try:
        match record:
            case CandidateRecord():
                statements.import_candidate(context, record)
            case RoutineRecord():
                statements.import_routine(context, record)
            case InstructionsRecord():
                statements.import_instructions(context, record)
    except ApplicationError as error:
        context.report_unreadable(UnreadableRecord(str(error)))
