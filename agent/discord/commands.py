"""Slash commands. They are owner-only and respond ephemerally, so they may show private content.

Discord shows each command's parameter names as its option names.
"""

import datetime as dt
from typing import Any

import discord
from discord import app_commands
from django.utils import translation
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from agent.discord import backfill, cards
from agent.discord.buttons import Card, check_is_owner, format_error
from agent.discord.deletion_preview import send_deletion_preview
from agent.discord.gateway import get_gateway
from agent.discord.permissions import check_can_read_history
from agent.discord.responses import send_response
from agent.statistics import format_day_statistics
from agent.status import format_status
from agent.utils.threads import run_in_thread
from memory.models import Conversation, DiaryEntry, Memory, MemoryKind
from memory.queries.audience import OWNER_SCOPE
from memory.recall import SearchFilters, recall_context
from memory.services.conversations import reset_history
from memory.services.diary import format_diary
from memory.services.memories import remember_text
from memory.utils.dates import parse_date
from memory.utils.errors import ApplicationError
from memory.utils.text import contains_text, normalize_for_matching

MAX_RECALL_LENGTH = 3500
RECALL_TIMEOUT_SECONDS = 10
DAY_OPTION_DESCRIPTION = gettext_noop("A day, such as 2027-01-31")
with translation.override("en"):
    MEMORY_KIND_CHOICES = [app_commands.Choice(name=str(kind.label), value=kind.value) for kind in MemoryKind]


@app_commands.command(name="recall", description=gettext_noop("Search what I remember"))
@app_commands.describe(query=gettext_noop("What to look for"))
async def search_memory(interaction: discord.Interaction, query: str) -> None:
    result = await run_in_thread(
        recall_context,
        query,
        OWNER_SCOPE,
        budget=MAX_RECALL_LENGTH,
        filters=SearchFilters(),
        timeout=RECALL_TIMEOUT_SECONDS,
    )
    await send_response(interaction, Card(result.context or _("Nothing matches.")))


@app_commands.command(name="remember", description=gettext_noop("Add a long-term memory"))
@app_commands.describe(
    text=gettext_noop("What to remember"),
    kind=gettext_noop("What it is"),
    until=DAY_OPTION_DESCRIPTION,
    mute=gettext_noop("It hides failures or pauses work, and ends after 7 days by default"),
)
@app_commands.choices(kind=MEMORY_KIND_CHOICES)
async def add_memory(
    interaction: discord.Interaction, text: str, kind: str = "fact", until: str = "", mute: bool = False
) -> None:
    applies_until = _parse_day_option("until", until)
    memory = await run_in_thread(remember_text, text, kind=kind, until=applies_until, is_mute=mute)
    await send_response(interaction, await run_in_thread(cards.build_confirmation_card, memory))


@app_commands.command(
    name="forget", description=gettext_noop("Forget everything that contains a text, after a preview")
)
@app_commands.describe(text=gettext_noop("What to forget"))
async def forget_text(interaction: discord.Interaction, text: str) -> None:
    await send_deletion_preview(interaction, text)


@app_commands.command(name="diary", description=gettext_noop("Read a day of the diary, or the latest"))
@app_commands.describe(day=DAY_OPTION_DESCRIPTION)
async def show_diary(interaction: discord.Interaction, day: str = "") -> None:
    entries = DiaryEntry.objects.order_by("day")
    if requested_day := _parse_day_option("day", day):
        entries = entries.filter(day=requested_day)
    if not (entry := await run_in_thread(entries.last)):
        raise ApplicationError(_("That diary has not been written."))
    text = await run_in_thread(lambda: f"{format_diary(entry.day)}\n{format_day_statistics(entry.day)}")
    await send_response(interaction, Card(text))


@app_commands.command(name="memories", description=gettext_noop("List the memories in force"))
@app_commands.describe(containing=gettext_noop("Only those with this text"))
async def list_memories(interaction: discord.Interaction, containing: str = "") -> None:
    memories = await run_in_thread(lambda: list(Memory.objects.in_force().order_by("-pinned", "-pk")))
    if containing:
        memories = [memory for memory in memories if contains_text(memory.text, containing)]
    if len(memories) == 1:
        [memory] = memories
        text = await run_in_thread(cards.format_memory_card, memory.get_kind_display(), memory)
        card = Card(text, cards.build_review_buttons(memory))
    else:
        text = "\n".join(f"- {memory.confirmation_text}" for memory in memories)
        card = Card(text or _("Nothing matches."))
    await send_response(interaction, card)


