"""Ask a separate model call whether the owner asserted a statement, before it takes effect without approval.

The call is shown only the owner's messages and the assistant's messages that they answer, so that text from
guests, recall, attachments and tools cannot vouch for itself.
"""

import datetime as dt
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import BaseModel

from agent.llm.client import request_structured_output
from agent.llm.errors import ClaudeError
from agent.models import ApiCall
from agent.prompts import render_prompt
from agent.statements import Lifespan
from agent.turn import EXTERNAL_MESSAGE_FILTER, Turn
from agent.utils.threads import run_in_thread
from memory.models import DiaryLine, Message, Person, Settings
from memory.queries.formatting import MAX_MESSAGE_LENGTH
from memory.services.evidence import strip_pasted_text
from memory.utils.dates import get_day_start
from memory.utils.text import truncate_text

# The owner's earlier messages that are shown with a quoted one, because it may refer to them.
MAX_EARLIER_MESSAGES = 5
MAX_EARLIER_AGE = dt.timedelta(days=7)


# The "verification" prompt defines the fields of these three models.
class Claim(BaseModel):
    action: Literal["remember", "end", "request"]
    text: str
    quotes: list[str]
    replaces: str = ""
    exception_to: str = ""
    review_when: str = ""
    lifespan: Lifespan = Lifespan()


class Verdict(BaseModel):
    claim: int
    reason: str
    verdict: Literal["supported", "contradicted", "not_stated"]


class Verdicts(BaseModel):
    verdicts: list[Verdict]


@dataclass(frozen=True)
class Verification:
    """The outcome for one claim. If both flags are false, the claim needs the owner's approval."""

    reason: str = ""
    is_supported: bool = False
    is_contradicted: bool = False


async def verify_turn_claim(turn: Turn, claim: Claim) -> Verification:
    """Verify `claim` against the owner's messages in this turn and just before it."""
    transcript = await run_in_thread(build_transcript, [], turn.input.messages)
    [verification], api_call = await verify_claims([claim], transcript)
    if api_call:
        turn.effects.api_calls.append(api_call)
    return verification


async def verify_claims(
    claims: Sequence[Claim], transcript: list[dict[str, str]]
) -> tuple[list[Verification], ApiCall | None]:
    """Return a result for each of `claims`, and the call's row. If the call fails, no claim is supported."""
    numbered_claims = [
        {"claim": index, **claim.model_dump(mode="json", exclude_defaults=True)}
        for index, claim in enumerate(claims)
    ]
    user_content = json.dumps({"messages": transcript, "claims": numbered_claims}, ensure_ascii=False)
    try:
        response, api_call = await request_structured_output(
            ApiCall.Purpose.VERIFICATION, render_prompt("verification"), user_content, Verdicts
        )
    except ClaudeError as error:
        failure = Verification(_("It could not be verified: %(error)s") % {"error": error})
        return [failure] * len(claims), None
    results = {
        verdict.claim: Verification(
            verdict.reason,
            is_supported=verdict.verdict == "supported",
            is_contradicted=verdict.verdict == "contradicted",
        )
        for verdict in response.verdicts
    }
    return [results.get(index, Verification()) for index in range(len(claims))], api_call


def build_transcript(
    sources: Iterable[Message | DiaryLine], quoted_messages: Iterable[Message]
) -> list[dict[str, str]]:
    """Return the owner's words in `sources`, and `quoted_messages` with what precedes each of them."""
    sources = list(sources)
    messages = {source for source in sources if isinstance(source, Message) and source.is_owner_statement}
    for message in quoted_messages:
        if message.is_owner_statement:
            earlier_messages = _get_earlier_messages(message)
            owner_messages = earlier_messages.filter(author__role=Person.Role.OWNER, kind=Message.Kind.CHAT)
            answered_message = _find_answered_message(message, earlier_messages)
            messages.update(owner_messages[:MAX_EARLIER_MESSAGES], filter(None, [message, answered_message]))
    transcript = [
        _format_entry(
            f"{timezone.localtime(message.sent_at):%F %a %H:%M}",
            "owner" if message.is_owner_statement else "assistant",
            message.text,
        )
        for message in sorted(messages, key=lambda message: (message.sent_at, message.pk))
    ]
    return transcript + [
        _format_entry(f"{source.day:%F %a}", "owner", source.text)
        for source in sources
        if isinstance(source, DiaryLine) and _is_written_by_owner(source)
    ]


def _get_earlier_messages(message: Message) -> QuerySet[Message]:
    """Return the recent messages before `message` in its conversation, newest first.

    Off-record, imported and pre-installation messages are included only if `message` is one too.
    """
    start = message.sent_at - MAX_EARLIER_AGE
    installation_start = get_day_start(Settings.load().installation_day)
    if message.sent_at >= installation_start:
        start = max(start, installation_start)
    messages = Message.objects.filter(
        conversation=message.conversation_id,
        import_run=message.import_run_id,
        sent_at__range=(start, message.sent_at),
    ).exclude(pk=message.pk)
    if message.diary_status != Message.DiaryStatus.OFF_RECORD:
        messages = messages.exclude(diary_status=Message.DiaryStatus.OFF_RECORD)
    return messages.select_related("author").order_by("-sent_at", "-pk")


def _find_answered_message(message: Message, earlier_messages: QuerySet[Message]) -> Message | None:
    """Return the assistant's message that `message` replies to, or else the last one before it.

    Return None if that message was written from external content.
    """
    assistant_messages = earlier_messages.filter(author__role=Person.Role.ASSISTANT)
    if message.reply_to:
        assistant_messages = assistant_messages.filter(key=message.reply_to)
    if not (answered_message := assistant_messages.first()):
        return None
    shown_messages = Message.objects.filter(shown_for__messages=answered_message)
    related_messages = Message.objects.filter(Q(pk=answered_message.pk) | Q(pk__in=shown_messages))
    return None if related_messages.filter(EXTERNAL_MESSAGE_FILTER).exists() else answered_message


def _is_written_by_owner(line: DiaryLine) -> bool:
    return line.origin == DiaryLine.Origin.OWNER and not line.messages.exists()


def _format_entry(time: str, speaker: str, text: str) -> dict[str, str]:
    if speaker == "owner":
        text = strip_pasted_text(text, placeholder="[pasted text]")
    return {"time": time, "speaker": speaker, "text": truncate_text(text, MAX_MESSAGE_LENGTH)}
