"""The `open_thread` tool, which delegates a task to the owner's other bots in a new thread."""

import discord
from django.utils.translation import gettext as _
from pydantic import BaseModel, Field

from agent.discord.permissions import check_permission
from agent.discord.streaming import StreamingReply, send_message
from agent.tools import Tool, tool
from agent.tools.authorization import authorize_task, require_owner_quote
from agent.tools.memory_write import QUOTE_FIELD
from agent.turn import Turn
from agent.utils.threads import run_in_thread
from memory.models import Person
from memory.utils.errors import ApplicationError
from memory.utils.keys import build_discord_key
from memory.utils.text import collapse_whitespace, normalize_for_matching, sanitize_text, truncate_text

MAX_TITLE_LENGTH = 100


# The class name and the field descriptions are sent to Claude in the tool's schema.
class Handoff(BaseModel):
    quote: str = QUOTE_FIELD
    title: str = Field(min_length=1, max_length=MAX_TITLE_LENGTH)
    bots: list[str] = Field(min_length=1, max_length=5, description="Their names.")
    task: str = Field(
        min_length=1, max_length=1800, description="All that they need: they do not see this chat."
    )


async def build_handoff_tools(streaming_reply: StreamingReply) -> list[Tool[Turn]]:
    """Return the `open_thread` tool if the reply is in a text channel that one of the owner's bots reads."""
    channel = streaming_reply.channel
    if not isinstance(channel, discord.TextChannel) or not (bots_by_name := await _find_own_bots(channel)):
        return []

    @tool(name="open_thread")
    async def delegate_task(turn: Turn, args: Handoff) -> str:
        """Open a thread here and mention the owner's own bots in it, when the owner asks for them to do some work."""
        await run_in_thread(require_owner_quote, turn.input, args.quote)
        members = _select_bots(bots_by_name, args.bots)
        # Masking can lengthen the title.
        title = truncate_text(collapse_whitespace(sanitize_text(args.title)), MAX_TITLE_LENGTH)
        task = sanitize_text(args.task)
        if not (title and task):
            raise ApplicationError("Neither `title` nor `task` may be blank.")
        if not await check_permission(channel, "create_public_threads"):
            raise ApplicationError(
                "You lack the permission Create Public Threads here. The owner has been told."
            )
        question = _("Open a thread and give this task to %(bots)s?") % {"bots": ", ".join(args.bots)}
        await authorize_task(turn, f"{question}\n{title}\n{task}", args.quote, f"{title}\n{task}")
        await streaming_reply.check_readers()
        thread, task_message = await _create_task_thread(channel, members, title, task)
        await streaming_reply.gateway.store_own_message(task_message)
        return f"Opened {thread.mention}."

    return [delegate_task]


async def _create_task_thread(
    channel: discord.TextChannel, members: list[discord.Member], title: str, task: str
) -> tuple[discord.Thread, discord.Message]:
    """Create a public thread and post `task` in it, notifying only `members`."""
    text = " ".join([*(member.mention for member in members), task])
    allowed_mentions = discord.AllowedMentions(users=members, everyone=False, roles=False)
    try:
        thread = await channel.create_thread(name=title, type=discord.ChannelType.public_thread)
        return thread, await send_message(thread, text, allowed_mentions=allowed_mentions)
    except discord.HTTPException as error:
        raise ApplicationError(f"Discord refused: {error.text}") from error


def _select_bots(bots_by_name: dict[str, discord.Member], names: list[str]) -> list[discord.Member]:
    try:
        return [bots_by_name[normalize_for_matching(name.lstrip("@"))] for name in names]
    except KeyError as error:
        raise ApplicationError(
            f"`bots` names {error}, which is not one of the owner's own bots. "
            f"These are: {', '.join(bots_by_name)}."
        ) from None


async def _find_own_bots(channel: discord.TextChannel) -> dict[str, discord.Member]:
    """Return the owner's bots in `channel`, keyed by both normalized user name and display name."""
    own_bots = Person.objects.filter(role=Person.Role.OWN_BOT)
    own_bot_keys = await run_in_thread(lambda: set(own_bots.values_list("key", flat=True)))
    return {
        normalize_for_matching(name): member
        for member in channel.members
        if build_discord_key(member.id) in own_bot_keys
        for name in (member.name, member.display_name)
    }
