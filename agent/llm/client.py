"""All calls to the Anthropic API, with cost recording and error reporting."""

import asyncio
import json
import ssl
from collections.abc import Awaitable, Callable
from functools import cache
from itertools import groupby
from typing import Any, TypeVar

import anthropic
import httpx2
from anthropic.types import Message
from asgiref.sync import async_to_sync
from django.utils.translation import gettext as _
from pydantic import BaseModel, ValidationError

from agent.llm import cost
from agent.llm.errors import ClaudeError, InvalidResponseError
from agent.models import ApiCall
from agent.prompts import render_prompt
from agent.utils.threads import run_in_thread
from memory.health import ProblemKey, clear_problem, report_problem
from memory.models import Problem, Settings
from memory.utils.errors import ApplicationError
from memory.utils.text import sanitize_text, truncate_text
from opoo.config import load_config

TextCallback = Callable[[str], Awaitable[None]]
ResponseT = TypeVar("ResponseT", bound=BaseModel)

# These cover a whole call, retries included: the SDK obeys a Retry-After header of any duration.
CHAT_TIMEOUT_SECONDS = 180
BACKGROUND_TIMEOUT_SECONDS = 600
VALIDATION_TIMEOUT_SECONDS = 15
MAX_OUTPUT_TOKENS = 32_000  # Includes thinking, which cannot be disabled.
MAX_API_MESSAGE_LENGTH = 400


async def call_model(
    purpose: str, *, on_text: TextCallback | None = None, **request: Any
) -> tuple[Message, ApiCall]:
    """Stream one Messages API call, and return the response and its ApiCall row. Raise ClaudeError on failure.

    `request` is passed to the SDK. `on_text` receives the accumulated text after each delta.
    """
    model = get_model_name(purpose, await run_in_thread(Settings.load))
    await run_in_thread(cost.check_spending_cap, purpose, model)
    timeout = CHAT_TIMEOUT_SECONDS if purpose in ApiCall.INTERACTIVE_PURPOSES else BACKGROUND_TIMEOUT_SECONDS
    request |= {"model": model, "max_tokens": MAX_OUTPUT_TOKENS}
    message = None
    try:
        async with (
            asyncio.timeout(timeout),
            create_client() as client,
            client.messages.stream(**request) as stream,
        ):
            async for event in stream:
                if message or event.type == "message_start":
                    message = stream.current_message_snapshot
                if event.type == "text" and on_text:
                    await on_text(extract_text(stream.current_message_snapshot))
        if not message:
            raise httpx2.RemoteProtocolError("empty stream")
    except (anthropic.APIError, httpx2.HTTPError, TimeoutError) as error:
        raise ClaudeError(await run_in_thread(_report_error, error, model)) from error
    finally:
        if message:  # A failed or canceled response is billed too.
            api_call = await run_in_thread(_save_api_call, purpose, model, message)
    await run_in_thread(clear_problem, ProblemKey.CLAUDE)
    if message.stop_reason is None:
        raise ClaudeError(_("Claude's answer was cut off on its way here."))
    if message.stop_reason == "refusal":
        raise InvalidResponseError(_("Claude declined to answer."))
    return message, api_call


def call_model_structured(
    purpose: str, instructions: str, user_content: str, response_model: type[ResponseT]
) -> ResponseT:
    """Call `request_structured_output` from synchronous code, and return only the response."""
    response, _api_call = async_to_sync(request_structured_output)(
        purpose, instructions, user_content, response_model
    )
    return response


async def request_structured_output(
    purpose: str, instructions: str, user_content: str, response_model: type[ResponseT]
) -> tuple[ResponseT, ApiCall]:
    """Call the model, and return its response parsed as `response_model` and the call's row.

    Raise InvalidResponseError if the response is incomplete or does not validate.
    """
    schema = _build_output_schema(response_model)
    if not cost.is_claude_model(get_model_name(purpose, await run_in_thread(Settings.load))):
        # llama.cpp's server accepts `output_config` but ignores it.
        instructions += "\n\n" + render_prompt("output_schema", schema=json.dumps(schema))
    message, api_call = await call_model(
        purpose,
        system=instructions,
        messages=[{"role": "user", "content": user_content}],
        output_config={"format": {"type": "json_schema", "schema": schema}},
    )
    response_json = extract_text(message) if message.stop_reason == "end_turn" else ""
    try:
        return response_model.model_validate_json(response_json), api_call
    except ValidationError:
        # Not chained: the ValidationError quotes the response, and logs must not contain chat text.
        raise InvalidResponseError(
            _("Claude's answer was incomplete or not in the form asked for.")
        ) from None


@async_to_sync
async def validate_api_key(api_key: str, model: str) -> None:
    """Raise ApplicationError if the API rejects `api_key` or cannot be reached."""
    try:
        async with create_client(api_key) as client:
            await client.with_options(timeout=VALIDATION_TIMEOUT_SECONDS, max_retries=0).models.retrieve(
                model
            )
    except (anthropic.AuthenticationError, anthropic.PermissionDeniedError):
        raise ApplicationError(_("Claude refused the API key.")) from None
    except anthropic.NotFoundError:
        pass  # Authentication succeeded. A local server may not list its models.
    except anthropic.APIError:
        raise ApplicationError(_("Claude could not be reached, or did not finish in time.")) from None


