"""Convert the mentions in a Discord message to the text that is stored."""

import re

import discord

MENTION_PATTERN = re.compile(r"<(?P<sigil>@[!&]?|#)(?P<id>[0-9]{15,20})>")


def resolve_mentions(discord_message: discord.Message) -> str:
    """Return the content with names for its mentions, except for a channel whose name may be private.

    `clean_content` would name every channel that the bot can see. Such a mention stays as `<#id>`, also if all
    current readers can see that channel, because the message can gain readers later.
    """

    def resolve_mention(match: re.Match[str]) -> str:
        target_id = int(match["id"])
        guild = discord_message.guild
        if match["sigil"] == "#":
            channel = guild.get_channel_or_thread(target_id) if guild else None
            is_known = channel and (channel == discord_message.channel or _is_public(channel))
            return f"#{channel.name}" if channel and is_known else match[0]
        if match["sigil"] == "@&":
            role = guild.get_role(target_id) if guild else None
            return f"@{role.name}" if role else "@deleted-role"
        member = guild.get_member(target_id) if guild else None
        user = member or discord.utils.get(discord_message.mentions, id=target_id)
        return f"@{user.display_name}" if user else "@deleted-user"

    return discord.utils.escape_mentions(MENTION_PATTERN.sub(resolve_mention, discord_message.content))


def _is_public(channel: discord.abc.GuildChannel | discord.Thread) -> bool:
    """Return whether every present and future member of the guild can view `channel`."""
    if isinstance(channel, discord.Thread):
        return not channel.is_private() and channel.parent is not None and _is_public(channel.parent)
    is_denied_to_anyone = any(overwrite.view_channel is False for overwrite in channel.overwrites.values())
    return channel.permissions_for(channel.guild.default_role).view_channel and not is_denied_to_anyone
