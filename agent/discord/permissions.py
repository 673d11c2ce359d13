"""Check the intents and permissions that the bot needs, and report each missing one by name."""

from http import HTTPStatus

import aiohttp
import discord
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agent.services import outbox
from agent.utils.threads import run_in_thread
from memory.health import ProblemKey, clear_problem, report_problem
from memory.models import Problem
from memory.utils.errors import ApplicationError

NETWORK_ERRORS = (discord.HTTPException, aiohttp.ClientError, OSError)
# A retry would fail in the same way.
PERMANENT_ERROR_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
# opoo does not use voice, so suppress the warnings about missing voice libraries.
discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False

INTENTS = discord.Intents(guilds=True, members=True, messages=True, message_content=True)
PRIVILEGED_INTENT_NAMES = ["Server Members Intent", "Message Content Intent"]
# The required attributes of `discord.Permissions`, with their labels in Discord's settings.
PERMISSIONS = {
    "view_channel": gettext_lazy("View Channels"),
    "read_message_history": gettext_lazy("Read Message History"),
    "connect": gettext_lazy("Connect"),
    "send_messages": gettext_lazy("Send Messages"),
    "send_messages_in_threads": gettext_lazy("Send Messages in Threads"),
    "create_public_threads": gettext_lazy("Create Public Threads"),
}


class DiscordConnectionError(ApplicationError):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem} {fix}")
        self.problem = problem
        self.fix = fix


def check_intents(flags: discord.ApplicationFlags) -> None:
    """Raise DiscordConnectionError naming the missing intents, which the gateway's own error does not."""
    has_members = flags.gateway_guild_members or flags.gateway_guild_members_limited
    has_content = flags.gateway_message_content or flags.gateway_message_content_limited
    intent_states = zip(PRIVILEGED_INTENT_NAMES, (has_members, has_content), strict=True)
    if missing_names := [name for name, is_enabled in intent_states if not is_enabled]:
        raise build_missing_intents_error(missing_names)


def build_missing_intents_error(intent_names: list[str]) -> DiscordConnectionError:
    return DiscordConnectionError(
        _("The Discord bot lacks: %(intents)s.") % {"intents": ", ".join(intent_names)},
        _("Switch that on at https://discord.com/developers/applications under Bot, and start opoo again."),
    )


async def fetch_owner(client: discord.Client, owner_id: int) -> discord.User:
    try:
        return await client.fetch_user(owner_id)
    except discord.NotFound:
        raise DiscordConnectionError(
            _("Discord has no user with the id %(id)d.") % {"id": owner_id},
            _("Set OPOO_OWNER_ID to your own user id, or leave it unset."),
        ) from None


def build_invitation_url(application_id: int) -> str:
    permissions = discord.Permissions(**dict.fromkeys(PERMISSIONS, True))
    return discord.utils.oauth_url(application_id, permissions=permissions)


async def check_can_post(channel: object) -> bool:
    permission = "send_messages_in_threads" if isinstance(channel, discord.Thread) else "send_messages"
    return await check_permission(channel, permission)


async def check_can_read_history(channel: object) -> bool:
    # A list, so that every missing permission is reported.
    return all(
        [await check_permission(channel, permission) for permission in get_history_permissions(channel)]
    )


def get_history_permissions(channel: object) -> list[str]:
    is_voice = isinstance(channel, discord.VoiceChannel | discord.StageChannel)
    return ["read_message_history", "connect"] if is_voice else ["read_message_history"]


async def check_permission(channel: object, permission: str) -> bool:
    """Return whether the bot has `permission` in `channel`.

    If it does not, report a problem and send the owner a DM, at most once per ISO week.
    """
    if isinstance(channel, discord.Thread):
        channel = channel.parent
    if not isinstance(channel, discord.abc.GuildChannel) or _has_permission(channel, permission):
        return True
    problem_key = f"{ProblemKey.DISCORD_PERMISSION_PREFIX}{channel.id}:{permission}"
    params = {"permission": PERMISSIONS[permission], "channel": channel.name}
    problem = _("The bot lacks the permission “%(permission)s” in #%(channel)s.") % params
    fix = _("In Discord, grant it to the bot under Edit Channel, Permissions.")
    await run_in_thread(report_problem, problem_key, problem, fix)
    outbox_key = f"{problem_key}:{timezone.localdate():%G-%V}"
    await run_in_thread(outbox.enqueue_owner_message, outbox_key, f"{problem} {fix}")
    return False


async def refresh_permission_problems(client: discord.Client) -> None:
    """Clear the permission problems that are resolved, and report whether the bot is in no guild."""
    problems = Problem.objects.filter(key__startswith=ProblemKey.DISCORD_PERMISSION_PREFIX)
    for problem_key in await run_in_thread(list, problems.values_list("key", flat=True)):
        channel_id, permission = problem_key.removeprefix(ProblemKey.DISCORD_PERMISSION_PREFIX).split(":")
        channel = client.get_channel(int(channel_id))
        if not isinstance(channel, discord.abc.GuildChannel) or _has_permission(channel, permission):
            await run_in_thread(clear_problem, problem_key)
    if client.guilds:
        await run_in_thread(clear_problem, ProblemKey.DISCORD_GUILD)
    elif client.application_id:
        problem = _("The Discord bot is in no server.")
        fix = _("Invite it: %(url)s") % {"url": build_invitation_url(client.application_id)}
        await run_in_thread(report_problem, ProblemKey.DISCORD_GUILD, problem, fix)


def _has_permission(channel: discord.abc.GuildChannel, permission: str) -> bool:
    return bool(getattr(channel.permissions_for(channel.guild.me), permission))
