"""Build a turn's request, ordered from the most stable content to the least so that its prefix is cached."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from django.utils import timezone

from agent.chat.conversation_header import format_channel_names, format_conversation_header
from agent.prompts import get_persona, get_rules, render_prompt
from agent.services.routines import get_routine_messages
from agent.tools.pending_proposals import PendingProposals, select_pending_proposals
from agent.turn import Turn, TurnInput
from memory.models import Message, Person, Settings
from memory.queries.audience import derive_audience
from memory.queries.formatting import MAX_MESSAGE_LENGTH, format_message
from memory.queries.mentions import find_mentioned_conversations
from memory.queries.prompt_memories import select_prompt_memories
from memory.queries.staleness import StaleMark, Staleness, get_stale_marks
from memory.recall import recall_context
from memory.services.recall_log import log_recall_hits
from memory.utils.text import truncate_text

ContentBlock = dict[str, Any]
RoleAndBlock = tuple[str, ContentBlock]

# The history window advances in steps of this many messages, and holds between one and two steps.
# A window that advanced with every message would never hit the prompt cache.
HISTORY_STEP_SIZE = 20
# How many preceding messages recall receives to interpret a follow-up question.
RECENT_MESSAGE_COUNT = 4
MAX_QUESTION_LENGTH = 50_000
CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}


def build_chat_request(turn: Turn, attachments: Sequence[ContentBlock] = ()) -> dict[str, Any]:
    """Return the `system` and `messages` parameters of a chat request, and record them in `turn.context`."""
    settings = Settings.load()
    system_blocks = _build_system_blocks(turn, settings)
    history = _load_history(turn.input)
    turn.context.items.update(history, turn.input.messages)
    referenced_messages = _load_referenced_messages(turn)
    turn.context.items.update(referenced_messages)
    turn.context.history.update(history, turn.input.messages, referenced_messages)
    _add_recall_results(turn, settings, [*history, *referenced_messages])

    blocks = [("user", _build_text_block(format_conversation_header(turn.input.conversation)))]
    blocks += _build_history_blocks(history)
    blocks += [_build_message_block(message, MAX_QUESTION_LENGTH) for message in turn.input.messages]
    _role, last_stable_block = blocks[-1]
    last_stable_block.update(CACHE_CONTROL)
    blocks += [("user", block) for block in attachments]
    proposals = select_pending_proposals(turn.scope)
    blocks.append(("user", _build_context_block(turn, referenced_messages, proposals)))
    # This adds messages that are not shown, so it must follow recall and the list of stale refs.
    proposals.add_to_context(turn.context)
    messages = [
        {"role": role, "content": [block for _role, block in group]}
        for role, group in groupby(blocks, key=lambda pair: pair[0])
    ]
    return {"system": system_blocks, "messages": messages}


def build_routine_request(turn: Turn, prompt: str) -> dict[str, Any]:
    """Return the request of a routine run: `prompt` with memories and recall results, but no history."""
    settings = Settings.load()
    system_blocks = _build_system_blocks(turn, settings)
    _add_recall_results(turn, settings, [])
    content = [_build_text_block(prompt), _build_context_block(turn, [])]
    return {"system": system_blocks, "messages": [{"role": "user", "content": content}]}


def _build_system_blocks(turn: Turn, settings: Settings) -> list[ContentBlock]:
    prompts = [
        render_prompt("chat", name=settings.name, persona=get_persona(settings), rules=get_rules(settings))
    ]
    memories = select_prompt_memories(turn.scope, settings.memory_budget)
    turn.context.items.update(memories.lines)
    turn.context.omitted_memory_count = memories.omitted_count
    if memories.lines:
        prompts.append(render_prompt("memories", lines=memories.lines.values()))
    return [_build_text_block(prompt) | CACHE_CONTROL for prompt in prompts]


def _load_history(turn_input: TurnInput) -> list[Message]:
    """Return the messages in the history window, oldest first, except those being answered."""
    conversation = turn_input.conversation
    messages = Message.objects.filter(conversation=conversation)
    if not conversation.is_off_record:
        messages = messages.on_record()
    if conversation.history_starts_at:
        messages = messages.filter(sent_at__gte=conversation.history_starts_at)
    message_count = messages.count()
    window_size = min(message_count, HISTORY_STEP_SIZE + message_count % HISTORY_STEP_SIZE)
    newest_first = messages.chronological().reverse()[:window_size]
    return [message for message in reversed(newest_first) if message not in turn_input.messages]


def _load_referenced_messages(turn: Turn) -> list[Message]:
    """Return the replied-to messages and the thread's opening message, unless already in the context."""
    # A thread has the same key as its opening message.
    keys = [turn.input.conversation.key, *(message.reply_to for message in turn.input.messages)]
    messages = turn.scope.get_messages().filter(key__in=keys).chronological()
    return [message for message in messages if message not in turn.context.items]


