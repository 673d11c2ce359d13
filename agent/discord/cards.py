"""Render memories and candidates as cards, and handle the buttons on them."""

from collections.abc import Callable

from django.utils.translation import gettext as _

from agent.discord.buttons import ButtonSpec, Card, TextForm, button_handler
from agent.models import Reply
from agent.services.receipts import Receipt, get_receipts
from memory.models import Audience, DreamingCandidate, Memory, MemoryChange, MemoryStatus
from memory.services.candidates import get_promotion_end_date, promote_candidate, reject_candidate
from memory.services.memories import confirm_memory, correct_memory, expire_memory, extend_memory
from memory.services.memory_history import get_last_change, undo_memory_change
from memory.services.memory_validation import MAX_MEMORY_LENGTH, ConfirmationRequiredError
from memory.services.rewording import (
    format_rewording_notice,
    get_lost_audience,
    promote_with_rewording,
    share_rewording,
)
from memory.services.sharing import share_memory
from memory.utils.errors import ApplicationError
from memory.utils.text import collapse_whitespace, truncate_text

MAX_DETAILS_LENGTH = 800
MAX_VERIFICATION_LENGTH = 200
MAX_REPLACED_TEXT_LENGTH = 300


def build_reply_cards(reply: Reply) -> list[Card]:
    """Return a card for each memory that `reply` changed and each candidate that it proposed."""
    candidates = reply.proposals.filter(status=DreamingCandidate.Status.WAITING)
    return [*map(_build_receipt_card, get_receipts(reply)), *map(build_proposal_card, candidates)]


def build_confirmation_card(memory: Memory) -> Card:
    return Card(memory.confirmation_text, _build_confirmation_buttons(memory))


def build_proposal_card(candidate: DreamingCandidate) -> Card:
    heading = _("Shall I end this?") if candidate.expires_target else _("Shall I remember this?")
    text = candidate.text
    expiry_note = replacement_note = ""
    if candidate.applies_from:
        text = _("%(text)s (from %(day)s)") % {"text": text, "day": candidate.applies_from}
    if end_date := get_promotion_end_date(candidate):
        expiry_note = _("Applies until %(day)s.") % {"day": end_date}
    if candidate.replaces and candidate.expires_target:
        text = candidate.replaces.text
    elif candidate.replaces:
        replaced_text = truncate_text(candidate.replaces.text, MAX_REPLACED_TEXT_LENGTH)
        replacement_note = _("It would replace: %(text)s") % {"text": replaced_text}
    verification = truncate_text(candidate.verification, MAX_VERIFICATION_LENGTH)
    details = [
        candidate.get_reason_display(),
        expiry_note,
        # This card can be in a shared channel, whose readers may not know the names of other conversations.
        _format_audience(candidate) if candidate.audience.key == Audience.EVERYONE else "",
        verification,
        replacement_note,
    ]
    return Card(_format_card(heading, text, details), build_proposal_buttons(candidate))


def build_proposal_buttons(candidate: DreamingCandidate) -> list[ButtonSpec]:
    reject_button = ButtonSpec(_("Reject"), handle_reject_button, candidate.pk)
    if candidate.expires_target:
        return [ButtonSpec(_("End"), handle_promote_button, candidate.pk), reject_button]
    return [
        ButtonSpec(_("Keep"), handle_promote_button, candidate.pk),
        ButtonSpec(_("Fix"), handle_correct_candidate_button, candidate.pk),
        reject_button,
    ]


def build_review_buttons(memory: Memory) -> list[ButtonSpec]:
    extend_button = ButtonSpec(_("Extend"), handle_extend_button, memory.pk)
    if memory.get_status() == MemoryStatus.ENDED:
        return [extend_button]
    return [
        ButtonSpec(_("Keep"), handle_confirm_button, memory.pk),
        ButtonSpec(_("Fix"), handle_correct_memory_button, memory.pk),
        *([extend_button] if memory.applies_until else []),
        ButtonSpec(_("End"), handle_expire_button, memory.pk),
    ]


def format_memory_card(heading: str, memory: Memory, note: str = "") -> str:
    return _format_card(heading, memory.text, [_format_expiry(memory), _format_audience(memory), note])


@button_handler(action_id="keep")
def handle_confirm_button(memory_id: int) -> Card:
    return _build_result_card(confirm_memory(_get_unreplaced_memory(memory_id)))


@button_handler(action_id="extend")
def handle_extend_button(memory_id: int) -> Card:
    return _build_result_card(extend_memory(_get_unreplaced_memory(memory_id)))


@button_handler(action_id="end")
def handle_expire_button(memory_id: int) -> Card:
    return _build_result_card(expire_memory(_get_unreplaced_memory(memory_id)))


@button_handler(action_id="fix")
def handle_correct_memory_button(memory_id: int) -> TextForm:
    # The memory is loaded again on submission, because it can change while the form is open.
    return _build_correction_form(
        _get_unreplaced_memory(memory_id).text,
        lambda text: correct_memory(_get_unreplaced_memory(memory_id), text),
    )


@button_handler(action_id="promote")
def handle_promote_button(candidate_id: int) -> Card:
    return _build_result_card(promote_candidate(DreamingCandidate.objects.get(pk=candidate_id)))


@button_handler(action_id="fix_candidate")
def handle_correct_candidate_button(candidate_id: int) -> TextForm:
    candidate = DreamingCandidate.objects.get(pk=candidate_id)
    shown_text = candidate.text
    return _build_correction_form(
        shown_text,
        lambda text: promote_with_rewording(
            lambda: promote_candidate(candidate, text=text), text, shown_text
        ),
    )


