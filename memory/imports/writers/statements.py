"""Stores the records that influence the assistant: candidates, memories, routines, persona and rules."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from django.db import transaction
from django.utils.translation import gettext as _

from memory.imports.context import ImportContext
from memory.imports.hooks import routine_import_hook
from memory.imports.legacy_masking import sanitize_legacy_text
from memory.imports.records import (
    CandidateRecord,
    InstructionsRecord,
    MemoryRecord,
    RoutineRecord,
    RoutineSchedule,
    hash_parts,
)
from memory.imports.report import ImportedKind, SkipReason
from memory.index import index_items
from memory.models import Audience, Basis, DreamingCandidate, ImportRun, Memory, Message, Settings
from memory.services import tombstones
from memory.services.candidates import propose_candidate
from memory.services.evidence import build_evidence
from memory.services.memories import Action, Actor, add_memory_evidence
from memory.services.memory_validation import clean_subject, validate_memory_text
from memory.utils.text import sanitize_text

# Part of the item keys in `ImportedFile.item_hashes`. Changing one would reimport what the owner deleted.
HASH_PREFIX_BY_KIND = {
    ImportedKind.CANDIDATE: "CANDIDATE",
    ImportedKind.MEMORY: "MEMORY",
    ImportedKind.ROUTINE: "ROUTINE",
}


def import_candidate(context: ImportContext, record: CandidateRecord) -> None:
    text = validate_memory_text(record.text)
    texts = [text, sanitize_legacy_text(record.text)]
    exists = any(model.objects.filter(text__in=texts).exists() for model in (Memory, DreamingCandidate))

    def save_candidate() -> None:
        propose_candidate(
            text,
            reason=DreamingCandidate.Reason.IMPORTED,
            basis=Basis.INFERRED,
            import_run=context.get_or_create_run(),
        )

    _import_once(context, ImportedKind.CANDIDATE, texts, save_candidate, exists=exists)


def import_routine(context: ImportContext, record: RoutineRecord) -> None:
    importer = routine_import_hook.get_handler()
    legacy_record = replace(
        record, name=sanitize_legacy_text(record.name), text=sanitize_legacy_text(record.text)
    )
    record.name = sanitize_text(record.name)
    record.text = sanitize_text(record.text)

    def save_routine() -> None:
        conversation = (
            context.get_or_create_conversation(record.conversation) if record.conversation else None
        )
        importer.create_paused_routine(record, conversation, context.get_or_create_run())

    versions = (record, legacy_record)
    texts = [f"{version.name} {version.text} {_serialize_schedule(record.schedule)}" for version in versions]
    _import_once(
        context, ImportedKind.ROUTINE, texts, save_routine, exists=any(map(importer.has_routine, versions))
    )


def import_memories(context: ImportContext, records: list[MemoryRecord]) -> None:
    """Import the memories of one export, then link each to the memory that replaced it."""
    # An edit does not change `created_at`, so matching on it stops an old export from restoring the old text.
    creation_times = set(Memory.objects.values_list("created_at", flat=True))
    dated_texts = set(Memory.objects.values_list("text", "applies_from"))
    for record in records:
        memory = record.memory
        texts = [memory.text, record.legacy_text]
        exists = memory.created_at in creation_times or any(
            (text, memory.applies_from) in dated_texts for text in texts
        )
        tombstone_keys = [*map(tombstones.build_memory_key, texts), *record.quotes]
        if not exists and tombstones.get_tombstoned_keys(tombstone_keys):
            context.report_skipped(SkipReason.FORGOTTEN)
        else:
            save = partial(_save_memory, context, record)
            _import_once(context, ImportedKind.MEMORY, texts, save, exists=exists, number=record.number)
    saved_memories = {record.number: record.memory for record in records if record.memory.pk}
    for record in records:
        if record.memory.pk and record.replaced_by in saved_memories:
            record.memory.replaced_by = saved_memories[record.replaced_by]
            record.memory.save(update_fields=["replaced_by"])


def import_instructions(context: ImportContext, record: InstructionsRecord) -> None:
    """Append the text of `record` to the persona or rules in the report."""
    text = sanitize_text(record.text)
    instructions = context.report.instructions
    if context.is_forgotten(text) or context.is_forgotten(sanitize_legacy_text(record.text)):
        context.report_skipped(SkipReason.FORGOTTEN)
    elif record.source_name in context.seen_keys:
        context.report_skipped(_("a second persona, which needs a data directory of its own"))
    else:
        instructions[record.setting] = f"{instructions.get(record.setting, '')}\n\n{text}".strip()
    context.seen_keys.add(record.source_name)


def save_pending_instructions(context: ImportContext) -> None:
    """Store the report's persona and rules on an `ImportRun` for approval, unless `Settings` contains them."""
    settings = Settings.load()
    report = context.report
    report.instructions = {
        name: text for name, text in report.instructions.items() if text not in getattr(settings, name)
    }
    if report.instructions and not context.dry_run:
        import_run = ImportRun.objects.filter(**report.instructions).last() or context.get_or_create_run()
        for name, text in report.instructions.items():
            setattr(import_run, name, text)
        import_run.save(update_fields=report.instructions)
        report.instructions_run = import_run


def _serialize_schedule(schedule: RoutineSchedule) -> str:
    """Return the text of `schedule` in a routine's item key. Keys are stored, so it must not change."""
    if "cron" in schedule:
        return repr({"cron": schedule["cron"], "time_zone": schedule["time_zone"]})
    if "interval" in schedule:
        return repr({"every": schedule["interval"]})
    return repr({"once_at": schedule["once_at"]})


def _import_once(
    context: ImportContext,
    kind: ImportedKind,
    texts: Sequence[str],
    save: Callable[[], object],
    *,
    exists: bool,
    number: int = 0,
) -> None:
    """Call `save` unless the item exists, is forgotten, or was imported before and since deleted.

    `texts` are the item's text under the current masking rules, then under the legacy ones.
    """
    key, *legacy_keys = (hash_parts(HASH_PREFIX_BY_KIND[kind], text, number) for text in texts)
    if any(map(context.is_forgotten, texts)):
        context.report_skipped(SkipReason.FORGOTTEN)
    elif (
        exists
        or key in context.seen_keys
        or not context.previous_hashes.keys().isdisjoint([key, *legacy_keys])
    ):
        context.report_skipped(SkipReason.DUPLICATE)
    else:
        if not context.dry_run:
            # Outside the transaction: the context caches the run, so a failed `save` must not roll it back.
            context.get_or_create_run()
            with transaction.atomic():
                save()
                context.record_item_hashes({key: ""})
        context.seen_keys.add(key)
        context.report.imported_counts[kind] += 1


def _save_memory(context: ImportContext, record: MemoryRecord) -> None:
    """Save the memory as exported, even if it is expired or replaced, which `create_memory` would not allow."""
    memory = record.memory
    memory.audience = Audience.get_owner_only()
    memory.import_run = context.get_or_create_run()
    memory.subject = clean_subject(memory.subject)
    memory.review_condition = sanitize_text(memory.review_condition)
    memory.save()
    memory.history.create(actor=Actor.SYSTEM, action=Action.CREATED)
    source_messages = Message.objects.filter(key__in=record.quotes)
    evidence = (build_evidence(message, record.quotes[message.key]) for message in source_messages)
    add_memory_evidence(memory, filter(None, evidence))
    index_items([memory])
