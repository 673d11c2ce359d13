"""The result of a deletion, with the button that removes the text from the backups."""

from pathlib import Path

from django.utils.translation import gettext as _

from agent.discord.buttons import ButtonSpec, Card, button_handler
from memory.forgetting import format_deletion_result
from memory.restore.scrub import scrub_backups
from memory.storage.backups import includes_backup
from memory.utils.text import truncate_text

MAX_SUMMARY_LENGTH = 1500


def build_deletion_card(remaining_paths: list[Path]) -> Card:
    buttons = _build_scrub_buttons() if includes_backup(remaining_paths) else []
    return Card(format_deletion_result(remaining_paths), buttons)


@button_handler(action_id="scrub")
def handle_scrub_button(target_id: int) -> Card:
    result = scrub_backups()
    summary = truncate_text(result.format_summary(), MAX_SUMMARY_LENGTH)
    return Card(summary, _build_scrub_buttons() if result.failures else [])


def _build_scrub_buttons() -> list[ButtonSpec]:
    return [ButtonSpec(_("Remove it from the backups"), handle_scrub_button, 0)]
