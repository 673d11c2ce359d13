"""The state of one reply or routine run: its input, what Claude was shown, and what the tools did."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from django.db import transaction
from django.db.models import Model, Q, QuerySet
from django.utils.translation import gettext as _

from agent.citations import resolve_citations
from agent.models import ApiCall, Reply, Routine
from agent.services.receipts import select_share_offers
from memory.models import (
    Audience,
    Conversation,
    DiaryLine,
    DreamingCandidate,
    Evidence,
    Memory,
    Message,
    Person,
)
from memory.queries.audience import Item, Scope, derive_audience, is_self_contained
from memory.services.evidence import build_evidence
from memory.services.tombstones import TombstoneMatcher, build_item_key, get_tombstoned_keys
from memory.utils.errors import ApplicationError
from memory.utils.text import sanitize_text

ModelT = TypeVar("ModelT", bound=Model)
ApprovalCallback = Callable[[str], Awaitable[bool | None]]

# An attachment, or a reply written in a turn that fetched external content.
EXTERNAL_MESSAGE_FILTER = (
    Q(kind=Message.Kind.EXTERNAL) & ~Q(conversation__kind=Conversation.Kind.NOTES)
) | Q(source_replies__fetched_external_content=True)


class Decision(Enum):
    """The button that the owner pressed on a request for approval."""

    ALLOW = auto()
    ALWAYS_ALLOW = auto()
    DENY = auto()


# Returns None on timeout.
DecisionCallback = Callable[[str], Awaitable[Decision | None]]


@dataclass(frozen=True)
class TurnInput:
    """What Claude is asked to respond to, and with which permissions."""

    conversation: Conversation
    messages: Sequence[Message]
    scope: Scope
    approve: ApprovalCallback | None = None
    approve_deletion: ApprovalCallback | None = None
    approve_search: DecisionCallback | None = None
    task: str = ""  # A routine's instructions; `messages` is then empty.

    @property
    def is_from_owner(self) -> bool:
        return any(message.is_owner_statement for message in self.messages)

    @property
    def is_unattended(self) -> bool:
        return bool(self.task)

    @property
    def purpose(self) -> str:
        return ApiCall.Purpose.ROUTINE if self.is_unattended else ApiCall.Purpose.CHAT

    def find_owner_quotes(self, quote: str) -> list[Evidence]:
        """Return evidence for each of `messages` in which the owner wrote `quote`."""
        return [
            evidence
            for message in self.messages
            if (evidence := build_evidence(message, quote)) and evidence.from_owner
        ]

    async def require_approval(self, description: str, *, is_deletion: bool = False) -> None:
        """Ask the owner to approve `description`. Raise ApplicationError unless they do."""
        approve = self.approve_deletion if is_deletion else self.approve
        if not approve:
            raise ApplicationError(
                _("This needs your approval, and there is no button here: %(action)s")
                % {"action": description.splitlines()[0]}
            )
        if not await approve(description):
            raise ApplicationError("The owner did not approve this. Do not try it another way.")


@dataclass
class TurnContext:
    """What Claude has been shown. It determines the audience of what Claude writes, and how far it is trusted."""

    items: set[Item] = field(default_factory=set)
    # The messages in `items` that are shown in the conversation itself, each with its own ref.
    history: set[Message] = field(default_factory=set)
    # The audiences of content that is not in `items`, such as routines and MCP results.
    audiences: set[Audience] = field(default_factory=set)
    # The pending proposals whose text is shown.
    candidates: set[DreamingCandidate] = field(default_factory=set)
    recall_text: str = ""
    # Private text that is not in `items`: proposals, a routine's state and tool results.
    private_texts: list[str] = field(default_factory=list)
    # The search queries that were sent in this turn, their results, and the fetched pages.
    web_texts: list[str] = field(default_factory=list)
    omitted_memory_count: int = 0
    # True if the context has a web page, an attachment or an MCP result, or a reply written from one.
    saw_external_content: bool = False
    # True only if such content arrived in this turn, as opposed to an earlier one.
    fetched_external_content: bool = False

    @property
    def messages(self) -> list[Message]:
        return [item for item in self.items if isinstance(item, Message)]

    @property
    def saw_third_party_text(self) -> bool:
        trusted_roles = (Person.Role.OWNER, Person.Role.ASSISTANT)
        return self.saw_external_content or any(
            message.author.role not in trusted_roles for message in self.messages
        )

    def mark_external_content(self) -> None:
        self.saw_external_content = True
        self.fetched_external_content = True

    def detect_external_content(self) -> None:
        """Set `saw_external_content` if `items` has an attachment or a message written from external content."""
        messages = _filter_existing(Message, self.items)
        self.saw_external_content |= messages.filter(EXTERNAL_MESSAGE_FILTER).exists()


@dataclass
class TurnEffects:
    """What the API calls and the tools have done so far."""

    api_calls: list[ApiCall] = field(default_factory=list)
    # The text of each response, and the notices of failed tool calls, in order.
    answer_parts: list[str] = field(default_factory=list)
    # The refs of the items that the answer states or repeats, according to Claude.
    cited_refs: set[str] = field(default_factory=set)
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    changed_memories: list[Memory] = field(default_factory=list)
    # The memories that Claude suggests sharing with the shared conversations.
    shareable_memories: list[Memory] = field(default_factory=list)
    proposals: list[DreamingCandidate] = field(default_factory=list)
    # Descriptions of routine changes, and of calls to MCP tools that are not read-only.
    completed_actions: list[str] = field(default_factory=list)
    # The error message of each MCP server that was called, or "" after a successful call.
    server_failures: dict[str, str] = field(default_factory=dict)
    # A tool sets this to end the tool loop.
    is_finished: bool = False
    # True once a tool has erased items. `answer_parts` then has no text that Claude wrote.
    has_deletion: bool = False

    @property
    def has_changes(self) -> bool:
        return bool(self.changed_memories or self.proposals or self.completed_actions)

    def format_answer(self, next_part: str = "") -> str:
        """Join `answer_parts` and `next_part` with blank lines."""
        return "\n\n".join(filter(None, [*self.answer_parts, next_part]))

    def record_deletion(self, result: str) -> None:
        """End the tool loop and replace Claude's text, which may paraphrase the erased items, with `result`."""
        if self.has_deletion:
            self.answer_parts.append(result)
        elif self.format_answer():
            notice = _("I withdrew the rest of my answer, which might repeat it. Ask again if you need it.")
            self.answer_parts = [result, notice]
        else:
            self.answer_parts = [result]
        self.cited_refs.clear()
        self.has_deletion = self.is_finished = True

    def log_tool_call(
        self, name: str, arguments: object, result: str, *, is_error: bool | None = None
    ) -> None:
        """Append an entry to `tool_calls`, with secrets masked. `is_error` is None for a server tool."""
        self.tool_calls.append(
            {
                "name": name,
                "input": _sanitize_json(arguments),
                "result": sanitize_text(result),
                "is_error": is_error,
            }
        )


