"""Template tags and filters of the web app. Each is registered under the name of its function."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django import template
from django.conf import settings
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from agent.llm import cost
from agent.models import ApiCall
from memory.models import MemoryKind, Message, Settings
from memory.queries.review import get_due_memories, get_stale_lines, get_waiting_candidates
from memory.utils.keys import parse_discord_id
from memory.utils.text import truncate_text
from opoo.web.links import get_detail_url
from opoo.web.rendering import highlight_words, render_markdown, strip_markdown

register = template.Library()
register.filter(get_detail_url)
register.filter(highlight_words)
register.filter(render_markdown)
register.filter(strip_markdown)
register.filter(truncate_text)

MAX_TRANSCRIPT_MESSAGE_LENGTH = 8000
MAX_JOINED_NAMES = 3


class Section(NamedTuple):
    url_name: str
    label: StrOrPromise
    # On a small screen, tabs are in the bottom bar and the other sections are in the menu.
    is_tab: bool = False


SECTIONS = [
    Section("dashboard", _("Today"), is_tab=True),
    Section("diary", _("Diary"), is_tab=True),
    Section("review", _("Review"), is_tab=True),
    Section("admin:memory_memory_changelist", _("Memories")),
    Section("search", _("Search"), is_tab=True),
    Section("conversations", _("Conversations")),
    Section("chat", _("Chat"), is_tab=True),
    Section("dreams", _("Dreams")),
    Section("insights", _("Insights")),
]


@register.inclusion_tag("web/_navigation.html", takes_context=True)
def render_navigation(context: template.RequestContext) -> dict[str, Any]:
    review_queues = (get_waiting_candidates(), get_due_memories(), get_stale_lines())
    return {
        "assistant_name": Settings.load().name,
        "sections": SECTIONS,
        "current_path": context.request.path,
        "review_count": sum(queue.count() for queue in review_queues),
        "is_demo": settings.DEMO,
    }


@register.inclusion_tag("web/_transcript.html")
def render_transcript(messages: Sequence[Message]) -> dict[str, Any]:
    """Render `messages`, which must come from `get_message_page`."""
    return {"transcript": messages, "max_length": MAX_TRANSCRIPT_MESSAGE_LENGTH}


@register.simple_tag
def get_memory_kinds() -> list[tuple[str, Any]]:
    return MemoryKind.choices


@register.filter
def is_in_section(path: str, section_path: str) -> bool:
    return path == section_path if section_path == "/" else path.startswith(section_path)


@register.filter
def get_discord_url(message: Message) -> str:
    """Return the link to `message` in Discord, or "" if it is not a Discord message."""
    conversation = message.conversation
    try:
        channel_id = parse_discord_id(conversation.key)
        message_id = parse_discord_id(message.key)
    except ValueError:
        return ""
    return f"https://discord.com/channels/{conversation.guild_id or '@me'}/{channel_id}/{message_id}"


@register.filter
def format_cost(api_call: ApiCall) -> str:
    return cost.format_dollars(api_call.cost, unpriced_call_count=api_call.cost is None)


@register.filter
def get_author_name(message: Message) -> str:
    """Return the author's name, with the role unless it is the owner or the assistant, whom a nickname can imitate."""
    author = message.author
    if author.is_owner:
        return str(_("You"))
    if author.role == author.Role.ASSISTANT:
        return author.name
    role = author.Role.GUEST if author.role == author.Role.ALLOWED else author.Role(author.role)
    return f"{author.printable_name} ({role.label})"


@register.filter
def join_names(people: Sequence[object]) -> str:
    """Join the first MAX_JOINED_NAMES of `people` and count the rest: "Ann, Bob, Cy +2"."""
    names = ", ".join(map(str, people[:MAX_JOINED_NAMES]))
    omitted_count = len(people) - MAX_JOINED_NAMES
    return f"{names} +{omitted_count}" if omitted_count > 0 else names
