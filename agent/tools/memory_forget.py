"""The `forget` tool, which erases items once the owner has approved the preview of the deletion."""

from django.utils.translation import gettext as _
from pydantic import BaseModel, Field

from agent.tools.authorization import require_owner_quote
from agent.tools.base import tool
from agent.tools.memory_write import QUOTE_FIELD
from agent.turn import Turn
from agent.utils.threads import run_in_thread
from memory.forgetting import (
    DeletionPlan,
    build_deletion_plan,
    build_preview,
    execute_plan,
    format_deletion_result,
)
from memory.restore.scrub import scrub_backups
from memory.storage.backups import includes_backup
from memory.utils.errors import ApplicationError

MAX_TARGETS = 20


class ForgetArguments(BaseModel, title="Forget"):
    ids: list[str] = Field(
        min_length=1,
        max_length=MAX_TARGETS,
        description="The ids of memories, messages or diary lines, such as k12, m34 or d5. "
        "If the owner's request itself repeats what is to be forgotten, include its id too.",
    )
    quote: str = QUOTE_FIELD


@tool(name="forget")
async def forget_items(turn: Turn, args: ForgetArguments) -> str:
    """Erase items and all that came from them, for good. For a memory that merely no longer applies, use `expire`.

    The owner is shown what would be erased, and must press a button. Your turn then ends, and a confirmation
    replaces all that you wrote in it. So call this last, and write nothing before it.
    """
    await run_in_thread(require_owner_quote, turn.input, args.quote)
    if not turn.scope.is_unrestricted:
        raise ApplicationError(
            "Nothing was erased: the preview can contain private text, and others may read this conversation. "
            "Tell the owner to ask in private, or to use /forget."
        )
    plan = await run_in_thread(_build_plan, turn, args.ids)
    preview = str(await run_in_thread(build_preview, plan))
    await turn.input.require_approval(_("Forget all this?") + f"\n{preview}", is_deletion=True)
    remaining_paths = await run_in_thread(execute_plan, plan)
    result = format_deletion_result(remaining_paths)
    effects = turn.effects
    effects.completed_actions = [
        action for action in effects.completed_actions if not plan.contains_target_text(action)
    ]
    effects.record_deletion(result)
    approve = turn.input.approve
    question = f"{result}\n\n" + _("Remove it from the backups")
    if approve and includes_backup(remaining_paths) and await approve(question):
        effects.answer_parts.append((await run_in_thread(scrub_backups)).format_summary())
    return result


def _build_plan(turn: Turn, refs: list[str]) -> DeletionPlan:
    items = [turn.scope.get_item(ref) for ref in refs]
    # When a context item is missing, `save_reply` omits the recall text and the tool calls.
    turn.context.items.update(items)
    return build_deletion_plan(*items)
