"""A fake Messages API on loopback that rejects the requests that the real one rejects.

Queue responses with `enqueue_responses`. When the queue is empty, `job_handler` responds to requests
with an output schema, and `chat_handler` to the others. Verification requests bypass the queue and
`requests`: `verification_handler` responds to them, by default that every claim is supported.
So do reconciliation requests: `reconciliation_handler` by default finds no related pair.
So do requests with the server search tool: `search_handler` by default finds SEARCH_RESULT_URL.
"""

import json
import re
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.fakes.claude_validation import compute_thinking_signature, find_request_errors

MODELS = {
    "claude-sonnet-5-6",
    "claude-opus-5-6",
    "claude-opus-5-5",
    "claude-opus-4-8",
    "claude-haiku-5-5",
    "local",
}
API_KEY = "loopback-key"
SEARCH_RESULT_URL = "https://example.com/result"
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass
class MessageResponse:
    """A streamed response. If `stop_reason` is None, the stream ends without `message_stop`."""

    blocks: list
    stop_reason: str | None = "end_turn"
    error_event: str = ""
    delta_delay: float = 0
    usage: dict = field(default_factory=dict)


@dataclass
class ErrorResponse:
    status: int
    message: str = "As scripted."
    code: str = ""


def make_text_response(text, **options):
    return MessageResponse([{"type": "text", "text": text}], **options)


def make_tool_call(name, /, **arguments):
    return MessageResponse([{"type": "tool_use", "name": name, "input": arguments}], "tool_use")


def make_web_search_blocks(query, *urls):
    """Return the content blocks of a web search, which precede the text blocks of a response."""
    results = [
        {"type": "web_search_result", "url": url, "title": "A page", "encrypted_content": "x"} for url in urls
    ]
    return [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": query}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": results},
    ]


def make_cited_text_block(text, url):
    """Return a text block that cites the result `url` of the server search tool."""
    citation = {"type": "web_search_result_location", "url": url, "cited_text": "x", "encrypted_index": "x"}
    return {"type": "text", "text": text, "citations": [citation]}


def make_search_handler(summary="A summary.", url=SEARCH_RESULT_URL):
    """Return a handler that searches for the request's query, finds `url` and cites it in `summary`."""

    def handle_request(request):
        blocks = make_web_search_blocks(request["messages"][0]["content"], url)
        usage = {"server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0}}
        return MessageResponse([*blocks, make_cited_text_block(summary, url)], usage=usage)

    return handle_request


def make_web_fetch_blocks(url, text):
    """Return the content blocks of a fetch of `url`, whose page has `text`."""
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}
    result = {"type": "web_fetch_result", "url": url, "content": document}
    return [
        {"type": "server_tool_use", "id": "srvtoolu_2", "name": "web_fetch", "input": {"url": url}},
        {"type": "web_fetch_tool_result", "tool_use_id": "srvtoolu_2", "content": result},
    ]


def make_json_response(**value):
    return make_text_response(json.dumps(value, ensure_ascii=False))


def serialize_request(request):
    """Return `request` as one JSON string, for asserting what it does or does not contain."""
    return json.dumps(request, ensure_ascii=False)


def extract_source_messages(request):
    """Return (ref, author, first line) for each input message in a night job's `request`."""
    user_content = re.sub(
        r"(?s)<already_written>.*?</already_written>", "", request["messages"][0]["content"]
    )
    return re.findall(r"(?m)^\[(m\d+) [^\]]*\] ([^:]+): (.*)", user_content)


def get_schema_title(request):
    return request.get("output_config", {}).get("format", {}).get("schema", {}).get("title")


def make_default_job_response(request):
    """Return one diary line per message for a diary request, and no candidates for a dream request."""
    if get_schema_title(request) == "Bullets":
        return make_json_response(
            lines=[
                {"text": f"{author}: {text}", "sources": [ref]}
                for ref, author, text in extract_source_messages(request)
            ]
        )
    return make_json_response(candidates=[], conditions_met=[])


def parse_verification_input(request):
    return json.loads(request["messages"][0]["content"])


def make_verification_handler(verdict, reason="As scripted."):
    """Return a handler that gives every claim the same `verdict`."""

    def handle_request(request):
        claims = parse_verification_input(request)["claims"]
        verdicts = [{"claim": claim["claim"], "reason": reason, "verdict": verdict} for claim in claims]
        return make_json_response(verdicts=verdicts)

    return handle_request


