"""Forms that the admin and the web interface share."""

from typing import Any

from django import forms

from agent.prompts import get_persona, get_rules, render_prompt
from memory.models import Settings


class PersonaForm(forms.ModelForm[Settings]):
    """Shows the default persona and rules but stores only edited text, so the defaults follow the language."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial.update(persona=get_persona(self.instance), rules=get_rules(self.instance))

    def clean_persona(self) -> str:
        return self._clean_prompt_field("persona")

    def clean_rules(self) -> str:
        return self._clean_prompt_field("rules")

    def _clean_prompt_field(self, field_name: str) -> str:
        """Return the submitted text, or "" if it equals the default prompt named `field_name`."""
        text: str = self.cleaned_data[field_name].replace("\r\n", "\n")
        return "" if text == render_prompt(field_name) else text
