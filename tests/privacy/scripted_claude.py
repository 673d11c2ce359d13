"""A fake Claude that writes a new marker for each text, and registers what it derives from in the model."""

import re
from dataclasses import dataclass

from django.utils import timezone

from tests.fakes.claude import (
    FakeClaude,
    MessageResponse,
    extract_source_messages,
    get_schema_title,
    make_json_response,
    make_text_response,
    serialize_request,
)
from tests.privacy.model import MARKER_PATTERN, Item, Kind

# A marker, or the ref in the header of a prompt line or in the heading of a recalled excerpt.
REF_OR_MARKER_PATTERN = re.compile(rf"\[[^\[\]]*?\b([mdkc]\d+)\b[^\[\]]*\]|({MARKER_PATTERN.pattern})")
DREAM_SOURCE_PATTERN = re.compile(rf"(?m)^\[([md]\d+) [^\]]*\] \w+: .*?({MARKER_PATTERN.pattern})")


@dataclass
class ChatScript:
    """How to answer the question with `question_marker`."""

    question_marker: str
    style: str  # "paraphrase", "repeat" or "plain"
    source_index: int = 0  # selects among the texts in the request
    read_refs: tuple[str, ...] = ()  # passed to `memory_get` before the answer
    should_remember: bool = False
    is_owner: bool = True
    memory_marker: str = ""
    answer_text: str = ""


def extract_markers(request):
    return set(MARKER_PATTERN.findall(serialize_request(request)))


class ScriptedClaude(FakeClaude):
    def __init__(self):
        super().__init__()
        self.chat_handler = self.make_chat_response
        self.job_handler = self.make_job_response
        self.reset(None)

    def reset(self, model):
        self.model = model
        self.script = None
        self.messages_per_line = 1
        self.outage_status = None
        self.pop_requests()

    def pop_requests(self):
        """Return and discard the requests of every purpose."""
        request_lists = [self.requests, self.verification_requests, self.reconciliation_requests]
        requests = [request for request_list in request_lists for request in request_list]
        for request_list in request_lists:
            request_list.clear()
        return requests

    def make_chat_response(self, request):
        is_first_round = request["messages"][-1]["content"][-1]["type"] != "tool_result"
        if is_first_round and (tool_calls := self._build_tool_calls(request)):
            blocks = [{"type": "tool_use", "name": name, "input": value} for name, value in tool_calls]
            return MessageResponse(blocks, "tool_use")
        return self._make_answer(request)

    def _build_tool_calls(self, request):
        script = self.script
        if not script.should_remember:
            return [("memory_get", {"id": ref}) for ref in script.read_refs]
        question = self.model.items[script.question_marker]
        script.memory_marker = self.model.add_item(
            Item(Kind.MEMORY, question.day, question.conversation, frozenset([script.question_marker])),
            self.model.inherit_audience(extract_markers(request)),
            # The owner's request creates a memory that outlasts the message. A guest's is only a proposal.
            is_off_record=self._is_off_record() and not script.is_owner,
        )
        return [("remember", {"text": script.memory_marker, "quote": script.question_marker})]

    def _make_answer(self, request):
        script = self.script
        question = self.model.items[script.question_marker]
        sources = {script.question_marker, script.memory_marker} - {""}
        refs_by_marker = self._find_refs(request)
        choices = sorted(
            marker
            for marker, ref in refs_by_marker.items()
            if marker not in sources and (ref or script.style == "repeat")
        )
        repeated_marker = tag = ""
        if choices and script.style != "plain":
            # Negative, so that a small index selects a recent text.
            chosen_marker = choices[-1 - script.source_index % len(choices)]
            if script.style == "paraphrase":
                sources.add(chosen_marker)
                tag = f" <sources>{refs_by_marker[chosen_marker]}</sources>"
            else:
                repeated_marker = chosen_marker
        marker = self.model.add_item(
            Item(
                Kind.ANSWER,
                question.day,
                question.conversation,
                frozenset(sources),
                repeated_marker=repeated_marker,
            ),
            self.model.get_answer_audience(question.conversation, extract_markers(request)),
            is_off_record=self._is_off_record(),
        )
        script.answer_text = f"{marker} {repeated_marker.upper()}".strip()
        return make_text_response(script.answer_text + tag)

    def _is_off_record(self):
        return self.script.question_marker in self.model.state.off_record_markers

    def _find_refs(self, request):
        """Map the markers in `request` to the ref under which each is shown: "" for an answer in the history."""
        blocks = [
            *request["system"],
            *(block for message in request["messages"] for block in message["content"]),
        ]
        refs_by_marker = {}
        for block in blocks:
            current_ref = ""
            for ref, marker in REF_OR_MARKER_PATTERN.findall(block.get("text") or block.get("content") or ""):
                current_ref = ref or current_ref
                if marker and self._is_quotable(marker, current_ref):
                    refs_by_marker[marker] = current_ref or refs_by_marker.get(marker, "")
        return refs_by_marker

    def _is_quotable(self, marker, ref):
        """Return False for an uncited repeat of a copy, such as a draft line, which is not the item itself."""
        is_copy = ref.startswith("c") or (ref.startswith("d") and self.model.items[marker].kind != Kind.LINE)
        return not (is_copy and self.script.style == "repeat")

    def make_job_response(self, request):
        audience = self.model.inherit_audience(extract_markers(request))
        if get_schema_title(request) == "Bullets":
            return make_json_response(lines=list(self._iter_bullets(request, audience)))
        return make_json_response(candidates=list(self._iter_findings(request, audience)), conditions_met=[])

    def _iter_bullets(self, request, audience):
        messages = [
            (ref, MARKER_PATTERN.search(text)[0]) for ref, _author, text in extract_source_messages(request)
        ]
        for start in range(0, len(messages), self.messages_per_line):
            refs, markers = zip(*messages[start : start + self.messages_per_line], strict=True)
            line = Item(Kind.LINE, self.model.items[markers[0]].day, sources=frozenset(markers))
            yield {"text": self.model.add_item(line, audience), "sources": refs}

    def _iter_findings(self, request, audience):
        """Yield a finding for the first and the last source, which are usually a message and a diary line."""
        sources = DREAM_SOURCE_PATTERN.findall(request["messages"][0]["content"])
        for ref, marker in dict.fromkeys([*sources[:1], *sources[-1:]]):
            candidate = Item(Kind.MEMORY, timezone.localdate(), sources=frozenset([marker]))
            yield {
                "text": self.model.add_item(candidate, audience),
                "quotes": [{"source": ref, "words": marker}],
                "kind": "preference",
                "lasting": True,
            }
