"""Runs the light, REM and deep phases. Reconciliation follows, because it reads the saved results."""

from asgiref.sync import async_to_sync
from django.db import transaction

from agent.dreaming import claims, deep, findings, light, rem, validation
from agent.llm.batching import batch_by_readers
from agent.llm.errors import ClaudeError, InvalidResponseError
from agent.reconciliation import get_unreconciled_statements, reconcile_statements
from memory.models import DiaryLine, Dream, Message
from memory.queries.dream_report import format_dream_report
from memory.utils import locks


def run_dream(*, history: bool = False, dry_run: bool = False) -> str:
    """Run one dream and return its report. `history` includes imported sources; `dry_run` rolls back.

    If a model call fails, the other calls' results are saved, the unprocessed sources are left for the next
    dream, and the ClaudeError is raised.
    """
    with locks.acquire_lock("dream"):
        dream_input = light.collect_input(history)
        results, unprocessed, error = _run_rem_phase(dream_input)
        is_invalid_response = isinstance(error, InvalidResponseError)
        if error and not is_invalid_response and not results:
            raise error
        needs_retry = is_invalid_response and not _is_last_attempt()
        if is_invalid_response and not needs_retry:
            # Mark these sources as dreamt, or they would cost a failing model call every night.
            unprocessed.clear()
        with transaction.atomic():
            dream = _save_dream(dream_input, results, needs_retry=needs_retry)
            _mark_dreamt(dream_input, unprocessed)
            report = format_dream_report(dream)
            transaction.set_rollback(dry_run)
        if error:
            raise error
        if dry_run or not _reconcile_dream(dream):
            return report
    return format_dream_report(dream)


def _reconcile_dream(dream: Dream) -> bool:
    """Reconcile what `dream` wrote and anything left from before. Return False if there was nothing."""
    if not (statements := get_unreconciled_statements()):
        return False
    api_calls = async_to_sync(reconcile_statements)(statements, dream)
    with transaction.atomic():
        dream.call_count += len(api_calls)
        dream.save(update_fields=["call_count"])
        # A candidate that reconciliation has linked to a memory is now a correction.
        deep.consolidate_candidates(dream, [])
    return True


def _is_last_attempt() -> bool:
    """Return whether each of the previous MAX_ATTEMPTS - 1 dreams received an invalid response."""
    max_retries = InvalidResponseError.MAX_ATTEMPTS - 1
    return sum(dream.needs_retry for dream in Dream.objects.all()[:max_retries]) == max_retries


def _run_rem_phase(
    dream_input: light.DreamInput,
) -> tuple[list[rem.RemResult], set[light.Source], ClaudeError | None]:
    """Return the results, the unprocessed sources, and the last error.

    An invalid response skips its batch. Any other ClaudeError is an outage, and skips the remaining batches.
    """
    results: list[rem.RemResult] = []
    unprocessed = set(dream_input.selected)
    last_error = None
    formatted_sources = {source: rem.format_source(source) for source in dream_input.selected}
    for reader_ids, batch in batch_by_readers(formatted_sources):
        try:
            for result in rem.extract_findings(reader_ids, batch):
                results.append(claims.verify_findings(result, dream_input))
            unprocessed.difference_update(batch)
        except InvalidResponseError as error:
            last_error = error
        except ClaudeError as error:
            return results, unprocessed, error
    return results, unprocessed, last_error


def _save_dream(dream_input: light.DreamInput, results: list[rem.RemResult], *, needs_retry: bool) -> Dream:
    """Create the `Dream`, save the findings in `results`, and run the deep phase."""
    dream = Dream.objects.create(
        input_count=len(dream_input),
        dropped_count=len(dream_input) - len(dream_input.selected),
        call_count=len(results) + sum(bool(result.verifications) for result in results),
        needs_retry=needs_retry,
    )
    for result in results:
        findings.save_findings(dream, result, dream_input)
    memories_to_review = [
        memory for result in results for memory in validation.find_met_conditions(result, dream_input)
    ]
    deep.consolidate_candidates(dream, memories_to_review)
    dream.save()
    return dream


def _mark_dreamt(dream_input: light.DreamInput, unprocessed: set[light.Source]) -> None:
    """Set `dreamt` on every source in `dream_input`, except `unprocessed` and their duplicates."""
    deferred = unprocessed.union(*(dream_input.selected[source] for source in unprocessed))
    message_ids = [message.pk for message in dream_input.messages if message not in deferred]
    line_ids = [line.pk for line in dream_input.lines if line not in deferred]
    Message.objects.filter(pk__in=message_ids).update(dreamt=True)
    DiaryLine.objects.filter(pk__in=line_ids).update(dreamt=True)
