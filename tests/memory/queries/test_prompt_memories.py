import pytest

from memory.models import Audience
from memory.queries.audience import OWNER_SCOPE, get_conversation_scope
from memory.queries.prompt_memories import select_prompt_memories
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory


def create_stated_memory(scenario, text, conversations, author=None):
    messages = [scenario.create_message(conversation, text, author=author) for conversation in conversations]
    evidence = [build_evidence(message, text) for message in messages]
    return create_memory(text, audience=Audience.get_everyone(), evidence=evidence)


def test_memories_are_ordered_by_importance_before_age(scenario):
    expected_order = [
        create_memory("Allergic to peanuts.", is_critical=True),
        create_memory("The door code is on the fridge.", pinned=True),
        create_memory("Ask before ordering.", kind="decision"),
        create_memory("Likes short answers.", kind="preference"),
        create_memory("Has a stiff knee.", sensitivity="health"),
        create_stated_memory(scenario, "Lives in Sendai.", [scenario.dm] * 3),
        create_stated_memory(scenario, "Owns a bicycle.", [scenario.dm] * 2),
        create_memory("Bought a blue mug."),
    ]
    assert list(select_prompt_memories(OWNER_SCOPE, 4000).lines) == expected_order


@pytest.mark.parametrize("fields", [{"is_critical": True}, {"sensitivity": "health"}])
def test_allergy_is_selected_when_newer_facts_exceed_budget(fields):
    allergy = create_memory("Allergic to peanuts.", **fields)
    for number in range(46):
        create_memory(f"Trivial fact number {number}.")
    selection = select_prompt_memories(OWNER_SCOPE, 600)
    assert allergy in selection.lines
    assert selection.omitted_count == 47 - len(selection.lines) > 0


def test_order_ignores_repetition_outside_scope(scenario):
    repeated = create_stated_memory(scenario, "Lives in Sendai.", [scenario.family, scenario.dm, scenario.dm])
    newer = create_stated_memory(scenario, "Owns a bicycle.", [scenario.family])
    assert list(select_prompt_memories(OWNER_SCOPE, 4000).lines) == [repeated, newer]
    family_scope = get_conversation_scope(scenario.family)
    assert list(select_prompt_memories(family_scope, 4000).lines) == [newer, repeated]


def test_newest_memory_is_first_unless_owner_repeated_another(scenario):
    oldest_first = [
        create_stated_memory(scenario, "Likes cake.", [scenario.family] * 3, author=scenario.partner),
        create_stated_memory(scenario, "Owns a bicycle.", [scenario.dm]),
        create_memory("Bought a blue mug."),
    ]
    assert list(select_prompt_memories(OWNER_SCOPE, 4000).lines) == oldest_first[::-1]
