"""Everything in a data directory of release 0.1.0 still works after the start-up migration.

Table and column names in this module are those of 0.1.0. Do not rename them: add to RENAMES instead.
"""

import json
import os
import shutil
import signal
from collections import Counter

import pytest
from django.utils.module_loading import import_string

from tests.fakes.claude import FakeClaude, make_tool_call
from tests.polling import wait_until
from tests.releases import snapshots
from tests.releases.conftest import EXPECTED, NOW, set_subprocess_time, start_command
from tests.releases.interfaces import call_management_command, list_custom_ids, post_as_owner, upload_import

# The current name of each renamed table ("table") and column ("table.column"), by its name in 0.1.0.
# The entries for memory_memory also apply to the keys in memory_memorychange.before.
RENAMES = {
    "memory_person.introduced": "is_onboarded",
    "memory_conversation.server": "guild_id",
    "memory_conversation.readers": "reader_ids",
    "memory_conversation.readers_without_history": "reader_ids_without_history",
    "memory_conversation.widened_to_id": "extended_audience_id",
    "memory_conversation.fresh_since": "history_starts_at",
    "memory_conversation.cursor": "sync_cursor",
    "memory_message.part_of_id": "parent_message_id",
    "memory_message.status": "diary_status",
    "memory_message.imported_id": "import_run_id",
    "memory_diaryentry.bad_answers": "invalid_response_count",
    "memory_diaryline.lost_source": "has_stale_source",
    "memory_diaryline.imported_id": "import_run_id",
    "memory_memory.silences": "is_mute",
    "memory_memory.imported_id": "import_run_id",
    "memory_memory.asked_about_end": "expiry_warned_for",
    "memory_memory.kept_end": "expiry_confirmed_for",
    "memory_memory.told_of_end": "expiry_notified_for",
    "memory_memorychange.at": "created_at",
    "memory_dreamingcandidate.silences": "is_mute",
    "memory_dreamingcandidate.imported_id": "import_run_id",
    "memory_dreamingcandidate.lasting": "is_durable",
    "memory_dreamingcandidate.ends": "expires_target",
    "memory_dreamingcandidate.signals": "score_components",
    "memory_dream.at": "created_at",
    "memory_dream.gathered": "input_count",
    "memory_dream.dropped": "dropped_count",
    "memory_dream.calls": "call_count",
    "memory_dream.refused": "rejected_count",
    "memory_dream.postponed": "needs_retry",
    "memory_recollection.at": "created_at",
    "memory_recollection.question": "query_hash",
    "memory_settings.night_model": "background_model",
    "memory_settings.export_folder": "export_directory",
    "memory_receipt.imported_id": "import_run_id",
    "memory_receipt.file": "file_hash",
    "memory_receipt.marks": "item_hashes",
    "memory_chunk.place": "scope_id",
    "memory_chunk.speaker": "author_id",
    "memory_chunk.time": "timestamp",
    "memory_chunk.asks": "is_question",
    "memory_vectorspace.centre": "centroid",
    "memory_vector.signs": "sign_bits",
    "agent_run.due": "due_at",
    "agent_run.next_try": "next_attempt_at",
    "agent_post.readers": "reader_ids",
    "agent_post.due": "due_at",
    "agent_reply.at": "created_at",
    "agent_reply.recalled": "recall_context",
    "agent_reply.fetched_outside_text": "fetched_external_content",
    "agent_reply.memories_left_out": "omitted_memory_count",
    "agent_usage.at": "created_at",
    "agent_routine.paused": "paused_on_import",
    "agent_routine.every": "interval",
    "agent_routine.settled_until": "processed_until",
    "agent_routine.imported_id": "import_run_id",
}


# A migration moves or changes these values on purpose, and each has its own test.
MIGRATED_COLUMNS = {"agent_routine.mute_id", "agent_routine.audience_id"}