@button_handler(action_id="reject")
def handle_reject_button(candidate_id: int) -> Card:
    reject_candidate(DreamingCandidate.objects.get(pk=candidate_id))
    return Card(_("Rejected; it will not be proposed again."))


@button_handler(action_id="undo")
def handle_undo_button(change_id: int) -> Card:
    """Undo the change. After an edit is undone, offer the buttons for the change before it."""
    change = MemoryChange.objects.get(pk=change_id)
    memory = undo_memory_change(change)
    if memory and change.action == MemoryChange.Action.EDITED:
        return Card(_("Undone."), _build_confirmation_buttons(memory))
    return Card(_("Undone."))


@button_handler(action_id="widen")
def handle_apply_everywhere_button(memory_id: int) -> Card:
    try:
        return _set_audience_to_everyone(memory_id, confirmed=False)
    except ConfirmationRequiredError as error:
        confirm_button = ButtonSpec(_("Yes, everywhere"), handle_confirm_everywhere_button, memory_id)
        return Card(str(error), [confirm_button, *_build_undo_buttons(_get_unreplaced_memory(memory_id))])


@button_handler(action_id="widen_anyway")
def handle_confirm_everywhere_button(memory_id: int) -> Card:
    return _set_audience_to_everyone(memory_id, confirmed=True)


@button_handler(action_id="share_again")
def handle_share_again_button(memory_id: int) -> Card:
    memory = _get_unreplaced_memory(memory_id)
    if lost_audience := get_lost_audience(memory):
        share_rewording(memory, lost_audience)
    return Card(_format_audience(memory), _build_undo_buttons(memory))


def _set_audience_to_everyone(memory_id: int, *, confirmed: bool) -> Card:
    memory = share_memory(Memory.objects.get(pk=memory_id), confirmed=confirmed)
    return Card(_("It now applies everywhere."), _build_undo_buttons(memory))


def _get_unreplaced_memory(memory_id: int) -> Memory:
    memory = Memory.objects.get(pk=memory_id)
    if memory.replaced_on:
        raise ApplicationError(_("Memory %(ref)s is already replaced.") % {"ref": memory.ref})
    return memory


def _build_receipt_card(receipt: Receipt) -> Card:
    memory = receipt.memory
    if receipt.rewording_notice:
        text = f"{memory.confirmation_text}\n{receipt.rewording_notice}"
        return Card(text, [_build_share_again_button(memory), *_build_confirmation_buttons(memory)])
    if not (question := receipt.share_question):
        return build_confirmation_card(memory)
    # The question states the sensitivity, so the click confirms it.
    handler = handle_confirm_everywhere_button if memory.sensitivity else handle_apply_everywhere_button
    buttons = [ButtonSpec(_("Share"), handler, memory.pk), *_build_undo_buttons(memory)]
    return Card(f"{memory.confirmation_text}\n**{question}**", buttons)


def _build_result_card(memory: Memory) -> Card:
    return Card(_("Done.") + " " + _format_expiry(memory))


def _build_correction_card(memory: Memory) -> Card:
    result = _build_result_card(memory)
    if lost_audience := get_lost_audience(memory):
        notice = format_rewording_notice(memory, lost_audience)
        return Card(f"{result.text} {notice}", [_build_share_again_button(memory)])
    return result


def _build_share_again_button(memory: Memory) -> ButtonSpec:
    return ButtonSpec(_("Share as before"), handle_share_again_button, memory.pk)


def _build_correction_form(initial_text: str, save_text: Callable[[str], Memory]) -> TextForm:
    return TextForm(
        title=_("What should it say?"),
        initial_text=initial_text,
        max_length=MAX_MEMORY_LENGTH,
        submit=lambda text: _build_correction_card(save_text(text)),
    )


def _build_confirmation_buttons(memory: Memory) -> list[ButtonSpec]:
    buttons = _build_undo_buttons(memory)
    if memory.audience.key != Audience.EVERYONE and memory.is_current and not memory.replaced_on:
        buttons.append(ButtonSpec(_("Apply everywhere"), handle_apply_everywhere_button, memory.pk))
    return buttons


def _build_undo_buttons(memory: Memory) -> list[ButtonSpec]:
    change = get_last_change(memory)
    return [ButtonSpec(_("Undo"), handle_undo_button, change.pk)] if change else []


def _format_expiry(memory: Memory) -> str:
    if memory.get_status() == MemoryStatus.ENDED:
        return _("Its last day was %(day)s.") % {"day": memory.applies_until}
    if memory.applies_until:
        return _("Applies until %(day)s.") % {"day": memory.applies_until}
    if memory.review_on:
        return _("No end date; up for review on %(day)s.") % {"day": memory.review_on}
    return _("No end date.")


def _format_audience(statement: Memory | DreamingCandidate) -> str:
    if statement.audience.key == Audience.EVERYONE:
        return _("Applies everywhere.")
    return _("Audience: %(audience)s.") % {"audience": statement.audience}


def _format_card(heading: str, text: str, details: list[str]) -> str:
    """Return Discord Markdown with a bold `heading`, `text` as a quote and `details` as subtext."""
    subtext = collapse_whitespace(truncate_text(" ".join(details), MAX_DETAILS_LENGTH))
    return f"**{heading}**\n> {collapse_whitespace(text)}\n-# {subtext}"
