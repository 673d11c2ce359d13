"""Discord's entities and their API payloads."""

from dataclasses import dataclass, field
from datetime import datetime

from discord import Permissions
from discord.utils import snowflake_time

TEXT, DM, VOICE, CATEGORY, PUBLIC_THREAD, PRIVATE_THREAD, FORUM = 0, 1, 2, 4, 11, 12, 15
DEFAULT, PINNED, REPLY, SLASH_COMMAND, THREAD_STARTER, MENU_COMMAND = 0, 6, 19, 20, 21, 23
EPHEMERAL, LOADING = 1 << 6, 1 << 7
BUTTON, STRING_SELECT = 2, 3


def get_permission_bits(*names):
    return Permissions(**dict.fromkeys(names, True)).value


def format_creation_time(entity):
    return snowflake_time(entity.id).isoformat()


@dataclass(eq=False)
class Role:
    id: int
    name: str
    permissions: int = 0
    managed_by: "User | None" = None

    def to_payload(self):
        tags = {"tags": {"bot_id": str(self.managed_by.id)}} if self.managed_by else {}
        return {"id": str(self.id), "name": self.name, "permissions": str(self.permissions), **tags}


@dataclass(eq=False)
class User:
    id: int
    name: str
    bot: bool = False
    roles: set = field(default_factory=set, repr=False)
    accepts_dms: bool = True

    @property
    def mention(self):
        return f"<@{self.id}>"

    def to_payload(self):
        profile = {"discriminator": "0", "avatar": None}
        return {"id": str(self.id), "username": self.name, "bot": self.bot, **profile}

    def to_member_payload(self):
        roles = [str(role.id) for role in self.roles]
        return {
            "user": self.to_payload(),
            "roles": roles,
            "joined_at": format_creation_time(self),
            "flags": 0,
        }


@dataclass(eq=False)
class Channel:
    id: int
    name: str
    type: int = TEXT
    parent: "Channel | None" = None
    overwrites: dict = field(default_factory=dict, repr=False)  # user or role: (allow, deny)
    members: set = field(default_factory=set, repr=False)  # of a thread or a DM
    messages: dict = field(default_factory=dict, repr=False)
    archived_at: datetime | None = None
    last_message_id: int | None = None
    typing_count: int = 0

    def to_payload(self, guild_id):
        last_message_id = self.last_message_id and str(self.last_message_id)
        payload = {"id": str(self.id), "type": self.type, "last_message_id": last_message_id}
        if self.type == DM:
            return payload | {"recipients": [user.to_payload() for user in self.members if not user.bot]}
        payload |= {"guild_id": str(guild_id), "name": self.name}
        return payload | (
            self._get_thread_fields(guild_id) if self.parent else self._get_guild_channel_fields()
        )

    def _get_guild_channel_fields(self):
        overwrites = [
            {
                "id": str(target.id),
                "type": int(isinstance(target, User)),
                "allow": str(allow),
                "deny": str(deny),
            }
            for target, (allow, deny) in self.overwrites.items()
        ]
        return {"position": 0, "permission_overwrites": overwrites, "bitrate": 0, "user_limit": 0}

    def _get_thread_fields(self, guild_id):
        return {
            "parent_id": str(self.parent.id),
            "owner_id": str(guild_id),
            "message_count": len(self.messages),
            "member_count": len(self.members),
            "thread_metadata": {
                "archived": bool(self.archived_at),
                "auto_archive_duration": 1440,
                "archive_timestamp": self.archived_at.isoformat()
                if self.archived_at
                else format_creation_time(self),
            },
        }

    def to_thread_member_payload(self, user):
        return {
            "id": str(self.id),
            "user_id": str(user.id),
            "join_timestamp": format_creation_time(self),
            "flags": 0,
        }


@dataclass(eq=False)
class Message:
    id: int
    channel: Channel = field(repr=False)
    author: User = field(repr=False)
    text: str = ""
    type: int = DEFAULT
    reply_to: "Message | None" = field(default=None, repr=False)
    mentions: list = field(default_factory=list, repr=False)  # users and roles that were notified
    mentions_everyone: bool = False
    attachments: list = field(default_factory=list, repr=False)
    components: list = field(default_factory=list, repr=False)
    extra: dict = field(default_factory=dict, repr=False)  # embeds, webhook_id and the like
    flags: int = 0
    edited_at: datetime | None = None
    previous_texts: list = field(default_factory=list, repr=False)

    @property
    def is_ephemeral(self):
        return bool(self.flags & EPHEMERAL)

    @property
    def buttons(self):
        return {item["label"]: item for item in self._list_components(BUTTON)}

    @property
    def select_menus(self):
        return self._list_components(STRING_SELECT)

    def _list_components(self, component_type):
        return [
            item for row in self.components for item in row["components"] if item["type"] == component_type
        ]

    def to_payload(self, nested=False):
        payload = {
            "id": str(self.id),
            "channel_id": str(self.channel.id),
            "author": self.author.to_payload(),
            "content": self.text,
            "type": self.type,
            "timestamp": format_creation_time(self),
            "edited_timestamp": self.edited_at and self.edited_at.isoformat(),
            "mentions": [target.to_payload() for target in self.mentions if isinstance(target, User)],
            "mention_roles": [str(target.id) for target in self.mentions if isinstance(target, Role)],
            "mention_everyone": self.mentions_everyone,
            "attachments": self.attachments,
            "components": self.components,
            "flags": self.flags,
        }
        if target := self.reply_to:
            reference = {"message_id": str(target.id), "channel_id": str(target.channel.id)}
            payload["message_reference"] = reference
            if not nested:
                target_exists = target.id in target.channel.messages
                payload["referenced_message"] = target.to_payload(nested=True) if target_exists else None
        return payload | self.extra


@dataclass(eq=False)
class Interaction:
    id: int
    user: User
    channel: Channel
    message: Message | None  # the message with the clicked button
    started_at: float
    is_acknowledged: bool = False
    original_response: Message | None = None
    responses: list = field(default_factory=list)
    modal: dict | None = None

    @property
    def text(self):
        return "\n".join(response.text for response in self.responses)
