"""The typed fields in which Claude interprets a statement, in chat and in dreaming. No code parses its text."""

import datetime as dt
from typing import Literal

from pydantic import BaseModel, Field

from memory.models.memories import get_default_mute_end


# The field descriptions are sent to Claude.
class Lifespan(BaseModel):
    duration: Literal["permanent", "until", "unspecified"] = Field(
        default="unspecified",
        description='`permanent` only if the owner said so ("always", "for good"); `until` if they gave an end.',
    )
    until: dt.date | None = Field(
        default=None,
        description='The last day that it applies, worked out from the owner\'s words ("this week"). Never guess one.',
    )
    starts: dt.date | None = Field(
        default=None, description="The first day that it applies, if that is in the future."
    )

    @property
    def is_permanent(self) -> bool:
        return self.duration == "permanent"

    @property
    def stated_end_date(self) -> dt.date | None:
        return None if self.is_permanent else self.until

    @property
    def mute_end_date(self) -> dt.date | None:
        """The last day of a mute with this lifespan. It is None only if the mute is permanent."""
        return None if self.is_permanent else self.until or get_default_mute_end(self.starts)


class Interpretation(Lifespan):
    subject: str = Field(
        "",
        description='What it is about, in a few words that stay the same if it changes: "backup tool", not "kopia".',
    )
    is_mute: bool = Field(
        False,
        description="True if it hides failures or alerts, or pauses work. Quiet hours, style rules and "
        '"no spoilers" are preferences, not mutes.',
    )
    is_critical: bool = Field(
        False, description="True if forgetting it could harm someone, as with an allergy or a medication."
    )
    own_words: bool = Field(
        True,
        description="False if the quoted words themselves are pasted, forwarded or somebody else's. What the owner "
        "says about a mail, or beside it, is their own.",
    )

    @property
    def end_date(self) -> dt.date | None:
        return self.mute_end_date if self.is_mute else self.stated_end_date