RELEASED_TABLES = {
    table: [
        {column: value for column, value in row.items() if f"{table}.{column}" not in MIGRATED_COLUMNS}
        for row in rows
    ]
    for table, rows in EXPECTED["tables"].items()
}
# Any migration may change these tables.
SCHEMA_METADATA_TABLES = {"auth_permission", "django_content_type", "django_migrations", "sqlite_sequence"}
# Queued tasks name functions by path, so the migration deletes them.
CLEARED_TABLES = {"django_q_ormq"}
FORGOTTEN = EXPECTED["forgotten"]


def get_current_column(table, column):
    return RENAMES.get(f"{table}.{column}", column)


def select_rows(data_directory, table, **conditions):
    """Return the rows of `table` that match `conditions`, with the columns and names of 0.1.0."""
    columns = next(iter(RELEASED_TABLES[table]), {})
    rows = [
        {column: row[get_current_column(table, column)] for column in columns}
        for row in snapshots.read_table(data_directory, RENAMES.get(table, table))
    ]
    return [row for row in rows if conditions.items() <= row.items()]


def select_values(data_directory, table, column, **conditions):
    return [row[column] for row in select_rows(data_directory, table, **conditions)]


def count_rows(rows):
    return Counter(json.dumps(row, sort_keys=True, ensure_ascii=False) for row in rows)


# Stored values


@pytest.mark.parametrize("table", sorted(RELEASED_TABLES.keys() - SCHEMA_METADATA_TABLES - CLEARED_TABLES))
def test_migration_preserves_every_column_value(upgraded_template, table):
    actual_rows = select_rows(upgraded_template / "home", table)
    expected_rows = RELEASED_TABLES[table]
    if table == "memory_memorychange":
        actual_rows = [row | {"before": json.loads(row["before"])} for row in actual_rows]
        expected_rows = [row | {"before": rename_memory_keys(row["before"])} for row in expected_rows]
    if table == "memory_audience":
        # The conversation with an answer is limited to its direct readers.
        assert {row["key"] for row in actual_rows if "!" in row["key"]} == {"5,8!", "8!"}
        actual_rows = [row | {"key": row["key"].replace("!", "")} for row in actual_rows]

    assert count_rows(actual_rows) == count_rows(expected_rows)


def test_migration_links_failure_mutes(upgraded_template):
    mutes = snapshots.read_table(upgraded_template / "home", "agent_routinemute")

    assert [(mute["routine_id"], mute["memory_id"], mute["kind"]) for mute in mutes] == [(9, 2, "failures")]


def test_migration_makes_routines_for_owner_only_channel_owner_only(upgraded_template):
    [owner_audience_id] = select_values(upgraded_template / "home", "memory_audience", "id", key="owner")
    routines = snapshots.read_table(upgraded_template / "home", "agent_routine")

    assert {routine["audience_id"] for routine in routines} == {owner_audience_id}


def test_migration_deletes_queued_tasks(upgraded_template):
    assert RELEASED_TABLES["django_q_ormq"]
    assert select_rows(upgraded_template / "home", "django_q_ormq") == []


def test_migration_preserves_autoincrement_counters(upgraded_template):
    """A lower counter would reuse the ids of deleted rows, which old Discord buttons still hold."""
    counters = select_rows(upgraded_template / "home", "sqlite_sequence")

    for counter in RELEASED_TABLES["sqlite_sequence"]:
        assert counter in counters or counter["name"] in SCHEMA_METADATA_TABLES


def rename_memory_keys(document):
    return {get_current_column("memory_memory", key): value for key, value in json.loads(document).items()}


def test_search_recalls_old_japanese_message_after_upgrade(upgraded_data_directory):
    assert "宿は箱根の紅葉館で2泊" in call_management_command("search", EXPECTED["question"])


