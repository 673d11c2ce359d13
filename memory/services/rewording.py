"""Keep text that the owner rewords in a form private, and offer to share it with its previous audience."""

from collections.abc import Callable

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.models import Audience, DiaryLine, DreamingCandidate, Memory
from memory.queries.audience import has_lost_readers
from memory.services.diary import edit_diary_line
from memory.services.memories import edit_memory
from memory.utils.errors import ApplicationError
from memory.utils.text import sanitize_text

RewordableItem = Memory | DiaryLine | DreamingCandidate


@transaction.atomic
def promote_with_rewording(promote: Callable[[], Memory], entered_text: str, *source_texts: str) -> Memory:
    """Call `promote`. Make its new memory and candidate owner-only, unless `entered_text` is in `source_texts`."""
    started_at = timezone.now()
    memory = promote()
    # An older memory had the entered text already, so its audience knows that text.
    if (
        sanitize_text(entered_text) not in map(sanitize_text, source_texts)
        and memory.created_at >= started_at
    ):
        edit_memory(memory, audience=Audience.get_owner_only())
        memory.candidates.update(audience=memory.audience)
    return memory


def get_lost_audience(memory: Memory) -> Audience | None:
    """Return the previous audience of `memory` or of its earlier version, if some of it cannot see `memory`."""
    if memory.replaced_on or not memory.is_current:
        return None
    if change := memory.history.filter(before__has_key="audience_id").last():
        audience = Audience.objects.filter(pk=change.before["audience_id"]).first()
    else:
        earlier_version = memory.replaces.order_by("pk").last()
        audience = earlier_version.audience if earlier_version else None
    return audience if audience and has_lost_readers(audience, memory.audience) else None


def share_rewording(item: RewordableItem, audience: Audience) -> None:
    """Set the audience of `item`. The offer named `audience` and any sensitivity, so accepting it confirms both."""
    item.refresh_from_db()
    if isinstance(item, DiaryLine):
        edit_diary_line(item, item.text, audience=audience)
    elif isinstance(item, DreamingCandidate):
        item.audience = audience
        item.save(update_fields=["audience"])
    elif item.replaced_on:
        raise ApplicationError(_("Memory %(ref)s is already replaced.") % {"ref": item.ref})
    else:
        edit_memory(item, confirmed=True, audience=audience)


def format_rewording_notice(item: RewordableItem, lost_audience: Audience) -> str:
    notice = _("The new wording is private, so this is no longer known in: %(audience)s.")
    if lost_audience.key == Audience.EVERYONE:
        notice = _("The new wording is private, so this no longer applies everywhere.")
    notice %= {"audience": lost_audience}
    if item.sensitivity:
        notice += " " + _("This is tagged as sensitive (%(tag)s).") % {"tag": item.get_sensitivity_display()}
    return notice
