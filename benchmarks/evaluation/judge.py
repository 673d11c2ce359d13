"""Ask a model which memories and routines assert a statement. It is shown no start or end dates."""

import json

from pydantic import BaseModel

from agent.llm.client import call_model_structured
from agent.llm.errors import InvalidResponseError
from agent.models import ApiCall
from benchmarks.evaluation.snapshots import Item

JUDGE_INSTRUCTIONS = """\
Each check has a `statement` and numbered `items` that a personal assistant holds for its owner, in any language.
An item is a memory, or an active routine or reminder.
For every check, give as `items` the numbers of those that assert the statement, alone or together, or an empty list.
An item does not assert the statement if it denies it, says that it is cancelled or over, or says it of somebody else.
An active routine or reminder asserts the request that it carries out, and the event that it gives notice of in time.
A memory that says not to run a routine asserts that the routine is paused."""


class Match(BaseModel):
    check: int
    items: list[int]


class Matches(BaseModel):
    matches: list[Match]


def match_items(checks: list[tuple[str, list[Item]]]) -> list[list[Item]]:
    """Return, for each pair of a statement and items, the items that assert it. Make at most one call."""
    questions = [
        {"check": index, "statement": statement, "items": dict(enumerate(item.text for item in items))}
        for index, (statement, items) in enumerate(checks)
        if items
    ]
    if not questions:
        return [[] for _check in checks]
    response = call_model_structured(
        ApiCall.Purpose.DREAM, JUDGE_INSTRUCTIONS, json.dumps(questions, ensure_ascii=False), Matches
    )
    numbers = {match.check: match.items for match in response.matches}
    matches = []
    for index, (_statement, items) in enumerate(checks):
        if items and (index not in numbers or not set(numbers[index]) <= set(range(len(items)))):
            raise InvalidResponseError(
                f"The judge returned invalid items for check {index}: {numbers.get(index)}"
            )
        matches.append([items[number] for number in numbers[index]] if items else [])
    return matches
