from typing import Any

from django.utils.translation import gettext as _

from memory.management.base import DataCommand
from memory.utils import locks
from memory.utils.errors import ApplicationError
from opoo.config import load_config


class Command(DataCommand):
    help = "Run the Discord bot alone."

    def handle(self, *args: Any, **options: Any) -> None:
        if not (token := load_config().discord_token):
            raise ApplicationError(
                _("There is no Discord token: set DISCORD_BOT_TOKEN, or enter it in the web app.")
            )
        with locks.acquire_lock_nowait("bot"):
            if not (locks.is_locked("worker") or locks.is_locked("serve")):
                self.stderr.write(
                    _(
                        "No worker is running, so no diary will be written. `opoo serve` starts one, with the bot."
                    )
                )
            # Deferred, because discord.py is slow to import.
            from agent.discord import runner  # noqa: PLC0415

            runner.run_bot(token)