@pytest.mark.parametrize("command", [["status"], ["search", EXPECTED["question"]]], ids=["status", "search"])
def test_json_output_has_released_keys_after_upgrade(upgraded_data_directory, command):
    document = json.loads(call_management_command(*command, "--json"))

    assert snapshots.collect_key_paths(document) >= set(EXPECTED[f"{command[0]}_keys"])


# Worker


@pytest.fixture(scope="module")
def worker_data_directory(upgraded_template, tmp_path_factory):
    """The data directory after `runworker` has run from NOW until 22:05."""
    directory = shutil.copytree(upgraded_template, tmp_path_factory.mktemp("worker"), dirs_exist_ok=True)
    data_directory = directory / "home"

    def count_done_runs(label):
        return len(select_rows(data_directory, "agent_run", state="done", label=label))

    diary_due = "2026-06-08 13:00:00"  # 22:00 in Asia/Tokyo
    old_run_count = count_done_runs("Pond level")
    with FakeClaude() as claude, start_command(directory, "runworker", **claude.env) as worker:
        claude.chat_handler = lambda request: make_tool_call(
            "finish", post="The pond is at 42 cm.", state="Last level: 42 cm."
        )
        try:
            wait_until(
                lambda: count_done_runs("Call the inn") and not select_rows(data_directory, "django_q_ormq")
            )
            # The start-up task has finished, so only the Schedule row can trigger the later jobs.
            set_subprocess_time(directory, NOW.replace(hour=22, minute=5))
            wait_until(
                lambda: select_rows(data_directory, "agent_run", job="diary", due=diary_due, state="done")
            )
            wait_until(lambda: count_done_runs("Pond level") > old_run_count)
        finally:
            os.killpg(worker.pid, signal.SIGKILL)
    return data_directory


def test_worker_runs_due_routine_from_stored_schedule(worker_data_directory):
    last_run = select_rows(worker_data_directory, "agent_run", label="Pond level")[-1]

    assert last_run["due"].startswith("2026-06-08")
    assert last_run["state"] == "done"
    assert select_values(worker_data_directory, "agent_routinestate", "text", id=1) == ["Last level: 42 cm."]


def test_worker_leaves_one_importable_schedule_after_upgrade(worker_data_directory):
    function_paths = select_values(worker_data_directory, "django_q_schedule", "func")

    assert len(function_paths) == 1
    assert callable(import_string(function_paths[0]))


@pytest.mark.parametrize(("day", "text"), [("2026-03-01", "トマトの苗"), ("2026-06-08", "登山電車の切符")])
def test_worker_writes_diary_for_pending_day(worker_data_directory, day, text):
    [entry_id] = select_values(worker_data_directory, "memory_diaryentry", "id", day=day)
    lines = select_values(
        worker_data_directory, "memory_diaryline", "text", entry_id=entry_id, origin="written"
    )

    assert text in "\n".join(lines)


# Undo


@pytest.mark.parametrize("edit_name", EXPECTED["edits"])
def test_undo_restores_old_values_for_released_edit(upgraded_data_directory, edit_name):
    edit = EXPECTED["edits"][edit_name]
    assert select_rows(upgraded_data_directory, "memory_memory", id=edit["old_row"]["id"]) != [
        edit["old_row"]
    ]

    post_as_owner(f"/memories/changes/{edit['change_id']}/undo/")

    assert select_rows(upgraded_data_directory, "memory_memory", id=edit["old_row"]["id"]) == [
        edit["old_row"]
    ]


# Discord

# By action: the table that the custom_id's row is in, and that row's values after the click.
BUTTON_RESULTS = {
    "keep": ("memory_memory", {"kept_end": "2026-06-08"}),
    "extend": ("memory_memory", {"applies_until": "2026-06-15"}),
    "end": ("memory_memory", {"applies_until": "2026-06-07", "told_of_end": "2026-06-07"}),
    "promote": ("memory_dreamingcandidate", {"status": "promoted"}),
    "reject": ("memory_dreamingcandidate", {"status": "rejected"}),
    "own_bot": ("memory_person", {"role": "own_bot"}),
    "foreign_bot": ("memory_person", {"role": "bot"}),
}


