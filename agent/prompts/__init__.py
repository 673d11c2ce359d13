"""Prompt templates, in one directory per language."""

from pathlib import Path

from django.template import Context, Engine
from django.utils.translation import get_language

from memory.models import Settings

_ENGINE = Engine(dirs=[str(Path(__file__).parent)], autoescape=False)


def render_prompt(name: str, /, **context: object) -> str:
    """Render the template `name` in the active language, falling back to English."""
    template = _ENGINE.select_template([f"{get_language()}/{name}.md", f"en/{name}.md"])
    return template.render(Context(context, autoescape=False, use_l10n=False)).strip()


def get_persona(settings: Settings) -> str:
    return settings.persona or render_prompt("persona")


def get_rules(settings: Settings) -> str:
    return settings.rules or render_prompt("rules")
