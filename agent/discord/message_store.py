"""Store Discord's users and messages as rows. Async code must call the writers through `run_in_thread`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import discord
from django.db import transaction

from agent.discord.mentions import resolve_mentions
from agent.models import Reply
from agent.services.replies import link_reply_messages
from memory.imports.deduplication import exclude_duplicates
from memory.models import Conversation, ImportRun, Message, Person
from memory.services.conversations import set_discord_owner, upsert_person
from memory.services.messages import delete_messages_by_key, edit_message, store_message, store_messages
from memory.utils.keys import build_discord_key, parse_discord_id

# The other types are system notices, such as pins and joins.
STORED_MESSAGE_TYPES = (
    discord.MessageType.default,
    discord.MessageType.reply,
    discord.MessageType.chat_input_command,
    discord.MessageType.context_menu_command,
)
# Forwarded text is stored as an attachment with this name in its key.
FORWARDED_ATTACHMENT_NAME = "forwarded"

DiscordUser = discord.User | discord.Member


@dataclass(frozen=True)
class IncomingMessage:
    """A Discord message and the row that stores it."""

    discord_message: discord.Message
    message: Message


def get_display_name(user: DiscordUser) -> str:
    return user.global_name or user.name


def set_owner(user: DiscordUser) -> None:
    """Make `user` the only Discord account with the owner role."""
    set_discord_owner(upsert_user(user))


def upsert_user(user: DiscordUser) -> Person:
    initial_role = Person.Role.BOT if user.bot else Person.Role.GUEST
    return upsert_person(build_discord_key(user.id), get_display_name(user), initial_role)


def get_or_create_people(users: Iterable[DiscordUser]) -> dict[int, Person]:
    """Return the person for each of `users`, keyed by Discord id. Existing rows are not updated."""
    users_by_key = {build_discord_key(user.id): user for user in users}
    people_by_key = Person.objects.in_bulk(users_by_key, field_name="key")
    return {user.id: people_by_key.get(key) or upsert_user(user) for key, user in users_by_key.items()}


def get_attachments(discord_message: discord.Message) -> list[discord.Attachment]:
    """Return the files of `discord_message` and of the messages that it forwards."""
    snapshots = discord_message.message_snapshots
    return discord_message.attachments + [file for snapshot in snapshots for file in snapshot.attachments]


@transaction.atomic
def store_discord_messages(
    conversation: Conversation,
    discord_messages: Sequence[discord.Message],
    bot_user_id: int,
    import_run: ImportRun | None = None,
) -> dict[int, Message]:
    """Store `discord_messages`, except system notices, and return the new rows keyed by Discord id."""
    storable = [message for message in discord_messages if message.type in STORED_MESSAGE_TYPES]
    authors = {
        user.id: Person.get_assistant() if user.id == bot_user_id else upsert_user(user)
        for user in {discord_message.author for discord_message in storable}
    }
    messages = [
        _build_message(conversation, discord_message, authors[discord_message.author.id], import_run)
        for discord_message in storable
    ]
    stored_messages = store_messages(exclude_duplicates(messages) if import_run else messages)
    new_messages = {parse_discord_id(message.key): message for message in stored_messages}
    for discord_message in storable:
        if discord_message.id in new_messages and (text := _extract_forwarded_text(discord_message)):
            store_attachment(new_messages[discord_message.id], FORWARDED_ATTACHMENT_NAME, text)
    return new_messages


@transaction.atomic
def store_reply_messages(
    conversation: Conversation,
    discord_messages: Sequence[discord.Message],
    bot_user_id: int,
    reply_id: int | None,
) -> None:
    """Store the bot's `discord_messages` and link them to their reply, unless it has been forgotten."""
    new_messages = store_discord_messages(conversation, discord_messages, bot_user_id)
    if reply_id and (reply := Reply.objects.filter(pk=reply_id).first()):
        link_reply_messages(reply, new_messages.values())


@transaction.atomic
def apply_edit(discord_message: discord.Message) -> None:
    """Update the stored text, and delete the stored attachments that the edit removed."""
    key = build_discord_key(discord_message.id)
    edit_message(key, _extract_text(discord_message), discord_message.edited_at)
    removed_attachments = Message.objects.filter(parent_message__key=key, import_run=None)
    for name in (FORWARDED_ATTACHMENT_NAME, *(file.id for file in get_attachments(discord_message))):
        removed_attachments = removed_attachments.exclude(key__startswith=f"{key}:{name}")
    if removed_keys := list(removed_attachments.values_list("key", flat=True)):
        delete_messages_by_key(removed_keys)


def store_attachment(message: Message, name: str, text: str) -> None:
    """Store `text` under `message` as external content, which never counts as its author's statement."""
    store_message(
        Message(
            key=f"{message.key}:{name}",
            conversation=message.conversation,
            author=message.author,
            text=text,
            sent_at=message.sent_at,
            kind=Message.Kind.EXTERNAL,
            parent_message=message,
            import_run=message.import_run,
        )
    )


def _build_message(
    conversation: Conversation, discord_message: discord.Message, author: Person, import_run: ImportRun | None
) -> Message:
    # A forward has a reference too, but is not a reply.
    reference = None if discord_message.message_snapshots else discord_message.reference
    return Message(
        key=build_discord_key(discord_message.id),
        conversation=conversation,
        author=author,
        text=_extract_text(discord_message),
        sent_at=discord_message.created_at,
        edited_at=discord_message.edited_at,
        reply_to=build_discord_key(reference.message_id) if reference and reference.message_id else "",
        import_run=import_run,
        diary_status=Message.DiaryStatus.ON_REQUEST if import_run else Message.DiaryStatus.PENDING,
        dreamt=bool(import_run),
    )


def _extract_text(discord_message: discord.Message) -> str:
    """Return the content, stickers and poll as text, or a placeholder if there are only attachments."""
    lines = [_strip_bot_mention(discord_message)]
    lines += [f"[{sticker.name}]" for sticker in discord_message.stickers]
    if poll := discord_message.poll:
        lines += [poll.question, *(f"- {answer.text}" for answer in poll.answers)]
    # A person's embeds are link previews, but a bot's are often its whole message.
    if discord_message.author.bot:
        lines += _extract_rich_content(discord_message)
    placeholder = "📎" if discord_message.attachments or discord_message.message_snapshots else ""
    return "\n".join(filter(None, lines)) or placeholder


def _strip_bot_mention(discord_message: discord.Message) -> str:
    """Remove a leading or trailing mention of the bot, which would make all questions similar in recall."""
    text = resolve_mentions(discord_message)
    guild = discord_message.guild
    if guild is None or guild.me is None:
        return text
    mention = f"@{guild.me.display_name}"
    return text.removeprefix(f"{mention} ").removesuffix(f" {mention}")


def _extract_forwarded_text(discord_message: discord.Message) -> str:
    return "\n".join(
        line
        for snapshot in discord_message.message_snapshots
        for line in (snapshot.content, *_extract_rich_content(snapshot))
    )


def _extract_rich_content(discord_message: discord.Message | discord.MessageSnapshot) -> list[str]:
    """Return the lines of text in the message's components and embeds."""
    lines: list[str | None] = [*_iter_component_texts(discord_message.components)]
    for embed in discord_message.embeds:
        lines += [embed.title, embed.description, *(f"{field.name}: {field.value}" for field in embed.fields)]
    return [line for line in lines if line]


def _iter_component_texts(components: Iterable[discord.Component]) -> Iterator[str]:
    for component in components:
        if isinstance(component, discord.TextDisplay):
            yield component.content
        yield from _iter_component_texts(getattr(component, "children", ()))
