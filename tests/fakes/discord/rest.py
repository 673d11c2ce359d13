"""The fake HTTP API, which rejects the requests that Discord rejects."""

import json
import re
import time
from datetime import datetime

from aiohttp import web

from .entities import (
    CATEGORY,
    DM,
    EPHEMERAL,
    FORUM,
    PRIVATE_THREAD,
    PUBLIC_THREAD,
    REPLY,
    STRING_SELECT,
    VOICE,
    Channel,
    Message,
    User,
)
from .guild_state import CONTENT_INTENT, MEMBERS_INTENT

ROUTES = []
RETRY_AFTER_SECONDS = 0.2

# Interaction callback types.
CHANNEL_MESSAGE = 4
DEFERRED_CHANNEL_MESSAGE = 5
UPDATE_MESSAGE = 7
MODAL = 9


class ApiError(Exception):
    """An error response. `args` is (HTTP status, Discord error code, message)."""


def check_request(condition, status=400, code=50035, message="Invalid Form Body"):
    """Raise ApiError unless `condition` is truthy."""
    if not condition:
        raise ApiError(status, code, message)


def register_route(method, path):
    def add_route(view):
        ROUTES.append((method, re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", path), view))
        return view

    return add_route


async def handle_request(fake, request):
    path = request.match_info["path"]
    data = await request.json() if request.can_read_body else dict(request.query)
    fake.requests.append((request.method, path))
    if fake.rate_limited_request_count:
        fake.rate_limited_request_count -= 1
        return _build_rate_limit_response()
    try:
        result, status = _dispatch_request(fake, request, path, data), 200
    except ApiError as error:
        status, code, message = error.args
        result = {"code": code, "message": message}
        fake.rejected_requests.append((request.method, path, message))
    if result is None:
        return web.Response(status=204)
    # discord.py parses the body only if the content type has no charset.
    return web.Response(body=json.dumps(result).encode(), status=status, content_type="application/json")


def _build_rate_limit_response():
    body = {"message": "You are being rate limited.", "retry_after": RETRY_AFTER_SECONDS, "global": False}
    # Without `Via`, discord.py takes a 429 for a ban by Cloudflare.
    headers = {"Via": "1.1 google", "Retry-After": "1", "X-RateLimit-Scope": "shared"}
    return web.Response(
        body=json.dumps(body).encode(), status=429, content_type="application/json", headers=headers
    )


def _dispatch_request(fake, request, path, data):
    if not path.startswith(("interactions", "webhooks")):
        check_request(request.headers.get("Authorization") == f"Bot {fake.token}", 401, 0, "Unauthorized")
    for (method, pattern), status in fake.injected_errors.items():
        check_request(not (method == request.method and re.search(pattern, path)), status, 0, "Fault")
    for method, pattern, view in ROUTES:
        if method == request.method and (match := re.fullmatch(pattern, path)):
            return view(fake, data, **match.groupdict())
    raise ApiError(404, 0, "The fake has no such route")


def _get_channel(fake, channel_id, *permissions):
    channel = fake.channels.get(int(channel_id))
    check_request(channel, 404, 10003, "Unknown Channel")
    check_request(fake.has_permission(fake.bot, channel), 403, 50001, "Missing Access")
    check_request(fake.has_permission(fake.bot, channel, *permissions), 403, 50013, "Missing Permissions")
    return channel


def _get_writable_channel(fake, channel_id):
    is_thread = _get_channel(fake, channel_id).parent
    return _get_channel(fake, channel_id, "send_messages_in_threads" if is_thread else "send_messages")


def _get_readable_channel(fake, channel_id, *permissions):
    is_voice = _get_channel(fake, channel_id).type == VOICE
    return _get_channel(fake, channel_id, *permissions, *["connect"] * is_voice)


def _get_message(channel, message_id):
    check_request(int(message_id) in channel.messages, 404, 10008, "Unknown Message")
    return channel.messages[int(message_id)]


def _validate_message(fake, data, default_text=""):
    """Check the content and components in `data`, and return the stripped text."""
    text = data.get("content", default_text) or ""
    check_request(len(text) <= 2000)
    check_request(text.strip(), 400, 50006, "Cannot send an empty message")
    check_request(fake.blocked_url not in text, 400, 240000, "Message blocked by harmful links filter")
    rows = data.get("components") or []
    items = [item for row in rows for item in row["components"]]
    check_request(len(rows) <= 5 and all(1 <= len(row["components"]) <= 5 for row in rows))
    check_request(all(len(item["custom_id"]) <= 100 for item in items))
    for row in rows:
        for item in row["components"]:
            if item["type"] == STRING_SELECT:
                check_request(len(row["components"]) == 1)
                _validate_select(item)
            else:
                check_request(len(item["label"]) <= 80)
    check_request(len({item["custom_id"] for item in items}) == len(items))
    return text.strip()


def _validate_select(select):
    options = select["options"]
    min_values, max_values = select.get("min_values", 1), select.get("max_values", 1)
    check_request(len(select.get("placeholder") or "") <= 150)
    check_request(0 <= min_values <= max_values and 1 <= max_values <= len(options) <= 25)
    check_request(sum(bool(option.get("default")) for option in options) <= max_values)
    check_request(len({option["value"] for option in options}) == len(options))
    for option in options:
        check_request(1 <= len(option["label"]) <= 100 and 1 <= len(option["value"]) <= 100)
        check_request(len(option.get("description") or "") <= 100)


def _build_message(fake, channel, data):
    text = _validate_message(fake, data)
    allowed_mentions = data.get("allowed_mentions") or {"parse": ["users", "roles", "everyone"]}

    def is_mention_allowed(target):
        mention_type = "users" if isinstance(target, User) else "roles"
        allowed_ids = map(int, allowed_mentions.get(mention_type, []))
        return mention_type in allowed_mentions.get("parse", []) or target.id in allowed_ids

    message = Message(fake.generate_id(), channel, fake.bot, text, flags=data.get("flags") or 0)
    message.components = data.get("components") or []
    message.mentions = list(filter(is_mention_allowed, fake.parse_mentions(text)))
    has_everyone_mention = "@everyone" in text or "@here" in text
    message.mentions_everyone = has_everyone_mention and "everyone" in allowed_mentions.get("parse", [])
    return message


def _update_message(fake, message, data):
    text = _validate_message(fake, data, message.text)
    message.components = data.get("components", message.components) or []
    message.flags = data.get("flags", message.flags) | message.flags & EPHEMERAL
    if message.is_ephemeral:
        message.text = text
    else:
        fake.edit_message(message, text)
    return message.to_payload()


@register_route("GET", "users/@me")
def get_current_user(fake, data):
    return fake.bot.to_payload()


@register_route("GET", "users/{user_id}")
def get_user(fake, data, user_id):
    check_request(int(user_id) in fake.users, 404, 10013, "Unknown User")
    return fake.users[int(user_id)].to_payload()


@register_route("GET", "oauth2/applications/@me")
def get_application(fake, data):
    flags_by_intent = {MEMBERS_INTENT: 1 << 15, CONTENT_INTENT: 1 << 19}
    return {
        "id": str(fake.bot.id),
        "name": fake.bot.name,
        "owner": fake.owner.to_payload(),
        "flags": sum(flag for intent, flag in flags_by_intent.items() if fake.privileged_intents & intent),
        **dict.fromkeys(["description", "verify_key", "icon"]),
        **dict.fromkeys(["bot_public", "bot_require_code_grant"], False),
    }


@register_route("PUT", "applications/{application_id}/commands")
def set_commands(fake, data, application_id):
    options = [option for command in data for option in command.get("options", [])]
    for definition in (*data, *options):
        for name in (definition["name"], *definition.get("name_localizations", {}).values()):
            check_request(re.fullmatch(r"[-\w]{1,32}", name) and name == name.lower())
        for text in (definition["description"], *definition.get("description_localizations", {}).values()):
            check_request(1 <= len(text) <= 100)
        required = [option.get("required", False) for option in definition.get("options", [])]
        check_request(required == sorted(required, reverse=True) and len(required) <= 25)
        check_request(all(1 <= len(choice["name"]) <= 100 for choice in definition.get("choices", [])))
    ids = {"application_id": application_id}
    fake.commands = {command["name"]: command | ids | {"id": str(fake.generate_id())} for command in data}
    return list(fake.commands.values())


@register_route("POST", "users/@me/channels")
def create_dm_channel(fake, data):
    user = fake.users.get(int(data["recipient_id"]))
    check_request(user, 400, 50033, "Invalid Recipient(s)")
    check_request(not user.bot, 400, 50007, "Cannot send messages to this user")
    return fake.get_dm_channel(user).to_payload(None)


@register_route("GET", "channels/{channel_id}")
def get_channel(fake, data, channel_id):
    return _get_channel(fake, channel_id).to_payload(fake.guild_id)


@register_route("POST", "channels/{channel_id}/typing")
def trigger_typing(fake, data, channel_id):
    _get_writable_channel(fake, channel_id).typing_count += 1


@register_route("GET", "channels/{channel_id}/messages")
def list_messages(fake, data, channel_id):
    channel = _get_readable_channel(fake, channel_id)
    limit = int(data.get("limit", 50))
    check_request(1 <= limit <= 100 and not {"after", "before"} <= data.keys())
    check_request(channel.type not in (CATEGORY, FORUM), 400, 50024, "Wrong channel type")
    if not fake.has_permission(fake.bot, channel, "read_message_history"):
        return []
    after = int(data.get("after", 0))
    before = int(data.get("before", 1 << 64))
    ids = sorted(message_id for message_id in channel.messages if after < message_id < before)
    limit = min(limit, fake.max_page_size)
    page = ids[:limit] if "after" in data else ids[-limit:]
    return [fake.serialize_message(channel.messages[message_id]) for message_id in reversed(page)]


@register_route("GET", "channels/{channel_id}/messages/{message_id}")
def get_message(fake, data, channel_id, message_id):
    channel = _get_readable_channel(fake, channel_id, "read_message_history")
    return fake.serialize_message(_get_message(channel, message_id))


@register_route("POST", "channels/{channel_id}/messages")
def create_message(fake, data, channel_id):
    channel = _get_writable_channel(fake, channel_id)
    nonce = str(data.get("nonce", ""))
    is_dm_closed = channel.type == DM and not all(
        user.accepts_dms and user in fake.members for user in channel.members
    )
    check_request(not is_dm_closed, 403, 50007, "Cannot send messages to this user")
    check_request(len(nonce) <= 25)
    if data.get("enforce_nonce") and nonce in fake.nonces:
        return fake.nonces[nonce].to_payload()
    message = _build_message(fake, channel, data)
    if reference := data.get("message_reference"):
        check_request(
            fake.has_permission(fake.bot, channel, "read_message_history"), 403, 160002, "No history"
        )
        if target := channel.messages.get(int(reference["message_id"])):
            message.reply_to, message.type = target, REPLY
        check_request(target or not reference.get("fail_if_not_exists", True))
    fake.nonces[nonce] = message
    return fake.add_message(message).to_payload()


@register_route("PATCH", "channels/{channel_id}/messages/{message_id}")
def edit_message(fake, data, channel_id, message_id):
    message = _get_message(_get_channel(fake, channel_id), message_id)
    check_request(message.author is fake.bot, 403, 50005, "Cannot edit another user's message")
    return _update_message(fake, message, data)


@register_route("DELETE", "channels/{channel_id}/messages/{message_id}")
def delete_message(fake, data, channel_id, message_id):
    message = _get_message(_get_channel(fake, channel_id), message_id)
    check_request(message.author is fake.bot, 403, 50013, "Missing Permissions")
    fake.delete_messages(message)


@register_route("POST", "channels/{channel_id}/threads")
def create_thread(fake, data, channel_id):
    is_private = data["type"] == PRIVATE_THREAD
    parent = _get_channel(fake, channel_id, f"create_{'private' if is_private else 'public'}_threads")
    check_request(parent.type != DM and not parent.parent, 400, 50024, "Wrong channel type")
    check_request(1 <= len(data["name"]) <= 100)
    thread = Channel(fake.generate_id(), data["name"], data["type"], parent, members={fake.bot})
    return fake.add_channel(thread).to_payload(fake.guild_id)


@register_route("GET", "channels/{channel_id}/thread-members")
def list_thread_members(fake, data, channel_id):
    thread = _get_channel(fake, channel_id)
    check_request(fake.privileged_intents & MEMBERS_INTENT, 403, 50001, "Missing Access")
    return [thread.to_thread_member_payload(user) for user in thread.members]


@register_route("GET", "channels/{channel_id}/(?P<joined>users/@me/)?threads/archived/{visibility}")
def list_archived_threads(fake, data, channel_id, joined, visibility):
    needs_manage_threads = visibility == "private" and not joined
    parent = _get_channel(
        fake, channel_id, "read_message_history", *["manage_threads"] * needs_manage_threads
    )
    thread_type = PUBLIC_THREAD if visibility == "public" else PRIVATE_THREAD
    limit = int(data.get("limit", 50))
    threads = [
        thread
        for thread in fake.channels.values()
        if (thread.parent, thread.type) == (parent, thread_type)
        if thread.archived_at and (fake.bot in thread.members or not joined)
    ]
    # Joined private threads are paged by id, the others by the time of archiving.
    before = data.get("before", "")
    sort_key = (lambda thread: thread.id) if joined else (lambda thread: thread.archived_at)
    if before:
        cursor = int(before) if before.isdigit() else datetime.fromisoformat(before)
        threads = [thread for thread in threads if sort_key(thread) < cursor]
    threads.sort(key=sort_key, reverse=True)
    page = [thread.to_payload(fake.guild_id) for thread in threads[:limit]]
    return {"threads": page, "members": [], "has_more": len(threads) > limit}


@register_route("POST", "interactions/{interaction_id}/{token}/callback")
def create_interaction_response(fake, data, interaction_id, token):
    interaction = fake.interactions[token]
    callback_type = data["type"]
    check_request(time.monotonic() - interaction.started_at < 3, 404, 10062, "Unknown interaction")
    check_request(not interaction.is_acknowledged, 400, 40060, "Interaction has already been acknowledged")
    if callback_type == CHANNEL_MESSAGE:
        interaction.original_response = _add_response(fake, interaction, data["data"])
    elif callback_type == DEFERRED_CHANNEL_MESSAGE:
        flags = data.get("data", {}).get("flags", 0)
        interaction.original_response = Message(
            fake.generate_id(), interaction.channel, fake.bot, flags=flags
        )
    elif callback_type == MODAL:
        modal = data["data"]
        check_request(
            len(modal["title"]) <= 45 and all(len(row["label"]) <= 45 for row in modal["components"])
        )
        interaction.modal = modal
    else:
        interaction.original_response = interaction.message
        if callback_type == UPDATE_MESSAGE:
            _update_message(fake, interaction.message, data["data"])
    interaction.is_acknowledged = True
    return {"interaction": {"id": interaction_id}}


def _add_response(fake, interaction, data):
    message = _build_message(fake, interaction.channel, data)
    # The first follow-up replaces the empty placeholder of a deferred response.
    if interaction.original_response and not interaction.original_response.text:
        message.flags = interaction.original_response.flags & EPHEMERAL
        interaction.original_response = message
    interaction.responses.append(message)
    if message.is_ephemeral:
        fake.emit_message(message)
    else:
        fake.add_message(message)
    return message


def _get_acknowledged_interaction(fake, token):
    check_request(fake.interactions[token].is_acknowledged, 404, 10015, "Unknown Webhook")
    check_request(
        time.monotonic() - fake.interactions[token].started_at < 900, 401, 50027, "Invalid Webhook Token"
    )
    return fake.interactions[token]


@register_route("POST", "webhooks/{application_id}/{token}")
def create_followup_message(fake, data, application_id, token):
    return _add_response(fake, _get_acknowledged_interaction(fake, token), data).to_payload()


@register_route("PATCH", "webhooks/{application_id}/{token}/messages/@original")
def edit_original_response(fake, data, application_id, token):
    return _update_message(fake, _get_acknowledged_interaction(fake, token).original_response, data)
