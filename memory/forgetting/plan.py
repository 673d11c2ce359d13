"""Finds the rows to forget, by following the lineage graph from the targets."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

from django.contrib.admin.models import LogEntry
from django.db.models import Model, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.utils.translation import gettext as _

from memory.forgetting.repetition import find_repeating_answers
from memory.lineage import Node, Relation, lineage
from memory.models import Conversation, DiaryEntry, DiaryLine, Evidence, Memory, Message, Person
from memory.utils.errors import ApplicationError
from memory.utils.iterables import split_batches
from memory.utils.text import build_substring_matcher, build_substring_prefilter, normalize_for_matching

ModelT = TypeVar("ModelT", bound=Model)
DeletionTarget = str | Message | DiaryLine | Memory | DiaryEntry | Conversation

# A shorter text, such as "yes, please", occurs in other rows by chance, so those rows are not copies of it.
MIN_MATCH_LENGTH = 12
# People repeat longer phrases in messages, such as "Good morning, how are you?"
MIN_MESSAGE_MATCH_LENGTH = 30
# Rows are prefiltered together, and matched one by one only if their batch passes.
SCAN_BATCH_SIZE = 100


@dataclass
class DeletionPlan:
    targets: tuple[DeletionTarget, ...] = ()
    texts: set[str] = field(default_factory=set)  # normalized; a row that contains one is deleted
    ids: dict[type[Model], set[int]] = field(default_factory=lambda: defaultdict(set))
    # By model and field name, the rows that stay but lose the value of that field.
    changed_ids: dict[tuple[type[Model], str], set[int]] = field(default_factory=lambda: defaultdict(set))
    # The answers that probably repeat a target, likeliest first. They are in `ids` unless the owner keeps them.
    likely_answer_ids: list[int] = field(default_factory=list)
    # The refs of the rows that the owner added to the deletion.
    included_refs: frozenset[str] = frozenset()
    _last_scanned_ids: dict[type[Model], int] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, [*self.ids.values(), *self.changed_ids.values()]))

    def add_rows(self, rows: QuerySet[ModelT]) -> None:
        self.ids[rows.model].update(rows.values_list("pk", flat=True))

    def add_matching_rows(self, node: Node) -> None:
        """Add the rows and fields of `node` that contain one of `texts`. A later call scans only newer rows."""
        fields = [*node.text_fields, *node.replaceable_fields]
        if not (self.texts and fields):
            return
        rows = node.model._default_manager.filter(pk__gt=self._last_scanned_ids.get(node.model, 0))
        for batch in split_batches(
            rows.order_by("pk").values_list("pk", *fields).iterator(), SCAN_BATCH_SIZE
        ):
            self._last_scanned_ids[node.model] = batch[-1][0]
            if self._prefilter("\0".join(_flatten_strings(batch))):
                for pk, *values in batch:
                    for name in compress(fields, map(self.contains_target_text, values)):
                        is_deleted = name in node.text_fields
                        (self.ids[node.model] if is_deleted else self.changed_ids[node.model, name]).add(pk)

    def contains_target_text(self, value: object) -> bool:
        """Return True if `value`, or a string nested in it, contains one of `texts`."""
        return any(map(self._matcher, _flatten_strings([value])))

    @cached_property
    def _matcher(self) -> Callable[[str], bool]:
        return build_substring_matcher(self.texts)

    @cached_property
    def _prefilter(self) -> Callable[[str], bool]:
        return build_substring_prefilter(self.texts)

    def get_rows(self, model: type[ModelT]) -> QuerySet[ModelT]:
        return filter_by_ids(model, self.ids[model])

    def iter_changed_rows(self) -> Iterator[tuple[QuerySet[Any], str]]:
        """Yield the rows that stay but change, with the name of the field whose value they lose."""
        for (model, name), ids in self.changed_ids.items():
            if retained_ids := ids - self.ids[model]:
                yield filter_by_ids(model, retained_ids), name

    def iter_sources_of_forgotten_lines(self) -> Iterator[Message]:
        """Yield the messages of each line that is deleted for its own sake, which the diary must not cover again."""
        for line in self.get_rows(DiaryLine).iterator():
            is_chosen = line in self.targets or line.ref in self.included_refs
            if is_chosen or self.contains_target_text(line.text):
                messages = list(line.messages.all())
                if is_chosen or not self.contains_target_text([message.text for message in messages]):
                    yield from messages

    def get_weakened_memories(self) -> QuerySet[Memory]:
        """Return the memories that lose evidence but stay, because the owner also stated them elsewhere."""
        memories = Memory.objects.filter(evidence__in=self.get_rows(Evidence)).distinct()
        return memories.exclude(pk__in=self.get_rows(Memory))


def _flatten_strings(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list | tuple):
            yield from _flatten_strings(value.values() if isinstance(value, dict) else value)


def filter_by_ids(model: type[ModelT], ids: Iterable[int]) -> QuerySet[ModelT]:
    # One JSON parameter, because a conversation can have more messages than SQLite allows variables.
    return model._default_manager.filter(
        pk__in=RawSQL("SELECT value FROM json_each(%s)", [json.dumps(list(ids))])
    )


def build_deletion_plan(
    *targets: DeletionTarget, include: Collection[str] = (), keep: Collection[str] = ()
) -> DeletionPlan:
    """Find what forgetting `targets` would delete and change. Writes nothing.

    `include` has the refs of further rows to delete, and `keep` those of likely answers not to delete.
    """
    plan = DeletionPlan(targets, included_refs=frozenset(include))
    for target in targets:
        _add_target(plan, target)
    for ref in include:
        if not (row := lineage.find_row(ref)):
            raise ApplicationError(_("Nothing has the id %(ref)s.") % {"ref": ref})
        plan.ids[type(row)].add(row.pk)
    expand_plan(plan)
    plan.likely_answer_ids = find_repeating_answers(_get_original_items(plan), plan.ids[Message])
    plan.ids[Message].update(pk for pk in plan.likely_answer_ids if f"m{pk}" not in keep)
    return expand_plan(plan)


def expand_plan(plan: DeletionPlan) -> DeletionPlan:
    """Add matching and derived rows to `plan` until it stops growing."""
    for node in lineage.nodes.values():
        plan.add_matching_rows(node)
    followed_counts: dict[type[Model], int] = defaultdict(int)
    while models := [model for model, ids in plan.ids.items() if len(ids) > followed_counts[model]]:
        for model in models:
            followed_counts[model] = len(plan.ids[model])
            for edge in lineage.iter_edges(model, Relation.STATES, Relation.MIRRORS, Relation.RESTS_ON):
                plan.add_rows(edge.get_unsupported_rows(plan.get_rows(model)))
    for model in [model for model, count in followed_counts.items() if count]:
        _add_copies(plan, plan.get_rows(model))
    return plan


def _add_target(plan: DeletionPlan, target: DeletionTarget) -> None:
    if isinstance(target, str):
        if not normalize_for_matching(target):
            raise ApplicationError(_("The text to forget is empty."))
        plan.texts.add(normalize_for_matching(target))
    elif isinstance(target, DiaryEntry):
        lines = DiaryLine.objects.filter(entry__day=target.day)
        plan.add_rows(lines)
        plan.add_rows(Message.objects.sent_on(target.day))
        # After a change of time zone, these can fall on another day.
        plan.add_rows(Message.objects.filter(lines__in=lines))
    elif isinstance(target, Conversation):
        plan.add_rows(Message.objects.filter(Q(conversation=target) | Q(conversation__parent=target)))
        plan.ids[Memory].update(
            memory.pk
            for memory in Memory.objects.filter(evidence=None).select_related("audience")
            if memory.audience.conversation_ids == {target.pk}
        )
    else:
        plan.ids[type(target)].add(target.pk)
        min_length = MIN_MESSAGE_MATCH_LENGTH if isinstance(target, Message) else MIN_MATCH_LENGTH
        if len(normalize_for_matching(target.text)) >= min_length:
            plan.texts.add(normalize_for_matching(target.text))
    if isinstance(target, Memory):
        plan.add_rows(Message.objects.filter(evidence__memory=target))
        plan.add_rows(DiaryLine.objects.filter(evidence__memory=target))


def _get_original_items(plan: DeletionPlan) -> list[QuerySet[Any]]:
    """Return the items in `plan`, except answers that are not targets, whose stock phrases other answers share."""
    target_ids = [target.pk for target in plan.targets if isinstance(target, Message)]
    messages = plan.get_rows(Message).filter(
        ~Q(author__role=Person.Role.ASSISTANT) | Q(pk__in=filter_by_ids(Message, target_ids))
    )
    return [messages, plan.get_rows(DiaryLine), plan.get_rows(Memory)]


def _add_copies(plan: DeletionPlan, sources: QuerySet[Any]) -> None:
    """Add the fields that were filled with `sources` in view, and the admin's log entries that quote them."""
    for edge in lineage.iter_edges(sources.model, Relation.WAS_SHOWN):
        for name, replacement in lineage.nodes[edge.model].replaceable_fields.items():
            rows = edge.get_derived_rows(sources).exclude(**{name: replacement})
            plan.changed_ids[edge.model, name].update(rows.values_list("pk", flat=True))
    options = sources.model._meta
    log_entries = LogEntry.objects.filter(
        content_type__app_label=options.app_label, content_type__model=options.model_name
    )
    plan.add_rows(log_entries.filter(object_id__in=sources.values("pk")))