@pytest.fixture
def click_stored_button(discord, bot):
    def click(action):
        custom_id = EXPECTED["custom_ids"][action]
        [(message, label)] = [
            (message, label)
            for message in discord.get_bot_messages(discord.get_dm_channel(discord.owner))
            for label, button in message.buttons.items()
            if button["custom_id"] == custom_id
        ]
        interaction = discord.click_button(discord.owner, message, label)
        bot.wait_until_idle()
        return interaction

    return click


def get_button_target_id(action):
    return int(EXPECTED["custom_ids"][action].split(":")[2])


@pytest.mark.parametrize("action", BUTTON_RESULTS)
def test_stored_button_updates_its_row_when_clicked(upgraded_data_directory, click_stored_button, action):
    table, expected_values = BUTTON_RESULTS[action]
    [old_row] = select_rows(upgraded_data_directory, table, id=get_button_target_id(action))

    click_stored_button(action)

    [new_row] = select_rows(upgraded_data_directory, table, id=old_row["id"])
    assert {column: new_row[column] for column in expected_values} == expected_values
    assert new_row != old_row


@pytest.mark.parametrize("action", ["widen", "widen_anyway"])
def test_stored_widen_button_sets_audience_to_everyone(upgraded_data_directory, click_stored_button, action):
    click_stored_button(action)

    audience_ids = select_values(
        upgraded_data_directory, "memory_memory", "audience_id", id=get_button_target_id(action)
    )
    assert audience_ids == select_values(upgraded_data_directory, "memory_audience", "id", key="everyone")


@pytest.mark.parametrize(
    ("action", "table", "link_column"),
    [("fix", "memory_memory", "replaced_by_id"), ("fix_candidate", "memory_dreamingcandidate", "memory_id")],
)
def test_stored_fix_button_saves_submitted_text(
    upgraded_data_directory, click_stored_button, discord, bot, action, table, link_column
):
    discord.submit_modal(click_stored_button(action), "Corrected wording")
    bot.wait_until_idle()

    [memory_id] = select_values(upgraded_data_directory, table, link_column, id=get_button_target_id(action))
    assert select_values(upgraded_data_directory, "memory_memory", "text", id=memory_id) == [
        "Corrected wording"
    ]


def test_stored_undo_button_deletes_only_the_created_memory(upgraded_data_directory, click_stored_button):
    old_texts = set(select_values(upgraded_data_directory, "memory_memory", "text"))

    click_stored_button("undo")

    assert old_texts - set(select_values(upgraded_data_directory, "memory_memory", "text")) == {
        "My bicycle is green"
    }


def test_bot_delivers_unsent_posts_with_their_buttons(upgraded_data_directory, discord, bot):
    unsent_posts = select_rows(upgraded_data_directory, "agent_post", sent_at=None)
    old_ids = {record["id"] for record in EXPECTED["discord_messages"]}

    bot.poll_outbox()

    messages = [
        message for channel in discord.channels.values() for message in discord.get_bot_messages(channel)
    ]
    delivered = {
        post["key"]: (message.channel.name or "DM", list_custom_ids(message))
        for post in unsent_posts
        for message in messages
        if message.id not in old_ids and message.text.endswith(post["text"].strip())
    }
    assert delivered == {
        "routine:8:21": ("DM", []),
        "routine:10:28": ("travel", []),
        "mute:2:10": ("DM", ["opoo:keep:2", "opoo:fix:2", "opoo:extend:2", "opoo:end:2"]),
        "morning:2026-06-08": ("DM", []),
        "review:k7:ending:2026-06-08": ("DM", ["opoo:keep:7", "opoo:fix:7", "opoo:extend:7", "opoo:end:7"]),
        "review:k4:ended:2026-06-08": ("DM", ["opoo:extend:4"]),
        "review:k8:2026-06-08:2026-W24": ("DM", ["opoo:keep:8", "opoo:fix:8", "opoo:end:8"]),
        "review:c1:2026-W24": ("DM", ["opoo:promote:1", "opoo:fix_candidate:1", "opoo:reject:1"]),
        "review:c3:2026-W24": ("DM", ["opoo:promote:3", "opoo:fix_candidate:3", "opoo:reject:3"]),
    }
    assert select_rows(upgraded_data_directory, "agent_post", sent_at=None) == []


