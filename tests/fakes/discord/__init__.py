"""A fake Discord on loopback for the real discord.py client, with one guild, its members and a bot.

with FakeDiscord() as discord:
    travel = discord.create_channel("travel", visible_to=[discord.owner])
    ...start the bot, after `redirect_client(discord.url)` or in a process with `discord.get_environment()`...
    discord.send_message(discord.owner, travel, "Two nights", mention=True)
    [reply] = discord.wait_until(lambda: discord.get_bot_messages(travel))
"""

from .driver import FakeDiscord
from .redirect import redirect_client

__all__ = ["FakeDiscord", "redirect_client"]
