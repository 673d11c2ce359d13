"""The commands, pages and Discord server that both the generator and the tests use."""

import datetime as dt
import io
from types import SimpleNamespace

from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

from tests.fakes.discord.entities import Message

# FakeDiscord derives ids from its clock, so this value gives the same ids in every run.
GUILD_CREATED_AT = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)


def call_management_command(*arguments):
    """Run a command in this process and return its standard output."""
    call_command(*map(str, arguments), stdout=(output := io.StringIO()))
    return output.getvalue()


def post_as_owner(path, data=None):
    client = Client(headers={"Host": "127.0.0.1"})
    client.force_login(User.objects.get(username="owner"))
    response = client.post(path, data)
    assert response.status_code in (200, 302), response.content.decode()
    client.logout()


def upload_import(path):
    """Import a zip file through the web app. Its import hashes then depend on `path.name` only."""
    with path.open("rb") as archive:
        post_as_owner("/import/", {"archive": archive})


def populate_guild(discord):
    """Add members and channels to `FakeDiscord(clock=lambda: GUILD_CREATED_AT)`, then start its clock."""
    partner = discord.add_user("partner")
    guild = SimpleNamespace(
        partner=partner,
        weather_bot=discord.add_user("weather", bot=True),
        music_bot=discord.add_user("music", bot=True),
        travel=discord.create_channel("travel", visible_to=[discord.owner]),
        family=discord.create_channel("family", visible_to=[discord.owner, partner]),
        lobby=discord.create_channel("lobby"),
        dm=discord.get_dm_channel(discord.owner),
    )
    discord.clock = lambda: dt.datetime.now(dt.UTC)
    return guild


def dump_discord_messages(discord):
    return [
        {
            "id": message.id,
            "channel_id": channel.id,
            "author_id": message.author.id,
            "text": message.text,
            "components": message.components,
        }
        for channel in discord.channels.values()
        for message in channel.messages.values()
    ]


def load_discord_messages(discord, records):
    """Restore the output of `dump_discord_messages`. The bot treats a missing message as deleted."""
    for record in records:
        channel, author = discord.channels[record["channel_id"]], discord.users[record["author_id"]]
        message = Message(record["id"], channel, author, record["text"], components=record["components"])
        channel.messages[message.id] = message
        channel.last_message_id = message.id


def list_custom_ids(message):
    return [button["custom_id"] for button in message.buttons.values()]
