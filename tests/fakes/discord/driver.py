"""Discord user actions as blocking calls. The fake server runs in its own thread."""

import asyncio
import functools
import os
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from aiohttp import web

from tests.polling import wait_until

from . import rest
from .entities import (
    DM,
    PRIVATE_THREAD,
    PUBLIC_THREAD,
    REPLY,
    TEXT,
    THREAD_STARTER,
    Channel,
    Interaction,
    Message,
    Role,
    User,
    get_permission_bits,
)
from .gateway import Gateway
from .guild_state import MEMBERS_INTENT, GuildState

VIEW_CHANNEL = get_permission_bits("view_channel")


def run_in_server_thread(method):
    """Run `method` in the server's thread, so that a state change and its events are atomic."""

    @functools.wraps(method)
    def wrapper(self, *args, **kwargs):
        async def call_method():
            return method(self, *args, **kwargs)

        is_server_thread = threading.current_thread() is self._thread
        return method(self, *args, **kwargs) if is_server_thread else self._run_coroutine(call_method())

    return wrapper


class FakeDiscord(GuildState):
    token = "fake-discord-token"

    def __init__(self, **guild_options):
        super().__init__(**guild_options)
        self.requests = []
        self.rejected_requests = []
        self.nonces = {}
        self.injected_errors = {}  # (method, path pattern): status
        self.max_page_size = 100  # Discord documents `limit` only as a maximum.
        self.rate_limited_request_count = 0  # This many of the next requests get a 429.
        self.reachable = asyncio.Event()
        self.reachable.set()
        self.gateway = Gateway(self)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._run_coroutine(self._start_server())
        return self

    def __exit__(self, *exc_info):
        self._run_coroutine(self.gateway.disconnect())
        self._run_coroutine(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start_server(self):
        app = web.Application()
        app.router.add_get("/gateway", self.gateway.handle_connection)
        app.router.add_get("/files/{id}", self._handle_download)
        app.router.add_route("*", "/api/v10/{path:.*}", functools.partial(rest.handle_request, self))
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle_download(self, request):
        body = self.files.get(request.match_info["id"])
        return web.Response(body=body, status=404 if body is None else 200)

    def flush_events(self):
        self._flush_task = self._loop.create_task(self.gateway.flush_events())

    def get_environment(self):
        """Return the environment variables that connect `runbot`, `runweb` or `serve` to this fake."""
        path = [str(Path(__file__).parent / "site"), *filter(None, [os.getenv("PYTHONPATH")])]
        variables = {"FAKE_DISCORD_URL": self.url, "DISCORD_BOT_TOKEN": self.token}
        return variables | {"PYTHONPATH": os.pathsep.join(path)}

    def wait_until(self, condition, timeout=30):
        """Poll `condition`, adding `rejected_requests` to the TimeoutError."""
        try:
            return wait_until(condition, timeout, interval=0.01)
        except TimeoutError as error:
            error.add_note(f"rejected_requests={self.rejected_requests}")
            raise

    @contextmanager
    def simulate_outage(self, resumable=False):
        """Disconnect the gateway for the block. If `resumable`, missed events are replayed afterward."""
        self._loop.call_soon_threadsafe(self.reachable.clear)
        self._run_coroutine(self.gateway.disconnect())
        if not resumable:
            self.session = None
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self.reachable.set)

    get_dm_channel = run_in_server_thread(GuildState.get_dm_channel)
    edit_message = run_in_server_thread(GuildState.edit_message)
    delete_messages = run_in_server_thread(GuildState.delete_messages)
    emit_message = run_in_server_thread(GuildState.emit_message)
    archive_thread = run_in_server_thread(GuildState.archive_thread)
    add_to_thread = run_in_server_thread(GuildState.add_to_thread)

    @run_in_server_thread
    def add_user(self, name, bot=False):
        user = User(self.generate_id(), name, bot)
        self.users[user.id] = user
        self.members.append(user)
        self._emit_member_event("ADD", user)
        return user

    @run_in_server_thread
    def kick_user(self, user):
        self.members.remove(user)
        self._emit_member_event("REMOVE", user)

    @run_in_server_thread
    def invite_bot(self):
        self.members.append(self.bot)
        self.emit_event("GUILD_CREATE", self.serialize_guild())

    @run_in_server_thread
    def repeat_event(self, event):
        """Emit the latest event of type `event` again, as Discord may do with any event."""
        self.emit_event(
            event, next(payload["d"] for payload in reversed(self.session) if payload["t"] == event)
        )

    def _emit_member_event(self, change, user):
        data = user.to_member_payload() | {"guild_id": str(self.guild_id)}
        self.emit_event(f"GUILD_MEMBER_{change}", data, MEMBERS_INTENT)

    @run_in_server_thread
    def create_role(self, name, *permissions):
        role = Role(self.generate_id(), name, get_permission_bits(*permissions))
        self.roles.append(role)
        self.emit_event("GUILD_ROLE_CREATE", {"guild_id": str(self.guild_id), "role": role.to_payload()})
        return role

    @run_in_server_thread
    def grant_permissions(self, role, *permissions):
        role.permissions |= get_permission_bits(*permissions)
        self.emit_event("GUILD_ROLE_UPDATE", {"guild_id": str(self.guild_id), "role": role.to_payload()})

    @run_in_server_thread
    def set_roles(self, user, *roles):
        user.roles = set(roles)
        self._emit_member_event("UPDATE", user)

    @run_in_server_thread
    def create_channel(self, name, visible_to=None, type=TEXT):
        """Create a public channel, or one that only the bot and the users and roles in `visible_to` see."""
        channel = Channel(self.generate_id(), name, type)
        if visible_to is not None:
            channel.overwrites = {self.everyone: (0, VIEW_CHANNEL)}
            channel.overwrites |= dict.fromkeys([*visible_to, self.bot], (VIEW_CHANNEL, 0))
        return self.add_channel(channel)

    @run_in_server_thread
    def set_overwrite(self, channel, target, allow=(), deny=()):
        was_hidden = not self.has_permission(self.bot, channel)
        channel.overwrites[target] = (get_permission_bits(*allow), get_permission_bits(*deny))
        self.emit_event("CHANNEL_UPDATE", self.serialize_channel(channel))
        if was_hidden and self.has_permission(self.bot, channel):
            sync_payload = {
                "channel_ids": [str(channel.id)],
                "threads": self.serialize_active_threads([channel]),
            }
            self.emit_event(
                "THREAD_LIST_SYNC", sync_payload | {"guild_id": str(self.guild_id), "members": []}
            )

    def allow_access(self, channel, target):
        self.set_overwrite(channel, target, allow=["view_channel"])

    def deny_access(self, channel, target):
        self.set_overwrite(channel, target, deny=["view_channel"])

    @run_in_server_thread
    def delete_channel(self, channel):
        self.emit_event(
            "THREAD_DELETE" if channel.parent else "CHANNEL_DELETE", self.serialize_channel(channel)
        )
        self.channels = {
            other.id: other for other in self.channels.values() if channel not in (other, other.parent)
        }

    @run_in_server_thread
    def create_thread(self, parent, name, visible_to=None, starter_message=None):
        """Create a public thread, or a private one for the bot and the users in `visible_to`."""
        thread = Channel(
            starter_message.id if starter_message else self.generate_id(), name, PUBLIC_THREAD, parent
        )
        if visible_to is not None:
            thread.type, thread.members = PRIVATE_THREAD, {*visible_to, self.bot}
        self.add_channel(thread)
        if starter_message:
            self.add_message(
                Message(
                    self.generate_id(), thread, starter_message.author, "", THREAD_STARTER, starter_message
                )
            )
        return thread

    @run_in_server_thread
    def remove_from_thread(self, thread, user):
        thread.members.remove(user)
        self.emit_thread_members(thread, removed_member_ids=[str(user.id)])

    @run_in_server_thread
    def send_message(
        self, user, channel, text, mention=False, reply_to=None, files=(), sent_at=None, **extra
    ):
        """Send `text` as `user`. `files` holds (name, content type, bytes); `extra` extends the payload."""
        assert self.has_permission(user, channel), f"{user.name} cannot see {channel.name}"
        text = f"{self.bot.mention} {text}" if mention else text
        message = Message(self.generate_id(sent_at), channel, user, text, extra=extra)
        message.mentions = self.parse_mentions(text)
        message.mentions_everyone = "@everyone" in text
        message.attachments = [self._store_attachment(*file) for file in files]
        if reply_to:
            message.reply_to, message.type = reply_to, REPLY
        return self.add_message(message)

    def _store_attachment(self, name, content_type, body):
        file_id = str(self.generate_id())
        self.files[file_id] = body
        urls = dict.fromkeys(["url", "proxy_url"], f"{self.url}/files/{file_id}")
        return {"id": file_id, "filename": name, "content_type": content_type, "size": len(body), **urls}

    @run_in_server_thread
    def get_bot_messages(self, channel):
        return [message for message in channel.messages.values() if message.author is self.bot]

    def run_slash_command(self, user, channel, name, locale="en-US", **options):
        command = self.commands[name]
        option_types = {option["name"]: option["type"] for option in command.get("options", [])}
        values = [
            {"name": option_name, "type": option_types[option_name], "value": value}
            for option_name, value in options.items()
        ]
        data = {"id": command["id"], "name": name, "type": 1, "options": values}
        return self._create_interaction(2, user, channel, None, data, locale)

    def click_button(self, user, message, label):
        data = {"component_type": 2, "custom_id": message.buttons[label]["custom_id"]}
        return self._create_interaction(3, user, message.channel, message, data)

    def select_options(self, user, message, values):
        """Select exactly `values` in the only select menu of `message`."""
        [select] = message.select_menus
        assert set(values) <= {option["value"] for option in select["options"]}
        assert select["min_values"] <= len(values) <= select["max_values"]
        data = {"component_type": select["type"], "custom_id": select["custom_id"], "values": values}
        return self._create_interaction(3, user, message.channel, message, data)

    def submit_modal(self, interaction, text):
        """Submit `text` in the only field of the modal that `interaction` opened."""
        [row] = interaction.modal["components"]
        field = {"type": 4, "custom_id": row["component"]["custom_id"], "value": text}
        components = [{"type": 18, "component": field}]
        data = {"custom_id": interaction.modal["custom_id"], "components": components}
        return self._create_interaction(5, interaction.user, interaction.channel, interaction.message, data)

    @run_in_server_thread
    def _create_interaction(self, interaction_type, user, channel, message, data, locale="en-US"):
        interaction = Interaction(self.generate_id(), user, channel, message, time.monotonic())
        token = f"token{interaction.id}"
        self.interactions[token] = interaction
        member = {"guild_id": str(self.guild_id), "member": user.to_member_payload()}
        event = {
            "id": str(interaction.id),
            "application_id": str(self.bot.id),
            "type": interaction_type,
            "token": token,
            "version": 1,
            "locale": locale,
            "attachment_size_limit": 10 << 20,
            "channel": channel.to_payload(self.guild_id),
            "data": data,
            **({"user": user.to_payload()} if channel.type == DM else member),
            **({"message": message.to_payload()} if message else {}),
        }
        self.emit_event("INTERACTION_CREATE", event)
        return interaction