@app_commands.command(name="status", description=gettext_noop("Show jobs, counts and problems"))
async def show_status(interaction: discord.Interaction) -> None:
    await send_response(interaction, Card(await run_in_thread(format_status)))


@app_commands.command(name="new", description=gettext_noop("Start afresh here; nothing is forgotten"))
async def reset_conversation(interaction: discord.Interaction) -> None:
    await run_in_thread(reset_history, await _resolve_conversation(interaction), interaction.created_at)
    await send_response(interaction, Card(_("Starting afresh. What was said before can still be recalled.")))


@app_commands.command(
    name="import", description=gettext_noop("Fetch the past of this channel and its threads")
)
@app_commands.describe(since=DAY_OPTION_DESCRIPTION)
async def import_channel(interaction: discord.Interaction, since: str = "") -> None:
    conversation = await _resolve_conversation(interaction)
    if conversation.is_off_record:
        raise ApplicationError(_("This conversation is off the record."))
    if not await check_can_read_history(interaction.channel):
        raise ApplicationError(_("I may not read the history here; see my DM."))
    first_day = _parse_day_option("since", since)
    gateway = get_gateway(interaction)
    gateway.start_task(backfill.import_history(gateway, conversation, first_day, interaction.id))
    await send_response(interaction, Card(_("Fetching. I will send you a DM when it is done.")))


COMMANDS: list[app_commands.Command[Any, ..., None]] = [
    search_memory,
    add_memory,
    forget_text,
    show_diary,
    list_memories,
    show_status,
    reset_conversation,
    import_channel,
]


class OwnerCommandTree(app_commands.CommandTree[Any]):
    async def publish_commands(self) -> None:
        # By default, a user who installs the app could run its commands in DMs and guilds without the bot.
        self.allowed_installs = app_commands.AppInstallationType(guild=True)
        self.allowed_contexts = app_commands.AppCommandContext(guild=True, dm_channel=True)
        for command in COMMANDS:
            self.add_command(command)
        await self.set_translator(DescriptionTranslator())
        await self.sync()

    async def interaction_check(self, interaction: discord.Interaction) -> bool:
        if not await check_is_owner(interaction):
            return False
        await interaction.response.defer(ephemeral=True)
        await get_gateway(interaction).wait_for_current_readers()
        return True

    async def on_error(self, interaction: discord.Interaction, error: app_commands.AppCommandError) -> None:
        await send_response(interaction, Card(format_error(error.__cause__ or error)))


class DescriptionTranslator(app_commands.Translator):
    """Translate descriptions for Japanese clients. Names stay in English, which is faster to type."""

    UNTRANSLATED_LOCATIONS = (
        app_commands.TranslationContextLocation.command_name,
        app_commands.TranslationContextLocation.parameter_name,
    )

    async def translate(
        self,
        string: app_commands.locale_str,
        locale: discord.Locale,
        context: app_commands.TranslationContextTypes,
    ) -> str | None:
        if locale is not discord.Locale.japanese or context.location in self.UNTRANSLATED_LOCATIONS:
            return None
        with translation.override("ja"):
            return _(string.message)


def _parse_day_option(option_name: str, value: str) -> dt.date | None:
    """Parse an ISO 8601 date, which may have full-width characters. Return None if `value` is empty."""
    if not value:
        return None
    try:
        return parse_date(normalize_for_matching(value))
    except ValueError:
        message = _("`%(option)s` must be a day such as 2027-01-31, not “%(value)s”.")
        raise ApplicationError(message % {"option": option_name, "value": value}) from None


async def _resolve_conversation(interaction: discord.Interaction) -> Conversation:
    dm_user = None if interaction.guild_id else interaction.user
    gateway = get_gateway(interaction)
    if conversation := await gateway.resolve_visible_conversation(interaction.channel_id or 0, dm_user):
        return conversation
    raise ApplicationError(_("I cannot see this channel."))
