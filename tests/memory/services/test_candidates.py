import pytest
from django.utils import timezone

from memory.models import Memory
from memory.services.candidates import (
    promote_candidate,
    promote_diary_line,
    propose_candidate,
    reopen_candidate,
)
from memory.services.diary import create_diary_line
from memory.services.memories import create_memory, replace_memory
from memory.services.memory_history import undo_last_change
from memory.utils.errors import ApplicationError


def test_reopen_candidate_retains_memory_that_existed_before_promotion():
    create_memory("Tea")
    candidate = propose_candidate("Tea")
    promote_candidate(candidate)
    reopen_candidate(candidate)
    assert Memory.objects.count() == 1


def test_reopen_candidate_raises_when_memory_changed_after_promotion():
    memory = create_memory("Rent is 800")
    expiry_candidate = propose_candidate(memory.text, replaces=memory, expires_target=True)
    promote_candidate(expiry_candidate)
    undo_last_change(memory)
    replacement_candidate = propose_candidate("Rent is 900", replaces=memory)
    replacement = promote_candidate(replacement_candidate)
    latest_version = replace_memory(replacement, "Rent is 950")
    for candidate in (expiry_candidate, replacement_candidate):
        with pytest.raises(ApplicationError, match="has changed since"):
            reopen_candidate(candidate)
    assert Memory.objects.in_force().get() == latest_version


@pytest.mark.parametrize(
    ("author_names", "expected_basis"),
    [
        ([], "said"),
        (["owner"], "said"),
        (["partner"], "inferred"),
        (["owner", "partner"], "inferred"),
        (["owner", "assistant"], "inferred"),
    ],
)
def test_promote_diary_line_sets_basis_from_source_authors(scenario, author_names, expected_basis):
    line = create_diary_line(timezone.localdate(), "The bakery is closing.")
    for name in author_names:
        line.messages.add(
            scenario.create_message(scenario.family, "It closes", author=getattr(scenario, name))
        )
    assert promote_diary_line(line).basis == expected_basis