def make_reconciliation_handler(earlier_text, later_text, relation="replaced"):
    """Return a handler that reports `relation` if the request has statements that contain the two texts."""

    def handle_request(request):
        statements = json.loads(request["messages"][0]["content"])
        pairs = [
            {"earlier": earlier["id"], "later": later["id"], "relation": relation}
            for earlier in statements
            for later in statements
            if earlier_text in earlier["text"] and later_text in later["text"]
        ]
        return make_json_response(pairs=pairs)

    return handle_request


class FakeClaude:
    def __init__(self):
        self.requests = []
        self.verification_requests = []
        self.reconciliation_requests = []
        self.search_requests = []
        self.validation_errors = []
        self.response_queue = deque()
        self.outage_status = None  # if set, the HTTP status returned for every valid request
        self.chat_handler = lambda request: make_text_response("OK")
        self.job_handler = make_default_job_response
        self.verification_handler = make_verification_handler("supported")
        self.reconciliation_handler = make_json_response(pairs=[])
        self.search_handler = make_search_handler()
        self._server = ThreadingHTTPServer(
            ("127.0.0.1", 0), type("Handler", (RequestHandler,), {"fake": self})
        )
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": self.url}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()

    def enqueue_responses(self, *responses):
        """Queue `responses`: each is a MessageResponse, an ErrorResponse or a function of the request."""
        self.response_queue.extend(responses)

    @property
    def last_request_text(self):
        return serialize_request(self.requests[-1])

    def handle_request(self, request):
        requests, dedicated_handler = {
            "Verdicts": (self.verification_requests, self.verification_handler),
            "Pairs": (self.reconciliation_requests, self.reconciliation_handler),
        }.get(get_schema_title(request), (self.requests, None))
        if any(tool.get("type", "").startswith("web_search") for tool in request.get("tools", [])):
            requests, dedicated_handler = self.search_requests, self.search_handler
        requests.append(request)
        if error_message := next(find_request_errors(request), None):
            self.validation_errors.append(error_message)
            return ErrorResponse(400, error_message)
        if request["model"] not in MODELS:
            return ErrorResponse(404)
        if self.outage_status:
            return ErrorResponse(self.outage_status)
        if dedicated_handler:
            response = dedicated_handler
        elif self.response_queue:
            response = self.response_queue.popleft()
        elif get_schema_title(request):
            response = self.job_handler
        else:
            response = self.chat_handler
        return response(request) if callable(response) else response


def generate_stream_events(request, response):
    usage = {"input_tokens": len(serialize_request(request)) // 3, "output_tokens": 1} | response.usage
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
    }
    yield {"type": "message_start", "message": message | {"stop_reason": None, "usage": usage}}
    signature = compute_thinking_signature(request, len(request["messages"]))
    for index, block in enumerate([{"type": "thinking", "thinking": "", "signature": ""}, *response.blocks]):
        deltas = []
        if block["type"] == "thinking":
            deltas = [{"type": "signature_delta", "signature": signature}]
        elif block["type"] == "text":
            fragments = re.findall(r"(?s).{1,200}", block["text"])
            deltas = [{"type": "text_delta", "text": fragment} for fragment in fragments]
            block = block | {"text": ""}
        elif block["type"] == "tool_use":
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            block = block | {"id": f"toolu_{signature[:8]}{index}", "input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            time.sleep(response.delta_delay)
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    if response.error_event:
        yield {"type": "error", "error": {"type": response.error_event, "message": "As scripted."}}
    elif response.stop_reason:
        delta = {"stop_reason": response.stop_reason, "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 20} | response.usage}
        yield {"type": "message_stop"}


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        model = self.path.removeprefix("/v1/models/")
        if not self.is_authorized:
            self.send_api_error(ErrorResponse(401))
        elif model in MODELS:
            self.send_json(200, {"type": "model", "id": model, "display_name": model, "lifecycle": "active"})
        else:
            self.send_api_error(ErrorResponse(404))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = self.fake.handle_request(request) if self.is_authorized else ErrorResponse(401)
        if isinstance(response, ErrorResponse):
            self.send_api_error(response)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):
            for event in generate_stream_events(request, response):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    @property
    def is_authorized(self):
        return self.headers["Authorization"] == f"Bearer {API_KEY}"

    def send_api_error(self, response):
        error = {"type": ERROR_TYPES.get(response.status, "api_error"), "message": response.message}
        if response.code:
            error["details"] = {"error_code": response.code}
        self.send_json(response.status, {"type": "error", "error": error})

    def send_json(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass
