"""Run the bot until it receives SIGTERM or cannot connect."""

import asyncio
import signal
from threading import Thread

import discord
from django.utils.translation import gettext as _

from agent.discord.bot import Bot
from agent.discord.permissions import (
    NETWORK_ERRORS,
    PRIVILEGED_INTENT_NAMES,
    DiscordConnectionError,
    build_missing_intents_error,
)
from memory.health import ProblemKey, report_problem
from memory.index.embedding_queue import embed_in_background
from memory.recall import load_index


def run_bot(token: str) -> None:
    """Run the bot. If it cannot connect, report the problem and raise DiscordConnectionError."""
    try:
        with embed_in_background():
            Thread(target=load_index, daemon=True).start()
            asyncio.run(_run_client(token))
    except DiscordConnectionError as error:
        report_problem(ProblemKey.DISCORD_CONNECTION, error.problem, error.fix)
        raise


async def _run_client(token: str) -> None:
    async with Bot() as bot:
        client_task = asyncio.create_task(bot.start(token))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, client_task.cancel)
        await asyncio.wait([client_task])
        if client_task.cancelled():
            return
        try:
            client_task.result()
        except (discord.LoginFailure, discord.ConnectionClosed) as error:
            raise DiscordConnectionError(
                _("Discord refused the bot's token."),
                _(
                    "Make a new one at https://discord.com/developers/applications under Bot, and give it to opoo."
                ),
            ) from error
        except discord.PrivilegedIntentsRequired as error:
            raise build_missing_intents_error(PRIVILEGED_INTENT_NAMES) from error
        except (*NETWORK_ERRORS, AttributeError) as error:
            # When the first handshake fails, discord.py 2.7 raises AttributeError because `bot.ws` is None.
            if isinstance(error, AttributeError) and bot.ws:
                raise
            raise DiscordConnectionError(
                _("Discord cannot be reached."), _("Check the network and https://discordstatus.com.")
            ) from error
