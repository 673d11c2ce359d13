"""Import a channel's history for `/import`. It is searchable at once, and not pending for the diary."""

import datetime as dt

import discord
from django.utils.translation import gettext as _

from agent.discord import catchup, message_store
from agent.discord.gateway import DiscordGateway
from agent.discord.history_check import BACKFILL_SOURCE_PREFIX, HISTORY_PAGE_SIZE
from agent.discord.permissions import NETWORK_ERRORS
from agent.services import outbox
from agent.utils.threads import run_in_thread
from memory.models import Conversation, ImportRun, Settings
from memory.utils.dates import get_day_start


async def import_history(
    gateway: DiscordGateway, conversation: Conversation, since: dt.date | None, interaction_id: int
) -> None:
    """Import the messages that `conversation` and its threads received from `since` until the command.

    The result goes to the owner by DM, because the import can outlast the interaction.
    A repeated import adds only the missing messages.
    """
    import_run = await run_in_thread(
        ImportRun.objects.create, source=f"{BACKFILL_SOURCE_PREFIX}{conversation}"
    )
    installed_at = (await run_in_thread(Settings.load)).installed_at
    start = get_day_start(since) if since else None
    try:
        for source in [conversation, *await _fetch_recorded_threads(gateway, conversation)]:
            channel = gateway.get_conversation_channel(source)
            history = channel.history(limit=None, before=discord.Object(interaction_id), after=start)
            async for page in discord.utils.as_chunks(history, HISTORY_PAGE_SIZE):
                importable = [
                    discord_message
                    for discord_message in page
                    if not _is_own_output(discord_message, gateway.user_id, installed_at)
                ]
                await run_in_thread(
                    message_store.store_discord_messages, source, importable, gateway.user_id, import_run
                )
        result_template = _("Fetched %(count)d new messages from %(conversation)s.")
    except NETWORK_ERRORS:
        result_template = _(
            "Discord broke off after %(count)d new messages from %(conversation)s; ask again for the rest."
        )
    message_count = await run_in_thread(import_run.messages.count)
    result = result_template % {"count": message_count, "conversation": conversation}
    await run_in_thread(outbox.enqueue_owner_message, f"fetched:{interaction_id}", result)
    if not message_count:
        await run_in_thread(import_run.delete)


def _is_own_output(discord_message: discord.Message, bot_user_id: int, installed_at: dt.datetime) -> bool:
    """Return whether opoo sent `discord_message`, in which case it must not be imported.

    Replies were stored when they were sent. Notices and cards describe memories and must not become sources.
    """
    return discord_message.author.id == bot_user_id and (
        discord_message.created_at >= installed_at or bool(discord_message.components)
    )


async def _fetch_recorded_threads(gateway: DiscordGateway, conversation: Conversation) -> list[Conversation]:
    """Return the visible threads of `conversation`, archived or not, that are not off the record."""
    channel = gateway.get_conversation_channel(conversation)
    if not isinstance(channel, discord.TextChannel):
        return []
    await gateway.track_threads(await catchup.fetch_archived_threads(channel))
    threads = conversation.threads.filter(reader_ids__isnull=False, off_record=False).select_related("parent")
    return await run_in_thread(lambda: list(threads))