def _add_recall_results(turn: Turn, settings: Settings, previous_messages: list[Message]) -> None:
    """Run recall for the turn's task or messages, and add the results to `turn.context`."""
    chat_texts = [message.text for message in turn.input.messages if message.kind == Message.Kind.CHAT]
    query = turn.input.task or "\n".join(chat_texts)
    recent_texts = [message.text for message in previous_messages[-RECENT_MESSAGE_COUNT:]]
    result = recall_context(
        query, turn.scope, budget=settings.recall_budget, recent=recent_texts, exclude=turn.context.items
    )
    turn.context.recall_text = result.context
    turn.context.items.update(result.items)
    if turn.input.is_from_owner:
        log_recall_hits(query, [hit.item for hit in result.hits])


def _build_history_blocks(history: list[Message]) -> Iterator[RoleAndBlock]:
    """Yield a block for each message, and a timestamp block before each message from a routine.

    An assistant message is dated by the question before it. A routine's message has no question, so it would
    be undated and would merge with the previous assistant message.
    """
    routine_messages = set(get_routine_messages().filter(pk__in=[message.pk for message in history]))
    for message in history:
        if message in routine_messages:
            sent_at = timezone.localtime(message.sent_at)
            yield "user", _build_text_block(f'<routine_posted at="{sent_at:%F %a %H:%M}"/>')
        yield _build_message_block(message, MAX_MESSAGE_LENGTH)


def _build_message_block(message: Message, max_length: int) -> RoleAndBlock:
    if message.author.role == Person.Role.ASSISTANT and message.kind == Message.Kind.CHAT:
        return "assistant", _build_text_block(truncate_text(message.text, max_length))
    return "user", _build_text_block(format_message(message, max_length))


def _format_marked_ref(ref: str, mark: StaleMark) -> str:
    return ref + "".join(f" ({label}: {target_ref})" for label, target_ref in mark.pointers)


def _build_context_block(
    turn: Turn, referenced_messages: list[Message], proposals: PendingProposals | None = None
) -> ContentBlock:
    """Return the last block, which is not cached and holds everything that can change between turns."""
    context = turn.context
    marks = sorted(get_stale_marks(context.messages, timezone.localdate(), turn.scope).items())
    stale_refs = [
        _format_marked_ref(ref, mark)
        for ref, mark in marks
        # An answer in the history has no id that Claude could look for.
        if mark.staleness not in (Staleness.POSSIBLY_OUTDATED, Staleness.UNCONFIRMED, Staleness.DIARY_EDITED)
    ]
    edited_refs = [
        _format_marked_ref(ref, mark) for ref, mark in marks if mark.staleness == Staleness.DIARY_EDITED
    ]
    unconfirmed_refs = [ref for ref, mark in marks if mark.staleness == Staleness.UNCONFIRMED]
    mentioned_conversations = find_mentioned_conversations(context.messages, turn.scope)
    context.audiences.update(derive_audience([], conversation) for conversation in mentioned_conversations)
    text = render_prompt(
        "turn_context",
        referenced_messages="\n".join(map(format_message, referenced_messages)),
        recall_text=context.recall_text,
        proposals=proposals,
        omitted_memory_count=context.omitted_memory_count,
        stale_refs=", ".join(stale_refs),
        edited_refs=", ".join(edited_refs),
        unconfirmed_refs=", ".join(unconfirmed_refs),
        channel_names=format_channel_names(mentioned_conversations),
        now=f"{timezone.localtime():%F %A %H:%M %Z}",
    )
    return _build_text_block(text)


def _build_text_block(text: str) -> ContentBlock:
    return {"type": "text", "text": text}