@dataclass(frozen=True)
class Turn:
    """One reply or routine run in progress. Every tool receives it."""

    input: TurnInput
    context: TurnContext = field(default_factory=TurnContext)
    effects: TurnEffects = field(default_factory=TurnEffects)

    # `scope` and `context_items` implement the MemoryReader protocol.
    @property
    def scope(self) -> Scope:
        return self.input.scope

    @property
    def context_items(self) -> set[Item]:
        return self.context.items

    def derive_audience(self) -> Audience:
        """Return the audience of anything that this turn stores, given all that Claude was shown."""
        item_audience = derive_audience(self.context.items, self.input.conversation)
        return Audience.get_or_create_for_sources(audiences=[item_audience, *self.context.audiences])


@transaction.atomic
def save_reply(turn: Turn, text: str, routine: Routine | None = None) -> Reply:
    """Store `text` as a Reply, linked to what Claude was shown and what the tools changed.

    If a context item was deleted during the turn, omit the recall text and the tool calls, which may quote it.
    Raise ApplicationError if Claude wrote `text` and it then contains or cites forgotten text.
    """
    context, effects = turn.context, turn.effects
    messages = list(_filter_existing(Message, context.items))
    diary_lines = list(_filter_existing(DiaryLine, context.items))
    memories = list(_filter_existing(Memory, context.items))
    remaining_items: list[Item] = [*messages, *diary_lines, *memories]
    has_deleted_items = len(remaining_items) < len(context.items)
    cited_items = resolve_citations(effects.cited_refs, context.items, context.history)
    if has_deleted_items and not effects.has_deletion:
        _check_no_forgotten_text(text, cited_items, remaining_items)
    reply = Reply.objects.create(
        conversation=turn.input.conversation,
        question=_filter_existing(Message, turn.input.messages).last(),
        routine=routine,
        text=sanitize_text(text),
        recall_context="" if has_deleted_items else context.recall_text,
        tool_calls=[] if has_deleted_items else effects.tool_calls,
        fetched_external_content=context.fetched_external_content,
        is_self_contained=is_self_contained(turn.input.conversation, context.items, context.audiences),
        omitted_memory_count=context.omitted_memory_count,
    )
    reply.shown_messages.add(*messages)
    reply.shown_lines.add(*diary_lines)
    reply.shown_memories.add(*memories)
    reply.cited_messages.add(
        *(item for item in messages if item in cited_items or item in turn.input.messages)
    )
    reply.cited_lines.add(*(line for line in diary_lines if line in cited_items))
    reply.cited_memories.add(*(memory for memory in memories if memory in cited_items))
    cited_candidates = [candidate for candidate in context.candidates if candidate.ref in effects.cited_refs]
    reply.cited_candidates.add(*_filter_existing(DreamingCandidate, cited_candidates))
    reply.changed_memories.add(*_filter_existing(Memory, effects.changed_memories))
    shareable_memories = _filter_existing(Memory, effects.shareable_memories)
    reply.shareable_memories.add(*select_share_offers(shareable_memories, turn.scope))
    reply.proposals.add(*_filter_existing(DreamingCandidate, effects.proposals))
    _filter_existing(ApiCall, effects.api_calls).update(reply=reply)
    return reply


def _check_no_forgotten_text(text: str, cited_items: set[Item], remaining_items: Sequence[Item]) -> None:
    # A diary run also deletes lines, so only a tombstone shows that a missing item was forgotten.
    missing_keys = map(build_item_key, cited_items.difference(remaining_items))
    remaining_texts = (item.text for item in remaining_items)
    if get_tombstoned_keys(missing_keys) or TombstoneMatcher().contains_forgotten_text(text, remaining_texts):
        raise ApplicationError(
            _("Something was forgotten while I was writing, so I held my answer back; please ask again.")
        )


def _sanitize_json(value: object) -> object:
    """Apply `sanitize_text` to every string value in a JSON structure."""
    if isinstance(value, dict):
        return {key: _sanitize_json(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_sanitize_json, value))
    return sanitize_text(value) if isinstance(value, str) else value


def _filter_existing(model: type[ModelT], instances: Iterable[Model]) -> QuerySet[ModelT]:
    """Return those `instances` of `model` that still exist. Any row can be deleted during a turn."""
    return model._default_manager.filter(
        pk__in=[instance.pk for instance in instances if isinstance(instance, model)]
    )
