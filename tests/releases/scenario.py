"""One fictional week of use, run through the product's own code to fill a data directory."""

import datetime as dt
import json
import os
import re
from contextlib import suppress
from unittest import mock

import numpy as np
import time_machine
from django.contrib.auth.models import User
from django_q.cluster import Sentinel

from agent.discord import poller, reply_queue
from agent.jobs import scheduler
from agent.llm.errors import InvalidResponseError
from agent.models import MuteKind, Routine
from agent.services.routines import create_routine, mute_routine
from memory.index import vectors
from memory.models import (
    Audience,
    Chunk,
    Conversation,
    DreamingCandidate,
    Memory,
    Message,
    Person,
    Settings,
    VectorSpace,
)
from memory.services.candidates import propose_candidate
from memory.services.diary import create_diary_line
from memory.services.memories import (
    confirm_memory,
    create_memory,
    edit_memory,
    expire_memory,
    extend_memory,
    flag_for_review,
    replace_memory,
)
from memory.services.memory_history import get_last_change
from memory.storage.migrate import prepare_database
from opoo.config import get_data_directory
from tests.agent.discord.conftest import BotRunner, skip_polling
from tests.fakes.claude import (
    FakeClaude,
    get_schema_title,
    make_default_job_response,
    make_json_response,
    make_text_response,
    make_tool_call,
)
from tests.fakes.discord import FakeDiscord, redirect_client
from tests.releases import import_source, interfaces, snapshots
from tests.releases.interfaces import call_management_command, list_custom_ids, post_as_owner
from tests.scenario import parse_local_time

END_TIME = "2026-06-08T09:00+09:00"
QUESTION = "旅行の宿はどこにしたっけ？"


def run_scenario(directory):
    """Fill `directory` and return the values that the upgrade tests compare with."""
    with (
        time_machine.travel(parse_local_time("2026-06-01 09:00").timestamp()) as traveller,
        FakeClaude() as claude,
        FakeDiscord(clock=lambda: interfaces.GUILD_CREATED_AT) as discord,
        mock.patch.dict(os.environ, claude.env),
        mock.patch.object(poller, "poll_forever", skip_polling),
        mock.patch.object(reply_queue, "DEBOUNCE_SECONDS", 0.01),
    ):
        redirect_client(discord.url)
        scenario = Scenario(directory, traveller, claude, discord)
        scenario.run_steps()
        assert not claude.validation_errors
        return scenario.expected


def respond_to_background_job(request):
    """Write a diary line per message. A dream finds one supported and one unsupported statement."""
    source = re.search(r"\[(m\d+) [^\]]*\] owner: 毎朝ほうじ茶", request["messages"][0]["content"])
    if get_schema_title(request) == "Bullets" or not source:
        return make_default_job_response(request)
    findings = [
        {"text": text, "kind": "preference", "quotes": [{"source": source[1], "words": quote}]}
        | {"plainly_said": True, "lasting": True, "relevance": 0.9}
        for text, quote in [("毎朝ほうじ茶を飲む", "毎朝ほうじ茶を飲む"), ("珈琲が好き", "珈琲が好き")]
    ]
    return make_json_response(candidates=findings, conditions_met=[])


class Scenario:
    def __init__(self, directory, traveller, claude, discord):
        self.directory, self.traveller, self.claude, self.discord = directory, traveller, claude, discord
        self.guild = interfaces.populate_guild(discord)
        self.bot = BotRunner(discord)
        self.expected = {"now": END_TIME, "question": QUESTION, "custom_ids": {}, "edits": {}}
        claude.job_handler = respond_to_background_job

    def run_steps(self):
        self.create_installation()
        self.import_openclaw()
        self.bot.start()
        self.record_conversations()
        for time in ("2026-06-01 22:00", "2026-06-02 04:00"):
            self.run_jobs_at(time)
        self.delete_cited_message()
        self.run_routines()
        self.post_review_buttons()
        self.post_confirmation_buttons()
        self.post_bot_buttons()
        self.create_unsent_review()
        self.create_pending_messages()
        self.bot.stop()
        self.create_unsent_reminder()
        self.create_undoable_edits()
        self.store_vectors()
        self.forget_between_backups()
        self.enqueue_worker_tasks()
        call_management_command("export", self.directory / "export")
        self.record_snapshots()

    def set_time(self, time):
        self.traveller.move_to(parse_local_time(time).timestamp())

    def run_jobs_at(self, time):
        self.set_time(time)
        scheduler.run_due_jobs()

    def send_message(self, channel, text, **options):
        message = self.discord.send_message(self.discord.owner, channel, text, **options)
        self.bot.wait_until_idle()
        return message

    def click_button(self, message, label):
        self.discord.click_button(self.discord.owner, message, label)
        self.bot.wait_until_idle()

    def find_card(self, text):
        return next(
            post
            for post in self.discord.get_bot_messages(self.guild.dm)
            if text in post.text and post.buttons
        )

    def record_buttons(self, message):
        for custom_id in list_custom_ids(message):
            self.expected["custom_ids"].setdefault(custom_id.split(":")[1], custom_id)

    def get_conversation(self, channel):
        return Conversation.objects.get(key=f"discord:{channel.id}")

    def create_installation(self):
        prepare_database()
        User.objects.create_superuser("owner")
        Settings.objects.update(
            background_model="claude-haiku-5-5", export_directory="~/export", monthly_cap=75
        )

    def import_openclaw(self):
        (self.directory / "sources").mkdir()
        import_source.write_openclaw_zip(path := self.directory / "sources/openclaw.zip")
        interfaces.upload_import(path)
        call_management_command("ingest", "--approve", 1)
        DreamingCandidate.objects.get(text=import_source.DELETED_CANDIDATE).delete()
        for schedule in import_source.SCHEDULES:
            Routine.objects.get(name=f"deleted {schedule['kind']}").delete()

    def record_conversations(self):
        guild = self.guild
        Person.objects.filter(key=f"discord:{guild.partner.id}").update(role=Person.Role.ALLOWED)
        for text in ("来月の旅行、宿は箱根の紅葉館で2泊にしよう", "毎朝ほうじ茶を飲む", "ありがとう"):
            self.send_message(guild.travel, text)
        self.discord.send_message(guild.partner, guild.family, "日曜は図書館に寄りたい")
        self.claude.enqueue_responses(
            make_tool_call("memory_search", query="合鍵"), make_text_response("植木鉢の下です。")
        )
        self.send_message(guild.dm, "合鍵はどこ？")
        self.discord.run_slash_command(self.discord.owner, guild.travel, "new")
        self.bot.wait_until_idle()
        family = self.get_conversation(guild.family)
        family.extended_audience = Audience.get_everyone()
        family.save()

    def delete_cited_message(self):
        message = self.send_message(self.guild.travel, "傘を持っていく")
        source = Message.objects.get(key=f"discord:{message.id}")
        create_diary_line(source.day, "雨具の話をした。", [source])
        self.discord.delete_messages(message)
        self.bot.wait_until_idle()

    def run_routines(self):
        """Run an interval routine that keeps a state, and a muted one that fails on three days."""
        self.set_time("2026-06-04 10:00")
        create_routine("Pond level", "Report the pond level.", interval=dt.timedelta(hours=24))
        failing_routine = create_routine("Ferry times", "Look up the ferry times.", cron="30 7 * * *")
        mute_routine(failing_routine, MuteKind.FAILURES, applies_until=dt.date(2026, 6, 20))
        default_response = self.claude.chat_handler
        self.claude.chat_handler = lambda request: (
            make_tool_call("finish", failure="The timetable is offline.")
            if "Look up the ferry times." in json.dumps(request["messages"])
            else make_tool_call("finish", post="The pond is at 40 cm.", state="Last level: 40 cm.")
        )
        for day in (5, 6):
            self.run_jobs_at(f"2026-06-{day:02} 10:01")
        self.respond_to_routine, self.claude.chat_handler = self.claude.chat_handler, default_response

    def post_review_buttons(self):
        self.set_time("2026-06-07 08:00")
        for text, last_day in [("Water the ferns daily", 8), ("Leave the gate open", 7)]:
            create_memory(text, kind="decision", applies_until=dt.date(2026, 6, last_day))
        self.bot.poll_outbox()
        self.record_buttons(self.find_card("Water the ferns daily"))
        self.record_buttons(self.find_card("Grows herbs."))

    def post_confirmation_buttons(self):
        for text, options in [("My bicycle is green", {}), ("I get hay fever", {"sensitivity": "health"})]:
            self.claude.enqueue_responses(
                make_tool_call("remember", text=text, quote=text, **options), make_text_response("Noted.")
            )
            self.send_message(self.guild.dm, f"Remember this. {text}")
            self.record_buttons(card := self.find_card(text))
        self.click_button(card, "Apply everywhere")
        self.record_buttons(card)

    def post_bot_buttons(self):
        """Record each action on a bot whose role it changes."""
        self.click_button(card := self.find_card("music"), "It is mine")
        self.record_buttons(card)
        self.record_buttons(self.find_card("weather"))

    def create_unsent_review(self):
        """Discord refuses DMs from here on, so posts stay in the outbox and a Problem is stored."""
        self.discord.owner.takes_dms = False
        self.claude.chat_handler = self.respond_to_routine
        self.run_jobs_at("2026-06-07 10:01")
        self.set_time("2026-06-08 07:00")
        confirm_memory(Memory.objects.get(text="Leave the gate open"))
        create_memory("Feed the neighbour's cat", kind="decision", applies_until=dt.date(2026, 6, 9))
        flag_for_review(create_memory("The shed is blue"), "It may have been repainted.")
        self.run_jobs_at("2026-06-08 08:00")
        self.bot.poll_outbox()

    def create_pending_messages(self):
        """Invalid responses leave today's messages pending for both the diary and dreaming."""
        self.send_message(self.guild.travel, "登山電車の切符を予約した")
        self.claude.job_handler = lambda request: make_text_response("not JSON")
        call_management_command("diary", "--date", "2026-06-08")
        with suppress(InvalidResponseError):
            call_management_command("dream")
        old_memory = Memory.objects.get(text="The shed is blue")
        propose_candidate("The shed was taken down", replaces=old_memory, expires_target=True)

    def create_unsent_reminder(self):
        travel = self.get_conversation(self.guild.travel)
        for name, time in [("Pack the tickets", "08:30"), ("Call the inn", "08:55")]:
            once_at = parse_local_time(f"2026-06-08 {time}")
            create_routine(name, f"{name}.", is_reminder=True, conversation=travel, once_at=once_at)
        self.run_jobs_at("2026-06-08 08:31")  # The second reminder is left for the upgraded worker.

    def create_undoable_edits(self):
        """Record each change with the memory's row as it was before that change."""
        last_day = dt.date(2026, 7, 1)
        edits = {
            "edit": lambda memory: edit_memory(
                memory,
                text="Edited wording",
                kind="lesson",
                basis="verified",
                sensitivity="money",
                pinned=True,
                review_condition="When the lease ends",
                applies_from=dt.date(2026, 5, 1),
            ),
            "mute": lambda memory: edit_memory(memory, is_mute=True),
            "audience": lambda memory: edit_memory(memory, audience=Audience.get_everyone()),
            "keep": confirm_memory,
            "extend": extend_memory,
            "expire": expire_memory,
            "flag": lambda memory: flag_for_review(memory, "It may be out of date."),
            "replace": lambda memory: replace_memory(memory, "Replacement wording"),
        }
        for index, (name, apply_edit) in enumerate(edits.items()):
            memory = create_memory(f"Plot {index} is rented", applies_until=last_day)
            rows = snapshots.read_table(get_data_directory(), "memory_memory")
            apply_edit(memory)
            old_row = next(row for row in rows if row["id"] == memory.pk)
            self.expected["edits"][name] = {"change_id": get_last_change(memory).pk, "old_row": old_row}

    def store_vectors(self):
        generator = np.random.default_rng(0)
        centroid = np.full(8, 0.125, np.float32)
        space = VectorSpace.objects.create(
            key="fictional", name="Fictional model", centroid=centroid.tobytes()
        )
        chunk_ids = list(Chunk.objects.order_by("pk").values_list("pk", flat=True)[:3])
        embeddings = vectors.center_vectors(generator.random((3, 8), np.float32), space)
        vectors.store_vectors(space, zip(chunk_ids, embeddings, strict=True))

    def forget_between_backups(self):
        call_management_command("backup", get_data_directory() / "backups/before-forget.sqlite3")
        message = Message.objects.get(key=import_source.FORGOTTEN_MESSAGE_KEY)
        call_management_command("forget", "--id", message.ref, "--yes")
        call_management_command("forget", import_source.FORGOTTEN_TEXT, "--yes")
        call_management_command("backup", get_data_directory() / "backups/after-forget.sqlite3")
        self.expected["forgotten"] = {"text": import_source.FORGOTTEN_TEXT, "key": message.key}

    def enqueue_worker_tasks(self):
        """Without its cluster, `runworker` stores its Schedule row and leaves its first task queued."""
        self.set_time("2026-06-08 08:59")
        with mock.patch.object(Sentinel, "start"):
            call_management_command("runworker")
        post_as_owner("/diary/2026-03-01/write/")

    def record_snapshots(self):
        self.set_time(END_TIME)
        for command in (["status"], ["search", QUESTION]):
            document = json.loads(call_management_command(*command, "--json"))
            self.expected[f"{command[0]}_keys"] = sorted(snapshots.collect_key_paths(document))
        self.expected["discord_messages"] = interfaces.dump_discord_messages(self.discord)
        self.expected["tables"] = snapshots.read_all_tables(get_data_directory())
