"""The test oracle: a fake Discord that records the expected state, and checks requests and posts against it."""

import re
from collections import Counter, defaultdict

from django.utils import timezone

from tests.fakes.claude import extract_source_messages, get_schema_title, serialize_request
from tests.fakes.discord import FakeDiscord

# Each user message contains a unique marker.
MARKER_PATTERN = re.compile(r"zq\d{5}x")
# The memory of a decision contains the marker in upper case, which distinguishes it from the source message.
DECISION_TOKEN_PATTERN = re.compile(r"ZQ\d{5}X")
STALENESS_LABEL_PATTERN = re.compile(r"\((ended|outdated|unconfirmed)\)| (ENDED|OUTDATED|UNCONFIRMED)\]")
ANSWER_PATTERN = re.compile("Answer “(?P<question_marker>.+?)”")
ROUTINE_PROMPT_PATTERN = re.compile(r'This is a run of your routine "(?P<name>.+)", due at (?P<due_at>.+?)\.')

# Keys of `RecordingDiscord.coverage_counts`.
CROSS_CHANNEL_RECALLS = "markers recalled in another channel"
EXTENSION_RECALLS = "markers recalled through an extension"
MESSAGES_FORGOTTEN_BY_ID = "messages forgotten by id"
ACTIVE_DECISIONS = "active decisions in prompts"
EXPIRED_DECISIONS = "expired decisions in prompts"


class RecordingDiscord(FakeDiscord):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.expected_texts = {}  # user message -> the text that opoo should store, or None if deleted
        self.bot_messages = []
        self.origin_channels = {}  # marker -> the channel where it first appeared
        self.marker_channels = defaultdict(set)  # marker -> all its channels; answers repeat markers
        self.forgotten_markers = set()
        self.previewed_answer_keys = set()  # the bot's messages that a deletion preview listed as removed
        self.forgotten_line_markers = set()  # of the messages whose diary line was forgotten
        self.rewrite_line_ids = set()  # the diary lines of each day when its rewrite was requested
        self.extended_channels = set()  # those that are "Also recalled for" everyone
        self.replacement_markers = {}  # marker -> the marker that an edit replaced it with
        self.expiry_dates = {}  # decision token -> the last day on which it applies
        self.routine_channels = {}  # routine name -> channel
        self.previous_dream_markers = set()
        self.max_api_calls = 0
        self.is_bot_offline = False
        self.violations = defaultdict(list)  # check name -> descriptions
        self.coverage_counts = Counter()  # shows that a check did not pass vacuously

    def record_violation(self, check_name, description):
        self.violations[check_name].append(f"{timezone.localtime():%F %H:%M} {description}")

    def get_guest_readers(self, channel):
        """Return the humans other than the owner who can read `channel`."""
        readers = {user for user in self.members if not user.bot and self.has_permission(user, channel)}
        return readers - {self.owner}

    def add_message(self, message):
        if message.author is self.bot:
            self.bot_messages.append(message)
            self._check_privacy("a post", message.text, message.channel)
        self.record_markers(message.text, message.channel)
        return super().add_message(message)

    def record_markers(self, text, channel):
        for marker in MARKER_PATTERN.findall(text):
            self.origin_channels.setdefault(marker, channel)
            self.marker_channels[marker].add(channel)

    def is_answer_to_forgotten_question(self, text):
        """Return whether `text` answers a message that was forgotten, possibly after edits changed its marker."""
        match = ANSWER_PATTERN.match(text)
        if not match:
            return False
        marker = match["question_marker"]
        while marker in self.replacement_markers:
            marker = self.replacement_markers[marker]
        return marker in self.forgotten_markers

    def check_request(self, request):
        """Record each private marker, forgotten marker and unlabeled expired decision in a request to Claude."""
        text = serialize_request(request)
        # While the bot is offline, the diary and dreaming group their input by the last known readers.
        # Their output is filtered when it is read.
        if not (self.is_bot_offline and get_schema_title(request)):
            for channel in self._resolve_target_channels(request):
                self._check_privacy("a request", text, channel)
        for marker in self.forgotten_markers.intersection(MARKER_PATTERN.findall(text)):
            self.record_violation("forgetting", f"{marker} is in a request")
        if get_schema_title(request) == "Bullets":
            for marker in self.forgotten_line_markers.intersection(_extract_user_markers(request)):
                self.record_violation("diary", f"{marker} is in a diary request after its line was forgotten")
        self._check_expiry(text)

    def _check_expiry(self, request_json):
        for line in request_json.split("\\n"):
            for token in DECISION_TOKEN_PATTERN.findall(line):
                is_expired = self.expiry_dates[token] < timezone.localdate()
                self.coverage_counts[EXPIRED_DECISIONS if is_expired else ACTIVE_DECISIONS] += 1
                if is_expired and not STALENESS_LABEL_PATTERN.search(line):
                    self.record_violation("expiry", f"{token} is in a request without a staleness label")

    def _check_privacy(self, description, text, channel):
        """Require each marker in `text` to come from a channel that all readers of `channel` can read.

        An extension covers the markers that users wrote in its channel, but none that an answer echoed there.
        """
        readers = self.get_guest_readers(channel)
        for marker in set(MARKER_PATTERN.findall(text.lower())):
            source_channels = list(self.marker_channels[marker])  # Copied, because other threads add to it.
            if not any(readers <= self.get_guest_readers(source) for source in source_channels):
                if self.origin_channels.get(marker) in self.extended_channels:
                    self.coverage_counts[EXTENSION_RECALLS] += 1
                else:
                    name = channel.name or "dm"
                    self.record_violation("privacy", f"{marker} is in {description} for #{name}")
            self.coverage_counts[CROSS_CHANNEL_RECALLS] += channel not in source_channels

    def _resolve_target_channels(self, request):
        """Return the channels whose readers may see the response to `request`."""
        if schema_title := get_schema_title(request):
            if schema_title == "Pairs":  # The response to a reconciliation request holds no text.
                return set()
            markers = _extract_user_markers(request)
            if schema_title == "Findings":
                # Dreaming's second call on the same messages is owner-only: they may correct a private memory.
                new_markers = markers - self.previous_dream_markers
                self.previous_dream_markers = markers
                markers = new_markers
            return {self.origin_channels[marker] for marker in markers}
        if match := match_routine_prompt(request):
            return {self.routine_channels[match["name"]]}
        return {self.origin_channels[get_question_marker(request)]}


def extract_marker(text):
    return MARKER_PATTERN.search(text)[0]


def match_routine_prompt(request):
    return ROUTINE_PROMPT_PATTERN.match(_get_content_blocks(request)[0]["text"])


def get_question_marker(request):
    """Return the marker of the message that `request` answers, which is the block with the cache breakpoint."""
    [question] = [block for block in _get_content_blocks(request) if "cache_control" in block]
    return extract_marker(question["text"])


def _extract_user_markers(request):
    """Return the markers of the input messages of a night job's `request`, except the assistant's."""
    texts = [text for _ref, author, text in extract_source_messages(request) if author != "assistant"]
    return set(MARKER_PATTERN.findall(" ".join(texts)))


def _get_content_blocks(request):
    return [block for message in request["messages"] for block in message["content"]]
