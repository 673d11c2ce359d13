from memory.queries.audience import OWNER_SCOPE
from memory.queries.lookup import MAX_NEIGHBORS_PER_SIDE, format_items, get_item_context
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory, replace_memory


def test_get_item_context_orders_neighbors_by_id_when_timestamps_are_equal(scenario):
    messages = [
        scenario.create_message(scenario.dm, f"message {number}", sent_at="2027-01-04 10:00")
        for number in range(2 * MAX_NEIGHBORS_PER_SIDE + 3)
    ]
    middle_message = messages[MAX_NEIGHBORS_PER_SIDE + 1]
    assert get_item_context(OWNER_SCOPE, middle_message.ref) == messages[1:-1]


def test_get_item_context_returns_versions_and_sources_of_memory(scenario):
    message = scenario.create_message(scenario.dm, "Rent is 800")
    original = create_memory(message.text, evidence=[build_evidence(message, message.text)])
    replacement = replace_memory(original, "Rent is 900")
    create_memory("Unrelated")
    assert get_item_context(OWNER_SCOPE, original.ref) == [original, replacement, message]
    assert get_item_context(OWNER_SCOPE, replacement.ref) == [replacement, original]


def test_format_items_stops_at_first_item_that_exceeds_budget(scenario):
    messages = [scenario.create_message(scenario.dm, text) for text in ("short", "long " * 100, "short")]
    assert list(format_items(messages, OWNER_SCOPE, budget=200)) == messages[:1]
