"""Extending a conversation does not cover the answers that were shown anything from outside it."""

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from agent.diary.pipeline import write_diaries
from agent.mcp_server import TOOLS_BY_NAME, Session
from agent.services.replies import link_reply_messages
from agent.tools.base import run_tool
from agent.turn import Turn, TurnInput, save_reply
from memory.exports import export_to_directory
from memory.imports.pipeline import run_import
from memory.models import Audience, Conversation, DiaryLine, Message
from memory.queries.audience import OWNER_SCOPE, derive_audience, get_conversation_scope
from memory.queries.lookup import get_item_context, get_items_for_days
from memory.recall import recall_context
from memory.services.conversations import set_readers, update_conversation, upsert_conversation
from memory.services.memories import create_memory
from memory.utils.errors import ApplicationError
from tests.fakes.claude import make_text_response
from tests.scenario import generate_reply


@pytest.fixture
def travel(scenario):
    update_conversation(scenario.travel, extended_audience=Audience.get_everyone())
    return scenario.travel


@pytest.fixture
def store_answer(scenario, claude, travel):
    """Return a function that asks `question` in #travel, and stores Claude's `text` as the answer."""

    def store_answer(question, text):
        claude.enqueue_responses(make_text_response(text))
        reply = generate_reply(scenario.create_message(travel, question))
        answer = scenario.create_message(travel, reply.text, author=scenario.assistant)
        link_reply_messages(reply, [answer])
        return answer

    return store_answer


@pytest.fixture
def private_answer(scenario, store_answer):
    scenario.create_message(scenario.dm, "My biopsy was malignant, and the surgery is in March")
    return store_answer("Is March fine for the trip, given the surgery?", "Avoid March: it was malignant.")


def test_answer_from_private_recall_is_hidden_on_every_read_path(scenario, claude, travel, private_answer):
    generate_reply(scenario.create_message(scenario.lobby, "Should we avoid March for the trip?"))
    assert "Is March fine" in claude.last_request_text
    assert "malignant" not in claude.last_request_text

    scope = get_conversation_scope(scenario.lobby)
    question = travel.messages.earliest("pk")
    assert not scope.allows(private_answer)
    assert get_item_context(scope, question.ref) == [question]
    assert private_answer not in get_items_for_days(scope, question.day, question.day)
    with pytest.raises(ApplicationError):
        scope.get_item(private_answer.ref)


def test_direct_reader_can_recall_the_answer(scenario, travel, private_answer):
    set_readers(travel, [scenario.owner, scenario.partner])

    assert private_answer in recall_context("malignant?", get_conversation_scope(scenario.family)).items
    assert private_answer not in recall_context("malignant?", get_conversation_scope(scenario.lobby)).items


def test_self_contained_answer_is_covered(scenario, travel, store_answer):
    create_memory("Answers are short.", audience=Audience.get_everyone())
    create_memory("The trip is by train.", audience=derive_audience([], travel))
    answer = store_answer("Which hotel is near the station?", "Hotel Granvia.")

    assert answer in recall_context("Granvia?", get_conversation_scope(scenario.lobby)).items


def test_answer_that_was_shown_a_private_memory_is_not_covered(store_answer):
    create_memory("The owner is changing jobs.")
    assert store_answer("Which hotel?", "Hotel Granvia.").is_direct_only


def test_answer_that_was_shown_a_direct_only_answer_is_not_covered(scenario, private_answer, store_answer):
    scenario.dm.messages.all().delete()
    assert store_answer("Why?", "Because it was malignant.").is_direct_only


@pytest.mark.parametrize("cause", ["mcp_result", "redirected"])
def test_answer_with_unlisted_source_or_other_destination_is_not_covered(scenario, travel, cause):
    turn = Turn(TurnInput(scenario.study if cause == "redirected" else travel, [], OWNER_SCOPE))
    if cause == "mcp_result":
        turn.context.audiences.add(Audience.get_owner_only())
    answer = scenario.create_message(travel, "You have mail.", author=scenario.assistant)
    link_reply_messages(save_reply(turn, answer.text), [answer])

    assert Message.objects.get(pk=answer.pk).is_direct_only


def test_answer_in_imported_log_is_covered(scenario):
    log = upsert_conversation("import:old", name="old", extended_audience=Audience.get_everyone())
    answer = scenario.create_message(log, "Hotel Granvia.", author=scenario.assistant)

    assert get_conversation_scope(scenario.lobby).allows(answer)


def test_exchange_logged_after_private_recall_is_not_covered(scenario):
    log = upsert_conversation("mcp", name="agents", extended_audience=Audience.get_everyone())
    session = Session(log, OWNER_SCOPE, {scenario.create_message(scenario.dm, "It was malignant.")})
    async_to_sync(run_tool)(session, TOOLS_BY_NAME, "log_exchange", {"user": "Result?", "assistant": "Yes."})

    assert log.messages.count() == 2
    assert not get_conversation_scope(scenario.lobby).get_messages().exists()


def test_generated_text_inherits_the_restriction(scenario, travel, private_answer):
    memory = create_memory("It was malignant.", audience=derive_audience([private_answer]))
    derived_memory = create_memory("No trip in March.", audience=derive_audience([memory], travel))
    assert not get_conversation_scope(scenario.lobby).get_memories().exists()

    set_readers(travel, [scenario.owner, scenario.partner])
    assert set(get_conversation_scope(scenario.family).get_memories()) == {memory, derived_memory}


def test_diary_line_inherits_the_restriction_from_context_messages(scenario, travel, private_answer):
    write_diaries([timezone.localdate()])
    message = scenario.create_message(travel, "Then we go in May.")
    write_diaries([timezone.localdate()])

    assert DiaryLine.objects.filter(messages=message).exists()
    assert not get_conversation_scope(scenario.lobby).get_diary_lines().exists()


def test_export_and_import_preserve_the_flag(scenario, store_answer, tmp_path):
    store_answer("Which hotel?", "Hotel Granvia.")
    create_memory("The owner is changing jobs.")
    store_answer("When?", "After you resign.")
    export_to_directory(tmp_path / "export")
    Conversation.objects.all().delete()
    run_import(tmp_path / "export")

    assert dict(Message.objects.values_list("text", "is_direct_only")) == {
        "Which hotel?": None,
        "Hotel Granvia.": False,
        "When?": None,
        "After you resign.": True,
    }


def test_migration_restricts_stored_answers_and_text_generated_from_them(scenario, travel):
    audience = derive_audience([], travel)
    update_conversation(scenario.study, extended_audience=audience)
    question = scenario.create_message(travel, "Is March fine?")
    scenario.create_message(travel, "It was malignant.", author=scenario.assistant)
    create_memory("It was malignant.", audience=audience)
    family_memory = create_memory("Dinner is at six.", audience=derive_audience([], scenario.family))
    Message.objects.update(is_direct_only=None)

    loader = MigrationExecutor(connection).loader
    migration = loader.get_migration("memory", "0008_direct_only_answers")
    apps = loader.project_state(("memory", migration.name)).apps
    for operation in migration.operations[-2:]:
        operation.code(apps, None)

    scope = get_conversation_scope(scenario.family)
    assert list(scope.get_messages()) == [question]
    assert list(scope.get_memories()) == [family_memory]
    assert Conversation.objects.get(pk=scenario.study.pk).extended_audience.key == str(travel.pk)
