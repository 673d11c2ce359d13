"""Ephemeral responses to a deferred interaction."""

import discord
from django.utils.translation import gettext as _

from agent.discord.buttons import Card
from agent.discord.splitting import split_message

MAX_RESPONSE_PARTS = 4


async def send_response(interaction: discord.Interaction, card: Card) -> None:
    """Send `card` ephemerally, truncated to MAX_RESPONSE_PARTS messages, with its buttons on the last."""
    parts = split_message(card.text)
    if len(parts) > MAX_RESPONSE_PARTS:
        parts = [*parts[:MAX_RESPONSE_PARTS], _("The rest is in the web app.")]
    for part in parts[:-1]:
        await interaction.followup.send(part, ephemeral=True, suppress_embeds=True)
    view = card.build_view() if card.buttons else discord.utils.MISSING
    await interaction.followup.send(parts[-1], view=view, ephemeral=True, suppress_embeds=True)
