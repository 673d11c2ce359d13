"""Owner-only buttons that survive a restart, because their `custom_id` holds all their state."""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import discord
from django.core.exceptions import ObjectDoesNotExist
from django.utils.translation import gettext as _

from agent.discord.gateway import get_gateway
from agent.discord.splitting import MAX_DISCORD_MESSAGE_LENGTH
from agent.utils.threads import run_in_thread
from memory.utils.errors import ApplicationError
from memory.utils.text import truncate_text

logger = logging.getLogger(__name__)

CUSTOM_ID_PATTERN = re.compile(r"opoo:(?P<action_id>\w+):(?P<target_id>\d+)")
# Discord expects a response within three seconds. Deferring at once is no option: a modal cannot follow it.
DEFER_AFTER_SECONDS = 2


@dataclass(frozen=True)
class ButtonSpec:
    label: str
    handler: "ButtonHandler"
    target_id: int


@dataclass(frozen=True)
class Card:
    """A message with buttons. As a handler's result: a line to append, and the buttons that remain."""

    text: str
    buttons: Sequence[ButtonSpec] = ()

    def build_view(self) -> discord.ui.View:
        view = discord.ui.View(timeout=None)
        for button in self.buttons:
            view.add_item(PersistentButton(button.handler.action_id, button.target_id, button.label))
        # discord.py retains a running view forever. Clicks are routed by `custom_id`, so it is not needed.
        view.stop()
        return view


@dataclass(frozen=True)
class TextForm:
    """A handler's result that asks for a text in a modal, and passes it to `submit`."""

    title: str
    initial_text: str
    max_length: int
    submit: Callable[[str], Card]


HandlerFunction = Callable[[int], Card | TextForm]


@dataclass(frozen=True)
class ButtonHandler:
    action_id: str
    function: HandlerFunction


_handlers_by_action_id: dict[str, ButtonHandler] = {}


def button_handler(*, action_id: str) -> Callable[[HandlerFunction], ButtonHandler]:
    """Register a function that runs in a worker thread with the `target_id` of the clicked button.

    `action_id` is stored in the `custom_id` of messages in Discord, so changing it breaks their buttons.
    """

    def register_handler(function: HandlerFunction) -> ButtonHandler:
        _handlers_by_action_id[action_id] = handler = ButtonHandler(action_id, function)
        return handler

    return register_handler


def format_error(error: BaseException) -> str:
    """Return the sentence to show for `error`. An unexpected error is logged, and its text is not shown."""
    if isinstance(error, ApplicationError):
        return str(error)
    logger.error("A request failed", exc_info=error)
    return _("Something went wrong on my side, and is in my log.")


async def check_is_owner(interaction: discord.Interaction) -> bool:
    """Return whether the owner started `interaction`, and send anyone else an ephemeral rejection."""
    if interaction.user.id == get_gateway(interaction).owner.id:
        return True
    await interaction.response.send_message(_("Only my owner can do that."), ephemeral=True)
    return False


class PersistentButton(discord.ui.DynamicItem[discord.ui.Button[Any]], template=CUSTOM_ID_PATTERN):
    def __init__(self, action_id: str, target_id: int, label: str | None) -> None:
        super().__init__(discord.ui.Button(label=label, custom_id=f"opoo:{action_id}:{target_id}"))
        self.action_id = action_id
        self.target_id = target_id

    @classmethod
    async def from_custom_id(cls, interaction: discord.Interaction, item: Any, match: re.Match[str]) -> Self:
        return cls(match["action_id"], int(match["target_id"]), item.label)

    async def interaction_check(self, interaction: discord.Interaction) -> bool:
        return await check_is_owner(interaction)

    async def callback(self, interaction: discord.Interaction) -> None:
        await _handle_interaction(
            interaction, lambda: _handlers_by_action_id[self.action_id].function(self.target_id)
        )


class TextFormModal(discord.ui.Modal):
    def __init__(self, form: TextForm) -> None:
        super().__init__(title=form.title, timeout=None)
        self.form = form
        self.text_input: discord.ui.TextInput[Self] = discord.ui.TextInput(
            style=discord.TextStyle.paragraph, default=form.initial_text, max_length=form.max_length
        )
        self.add_item(discord.ui.Label(text=form.title, component=self.text_input))

    async def on_submit(self, interaction: discord.Interaction) -> None:
        await _handle_interaction(interaction, lambda: self.form.submit(self.text_input.value))


async def _handle_interaction(
    interaction: discord.Interaction, run_handler: Callable[[], Card | TextForm]
) -> None:
    """Call `run_handler` in a thread, then open its form or append its card to the clicked message.

    The message is never rebuilt: it may be in a shared channel where its subject may no longer be shown.
    """
    task = asyncio.create_task(run_in_thread(run_handler))
    await asyncio.wait([task], timeout=DEFER_AFTER_SECONDS)
    is_deferred = not task.done()
    if is_deferred:
        await interaction.response.defer()
    try:
        result = await task
    except ObjectDoesNotExist:
        result = Card(_("That no longer exists."))
    except Exception as error:
        send_response = interaction.followup.send if is_deferred else interaction.response.send_message
        await send_response(format_error(error), ephemeral=True)
        return
    if isinstance(result, TextForm):
        await interaction.response.send_modal(TextFormModal(result))
    elif interaction.message:
        result_line = f"\n→ {result.text}"
        content = truncate_text(interaction.message.content, MAX_DISCORD_MESSAGE_LENGTH - len(result_line))
        edit_message = (
            interaction.edit_original_response if is_deferred else interaction.response.edit_message
        )
        with suppress(discord.NotFound):  # A temporary card can be deleted as soon as it is clicked.
            await edit_message(content=content + result_line, view=result.build_view())
