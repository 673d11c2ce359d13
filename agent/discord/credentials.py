"""Validate a bot token for the setup page. discord.py is slow to import, so its import is deferred."""

import asyncio

from asgiref.sync import async_to_sync
from django.utils.translation import gettext as _

from memory.utils.errors import ApplicationError

LOGIN_TIMEOUT_SECONDS = 15


@async_to_sync
async def fetch_invitation_url(token: str) -> str:
    """Return the URL that adds the bot to a guild. Raise ApplicationError if it cannot run with `token`."""
    import discord  # noqa: PLC0415

    from agent.discord import permissions  # noqa: PLC0415

    try:
        async with (
            asyncio.timeout(LOGIN_TIMEOUT_SECONDS),
            discord.Client(intents=permissions.INTENTS) as client,
        ):
            await client.login(token)
            assert client.application_id
            permissions.check_intents(client.application_flags)
            return permissions.build_invitation_url(client.application_id)
    except permissions.DiscordConnectionError as error:
        fix = _("Switch that on in the Developer Portal, under Bot, and try again.")
        raise ApplicationError(f"{error.problem} {fix}") from None
    except discord.LoginFailure:
        raise ApplicationError(_("Discord refused the bot's token.")) from None
    except permissions.NETWORK_ERRORS:
        raise ApplicationError(_("Discord cannot be reached.")) from None
