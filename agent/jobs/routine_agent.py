"""Have Claude perform one run of a routine, with no conversation history."""

from asgiref.sync import async_to_sync
from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import BaseModel, Field

from agent.chat.reply import MAX_ROUNDS, run_tool_loop
from agent.chat.request_builder import build_routine_request
from agent.citations import extract_cited_refs, strip_citations
from agent.llm.errors import InvalidResponseError
from agent.models import JobRun, Routine, RoutineState
from agent.models.routines import MAX_STATE_LENGTH
from agent.prompts import render_prompt
from agent.tools import Tool, read_memory, remember_statement, search_memory, tool
from agent.turn import Turn
from memory.utils.errors import ApplicationError
from memory.utils.text import collapse_whitespace, indent_continuation_lines, sanitize_text, truncate_text

MAX_ERROR_LENGTH = 300


class FinishArguments(BaseModel, title="Finish"):
    post: str = Field("", description="What to post. Empty if there is nothing worth saying.")
    state: str = Field(
        "",
        max_length=MAX_STATE_LENGTH,
        description="Replaces your note for the next run. Empty keeps the old one.",
    )
    failure: str = Field("", description="Why the job could not be done. Then nothing is posted or saved.")


def run_routine(routine: Routine, run: JobRun, turn: Turn) -> tuple[str, str]:
    """Return the text to post and the new state; either can be empty. The caller saves them."""
    previous_state = RoutineState.objects.filter(routine=routine).first()
    if previous_state:
        turn.context.audiences.add(previous_state.audience)
        turn.context.private_texts.append(previous_state.text)
        # An earlier run may have copied external content into the state.
        turn.context.mark_external_content()
    prompt = render_prompt(
        "routine",
        name=routine.name,
        instructions=routine.prompt,
        due_at=f"{timezone.localtime(run.due_at):%F %A %H:%M}",
        max_rounds=MAX_ROUNDS - 1,  # Tools are disabled in the last round.
        state=previous_state and indent_continuation_lines(previous_state.text),
    )
    finish_calls: list[FinishArguments] = []

    @tool(name="finish")
    def finish_run(turn: Turn, args: FinishArguments) -> str:
        """End the run. Call it once, by itself, after you have read everything."""
        if sanitize_text(args.state) != args.state.strip():
            raise ApplicationError(
                "Part of `state` looks like a password or token, and would be masked. Reword `state`."
            )
        finish_calls.append(args)
        turn.effects.cited_refs |= extract_cited_refs(args.post)
        turn.effects.is_finished = True
        return ""

    tools: list[Tool[Turn]] = [search_memory, read_memory, remember_statement, finish_run]
    text = async_to_sync(run_tool_loop)(turn, build_routine_request(turn, prompt), tools)
    # The run fails if a server that it called returned no result, even if Claude reports success.
    server_failures = turn.effects.server_failures
    error_messages = [*server_failures.values(), *(call.failure for call in finish_calls)]
    if error_message := next(filter(None, error_messages), None):
        raise ApplicationError(
            truncate_text(collapse_whitespace(sanitize_text(error_message)), MAX_ERROR_LENGTH)
        )
    if finish_calls:
        return sanitize_text(strip_citations(finish_calls[-1].post)), finish_calls[-1].state
    if previous_state or server_failures or not text:
        # Posting without a new state would make the next run post the same content again.
        raise InvalidResponseError(_("Claude did not finish the run."))
    return text, ""
