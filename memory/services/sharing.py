"""Share a memory, or the fact that it has ended."""

from django.db import transaction
from django.utils.translation import gettext as _

from memory.models import Audience, Memory, MemoryChange
from memory.services.memories import edit_memory, expire_memory
from memory.services.memory_history import get_last_change
from memory.utils.errors import ApplicationError


def share_memory(memory: Memory, *, confirmed: bool, actor: str = MemoryChange.Actor.OWNER) -> Memory:
    """Set the audience of `memory` to everyone. A sensitive memory requires `confirmed`."""
    memory.refresh_from_db()
    if memory.replaced_on:
        raise ApplicationError(_("Memory %(ref)s is already replaced.") % {"ref": memory.ref})
    return edit_memory(memory, actor=actor, confirmed=confirmed, audience=Audience.get_everyone())


@transaction.atomic
def expire_in_conversation(memory: Memory, audience: Audience) -> Memory:
    """Expire `memory` at the owner's word in a chat. `audience` may know that; for others it is withdrawn."""
    previous_change = get_last_change(memory)
    expire_memory(memory, actor=MemoryChange.Actor.CHAT)
    new_changes = memory.history.filter(pk__gt=previous_change.pk if previous_change else 0)
    new_changes.filter(action=MemoryChange.Action.EXPIRED, undone=False).update(audience=audience)
    return memory