# Imports

IMPORTED_TABLES = ("memory_message", "memory_diaryline", "memory_dreamingcandidate", "agent_routine")


def test_import_adds_nothing_when_source_is_imported_again(upgraded_data_directory, tmp_path):
    """Only the import hashes exclude the candidate and the three routines that the owner deleted."""
    upload_import(tmp_path / "sources/openclaw.zip")

    for table in (*IMPORTED_TABLES, "memory_import"):
        assert select_rows(upgraded_data_directory, table) == RELEASED_TABLES[table]


@pytest.mark.parametrize("table", IMPORTED_TABLES)
def test_import_undo_removes_only_imported_rows(upgraded_data_directory, table):
    imported_ids = set(select_values(upgraded_data_directory, table, "id", imported_id=1))
    old_ids = set(select_values(upgraded_data_directory, table, "id"))

    call_management_command("ingest", "--undo", 1)

    assert imported_ids
    assert old_ids - set(select_values(upgraded_data_directory, table, "id")) == imported_ids


def test_import_restores_deleted_items_but_not_tombstoned_key_after_undo(upgraded_data_directory, tmp_path):
    call_management_command("ingest", "--undo", 1)

    upload_import(tmp_path / "sources/openclaw.zip")

    assert "Keeps two beehives." in select_values(upgraded_data_directory, "memory_dreamingcandidate", "text")
    assert "deleted every" in select_values(upgraded_data_directory, "agent_routine", "name")
    assert "discord:101" in select_values(upgraded_data_directory, "memory_message", "key")
    assert FORGOTTEN["key"] not in select_values(upgraded_data_directory, "memory_message", "key")


# Tombstones and backups


def test_import_skips_message_that_contains_forgotten_text(upgraded_data_directory, tmp_path):
    fields = {"time": "2026-04-01T10:00:00+09:00", "channel": "cellar", "author": "owner"}
    texts = [f"実は{FORGOTTEN['text']}のです", "梅の実を三キロ買った"]
    lines = [json.dumps(fields | {"id": index, "text": text}) for index, text in enumerate(texts)]
    (path := tmp_path / "cellar.jsonl").write_text("\n".join(lines))

    call_management_command("ingest", path)

    [conversation_id] = select_values(upgraded_data_directory, "memory_conversation", "id", name="cellar")
    assert (
        select_values(upgraded_data_directory, "memory_message", "text", conversation_id=conversation_id)
        == texts[1:]
    )


@pytest.mark.parametrize("deleted_file", ["backups/after-forget.sqlite3", "opoo.sqlite3"])
def test_restore_omits_forgotten_messages_with_one_tombstone_source(upgraded_data_directory, deleted_file):
    """The tombstones are in the live database and in the later 0.1.0 backup. One of the two is deleted."""
    for path in [
        upgraded_data_directory / deleted_file,
        *upgraded_data_directory.glob("backups/before-migration-*"),
    ]:
        path.unlink()

    call_management_command("restore", upgraded_data_directory / "backups/before-forget.sqlite3")

    remaining_keys = {row["key"] for row in RELEASED_TABLES["memory_message"]}
    assert set(select_values(upgraded_data_directory, "memory_message", "key")) == remaining_keys


