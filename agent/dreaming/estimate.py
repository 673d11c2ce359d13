"""Estimates the cost of dreaming imported history."""

import math
from decimal import Decimal

from django.db.models import Count, Sum
from django.db.models.functions import Length
from django.utils.translation import gettext as _

from agent.dreaming import light, rem
from agent.llm import cost
from agent.llm.batching import MAX_BATCH_CHARACTERS
from agent.llm.client import get_model_name
from agent.models import ApiCall
from memory.models import Settings

# The prefix that `rem.format_source` adds to each source.
SOURCE_HEADER_LENGTH = 32
OUTPUT_TOKENS_PER_CALL = 4000
# The calls for each batch.
PURPOSES = (ApiCall.Purpose.DREAM, ApiCall.Purpose.VERIFICATION, ApiCall.Purpose.RECONCILIATION)


def format_cost_estimate() -> str:
    """Format the estimate for `dream --history`. It assumes one token per character, which overestimates."""
    totals = [
        sources.aggregate(count=Count("pk"), length=Sum(Length("text"), default=0))
        for sources in light.get_undreamt_sources(history=True)
    ]
    source_count = sum(total["count"] for total in totals)
    character_count = sum(total["length"] for total in totals) + source_count * SOURCE_HEADER_LENGTH
    batch_count = math.ceil(character_count / MAX_BATCH_CHARACTERS)
    settings = Settings.load()
    costs = [_estimate_call_cost(get_model_name(purpose, settings)) for purpose in PURPOSES]
    is_price_unknown = None in costs
    total_cost = cost.format_dollars(sum(filter(None, costs), Decimal()) * batch_count, is_price_unknown)
    return _(
        "Messages and diary lines to dream: %(count)d. Model calls: about %(calls)d. "
        "Cost: up to about %(cost)s. Add --yes to go ahead."
    ) % {"count": source_count, "calls": batch_count * len(PURPOSES), "cost": total_cost}


def _estimate_call_cost(model: str) -> Decimal | None:
    full_batch_call = ApiCall(
        model=model,
        input_tokens=MAX_BATCH_CHARACTERS + rem.MEMORY_BUDGET_CHARACTERS,
        output_tokens=OUTPUT_TOKENS_PER_CALL,
        cache_write_tokens=0,
        cache_read_tokens=0,
    )
    return cost.calculate_cost(full_batch_call)
