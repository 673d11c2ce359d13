"""The websocket that notifies open pages of database changes."""

import asyncio
import sqlite3
from contextlib import closing

from django.db import connection

from opoo.web.consumers.base import OwnerConsumer

POLL_INTERVAL_SECONDS = 0.5


class ChangeConsumer(OwnerConsumer):
    """Send the event `changed` after any other connection commits.

    Polling SQLite's `data_version` detects the commits of the bot and worker processes at no cost to them.
    """

    poll_task: asyncio.Task[None] | None = None

    async def on_accept(self) -> None:
        self.poll_task = asyncio.create_task(self._poll_data_version())

    async def disconnect(self, code: int) -> None:
        if self.poll_task:
            self.poll_task.cancel()

    async def _poll_data_version(self) -> None:
        with closing(sqlite3.connect(connection.settings_dict["NAME"])) as database:
            # The first poll always sends an event, which covers changes made while the page was disconnected.
            previous_version = None
            while True:
                [version] = database.execute("PRAGMA data_version").fetchall()
                if version != previous_version:
                    if not await self.check_login():
                        return
                    await self.send_json({"event": "changed"})
                    previous_version = version
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
