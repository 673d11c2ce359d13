import pytest

from agent.discord.cards import build_reply_cards
from agent.services.receipts import get_receipts
from agent.turn import Turn, TurnInput, save_reply
from memory.models import Audience, Conversation
from memory.queries.audience import derive_audience, get_conversation_scope
from memory.services.memories import create_memory, replace_memory, supersede_memory

ALLERGY_TEXT = "Mio is allergic to buckwheat"
QUESTION = "Share this with every conversation, guests included?"


def save_turn(conversation, changed=(), shareable=()):
    turn = Turn(TurnInput(conversation, [], get_conversation_scope(conversation)))
    turn.effects.changed_memories += changed
    turn.effects.shareable_memories += shareable
    return save_reply(turn, "OK")


def get_share_question(conversation, memory):
    [receipt] = get_receipts(save_turn(conversation, [memory], [memory]))
    return receipt.share_question


def test_share_question_is_not_repeated_for_duplicate_or_later_version(scenario):
    memory = create_memory(ALLERGY_TEXT)
    assert get_share_question(scenario.dm, memory) == QUESTION
    duplicate = create_memory(ALLERGY_TEXT, audience=derive_audience([], scenario.study))
    later_version = replace_memory(replace_memory(memory, "Buckwheat and egg"), "Only egg")
    for repeat in (duplicate, later_version):
        assert not get_share_question(scenario.dm, repeat)
    assert get_share_question(scenario.dm, create_memory("Keep answers short"))


def test_share_question_states_sensitivity(scenario):
    memory = create_memory(ALLERGY_TEXT, sensitivity="health")
    expected = f"This is tagged as sensitive ({memory.get_sensitivity_display()}). {QUESTION}"
    assert get_share_question(scenario.dm, memory) == expected


def test_share_question_requires_conversation_that_cannot_see_memory(scenario):
    assert not get_share_question(scenario.dm, create_memory("A", audience=Audience.get_everyone()))
    lobby_memory = create_memory("B", audience=derive_audience([], scenario.lobby))
    assert not get_share_question(scenario.dm, lobby_memory)
    Conversation.objects.filter(pk__in=[scenario.family.pk, scenario.lobby.pk]).delete()
    assert not get_share_question(scenario.dm, create_memory("C"))


def test_share_question_in_shared_conversation_requires_memory_in_its_scope(scenario):
    assert not get_share_question(scenario.family, create_memory("A"))
    family_memory = create_memory("B", audience=derive_audience([], scenario.family))
    assert get_share_question(scenario.family, family_memory)


@pytest.mark.parametrize(("conversation_name", "is_shown"), [("dm", True), ("family", False)])
def test_superseded_memory_gets_card_only_where_it_is_visible(scenario, conversation_name, is_shown):
    old_memory = create_memory("Lives in Kyoto")
    new_memory = create_memory("Lives in Nara", audience=Audience.get_everyone())
    supersede_memory(old_memory, new_memory)
    reply = save_turn(getattr(scenario, conversation_name), [old_memory, new_memory])
    _new_card, *other_cards = build_reply_cards(reply)
    expected = [("Replaced: Lives in Kyoto", ["Undo"])] if is_shown else []
    assert [(card.text, [button.label for button in card.buttons]) for card in other_cards] == expected
