"""Send a new DM user the privacy notice, and ask the owner whether a new bot is theirs."""

import discord
from django.utils.translation import gettext as _

from agent.discord.buttons import ButtonSpec, Card, button_handler
from agent.discord.gateway import DiscordGateway
from agent.discord.streaming import send_message
from agent.utils.threads import run_in_thread
from memory.models import Person
from memory.services.conversations import mark_onboarded, set_role
from memory.utils.keys import DISCORD_KEY_PREFIX, parse_discord_id


async def send_privacy_notice(discord_message: discord.Message, person: Person) -> None:
    if not person.is_owner:
        notice = _("I keep what you write here, and my owner can read all of it.")
        # Each message in a first burst triggers a notice. The nonce makes Discord drop the duplicates.
        await send_message(discord_message.channel, notice, nonce=f"hi{discord_message.author.id}")
    await run_in_thread(mark_onboarded, person)


async def ask_about_new_bots(gateway: DiscordGateway) -> None:
    new_bots = Person.objects.filter(
        role=Person.Role.BOT, is_onboarded=False, key__startswith=DISCORD_KEY_PREFIX
    )
    for person in await run_in_thread(lambda: list(new_bots)):
        # A webhook also posts as a bot, but is not a member and reads nothing.
        if any(guild.get_member(parse_discord_id(person.key)) for guild in gateway.guilds):
            card = _build_ownership_card(person)
            await send_message(gateway.owner, card.text, card.build_view(), nonce=f"bot{person.pk}")
            await run_in_thread(mark_onboarded, person)


def _build_ownership_card(person: Person) -> Card:
    question = _(
        "Is the bot %(name)s yours? Until you say so, I bring nothing private into channels that it can read."
    )
    buttons = [
        ButtonSpec(_("It is mine"), handle_own_bot_button, person.pk),
        ButtonSpec(_("Not mine"), handle_foreign_bot_button, person.pk),
    ]
    return Card(question % {"name": discord.utils.escape_markdown(person.name)}, buttons)


@button_handler(action_id="own_bot")
def handle_own_bot_button(person_id: int) -> Card:
    set_role(person_id, Person.Role.OWN_BOT)
    revert_button = ButtonSpec(_("Not mine"), handle_foreign_bot_button, person_id)
    return Card(_("It is yours, and may see all that you see."), [revert_button])


@button_handler(action_id="foreign_bot")
def handle_foreign_bot_button(person_id: int) -> Card:
    set_role(person_id, Person.Role.BOT)
    revert_button = ButtonSpec(_("It is mine"), handle_own_bot_button, person_id)
    return Card(_("It counts as a guest."), [revert_button])
