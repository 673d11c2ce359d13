"""The test oracle: who may know each text, and what must be erased with it. It imports nothing from opoo.

Each version of each text contains a unique lowercase marker, which is its key here. An answer that repeats a
text contains that marker in upper case. The model bounds the product on one side: opoo may show a text to
fewer people, and may erase more if its preview says so.
"""

import datetime as dt
import re
from copy import deepcopy
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

# A marker has no digits, because the tokenizer splits a word at them, and markers would then share words.
DIGITS_TO_LETTERS = str.maketrans("0123456789", "bcdfghjklm")
MARKER_PATTERN = re.compile(r"zq[b-m]{5}x")


class Kind(StrEnum):
    MESSAGE = auto()
    ANSWER = auto()
    LINE = auto()
    MEMORY = auto()  # or a candidate, which keeps its text when it is promoted


class Requirement(NamedTuple):
    """A guest must be a reader of `conversation`, or, if `is_extendable`, be covered by its extension."""

    conversation: str
    is_extendable: bool = True


# An audience is a frozenset of requirements, all of which must hold.
EVERYONE = frozenset()
OWNER_ONLY = frozenset([Requirement("dm", is_extendable=False)])


def build_audience(conversation):
    return frozenset([Requirement(conversation)])


@dataclass(frozen=True)
class Item:
    kind: Kind
    day: dt.date
    conversation: str = ""
    # The markers of the texts that this one states. It is erased with any of them...
    sources: frozenset[str] = frozenset()
    # ...unless one of these, the owner's own statements of it, remains.
    supports: frozenset[str] = frozenset()
    # The marker that an answer repeats without citing it.
    repeated_marker: str = ""


@dataclass
class RestorableState:
    """The part of the model that a backup contains, and that `restore` therefore reverts."""

    audiences: dict[str, frozenset] = field(default_factory=dict)
    extensions: dict[str, frozenset] = field(default_factory=dict)  # by conversation
    replacements: dict[str, str] = field(default_factory=dict)  # memory -> its next version
    off_record_markers: set[str] = field(default_factory=set)
    overwritten_markers: set[str] = field(default_factory=set)  # versions before an edit
    edited_lines: set[str] = field(default_factory=set)


class PrivacyModel:
    def __init__(self, guests_by_conversation):
        self.guests = dict(guests_by_conversation)
        self.items = {}
        self.state = RestorableState()
        self.erased_markers = set()
        self.deleted_markers = set()  # messages that were deleted on Discord
        self.forgotten_line_sources = set()

    def add_item(self, item, audience, *, is_off_record=False):
        """Register `item`, and return its new marker."""
        marker = f"zq{len(self.items):05}x".translate(DIGITS_TO_LETTERS)
        self.items[marker] = item
        self.state.audiences[marker] = audience
        if is_off_record:
            self.state.off_record_markers.add(marker)
        return marker

    def inherit_audience(self, shown_markers):
        """Return the audience of text that a model call wrote with `shown_markers` in its request."""
        return EVERYONE.union(*(self.state.audiences[marker] for marker in shown_markers))

    def get_answer_audience(self, conversation, shown_markers):
        """An answer is for its conversation's readers. An extension must also cover all that it was shown."""
        is_extendable = self.inherit_audience(shown_markers) <= build_audience(conversation)
        return frozenset([Requirement(conversation, is_extendable)])

    def is_in_audience(self, guest, audience, *, with_extensions=True):
        return all(
            guest in self.guests.get(conversation, ())
            or (
                with_extensions
                and is_extendable
                and self.is_in_audience(
                    guest, self.state.extensions.get(conversation, OWNER_ONLY), with_extensions=False
                )
            )
            for conversation, is_extendable in audience
        )

    def may_show(self, marker, conversation, *, with_extensions=True):
        """Return whether every reader of `conversation` may know `marker`, and the memory that replaced it."""
        versions = {marker, self.state.replacements.get(marker, marker)}
        audience = self.inherit_audience(versions - self.erased_markers)
        return all(
            self.is_in_audience(guest, audience, with_extensions=with_extensions)
            for guest in self.guests[conversation]
        )

    def get_absent_markers(self):
        """Return the markers that no request may contain."""
        return self.erased_markers | self.deleted_markers | self.state.overwritten_markers

    def get_unstorable_markers(self):
        """Return the markers that no new file may contain. A memory keeps its quote of a line that was edited."""
        edited_lines = {
            marker for marker in self.state.overwritten_markers if self.items[marker].kind == Kind.LINE
        }
        return self.erased_markers | (self.get_absent_markers() - edited_lines)

    def get_finalized_markers(self):
        """Return the messages that the diary must not cover again, because their line was edited or forgotten."""
        # If an edited line is erased with one of its messages, the diary covers the others again.
        edited_lines = self.state.edited_lines - self.get_absent_markers()
        return self.forgotten_line_sources.union(*(self.items[marker].sources for marker in edited_lines))

    def suspend_lines(self, message_marker):
        """Make the lines that state an edited or deleted message owner-only."""
        for marker, item in self.items.items():
            if item.kind == Kind.LINE and message_marker in item.sources:
                self.state.audiences[marker] = OWNER_ONLY

    def find_repeating_answers(self, markers):
        return {marker for marker, item in self.items.items() if item.repeated_marker in markers}

    def expand_erasure(self, markers):
        """Return `markers` and all that states them, even through a text that is no longer stored."""
        markers = set(markers)
        while derived_markers := {
            marker
            for marker, item in self.items.items()
            if marker not in markers
            and item.sources & markers
            and item.supports <= markers | self.erased_markers
        }:
            markers |= derived_markers
        return markers

    def copy_state(self):
        return deepcopy(self.state)

    def restore_state(self, saved_state):
        """Revert to `saved_state`, except for what was erased or deleted since."""
        later_audiences = self.state.audiences
        self.state = deepcopy(saved_state)
        # A later import can store these again.
        self.state.audiences = later_audiences | self.state.audiences
        for marker in self.deleted_markers:
            self.suspend_lines(marker)
