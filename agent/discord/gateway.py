"""The operations of the connected bot that the rest of this package depends on."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, Protocol, cast

import discord

from agent.discord.channel_tracker import ChannelTracker
from agent.discord.message_store import DiscordUser, IncomingMessage
from memory.models import Conversation


class DiscordGateway(Protocol):
    """The interface of `bot.Bot`. Other modules depend on it instead, because `bot` imports them.

    An operation marked "serialized" takes the lock that orders Discord's events. The lock is not reentrant,
    so `catchup`, which runs while it is held, must not call one.
    """

    user_id: int
    owner: discord.User
    channel_tracker: ChannelTracker

    @property
    def guilds(self) -> Sequence[discord.Guild]: ...

    async def create_dm(self, user: discord.abc.Snowflake) -> discord.DMChannel: ...

    def start_task(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run `coroutine` in a task that logs its exception and is cancelled when the bot closes."""

    def get_conversation_channel(self, conversation: Conversation) -> discord.abc.Messageable:
        """Return the cached channel of `conversation`, or a partial channel if there is none."""

    def is_forum(self, conversation: Conversation) -> bool:
        """Return whether `conversation` is a forum, which has threads but no messages of its own."""

    async def wait_until_online(self) -> None: ...

    async def wait_for_current_readers(self) -> None:
        """Wait until the bot is online and the stored readers match Discord's. Serialized."""

    async def resolve_visible_conversation(
        self, channel_id: int, dm_user: DiscordUser | None
    ) -> Conversation | None:
        """Return the conversation of `channel_id`, or None if the bot cannot see it. Serialized."""

    async def track_threads(self, threads: Iterable[discord.Thread]) -> None:
        """Keep the readers of `threads` current, even if they are archived. Serialized."""

    async def store_own_message(self, discord_message: discord.Message) -> None:
        """Store a message that the bot sent in a guild, creating its conversation if needed. Serialized."""

    async def receive_messages(
        self, conversation: Conversation, discord_messages: Sequence[discord.Message]
    ) -> None:
        """Store `discord_messages`, except the bot's own, and pass the new ones to the reply queue."""

    def is_replying(self, conversation: Conversation) -> bool:
        """Return whether a reply in `conversation` is queued or in progress."""

    def resume_replies(self, unanswered: Iterable[IncomingMessage]) -> None:
        """Queue replies to messages that an earlier process stored but did not answer."""


def get_gateway(interaction: discord.Interaction) -> DiscordGateway:
    return cast(DiscordGateway, interaction.client)
