"""The fake guild's state, permissions and events, computed independently of discord.py."""

import re
from datetime import UTC, datetime

from discord.utils import time_snowflake

from .entities import DM, PRIVATE_THREAD, Channel, Message, Role, User, get_permission_bits

DEFAULT_PERMISSIONS = get_permission_bits(
    "view_channel",
    "send_messages",
    "send_messages_in_threads",
    "read_message_history",
    "create_public_threads",
    "mention_everyone",
    "connect",
)
GUILDS_INTENT = 1 << 0
MEMBERS_INTENT = 1 << 1
GUILD_MESSAGES_INTENT = 1 << 9
DIRECT_MESSAGES_INTENT = 1 << 12
CONTENT_INTENT = 1 << 15
OBFUSCATED_FLAG = 1 << 17
SNOWFLAKE_MILLISECOND = 1 << 22


class GuildState:
    def __init__(self, clock=lambda: datetime.now(UTC)):
        self.clock = clock
        self._id_count = self._latest_snowflake = 0
        self.guild_id = self.generate_id()
        self.everyone = Role(self.guild_id, "@everyone", DEFAULT_PERMISSIONS)
        self.owner = User(self.generate_id(), "owner")
        self.bot = User(self.generate_id(), "opoo", bot=True)
        self.bot_role = Role(self.generate_id(), "opoo", managed_by=self.bot)
        self.bot.roles.add(self.bot_role)
        self.roles = [self.everyone, self.bot_role]
        self.users = {user.id: user for user in (self.owner, self.bot)}
        self.members = [self.owner, self.bot]
        self.channels = {}
        self.files = {}
        self.interactions = {}
        self.commands = {}
        self.blocked_url = "https://harmful.example"  # rejected by the link filter
        self.privileged_intents = MEMBERS_INTENT | CONTENT_INTENT  # enabled for the application
        self.intents = 0
        self.session = None  # events since the bot identified

    def generate_id(self, created_at=None):
        """Return a unique snowflake for `created_at`, by default now.

        Ids generated in quick succession are a millisecond apart, so that their timestamps keep their order.
        """
        self._id_count += 1
        snowflake = time_snowflake(created_at or self.clock())
        if not created_at:
            is_near_latest = 0 <= self._latest_snowflake - snowflake < 10_000 * SNOWFLAKE_MILLISECOND
            self._latest_snowflake = snowflake = (
                self._latest_snowflake + SNOWFLAKE_MILLISECOND if is_near_latest else snowflake
            )
        return snowflake + self._id_count

    def has_permission(self, user, channel, *permissions):
        if channel.type == DM:
            return user in channel.members
        if user not in self.members:
            return False
        granted = self._compute_permissions(user, channel.parent or channel)
        needs_manage_threads = channel.type == PRIVATE_THREAD and user not in channel.members
        required = get_permission_bits(
            "view_channel", *permissions, *["manage_threads"] * needs_manage_threads
        )
        return granted & required == required

    def _compute_permissions(self, user, channel):
        granted = self.everyone.permissions
        for role in user.roles:
            granted |= role.permissions
        if user is self.owner or granted & get_permission_bits("administrator"):
            return -1
        for targets in ([self.everyone], user.roles, [user]):
            overwrites = [channel.overwrites.get(target, (0, 0)) for target in targets]
            for _, deny in overwrites:
                granted &= ~deny
            for allow, _ in overwrites:
                granted |= allow
        return granted

    def emit_event(self, event, data, intent=GUILDS_INTENT):
        is_visible = self.bot in self.members or "guild_id" not in data
        if self.session is not None and self.intents & intent and is_visible:
            self.session.append({"op": 0, "s": len(self.session) + 1, "t": event, "d": data})
            self.flush_events()

    def flush_events(self):
        raise NotImplementedError

    def emit_channel_event(self, channel, event, data):
        if channel.type == DM:
            self.emit_event(event, data, DIRECT_MESSAGES_INTENT)
        elif self.has_permission(self.bot, channel):
            self.emit_event(event, data | {"guild_id": str(self.guild_id)}, GUILD_MESSAGES_INTENT)

    def serialize_channel(self, channel):
        if self.has_permission(self.bot, channel):
            return channel.to_payload(self.guild_id)
        denied = {self.everyone: (0, get_permission_bits("view_channel"))}
        hidden = Channel(channel.id, "___hidden___", channel.type, overwrites=denied)
        return hidden.to_payload(self.guild_id) | {"flags": OBFUSCATED_FLAG}

    def serialize_message(self, message):
        involves_bot = message.channel.type == DM or self.bot in (message.author, *message.mentions)
        if involves_bot or self.intents & CONTENT_INTENT:
            return message.to_payload()
        return message.to_payload() | {"content": "", "attachments": [], "embeds": []}

    def serialize_guild(self):
        """Return the GUILD_CREATE payload. Without the presences intent, its only member is the bot."""
        guild_channels = [channel for channel in self.channels.values() if channel.type != DM]
        return {
            "id": str(self.guild_id),
            "name": "Home",
            "owner_id": str(self.owner.id),
            "member_count": len(self.members),
            "members": [self.bot.to_member_payload()],
            "roles": [role.to_payload() for role in self.roles],
            "channels": [self.serialize_channel(channel) for channel in guild_channels if not channel.parent],
            "threads": self.serialize_active_threads(guild_channels),
        }

    def serialize_active_threads(self, parents):
        active = [
            channel
            for channel in self.channels.values()
            if channel.parent in parents and not channel.archived_at
        ]
        return [self.serialize_channel(thread) for thread in active if self.has_permission(self.bot, thread)]

    def parse_mentions(self, text):
        ids = {int(digits) for digits in re.findall(r"<@[!&]?(\d+)>", text)}
        return [target for target in (*self.users.values(), *self.roles) if target.id in ids]

    def get_dm_channel(self, user):
        for channel in self.channels.values():
            if channel.type == DM and user in channel.members:
                return channel
        return self.add_channel(Channel(self.generate_id(), "", DM, members={user, self.bot}))

    def add_channel(self, channel):
        self.channels[channel.id] = channel
        if channel.parent and self.has_permission(self.bot, channel):
            self.emit_event("THREAD_CREATE", self.serialize_channel(channel) | {"newly_created": True})
        elif not channel.parent and channel.type != DM:
            self.emit_event("CHANNEL_CREATE", self.serialize_channel(channel))
        return channel

    def add_to_thread(self, thread, user):
        if user in thread.members:
            return
        thread.members.add(user)
        if user is self.bot:
            self.emit_event("THREAD_CREATE", self.serialize_channel(thread))
        self.emit_thread_members(thread, added_members=[thread.to_thread_member_payload(user)])

    def emit_thread_members(self, thread, **change):
        is_bot_removed = str(self.bot.id) in change.get("removed_member_ids", [])
        if is_bot_removed or self.has_permission(self.bot, thread):
            ids = {"id": str(thread.id), "guild_id": str(self.guild_id)}
            data = ids | change | {"member_count": len(thread.members)}
            self.emit_event(
                "THREAD_MEMBERS_UPDATE", data, GUILDS_INTENT if is_bot_removed else MEMBERS_INTENT
            )

    def archive_thread(self, thread, archived=True):
        thread.archived_at = self.clock() if archived else None
        if self.has_permission(self.bot, thread):
            self.emit_event("THREAD_UPDATE", self.serialize_channel(thread))

    def add_message(self, message: Message):
        channel = message.channel
        if channel.archived_at:
            self.archive_thread(channel, False)
        if channel.parent:
            for target in (message.author, *message.mentions):
                if isinstance(target, User) and self.has_permission(target, channel.parent):
                    self.add_to_thread(channel, target)
        channel.messages[message.id] = message
        channel.last_message_id = max(message.id, channel.last_message_id or 0)
        self.emit_message(message)
        return message

    def emit_message(self, message):
        if message.is_ephemeral:  # sent without guild_id, like a DM
            self.emit_event("MESSAGE_CREATE", message.to_payload(), DIRECT_MESSAGES_INTENT)
        else:
            self.emit_channel_event(message.channel, "MESSAGE_CREATE", self.serialize_message(message))

    def edit_message(self, message, text):
        message.previous_texts.append(message.text)
        message.text = text
        message.edited_at = self.clock()
        self.emit_channel_event(message.channel, "MESSAGE_UPDATE", self.serialize_message(message))

    def delete_messages(self, *messages):
        channel = messages[0].channel
        ids = [str(message.id) for message in messages]
        for message in messages:
            del channel.messages[message.id]
        if len(ids) == 1:
            self.emit_channel_event(channel, "MESSAGE_DELETE", {"id": ids[0], "channel_id": str(channel.id)})
        else:
            self.emit_channel_event(
                channel, "MESSAGE_DELETE_BULK", {"ids": ids, "channel_id": str(channel.id)}
            )
