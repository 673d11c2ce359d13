"""Poll the database for messages to send, because other processes cannot call the bot."""

import asyncio
import datetime as dt
import logging
from collections.abc import Awaitable, Callable

import discord
from django.utils import timezone
from django.utils.translation import gettext as _

from agent.discord import daily_review, delivery, onboarding
from agent.discord.gateway import DiscordGateway
from agent.utils.threads import run_in_thread
from memory.health import ProblemKey, clear_problem, report_problem

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 2
RETRY_DELAY_SECONDS = 60


async def poll_forever(gateway: DiscordGateway) -> None:
    poller = Poller(gateway)
    while True:
        await gateway.wait_until_online()
        succeeded = await poller.poll_once()
        await asyncio.sleep(POLL_INTERVAL_SECONDS if succeeded else RETRY_DELAY_SECONDS)


class Poller:
    def __init__(self, gateway: DiscordGateway) -> None:
        self._gateway = gateway
        self._last_review_day: dt.date | None = None

    async def poll_once(self) -> bool:
        """Run every step, even if an earlier one fails. Return whether all succeeded."""
        steps = (
            self._enqueue_daily_review,
            delivery.deliver_channel_messages,
            delivery.deliver_owner_messages,
            onboarding.ask_about_new_bots,
        )
        results = [await self._run_step(step) for step in steps]
        if all(results):
            await run_in_thread(clear_problem, ProblemKey.DISCORD_DM)
        return all(results)

    async def _run_step(self, step: Callable[[DiscordGateway], Awaitable[None]]) -> bool:
        try:
            await step(self._gateway)
        except discord.Forbidden:
            problem = _("The bot cannot send you direct messages.")
            fix = _(
                "Share a server with the bot, and allow direct messages in that server's privacy settings."
            )
            await run_in_thread(report_problem, ProblemKey.DISCORD_DM, problem, fix)
            return False
        except Exception:
            logger.exception("%s failed and will be retried", step.__name__)
            return False
        return True

    async def _enqueue_daily_review(self, _gateway: DiscordGateway) -> None:
        """Queue the review once a day, at the first poll within `daily_review.DELIVERY_HOURS`."""
        now = timezone.localtime()
        if now.hour in daily_review.DELIVERY_HOURS and self._last_review_day != now.date():
            await run_in_thread(daily_review.enqueue_daily_review, now.date())
            self._last_review_day = now.date()
