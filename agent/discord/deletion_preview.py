"""The preview of `/forget`: one ephemeral message with a select menu of related rows, updated in place."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import discord
from django.utils.translation import gettext as _

from agent.discord.approval import APPROVAL_TIMEOUT_SECONDS
from agent.discord.buttons import Card, check_is_owner, format_error
from agent.discord.deletion_card import build_deletion_card
from agent.discord.responses import send_response
from agent.discord.splitting import MAX_DISCORD_MESSAGE_LENGTH, format_code_block
from agent.utils.threads import run_in_thread
from memory.forgetting import DeletionPlan, Preview, build_preview, execute_plan, get_plan_digest
from memory.forgetting.preview import MAX_EXAMPLES, RelatedRow
from memory.forgetting.selection import build_selected_plan
from memory.utils.text import truncate_text

# Discord's limits for a select menu.
MAX_SELECT_OPTIONS = 25
MAX_OPTION_LABEL_LENGTH = 100


async def send_deletion_preview(interaction: discord.Interaction, text: str) -> None:
    """Respond to the deferred `interaction` with the preview of forgetting `text`."""
    view = DeletionPreviewView(interaction, text)
    plan = await view.build_plan()
    if not plan:
        await send_response(interaction, Card(_("Nothing matches.")))
        return
    content = await view.render_plan(plan)
    view.shown_digest = get_plan_digest(plan)
    await interaction.followup.send(content, view=view, ephemeral=True, suppress_embeds=True)


class DeletionPreviewView(discord.ui.View):
    def __init__(self, interaction: discord.Interaction, text: str) -> None:
        super().__init__(timeout=APPROVAL_TIMEOUT_SECONDS)
        self.text = text
        self.shown_digest = ""
        self.likely_refs: list[str] = []
        self.selected_refs: list[str] = []
        # Its token can edit the message for 15 minutes, which is longer than `timeout`.
        self.last_interaction = interaction
        # discord.py runs each callback in a task of its own.
        self.lock = asyncio.Lock()
        self.select_related.placeholder = _("Related: check what should be removed too")
        self.confirm_deletion.label = _("Forget for good")
        self.cancel_deletion.label = _("Cancel")

    async def build_plan(self) -> DeletionPlan:
        return await run_in_thread(build_selected_plan, [self.text], self.likely_refs, self.selected_refs)

    async def render_plan(self, plan: DeletionPlan, notice: str = "") -> str:
        """Fill the select menu with the related rows of `plan`, and return the content of the message."""
        preview = await run_in_thread(build_preview, plan)
        rows = preview.related[:MAX_SELECT_OPTIONS]
        self.likely_refs = [row.ref for row in rows if row.is_likely]
        self.selected_refs = [row.ref for row in rows if row.is_selected]
        self.remove_item(self.select_related)
        if rows:
            self.select_related.options = list(map(_build_option, rows))
            self.select_related.max_values = len(rows)
            self.add_item(self.select_related)
        return _format_content(preview, notice)

    @discord.ui.select(cls=discord.ui.Select[Any], min_values=0, row=0)
    async def select_related(self, interaction: discord.Interaction, select: discord.ui.Select[Any]) -> None:
        selected_refs = list(select.values)
        await interaction.response.defer()
        async with self.lock:
            if not self.is_finished():
                self.selected_refs = selected_refs
                await self._update_message(interaction, await self.build_plan())

    @discord.ui.button(style=discord.ButtonStyle.danger, row=1)
    async def confirm_deletion(
        self, interaction: discord.Interaction, button: discord.ui.Button[Self]
    ) -> None:
        # Read before waiting for `lock`: the owner has not seen an update that is still in progress.
        confirmed_digest = self.shown_digest
        await interaction.response.defer()
        async with self.lock:
            if self.is_finished():
                return
            plan = await self.build_plan()
            if get_plan_digest(plan) != confirmed_digest:
                notice = _("Nothing was removed yet, because the list has changed. Check it again.")
                await self._update_message(interaction, plan, notice)
                return
            await self._close_preview(interaction, _("Going ahead."))
            await send_response(interaction, build_deletion_card(await run_in_thread(execute_plan, plan)))

    @discord.ui.button(row=1)
    async def cancel_deletion(
        self, interaction: discord.Interaction, button: discord.ui.Button[Self]
    ) -> None:
        await interaction.response.defer()
        async with self.lock:
            if not self.is_finished():
                await self._close_preview(interaction, _("Nothing was done."))

    async def interaction_check(self, interaction: discord.Interaction) -> bool:
        return await check_is_owner(interaction)

    async def on_timeout(self) -> None:
        with suppress(discord.HTTPException):  # The owner may have dismissed the message.
            await self._close_preview(self.last_interaction, _("That question is no longer open."))

    async def on_error(
        self, interaction: discord.Interaction, error: Exception, item: discord.ui.Item[Any]
    ) -> None:
        await send_response(interaction, Card(format_error(error)))

    async def _update_message(
        self, interaction: discord.Interaction, plan: DeletionPlan, notice: str = ""
    ) -> None:
        if not plan:
            await self._close_preview(interaction, _("Nothing matches."))
            return
        self.last_interaction = interaction
        await interaction.edit_original_response(content=await self.render_plan(plan, notice), view=self)
        self.shown_digest = get_plan_digest(plan)

    async def _close_preview(self, interaction: discord.Interaction, content: str) -> None:
        """Replace the preview, which quotes the text to forget, with `content`."""
        self.stop()
        await interaction.edit_original_response(content=content, view=None)


def _build_option(row: RelatedRow) -> discord.SelectOption:
    # Discord renders no markup in an option, and rejects an empty label.
    return discord.SelectOption(
        label=truncate_text(row.text, MAX_OPTION_LABEL_LENGTH) or row.ref,
        value=row.ref,
        description=row.label,
        default=row.is_selected,
    )


def _format_content(preview: Preview, notice: str) -> str:
    """Format `preview` in a code block, where users' text forms no markup, with as many examples as fit."""
    preview = replace(preview, related=[])
    for max_examples in range(MAX_EXAMPLES, -1, -1):
        content = f"{notice}\n{format_code_block(str(preview.limit_examples(max_examples)))}".lstrip()
        if len(content) <= MAX_DISCORD_MESSAGE_LENGTH:
            break
    return content
