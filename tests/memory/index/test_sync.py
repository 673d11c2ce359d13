import pytest
from django.db import connection

from memory.index import get_index_statistics, index_items, keywords
from memory.index.embedding_queue import embed_backlog
from memory.models import Chunk, Keywords, Message, Vector
from memory.queries.audience import get_conversation_scope
from memory.services.memories import create_memory
from memory.services.messages import edit_message
from memory.utils.paths import get_database_path
from tests.memory.recall.conftest import create_diary_line, run_recall


def test_index_items_keeps_chunks_when_item_is_unchanged(scenario):
    message = scenario.create_message(scenario.travel, "宿は2泊")
    original_chunks = list(Chunk.objects.all())
    index_items([message, message])
    assert list(Chunk.objects.all()) == original_chunks


def test_edited_message_matches_only_its_new_keywords(scenario):
    message = scenario.create_message(scenario.travel, "The hotel is in Kyoto")
    assert run_recall("Kyoto").items == [message]
    edit_message(message.key, "The hotel is in Nara")
    assert run_recall("Kyoto").items == []
    assert run_recall("Nara").items == [message]


def test_edited_message_keeps_the_vectors_of_unchanged_chunks(scenario, granite_model):
    first_paragraph = "A long paragraph about the garden. " * 10 + "\n\n"
    message = scenario.create_message(scenario.study, first_paragraph + "The roses need water. " * 6)
    embed_backlog()
    edit_message(message.key, first_paragraph + "The tulips need water. " * 6)
    assert Vector.objects.get().chunk.text == first_paragraph
    assert get_index_statistics().backlog == 1


@pytest.mark.parametrize("item_type", ["message", "diary_line", "memory"])
def test_deleting_an_item_erases_its_text_keywords_and_vector_from_the_database_file(
    scenario, granite_model, item_type
):
    factories = {
        "message": lambda text: scenario.create_message(scenario.dm, text),
        "diary_line": create_diary_line,
        "memory": create_memory,
    }
    item = factories[item_type]("zanzibarquux 秘密基地")
    other_message = scenario.create_message(scenario.dm, "something else")
    embed_backlog()
    [chunk] = item.chunks.all()
    byte_sequences = [
        b"zanzibarquux",
        keywords.tokenize_chunk(chunk).split()[0].encode(),
        chunk.vectors.get().values[:64],
    ]

    type(item).objects.filter(pk=item.pk).delete()

    connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
    database_bytes = get_database_path().read_bytes()
    assert not [sequence for sequence in byte_sequences if sequence in database_bytes]
    assert Chunk.objects.get().item == other_message
    assert Keywords.objects.get().chunk.item == other_message
    assert Vector.objects.get().chunk.item == other_message


def test_reindex_restores_missing_rows_and_keeps_existing_vectors(scenario, granite_model, run_command):
    unindexed_message = scenario.create_message(scenario.travel, "宿は2泊")
    embedded_message = scenario.create_message(scenario.study, "英語の宿題")
    scenario.create_message(scenario.create_conversation("aside", off_record=True), "宿は内緒")
    embed_backlog()
    unindexed_message.chunks.all().delete()
    Keywords.objects.all().delete()
    Vector.objects.update(sign_bits=b"\1" * 48)

    assert run_command("reindex").returncode == 0

    indexed_messages = Message.objects.filter(chunks__vectors__isnull=False, chunks__keywords__isnull=False)
    assert set(indexed_messages) == {unindexed_message, embedded_message}
    assert Vector.objects.get(chunk__message=embedded_message).sign_bits == b"\1" * 48
    assert get_index_statistics().chunk_counts == {"message": 2, "diary": 0, "memory": 0}


@pytest.mark.parametrize(
    "corrupting_sql",
    [
        "UPDATE memory_keywords SET terms = 'stale'",
        "DELETE FROM memory_keywords_data WHERE id > 10",
        "UPDATE memory_chunk SET scope_id = 0",
    ],
    ids=["stale-terms", "missing-fts-segments", "wrong-scope"],
)
def test_reindex_repairs_a_corrupted_index(scenario, run_command, corrupting_sql):
    message = scenario.create_message(scenario.family, "宿は2泊")
    connection.cursor().execute(corrupting_sql)
    assert run_command("reindex").returncode == 0
    assert run_recall("宿", get_conversation_scope(scenario.family)).items == [message]
