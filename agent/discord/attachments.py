"""Load attached files for one turn, and store their text as searchable external content."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import discord
from django.db import IntegrityError
from django.utils.translation import gettext as _

from agent.discord import file_parsers, message_store
from agent.discord.message_store import IncomingMessage
from agent.discord.permissions import NETWORK_ERRORS
from agent.llm.client import call_model, extract_text
from agent.llm.errors import ClaudeError
from agent.models import ApiCall
from agent.prompts import render_prompt
from agent.utils.threads import run_in_thread
from memory.models import Message
from memory.services import tombstones
from memory.utils.errors import ApplicationError

MAX_FILES_PER_TURN = 10
# These suffixes are stored in `Message.key`.
DESCRIPTION_KEY_SUFFIX = ":seen"
ERROR_KEY_SUFFIX = ":unread"


@dataclass
class AttachedFile:
    attachment: discord.Attachment
    message: Message
    parsed: file_parsers.ParsedFile = field(default_factory=file_parsers.ParsedFile)
    error_message: str = ""

    @property
    def key(self) -> str:
        return f"{self.message.key}:{self.attachment.id}"

    @property
    def content_type(self) -> str:
        return self.attachment.content_type or ""

    def is_tombstoned(self) -> bool:
        return bool(tombstones.get_tombstoned_keys([self.key]))


def list_attachments(incoming: IncomingMessage) -> list[AttachedFile]:
    return [
        AttachedFile(attachment, incoming.message)
        for attachment in message_store.get_attachments(incoming.discord_message)
    ]


async def store_attachments(files: Sequence[AttachedFile], download_lock: asyncio.Lock) -> None:
    """Store the files of a message that gets no reply. Claude is not called, so an image is only named."""
    for file in files:
        async with download_lock:
            if not file.content_type.startswith(file_parsers.IMAGE_TYPES):
                await _download_and_parse(file)
            await _store_text(file, file.error_message or file.parsed.text)


async def load_attachments(files: Sequence[AttachedFile]) -> None:
    """Parse and store as many of `files` as fit in one request, and set `error_message` on the rest."""
    remaining_bytes = file_parsers.MAX_FILE_BYTES
    for index, file in enumerate(files):
        # Only a PDF is sent at its full size. One that exceeds the limit by itself fails validation instead.
        request_bytes = file.attachment.size if file.content_type == file_parsers.PDF_TYPE else 0
        if index >= MAX_FILES_PER_TURN or remaining_bytes < request_bytes <= file_parsers.MAX_FILE_BYTES:
            file.error_message = _("That is too many files at once; send it by itself.")
        else:
            await _download_and_parse(file)
        if not file.error_message:
            remaining_bytes -= request_bytes
        await _store_text(file, file.error_message or file.parsed.text)


async def describe_attachment(file: AttachedFile) -> None:
    """Store Claude's description of an image or a scanned PDF, unless one is already stored."""
    if file.parsed.text or not file.parsed.content_block:
        return
    descriptions = Message.objects.filter(key=f"{file.key}{DESCRIPTION_KEY_SUFFIX}")
    if await run_in_thread(lambda: descriptions.exists() or file.is_tombstoned()):
        return
    with suppress(ClaudeError):
        response, _api_call = await call_model(
            ApiCall.Purpose.CHAT,
            system=render_prompt("attachment"),
            messages=[{"role": "user", "content": [file.parsed.content_block]}],
        )
        await _store_text(file, extract_text(response), DESCRIPTION_KEY_SUFFIX)


async def _download_and_parse(file: AttachedFile) -> None:
    """Set `file.parsed`, or `file.error_message` if the file cannot be read."""
    try:
        file_parsers.validate_file(file.content_type, file.attachment.size)
        data = await file.attachment.read()
        file.parsed = await asyncio.to_thread(file_parsers.parse_file, file.content_type, data)
    except ApplicationError as error:
        file.error_message = str(error)
    except NETWORK_ERRORS:
        file.error_message = _("It could not be downloaded.")


async def _store_text(file: AttachedFile, text: str, key_suffix: str = "") -> None:
    name = f"{file.attachment.id}{ERROR_KEY_SUFFIX if file.error_message else key_suffix}"
    # Discord reduces `filename` to ASCII and keeps the original name in `title`.
    heading = " ".join(filter(None, ["📎", file.attachment.title, file.attachment.filename]))
    with suppress(IntegrityError):  # The parent message was deleted in the meantime.
        if not await run_in_thread(file.is_tombstoned):
            await run_in_thread(message_store.store_attachment, file.message, name, f"{heading}\n{text}")
