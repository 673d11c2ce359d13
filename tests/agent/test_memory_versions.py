"""Chains of memory versions stay consistent through reconciliation, undo, forgetting and dreaming."""

import datetime as dt

import pytest

from agent.dreaming.deep import consolidate_candidates
from agent.models import MuteKind
from agent.services.routines import create_routine, mute_routine
from memory.forgetting import forget_targets
from memory.models import Audience, Chunk, Dream, DreamingCandidate, Memory, MemoryChange
from memory.queries.review import get_due_memories, get_waiting_candidates
from memory.services.candidates import get_promotion_end_date, promote_candidate, propose_candidate
from memory.services.evidence import build_evidence
from memory.services.memories import (
    correct_memory,
    create_memory,
    edit_memory,
    expire_memory,
    replace_memory,
    supersede_memory,
)
from memory.services.memory_history import undo_last_change
from memory.services.reconciliation import Relation, apply_relation
from memory.utils.errors import ApplicationError
from tests.agent.test_reconciliation import reconcile_pending
from tests.fakes.claude import make_reconciliation_handler

APRIL_1 = dt.date(2027, 4, 1)


@pytest.fixture
def old_memory(set_time):
    set_time("2027-01-04 10:00")
    return create_memory("Backups use restic")


@pytest.fixture
def upcoming_memory(old_memory):
    return replace_memory(old_memory, "Backups use kopia", applies_from=APRIL_1)


def propose_finding(scenario, text, **fields):
    message = scenario.create_message(scenario.dm, text)
    evidence = [build_evidence(message, text)]
    return propose_candidate(
        text, evidence=evidence, status=DreamingCandidate.Status.COLLECTING, is_durable=True, **fields
    )


def test_memory_does_not_supersede_its_own_replacement(old_memory, upcoming_memory):
    apply_relation(upcoming_memory, old_memory, Relation.REPLACED)
    assert Memory.objects.get(pk=upcoming_memory.pk).replaced_by is None
    assert list(get_due_memories()) == [old_memory]


def test_undo_does_not_create_cycle(old_memory, upcoming_memory):
    expire_memory(upcoming_memory)
    edit_memory(upcoming_memory, applies_until=None)
    supersede_memory(upcoming_memory, Memory.objects.get(pk=old_memory.pk))
    with pytest.raises(ApplicationError, match="can no longer be undone"):
        undo_last_change(old_memory)


def test_undoing_two_replacements_restores_memory_for_good(old_memory, upcoming_memory):
    later_memory = create_memory("Backups use borg")
    supersede_memory(old_memory, later_memory)
    undo_last_change(later_memory)
    undo_last_change(upcoming_memory)
    assert list(Memory.objects.in_force(APRIL_1)) == [old_memory]


def test_undo_does_not_restore_link_to_deleted_replacement(old_memory, upcoming_memory):
    later_memory = create_memory("Backups use borg")
    supersede_memory(old_memory, later_memory)
    undo_last_change(upcoming_memory)
    undo_last_change(later_memory)
    assert list(Memory.objects.in_force(APRIL_1)) == [old_memory]


def test_forgetting_upcoming_replacement_keeps_memory_in_force(old_memory, upcoming_memory):
    forget_targets(upcoming_memory)
    assert list(Memory.objects.in_force(APRIL_1)) == [old_memory]


def test_candidate_is_promoted_after_latest_version_of_its_target_is_forgotten(scenario, old_memory):
    candidate = propose_finding(scenario, "Backups use borg", replaces=old_memory)
    forget_targets(replace_memory(old_memory, "Backups use kopia"))
    assert promote_candidate(candidate) == Memory.objects.in_force().get()


def test_candidate_with_invalid_dates_waits_and_does_not_fail_dream(scenario, old_memory):
    invalid_candidate = propose_finding(
        scenario, "Works from Osaka", applies_from=APRIL_1, applies_until=dt.date(2027, 2, 1)
    )
    propose_finding(scenario, "Has a dog")
    consolidate_candidates(Dream.objects.create(), [])
    assert Memory.objects.in_force().filter(text="Has a dog").exists()
    assert list(get_waiting_candidates()) == [invalid_candidate]


@pytest.mark.parametrize(("is_mute", "expected_end"), [(False, None), (True, dt.date(2027, 4, 8))])
def test_replacement_does_not_inherit_end_before_its_start(old_memory, is_mute, expected_end):
    edit_memory(old_memory, applies_until=dt.date(2027, 1, 31), is_mute=is_mute)
    candidate = propose_candidate(
        "Backups use kopia", replaces=old_memory, applies_from=APRIL_1, is_mute=is_mute
    )
    assert get_promotion_end_date(candidate) == expected_end
    replacement = replace_memory(old_memory, candidate.text, applies_from=APRIL_1, is_mute=is_mute)
    assert replacement.applies_until == expected_end


def test_shared_replacement_does_not_inherit_private_text(old_memory):
    edit_memory(old_memory, subject="Acme contract", review_condition="When Acme signs")
    candidate = propose_candidate("Backups use kopia", audience=Audience.get_everyone())
    apply_relation(old_memory, candidate, Relation.REPLACED)
    memory = promote_candidate(candidate)
    assert (memory.replaces.get(), memory.subject, memory.review_condition) == (old_memory, "", "")


def test_mute_candidate_does_not_become_correction_of_rule(old_memory):
    candidate = propose_candidate("Skip backups", kind="decision", is_mute=True)
    apply_relation(old_memory, candidate, Relation.REPLACED)
    promote_candidate(candidate)
    assert Memory.objects.in_force().count() == 2


def test_mute_does_not_withdraw_proposed_rule(old_memory):
    candidate = propose_candidate("Report backup failures", kind="decision")
    apply_relation(candidate, create_memory("Hide backup failures", is_mute=True), Relation.REPLACED)
    assert list(get_waiting_candidates()) == [candidate]


def test_reworded_pause_is_not_superseded(old_memory, claude, set_time):
    routine = create_routine("News", "Summarize the news", cron="0 7 * * *")
    correct_memory(mute_routine(routine, MuteKind.PAUSE, applies_until=None), "No morning news")
    set_time("2027-01-04 11:00")
    create_memory("Keep the morning news short", kind="decision")
    claude.reconciliation_handler = make_reconciliation_handler("No morning", "short")
    reconcile_pending()
    assert routine.is_paused


def test_forgetting_memory_with_its_upcoming_replacement_leaves_no_history(old_memory, upcoming_memory):
    forget_targets(old_memory, upcoming_memory)
    assert [model.objects.count() for model in (Memory, MemoryChange, Chunk)] == [0, 0, 0]
