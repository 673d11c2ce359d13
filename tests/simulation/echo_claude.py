"""A fake Claude that echoes markers from its input, so that a leak into a request also reaches Discord."""

import re

from tests.fakes.claude import (
    FakeClaude,
    extract_source_messages,
    get_schema_title,
    make_default_job_response,
    make_json_response,
    make_text_response,
    make_tool_call,
    serialize_request,
)
from tests.simulation.recording_discord import MARKER_PATTERN, get_question_marker, match_routine_prompt

PREFERENCE_PHRASE = "I always choose"
# The ref in the heading of a recalled excerpt, or in the header of a prompt line.
HEADING_REF_PATTERN = re.compile(r"\[[^\[\]]*?\b([mdkc]\d+)\b[^\[\]]*\]")
MAX_ECHOED_MARKERS = 2


class EchoClaude(FakeClaude):
    def __init__(self, discord):
        super().__init__()
        self.discord = discord
        self.chat_handler = self.make_chat_response
        self.job_handler = make_job_response
        self.tool_call_factories = {}  # question marker -> function from the request to a tool call
        self.interceptor = None  # called with each request; a result other than None replaces the response

    def handle_request(self, request):
        self.discord.check_request(request)
        response = super().handle_request(request)
        if interceptor := self.interceptor:
            return interceptor(request) or response
        return response

    def make_chat_response(self, request):
        last_block = request["messages"][-1]["content"][-1]
        echoed_markers = echo_markers(serialize_request(last_block))
        if match := match_routine_prompt(request):
            digest = f"Digest “{match['name']}, {match['due_at']}” {echoed_markers}"
            return make_tool_call("finish", post=digest)
        question_marker = get_question_marker(request)
        if question_marker in self.tool_call_factories and last_block["type"] != "tool_result":
            return self.tool_call_factories[question_marker](request)
        return make_text_response(f"Answer “{question_marker}” {echoed_markers}")


def echo_markers(text):
    """Return the first markers in `text`, and a `<sources>` tag with the ref that precedes each of them."""
    matches = list(MARKER_PATTERN.finditer(text))[:MAX_ECHOED_MARKERS]
    refs = [ref for match in matches for ref in HEADING_REF_PATTERN.findall(text[: match.start()])[-1:]]
    return f"{' '.join(match[0] for match in matches)}<sources>{' '.join(refs)}</sources>"


def make_job_response(request):
    """Return the default diary lines, or a dreaming candidate for each message with PREFERENCE_PHRASE."""
    if get_schema_title(request) == "Bullets":
        return make_default_job_response(request)
    candidates = [
        {
            "text": text,
            "quotes": [{"source": ref, "words": text}],
            "kind": "preference",
            "lasting": True,
        }
        for ref, _author, text in extract_source_messages(request)
        if PREFERENCE_PHRASE in text
    ]
    return make_json_response(candidates=candidates, conditions_met=[])


def find_memory_ref(token, request):
    """Return the ref of the memory that contains `token` in the system prompt, or "" if there is none."""
    match = re.search(rf"\[(k\d+) [^\]]*\] [^\[]*{token}", serialize_request(request["system"]))
    return match[1] if match else ""
