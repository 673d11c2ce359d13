from unittest.mock import Mock

import pytest
from django.apps import apps

from agent.diary.pipeline import write_diaries
from agent.jobs import scheduler
from memory.lineage import lineage
from memory.models import DiaryLine, Message
from memory.queries.audience import OWNER_SCOPE
from memory.recall import recall_context
from memory.services.candidates import propose_candidate
from memory.services.diary import create_diary_line
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory
from memory.services.messages import (
    delete_messages_by_key,
    edit_message,
    store_message,
    store_messages,
)
from tests.scenario import generate_reply


def snapshot_rows():
    models = apps.get_app_config("memory").get_models(include_auto_created=True)
    return {model: list(model.objects.order_by("pk").values()) for model in models}


def test_store_messages_skips_duplicate_keys(scenario):
    duplicates = [
        Message(key="test:1", conversation=scenario.dm, author=scenario.owner, text="hi") for _ in range(3)
    ]
    assert len(store_messages(duplicates[:2])) == 1
    assert store_message(duplicates[2]) is None


def test_edit_message_updates_search_index(scenario):
    edit_message(scenario.create_message(scenario.dm, "宿は2泊").key, "宿は3泊")
    context = recall_context("宿", OWNER_SCOPE).context
    assert "3泊" in context
    assert "2泊" not in context


@pytest.mark.parametrize(
    "change_message",
    [lambda key: edit_message(key, "I like coffee"), lambda key: delete_messages_by_key([key])],
    ids=["edit", "delete"],
)
def test_edit_and_delete_roll_back_when_copies_cannot_be_cleared(scenario, monkeypatch, change_message):
    message = scenario.create_message(scenario.dm, "I like green tea")
    create_diary_line(message.day, "Likes green tea.", [message], origin=DiaryLine.Origin.WRITTEN)
    create_memory("Likes green tea", evidence=[build_evidence(message, "green tea")])
    propose_candidate("Drinks green tea", evidence=[build_evidence(message, "green tea")])
    expected_rows = snapshot_rows()
    monkeypatch.setattr(lineage, "clear_copies", Mock(side_effect=OSError("disk full")))

    with pytest.raises(OSError, match="disk full"):
        change_message(message.key)

    assert snapshot_rows() == expected_rows


@pytest.mark.parametrize(
    ("text", "masked_text"),
    [
        ("キーはsk-ant-" + "a1" * 20 + "です", "キーは[masked]です"),
        ("token = tokens[0]", None),
        ("a\x00b\ud800", "a\ufffdb\ufffd"),
    ],
)
def test_store_message_masks_credentials(scenario, text, masked_text):
    """A `masked_text` of None means that `text` is stored unchanged."""
    scenario.create_message(scenario.dm, text)
    assert Message.objects.get().text == (masked_text or text)


def test_off_record_message_is_answered_then_purged_without_recall_or_diary(scenario, claude, set_time):
    set_time("2027-01-04 10:00")
    scenario.study.off_record = True
    scenario.study.save()
    message = scenario.create_message(scenario.study, "ZEBRA42 の話")
    generate_reply(scenario.create_message(scenario.study, "続きは?"))
    assert "ZEBRA42" in claude.last_request_text
    assert not recall_context("ZEBRA42", OWNER_SCOPE).context
    write_diaries([message.day])
    set_time("2027-01-05 11:00")
    scheduler.run_due_jobs()
    assert len(claude.requests) == 1
    assert not Message.objects.exists()