def get_model_name(purpose: str, settings: Settings) -> str:
    if purpose in (ApiCall.Purpose.VERIFICATION, ApiCall.Purpose.RECONCILIATION):
        # A server that runs another model has no Claude model to verify with.
        return (
            settings.verification_model if cost.is_claude_model(settings.chat_model) else settings.chat_model
        )
    return settings.chat_model if purpose == ApiCall.Purpose.CHAT else settings.background_model


def extract_text(message: Message) -> str:
    """Join the text blocks, with a blank line wherever another block, such as a web search, separates them.

    Adjacent text blocks get no separator, because citations split a sentence into several.
    """
    passages = [
        "".join(block.text for block in blocks if block.type == "text").strip()
        for _is_text, blocks in groupby(message.content, lambda block: block.type == "text")
    ]
    return "\n\n".join(filter(None, passages))


def build_assistant_message(message: Message) -> dict[str, Any]:
    """Convert a response to a request message. Omit blank text blocks, which the API emits but rejects."""
    blocks = [block for block in message.content if block.type != "text" or block.text.strip()]
    return {"role": "assistant", "content": blocks}


def create_client(api_key: str = "") -> anthropic.AsyncAnthropic:
    """Return a client for `api_key`, which defaults to the configured key."""
    config = load_config()
    api_key = api_key or config.anthropic_api_key
    if not api_key:
        raise ClaudeError(_("No Anthropic API key is set."))
    http_client = anthropic.DefaultAsyncHttpxClient(verify=_get_ssl_context())
    return anthropic.AsyncAnthropic(
        api_key=api_key, base_url=config.anthropic_base_url or None, http_client=http_client
    )


@cache
def _get_ssl_context() -> ssl.SSLContext:
    """Return a shared context, because loading the CA certificates takes tens of milliseconds."""
    return httpx2.create_ssl_context()


def _build_output_schema(response_model: type[BaseModel]) -> dict[str, Any]:
    """Return the JSON schema of `response_model` with every field required.

    Each optional field enlarges the compiled grammar, which has an undocumented size limit.
    """
    schema = anthropic.transform_schema(response_model.model_json_schema())
    for subschema in (schema, *schema.get("$defs", {}).values()):
        if "properties" in subschema:
            subschema["required"] = list(subschema["properties"])
    return schema


def _save_api_call(purpose: str, model: str, message: Message) -> ApiCall:
    usage = message.usage
    api_call = ApiCall(
        purpose=purpose,
        model=model,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_write_tokens=usage.cache_creation_input_tokens or 0,
        cache_read_tokens=usage.cache_read_input_tokens or 0,
        web_searches=usage.server_tool_use.web_search_requests if usage.server_tool_use else 0,
    )
    api_call.cost = cost.calculate_cost(api_call)
    api_call.save()
    return api_call


def _report_error(error: Exception, model: str) -> str:
    """Report `error` to the owner as a Problem, and return a message that is safe to show to any user."""
    message, fix = _describe_error(error, model)
    report_problem(ProblemKey.CLAUDE, message, fix)
    if isinstance(error, anthropic.APIStatusError) and error.status_code < 500 and error.api_message:
        # Only `api_message` distinguishes a spending limit from a bad request. It may quote the request,
        # so it bypasses `report_problem`, which logs.
        api_message = truncate_text(sanitize_text(error.api_message), MAX_API_MESSAGE_LENGTH)
        Problem.objects.filter(key=ProblemKey.CLAUDE).update(fix=f"{fix} (API: {api_message})")
    return message


def _describe_error(error: Exception, model: str) -> tuple[str, str]:
    """Return the `message` and `fix` of the Problem for `error`."""
    transient_fix = _("This usually passes; night jobs try again by themselves.")
    if not isinstance(error, anthropic.APIStatusError):
        return _("Claude could not be reached, or did not finish in time."), transient_fix
    match error:
        case anthropic.AuthenticationError():
            fix = _("Enter a valid key in Set-up, or set ANTHROPIC_API_KEY.")
            return _("Claude refused the API key."), fix
        case anthropic.NotFoundError():
            fix = _("Choose another in Settings.")
            return _("Claude has no model called %(model)s.") % {"model": model}, fix
        case anthropic.PaymentRequiredError() | anthropic.EnforcedSpendLimitReachedError():
            fix = _("See Billing in the Claude Console.")
            return _("The Anthropic account cannot pay for more calls."), fix
        case anthropic.RateLimitError():
            return _("Claude's rate limit was reached."), transient_fix
    if 400 <= error.status_code < 500:
        fix = _("Check the model in Settings and the account in the Claude Console.")
        return _("Claude rejected the request; `status` says why."), fix
    return _("Claude is overloaded or out of order."), transient_fix
