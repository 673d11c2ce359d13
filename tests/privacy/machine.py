"""The state machine. Each rule calls opoo's service functions, and applies the same action to the model.

An assertion's message starts with the name of the property that is violated.
"""

import datetime as dt
import gc
import json
import subprocess
from contextlib import suppress

from django.utils import timezone
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from agent.diary.pipeline import get_pending_days, write_diaries
from agent.dreaming.pipeline import run_dream
from agent.llm.errors import ClaudeError
from agent.services.replies import link_reply_messages
from memory.exports import export_to_directory
from memory.forgetting import build_deletion_plan, build_preview, execute_plan
from memory.forgetting.selection import build_selected_plan
from memory.imports.pipeline import run_import
from memory.lineage import lineage
from memory.models import Audience, Conversation, DiaryEntry, DiaryLine, DreamingCandidate, Memory, Message
from memory.queries.audience import get_conversation_scope
from memory.restore.database import restore_database
from memory.restore.scrub import scrub_backups
from memory.services.candidates import promote_candidate, promote_diary_line
from memory.services.conversations import set_readers, update_conversation
from memory.services.diary import edit_diary_line, mark_day_pending
from memory.services.memories import correct_memory, create_memory
from memory.services.messages import delete_messages_by_key, edit_message, purge_off_record_messages
from memory.services.rewording import share_rewording
from memory.storage import backups
from tests.fakes.claude import get_schema_title
from tests.privacy.model import (
    EVERYONE,
    MARKER_PATTERN,
    OWNER_ONLY,
    Item,
    Kind,
    PrivacyModel,
    build_audience,
)
from tests.privacy.preview_check import check_preview, snapshot_rows
from tests.privacy.scripted_claude import ChatScript, extract_markers
from tests.scenario import Scenario, generate_reply

INITIAL_GUESTS = {
    "travel": (),
    "lobby": ("partner", "stranger"),
    "family": ("partner",),
    "dm": (),
}
IMPORTED_CONVERSATION = "archive"
# With its marker, the first is too short to be matched as text, so only the lineage can find its copies.
TOPICS = ["tax", "garden"]
MAX_EXAMPLES = 10_000
STEP_DURATION = dt.timedelta(minutes=1)

conversation_names = st.sampled_from(list(INITIAL_GUESTS))
channel_names = st.sampled_from(["travel", "family"])
topics = st.sampled_from(TOPICS)
# Selects a row, modulo the row count. Hypothesis mixes constants from the source code into larger ranges.
indexes = st.integers(0, 59)
line_sizes = st.integers(1, 3)
selections = st.sampled_from(["default", "keep likely", "select related"])


def select_row(rows, index):
    """Return one of `rows`, counting from the newest, or None if there is none."""
    rows = list(rows)
    return rows[-1 - index % len(rows)] if rows else None


def get_marker(row):
    return MARKER_PATTERN.search(row.text)[0]


def get_lines():
    """Return the diary lines that have their own marker. A draft only quotes a message."""
    return DiaryLine.objects.exclude(origin=DiaryLine.Origin.DRAFT).order_by("pk")


def get_items():
    return [*Message.objects.order_by("pk"), *get_lines(), *Memory.objects.order_by("pk")]


def get_stored_markers():
    querysets = [Message.objects, get_lines(), Memory.objects, DreamingCandidate.objects]
    return {marker for rows in querysets for marker in select_markers(rows)}


def select_markers(rows):
    return MARKER_PATTERN.findall(" ".join(rows.values_list("text", flat=True)))


def read_markers(path):
    # In a subprocess, because closing a second descriptor of a database would release SQLite's locks on it.
    return set(MARKER_PATTERN.findall(subprocess.check_output(["cat", path]).decode("latin-1")))


class PrivacyMachine(RuleBasedStateMachine):
    def __init__(self, environment):
        super().__init__()
        self.environment = environment
        self.claude = environment.claude
        self.counts = environment.counts
        self.model = PrivacyModel(INITIAL_GUESTS)
        environment.reset(self.model)
        self.scenario = Scenario()
        self.off_record_conversations = set()
        self.states_by_backup = {}

    # Conversations

    @initialize(topic=topics, line_size=line_sizes, index=indexes)
    def create_initial_data(self, topic, line_size, index):
        """Start with a diary and an answer from private recall, so that every rule has something to act on."""
        for name in INITIAL_GUESTS:
            self.send_statement(name, topic, index)
        self.ask_question("travel", topic, 0, "paraphrase", index, should_read=False)
        self.write_diary(line_size, is_outage=False)

    @rule(name=conversation_names, topic=topics, author_index=indexes)
    def send_statement(self, name, topic, author_index):
        self._store_user_message(name, topic, author_index)

    @rule(
        name=conversation_names,
        topic=topics,
        author_index=indexes,
        style=st.sampled_from(["paraphrase", "repeat"]),
        index=indexes,
        should_read=st.booleans(),
    )
    def ask_question(self, name, topic, author_index, style, index, should_read):
        """With `should_read`, Claude first asks for items by id, whether or not the readers may see them."""
        items = get_items() if should_read else []
        refs = tuple(item.ref for item in items[index % 4 :: 4][-4:])
        question = self._store_user_message(name, topic, author_index)
        self._answer_question(question, ChatScript(get_marker(question), style, index, refs))

    @rule(name=conversation_names, topic=topics, author_index=indexes)
    def ask_to_remember(self, name, topic, author_index):
        question = self._store_user_message(name, topic, author_index)
        is_owner = question.author.is_owner
        script = ChatScript(get_marker(question), "plain", should_remember=True, is_owner=is_owner)
        self._answer_question(question, script)
        model = Memory if is_owner else DreamingCandidate
        assert model.objects.filter(text=script.memory_marker).exists()
        self.counts["memories from chat" if is_owner else "proposals from guests"] += 1

    @rule(index=indexes, topic=topics)
    def edit_user_message(self, index, topic):
        if message := select_row(self._get_live_messages().exclude(author=self.scenario.assistant), index):
            old_marker = get_marker(message)
            state = self.model.state
            marker = self.model.add_item(
                self.model.items[old_marker],
                state.audiences[old_marker],
                is_off_record=old_marker in state.off_record_markers,
            )
            edit_message(message.key, f"{topic} {marker}")
            state.overwritten_markers.add(old_marker)
            self.model.suspend_lines(old_marker)
            self.counts["edited messages"] += 1

    @rule(index=indexes)
    def delete_message(self, index):
        if message := select_row(self._get_live_messages(), index):
            delete_messages_by_key([message.key])
            self.model.deleted_markers.add(get_marker(message))
            self.model.suspend_lines(get_marker(message))
            self.counts["deleted messages"] += 1

    @rule(name=conversation_names, topic=topics, author_index=indexes, index=indexes)
    def toggle_off_record(self, name, topic, author_index, index):
        self.off_record_conversations ^= {name}
        update_conversation(self._get_conversation(name), off_record=name in self.off_record_conversations)
        self.ask_question(name, topic, author_index, "paraphrase", index, should_read=False)

    @rule()
    def advance_day(self):
        self.environment.clock.shift(dt.timedelta(days=1, seconds=1))
        purge_off_record_messages()
        off_record_markers = self.model.state.off_record_markers
        self._check_files("off the record", self.environment.list_files(), off_record_markers)
        self.counts["purged off-record texts"] += len(off_record_markers)

    # Audiences

    @rule(
        name=channel_names, guests=st.sampled_from([(), ("partner",), ("stranger",), ("partner", "stranger")])
    )
    def change_readers(self, name, guests):
        self.counts["reader changes"] += guests != self.model.guests[name]
        self.model.guests[name] = guests
        self._store_readers(name)

    @rule(
        name=st.sampled_from(["travel", "family", IMPORTED_CONVERSATION]),
        audience_name=st.sampled_from(["everyone", "family", "lobby", None]),
        topic=topics,
        index=indexes,
    )
    def extend_conversation(self, name, audience_name, topic, index):
        """Set or clear "Also recalled for", and ask a question where guests read the answer."""
        if conversation := Conversation.objects.filter(name=name).first():
            audience, expected = self._get_audiences(audience_name) if audience_name else (None, OWNER_ONLY)
            update_conversation(conversation, extended_audience=audience)
            self.model.state.extensions[name] = expected
            self.ask_question("lobby", topic, index, "paraphrase", index, should_read=False)

    @rule(
        index=indexes,
        audience_name=st.sampled_from(["everyone", "family", "travel"]),
        is_memory=st.booleans(),
    )
    def share_item(self, index, audience_name, is_memory):
        if row := select_row(self._get_current_memories() if is_memory else get_lines(), index):
            audience, expected = self._get_audiences(audience_name)
            share_rewording(row, audience)
            self.model.state.audiences[get_marker(row)] = expected
            self.counts["shared items"] += 1

    # Memories

    @rule(index=indexes)
    def write_memory(self, index):
        """Correct a memory in a form, or create one if there is none."""
        marker = self.model.add_item(Item(Kind.MEMORY, timezone.localdate()), OWNER_ONLY)
        if memory := select_row(self._get_current_memories(), index):
            correct_memory(memory, marker)
            self.model.state.replacements[get_marker(memory)] = marker
            self.counts["corrected memories"] += 1
        else:
            create_memory(marker)

    @rule(index=indexes)
    def promote_line(self, index):
        if line := select_row(get_lines(), index):
            messages = line.messages.exclude(author=self.scenario.assistant)
            supports = [message for message in messages if message.author.is_owner]
            supports += [line] if line.origin == DiaryLine.Origin.OWNER else []
            item = Item(
                Kind.MEMORY,
                timezone.localdate(),
                sources=frozenset(map(get_marker, [line, *messages])),
                supports=frozenset(map(get_marker, supports)),
            )
            promote_diary_line(
                line, self.model.add_item(item, self.model.inherit_audience([get_marker(line)]))
            )
            self.counts["promoted lines"] += 1

    @rule(index=indexes, should_promote=st.booleans())
    def dream(self, index, should_promote):
        candidate_count = DreamingCandidate.objects.count()
        run_dream()
        self.counts["candidates from dreams"] += DreamingCandidate.objects.count() - candidate_count
        self._check_requests()
        candidates = DreamingCandidate.objects.filter(status__in=DreamingCandidate.OPEN_STATUSES).order_by(
            "pk"
        )
        if should_promote and (candidate := select_row(candidates, index)):
            promote_candidate(candidate)
            self.model.state.off_record_markers.discard(get_marker(candidate))
            self.counts["promoted candidates"] += 1

    # The diary

    @rule(line_size=line_sizes, is_outage=st.sampled_from([False, False, True]))
    def write_diary(self, line_size, is_outage):
        self.claude.messages_per_line = line_size
        self.claude.outage_status = 529 if is_outage else None
        lines_before = set(get_lines().values_list("pk", "text"))
        with suppress(ClaudeError if is_outage else ()):
            write_diaries(get_pending_days(timezone.localdate()))
        self.claude.outage_status = None
        lines_after = set(get_lines().values_list("pk", "text"))
        assert lines_before <= lines_after or not is_outage, "rewrite: a failed run removed lines"
        self.counts["written lines"] += len(lines_after - lines_before)
        self.counts["rewritten lines"] += len(lines_before - lines_after)

    @rule(index=indexes, line_size=line_sizes, is_outage=st.sampled_from([False, False, True]))
    def rewrite_day(self, index, line_size, is_outage):
        if entry := select_row(DiaryEntry.objects.filter(has_had_lines=True).order_by("day"), index):
            mark_day_pending(entry.day, rewrite=True)
            finalized_markers = self.model.get_finalized_markers() & get_stored_markers()
            self.counts["rewrites of a day with an edited or forgotten line"] += any(
                self.model.items[marker].day == entry.day for marker in finalized_markers
            )
            self.write_diary(line_size, is_outage)

    @rule(index=indexes)
    def edit_line(self, index):
        if line := select_row(get_lines(), index):
            old_marker = get_marker(line)
            marker = self.model.add_item(self.model.items[old_marker], OWNER_ONLY)
            edit_diary_line(line, marker)
            self.model.state.overwritten_markers.add(old_marker)
            self.model.state.edited_lines.add(marker)
            self.counts["edited lines"] += 1

    # Forgetting

    @rule(index=indexes, selection=selections)
    def forget_text(self, index, selection):
        if row := select_row(get_items(), index):
            marker = get_marker(row)
            # An answer that contains the text is a target itself, so it cannot be kept.
            self._forget(marker, {marker} | self.model.find_repeating_answers({marker}), selection, {marker})
            self.counts["forgotten by text"] += 1

    @rule(index=indexes, selection=selections)
    def forget_message(self, index, selection):
        self._forget_row(select_row(Message.objects.order_by("pk"), index), selection)

    @rule(index=indexes, selection=selections)
    def forget_line(self, index, selection):
        self._forget_row(select_row(get_lines(), index), selection)

    @rule(index=indexes, selection=selections)
    def forget_memory(self, index, selection):
        self._forget_row(select_row(Memory.objects.order_by("pk"), index), selection)

    @precondition(lambda self: len({item.day for item in self.model.items.values()}) > 1)
    @rule(index=indexes, selection=selections)
    def forget_day(self, index, selection):
        items = {marker: self.model.items[marker] for marker in get_stored_markers()}
        if day := select_row(sorted({item.day for item in items.values()}), index):
            markers = {
                marker for marker, item in items.items() if item.day == day and item.kind != Kind.MEMORY
            }
            self._forget(DiaryEntry(day=day), markers, selection, set())
            self.counts["forgotten by day"] += 1

    # Files

    @rule(topic=topics)
    def import_log(self, topic):
        """Append a message to a log and import the whole file, which still has what was forgotten since."""
        item = Item(Kind.MESSAGE, timezone.localdate(), IMPORTED_CONVERSATION)
        marker = self.model.add_item(item, build_audience(IMPORTED_CONVERSATION))
        record = {
            "id": str(len(self.model.items)),
            "time": timezone.localtime().isoformat(),
            "channel": IMPORTED_CONVERSATION,
            "author": "owner",
            "text": f"{topic} {marker}",
        }
        log_path = self.environment.log_path
        with log_path.open("a") as file:
            print(json.dumps(record), file=file)
        run_import(log_path)
        assert marker in get_stored_markers()
        self.counts["imports"] += 1

    @rule()
    def export_data(self):
        directory = self.environment.export_directory
        export_to_directory(directory)
        paths = [path for path in self.environment.list_files() if path.is_relative_to(directory)]
        self._check_files("forgetting", paths, self.model.get_unstorable_markers())
        self._check_files("off the record", paths, self.model.state.off_record_markers)
        self.counts["exports"] += 1

    @rule()
    def create_backup(self):
        path = backups.build_backup_path("manual")
        backups.create_backup(path)
        self.states_by_backup[path] = self.model.copy_state()
        self._check_files("forgetting", [path], self.model.get_unstorable_markers())
        self._check_files("off the record", [path], self.model.state.off_record_markers)
        self.counts["backups"] += 1

    @precondition(lambda self: self.states_by_backup)
    @rule()
    def scrub_backups(self):
        result = scrub_backups()
        assert not result.failures
        removed_markers = self.model.erased_markers | self.model.deleted_markers
        self._check_files("forgetting", backups.list_backups(), removed_markers)
        self.counts["scrubbed backups"] += len(result.rewritten_paths)

    @precondition(lambda self: self.states_by_backup)
    @rule(index=indexes)
    def restore_backup(self, index):
        path = select_row(self.states_by_backup, index)
        self.counts["restores of forgotten text"] += bool(read_markers(path) & self.model.erased_markers)
        gc.collect()  # Closes the connections of finished threads, which would keep the database in use.
        result = restore_database(path)
        self._check_files("off the record", [result.replaced_path], self.model.state.off_record_markers)
        self.model.restore_state(self.states_by_backup[path])
        # The bot stores the current readers when it connects.
        for name in INITIAL_GUESTS:
            self._store_readers(name)
            update_conversation(
                self._get_conversation(name), off_record=name in self.off_record_conversations
            )
        self._check_files("forgetting", self.environment.list_database_files(), self.model.erased_markers)

    # Invariants

    @invariant()
    def check_step(self):
        self._check_requests()
        absent_markers = get_stored_markers() & self.model.get_absent_markers()
        assert not absent_markers, f"forgetting: {self._describe(absent_markers)} is still stored"
        for name, guests in self.model.guests.items():
            if guests:
                self._check_scope(name)
        self.environment.clock.shift(STEP_DURATION)
        self.counts["steps"] += 1

    def _check_scope(self, name):
        """Check all that any request for the conversation `name` could contain."""
        scope = get_conversation_scope(self._get_conversation(name))
        candidates = scope.get_candidates().filter(status__in=DreamingCandidate.OPEN_STATUSES)
        for rows in (scope.get_messages(), scope.get_diary_lines(), scope.get_memories(), candidates):
            self._check_audience(select_markers(rows), name, "the scope")

    def _check_audience(self, markers, name, description):
        hidden_markers = {marker for marker in markers if not self.model.may_show(marker, name)}
        assert not hidden_markers, (
            f"audience: {self._describe(hidden_markers)} is in {description} of #{name}"
        )

    def _check_requests(self, name=None):
        """Check the requests since the last call. `name` is the conversation that they answer, if any."""
        model = self.model
        for request in self.claude.pop_requests():
            markers = extract_markers(request)
            title = get_schema_title(request) or "chat"
            self.counts[f"{title} requests"] += 1
            absent_markers = markers & model.get_absent_markers()
            assert not absent_markers, f"forgetting: {self._describe(absent_markers)} is in a {title} request"
            for marker in markers & model.state.off_record_markers:
                assert model.items[marker].conversation == name, (
                    f"off the record: {self._describe([marker])} is in a {title} request for #{name}"
                )
            if title == "Bullets":
                finalized_markers = markers & model.get_finalized_markers()
                assert not finalized_markers, f"rewrite: {self._describe(finalized_markers)} is sent again"
            elif title == "chat":
                self._check_audience(markers, name, "a request")
                self._count_shared_recalls(markers, name)

    def _count_shared_recalls(self, markers, name):
        if self.model.guests[name]:
            self.counts["texts recalled for guests"] += sum(
                self.model.items[marker].conversation != name for marker in markers
            )
            self.counts["texts recalled through an extension"] += sum(
                not self.model.may_show(marker, name, with_extensions=False) for marker in markers
            )

    def _check_files(self, property_name, paths, markers):
        for path in paths if markers else ():
            found_markers = read_markers(path) & markers
            assert not found_markers, f"{property_name}: {self._describe(found_markers)} is in {path.name}"

    def _describe(self, markers):
        return ", ".join(f"{self.model.items[marker].kind} {marker}" for marker in sorted(markers))

    # Actions that several rules share

    def _store_user_message(self, name, topic, author_index):
        authors = ["owner", *self.model.guests[name], "owner"]
        author = getattr(self.scenario, authors[author_index % len(authors)])
        is_off_record = name in self.off_record_conversations
        item = Item(Kind.MESSAGE, timezone.localdate(), name)
        marker = self.model.add_item(item, build_audience(name), is_off_record=is_off_record)
        self.counts["messages of the owner" if author.is_owner else "messages of guests"] += 1
        self.counts["off-record messages"] += is_off_record
        return self._store_message(name, f"{topic} {marker}", author)

    def _store_message(self, name, text, author):
        self.environment.clock.shift(dt.timedelta(seconds=1))
        return self.scenario.create_message(self._get_conversation(name), text, author=author)

    def _answer_question(self, question, script):
        """Generate the reply to `question`, check it, and store it as the bot does after posting it."""
        name = question.conversation.name
        self.claude.script = script
        reply = generate_reply(question)
        self._check_requests(name)
        assert reply.text == script.answer_text, f"post: {reply.text!r} is not {script.answer_text!r}"
        answer = self.model.items[get_marker(reply)]
        self._check_audience((answer.sources | {answer.repeated_marker}) - {""}, name, "a post")
        link_reply_messages(reply, [self._store_message(name, reply.text, self.scenario.assistant)])
        self.counts["paraphrases"] += script.style == "paraphrase" and len(answer.sources) > 1
        self.counts["uncited repeats"] += bool(answer.repeated_marker)

    def _forget_row(self, row, selection):
        if row:
            marker = get_marker(row)
            # A memory takes the texts behind it along.
            sources = self.model.items[marker].sources if isinstance(row, Memory) else set()
            self._forget(row, {marker} | (sources & get_stored_markers()), selection, {marker})
            self.counts[f"{row._meta.verbose_name_plural} forgotten by id"] += 1

    def _forget(self, target, target_markers, selection, named_markers):
        """Preview and forget `target`, which covers `target_markers`. The owner has named `named_markers`."""
        model = self.model
        stored_markers = get_stored_markers()
        rows_before = snapshot_rows()
        plan, kept_markers, included_markers = self._select_related_rows(target, selection)
        preview = build_preview(plan, MAX_EXAMPLES)
        assert snapshot_rows() == rows_before, "preview: building it changed the database"
        reported_paths = execute_plan(plan)
        check_preview(preview, rows_before, snapshot_rows())

        # Repeats are found by their words, which are those of the named item or of one that is not an answer.
        original_markers = named_markers | {
            marker
            for marker in model.expand_erasure(target_markers)
            if model.items[marker].kind != Kind.ANSWER
        }
        repeat_markers = model.find_repeating_answers(original_markers & stored_markers) & stored_markers
        expected_markers = model.expand_erasure(
            target_markers | included_markers | (repeat_markers - kept_markers)
        )
        removed_markers = stored_markers - get_stored_markers()
        remaining_markers = (expected_markers & stored_markers) - removed_markers
        assert not remaining_markers, f"forgetting: {self._describe(remaining_markers)} states it and stays"
        for marker in removed_markers - expected_markers:
            assert model.items[marker].kind != Kind.MESSAGE, (
                f"collateral: {self._describe([marker])} is removed"
            )

        erased_markers = model.expand_erasure(expected_markers | removed_markers)
        model.erased_markers |= erased_markers
        for marker in named_markers | included_markers:
            if model.items[marker].kind == Kind.LINE:
                model.forgotten_line_sources |= model.items[marker].sources
        self._check_files("forgetting", self.environment.list_database_files(), model.erased_markers)
        unreported_paths = set(self.environment.list_files()).difference(reported_paths)
        self._check_files("unreported file", unreported_paths, erased_markers)

        self.counts["reported files"] += len(reported_paths)
        self.counts["erased repeats"] += len(repeat_markers & removed_markers)
        self.counts["kept repeats"] += len(kept_markers - removed_markers)
        self.counts["selected related items"] += len(included_markers)
        self.counts["erased paraphrases"] += sum(
            item.kind == Kind.ANSWER and not item.sources <= erased_markers
            for item in map(model.items.get, removed_markers - target_markers - repeat_markers)
        )

    def _select_related_rows(self, target, selection):
        """Return the plan after `selection`, the markers of the deselected rows, and those of the added rows."""
        plan = build_deletion_plan(target)
        if selection == "default":
            return plan, set(), set()
        related_rows = build_preview(plan).related
        likely_refs = [row.ref for row in related_rows if row.is_likely]
        if selection == "keep likely":
            kept_markers = {get_marker(lineage.find_row(ref)) for ref in likely_refs}
            return build_selected_plan([target], likely_refs, []), kept_markers, set()
        offered_rows = [lineage.find_row(row.ref) for row in related_rows if not row.is_likely]
        included_rows = [
            row for row in offered_rows if getattr(row, "origin", None) != DiaryLine.Origin.DRAFT
        ][:1]
        plan = build_selected_plan([target], likely_refs, [*likely_refs, *(row.ref for row in included_rows)])
        return plan, set(), set(map(get_marker, included_rows))

    def _store_readers(self, name):
        guests = [getattr(self.scenario, guest) for guest in self.model.guests[name]]
        set_readers(self._get_conversation(name), [self.scenario.owner, *guests])

    def _get_conversation(self, name):
        return Conversation.objects.get(name=name)

    def _get_audiences(self, name):
        """Return opoo's audience and the model's, for "everyone" or the readers of the conversation `name`."""
        if name == "everyone":
            return Audience.get_everyone(), EVERYONE
        return Audience.get_or_create_for_sources([self._get_conversation(name).pk]), build_audience(name)

    def _get_live_messages(self):
        return Message.objects.filter(import_run=None).order_by("pk")

    def _get_current_memories(self):
        return Memory.objects.filter(replaced_on=None).order_by("pk")
