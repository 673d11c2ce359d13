"""Routines that the released data directory has no example of. Table and column names are those of 0.1.0."""

import datetime as dt
import json

import pytest

from agent.models import Routine
from memory.queries.review import get_due_memories
from memory.storage.migrate import prepare_database
from tests.releases import snapshots

OWNER_ID, PARTNER_ID = 4, 5
FAMILY_CHANNEL_ID, FAMILY_AUDIENCE_ID = 6, 4
POND_ROUTINE_ID, FERRY_ROUTINE_ID, TICKETS_ROUTINE_ID, INN_ROUTINE_ID = 8, 9, 10, 11


def test_migration_converts_pauses_to_memories(released_data_directory):
    with snapshots.connect_database(released_data_directory) as database:
        database.execute("UPDATE agent_routine SET paused = 1 WHERE id = ?", [POND_ROUTINE_ID])
        database.execute(
            "UPDATE agent_routine SET settled_until = '2026-06-12 14:59:59.999999' WHERE id = ?",
            [FERRY_ROUTINE_ID],
        )

    prepare_database()

    [permanent_pause] = Routine.objects.get(pk=POND_ROUTINE_ID).get_current_mute_periods("pause")
    assert permanent_pause.last_day is None
    assert permanent_pause.memory in get_due_memories()
    ferry_routine = Routine.objects.get(pk=FERRY_ROUTINE_ID)
    [dated_pause] = ferry_routine.get_current_mute_periods("pause")
    assert dated_pause.last_day == dt.date(2026, 6, 12)
    assert ferry_routine.processed_until.date() < dt.date(2026, 6, 9)
    assert set(Routine.objects.filter(paused_on_import=True)) == set(Routine.objects.exclude(import_run=None))


@pytest.mark.parametrize(
    ("first_reader_ids", "expected_audience_key"),
    [([OWNER_ID], "owner"), ([OWNER_ID, PARTNER_ID], str(FAMILY_CHANNEL_ID))],
)
def test_migration_keeps_routine_shared_only_if_first_post_was_shared(
    released_data_directory, first_reader_ids, expected_audience_key
):
    with snapshots.connect_database(released_data_directory) as database:
        database.execute(
            "UPDATE agent_routine SET conversation_id = ?, audience_id = ? WHERE id IN (?, ?)",
            [FAMILY_CHANNEL_ID, FAMILY_AUDIENCE_ID, TICKETS_ROUTINE_ID, INN_ROUTINE_ID],
        )
        database.execute(
            "UPDATE agent_post SET conversation_id = ?, readers = ? WHERE key LIKE ?",
            [FAMILY_CHANNEL_ID, json.dumps(first_reader_ids), f"routine:{TICKETS_ROUTINE_ID}:%"],
        )

    prepare_database()

    assert Routine.objects.get(pk=TICKETS_ROUTINE_ID).audience.key == expected_audience_key
    assert Routine.objects.get(pk=INN_ROUTINE_ID).audience.key == "owner"