def test_restore_includes_forgotten_messages_when_requested(upgraded_data_directory):
    call_management_command(
        "restore", upgraded_data_directory / "backups/before-forget.sqlite3", "--with-forgotten"
    )

    assert FORGOTTEN["text"] in select_values(upgraded_data_directory, "memory_message", "text")
    assert FORGOTTEN["key"] in select_values(upgraded_data_directory, "memory_message", "key")


def test_forget_names_only_released_backups_that_contain_text(upgraded_data_directory):
    output = call_management_command("forget", FORGOTTEN["text"], "--yes")

    assert str(upgraded_data_directory / "backups/before-forget.sqlite3") in output
    # A backup that cannot be queried is always named.
    assert "after-forget.sqlite3" not in output


# Loss check


def list_problem_keys():
    return [problem["key"] for problem in json.loads(call_management_command("status", "--json"))["problems"]]


def delete_last_row(data_directory, table):
    """Delete the newest row of `table` and the rows that reference it, without the product's code."""
    with snapshots.connect_database(data_directory) as database:
        database.execute(f"DELETE FROM {table} WHERE id = (SELECT max(id) FROM {table})")
        while violations := database.execute("PRAGMA foreign_key_check").fetchall():
            for child_table, row_id, *_details in violations:
                database.execute(f"DELETE FROM {child_table} WHERE rowid = ?", [row_id])


def test_loss_check_reports_nothing_after_upgrade(upgraded_data_directory):
    problem_keys = list_problem_keys()

    assert "discord:dm" in problem_keys
    assert "urgent:loss" not in problem_keys


@pytest.mark.parametrize("table", ["memory_message", "memory_diaryline", "memory_memory"])
def test_loss_check_reports_row_deleted_after_upgrade(upgraded_data_directory, table):
    delete_last_row(upgraded_data_directory, RENAMES.get(table, table))

    assert "urgent:loss" in list_problem_keys()


def test_loss_check_reports_row_deleted_before_upgrade(released_data_directory):
    delete_last_row(released_data_directory, "memory_message")

    assert "urgent:loss" in list_problem_keys()


# Exports


def test_export_rewrites_only_dream_reports_in_released_export_directory(
    upgraded_data_directory, released_template, tmp_path
):
    directory = tmp_path / "export"
    (missing_path := directory / "SOUL.md").unlink()
    report_path = directory / "DREAMS.md"
    old_report = report_path.read_text()
    old_inodes = {path: path.stat().st_ino for path in directory.rglob("[!.]*") if path != report_path}

    call_management_command("export", directory)

    assert missing_path.exists()
    files, released_files = map(snapshots.read_files, [directory, released_template / "export"])
    assert files.keys() == released_files.keys()
    assert {name for name in files if files[name] != released_files[name]} == {
        "DREAMS.md",
        ".opoo-export.json",
    }
    assert {line for line in old_report.splitlines() if line.startswith("- ")} <= set(
        files["DREAMS.md"].splitlines()
    )
    assert {path: path.stat().st_ino for path in old_inodes} == old_inodes


def describe_exported_memories(rows):
    """Drop the columns that the export format omits, and replace row ids with texts."""
    omitted_columns = {"id", "audience_id", "imported_id", "review_reason", "asked_about_end", "kept_end"}
    texts = {row["id"]: row["text"] for row in rows}
    return {
        row["text"]: {column: row[column] for column in row.keys() - omitted_columns}
        | {"replaced_by_id": texts.get(row["replaced_by_id"])}
        for row in rows
    }


def test_ingest_of_released_export_gives_same_memories_in_empty_directory(
    data_directory, released_template, release_environment
):
    call_management_command("ingest", released_template / "export")

    memories = describe_exported_memories(select_rows(data_directory, "memory_memory"))
    assert memories == describe_exported_memories(RELEASED_TABLES["memory_memory"])
    assert any(memory["silences"] for memory in memories.values())
    assert any(memory["told_of_end"] for memory in memories.values())
