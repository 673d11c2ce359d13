"""Price API calls and enforce the monthly spending cap."""

import datetime as dt
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.db.models import Count, Q, QuerySet, Sum
from django.db.models.functions import TruncDate
from django.utils import timezone
from django.utils.translation import gettext as _

from agent.llm.errors import ClaudeError
from agent.models import ApiCall
from agent.services import outbox
from memory.health import ProblemKey, clear_problem, report_problem
from memory.models import Settings
from memory.utils.dates import get_day_start, get_next_month_start

# US dollars per million input, output and cache-read tokens. docs/cost.md lists the sources.
PRICES = {
    "claude-fable-5-2": ("8", "40", "0.80"),
    "claude-fable-5-1": ("10", "50", "0.25"),
    "claude-opus-5-6": ("4", "20", "0.20"),
    "claude-opus-5-5": ("4", "20", "0.20"),
    "claude-opus-5": ("5", "25", "0.50"),
    "claude-sonnet-5-6": ("2", "10", "0.10"),
    "claude-sonnet-5-5": ("2", "10", "0.10"),
    "claude-haiku-5-5": ("0.10", "0.50", "0.01"),
    "claude-haiku-4-5": ("1", "5", "0.10"),
}
LONG_PROMPT_THRESHOLD_TOKENS = 100_000
LONG_PROMPT_PRICES = {"claude-haiku-5-5": ("0.50", "2.50", "0.05")}
MAX_PRICES = tuple(max(column, key=Decimal) for column in zip(*PRICES.values(), strict=True))
CACHE_WRITE_MULTIPLIER = Decimal("1.25")  # Relative to the input price.
WEB_SEARCH_PRICE = Decimal("0.01")
ONE_CENT = Decimal("0.01")

# Background jobs stop at this fraction of the cap, which reserves the rest for chat.
BACKGROUND_CAP_FRACTION = Decimal("0.9")
LEDGER_DAYS = 31
USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_write_tokens", "cache_read_tokens", "web_searches")


@dataclass(frozen=True)
class MonthlyCost:
    cap: Decimal
    known_cost: Decimal
    unpriced_call_count: int
    # Compared with `cap`. It is `known_cost` plus the calls to unlisted Claude models at MAX_PRICES.
    estimated_cost: Decimal

    def __str__(self) -> str:
        params = {"spent": format_dollars(self.known_cost, self.unpriced_call_count), "cap": self.cap}
        return _("This month: %(spent)s of a cap of $%(cap)s") % params


def calculate_cost(api_call: ApiCall) -> Decimal | None:
    """Return the cost of `api_call` in US dollars, or None if its model is not in PRICES."""
    model = re.sub(r"-\d{8}$", "", api_call.model)
    prompt_tokens = api_call.input_tokens + api_call.cache_write_tokens + api_call.cache_read_tokens
    price_table = PRICES | LONG_PROMPT_PRICES if prompt_tokens > LONG_PROMPT_THRESHOLD_TOKENS else PRICES
    prices = price_table.get(model)
    return _apply_prices(prices, api_call) if prices else None


def format_dollars(amount: Decimal | None, unpriced_call_count: int = 0) -> str:
    """Format `amount`, noting any calls of unknown cost so that they never appear as zero."""
    if unpriced_call_count:
        return _("%(known)s + unknown") % {"known": format_dollars(amount)} if amount else _("unknown")
    amount = amount or Decimal(0)
    precision = 4 if 0 < amount < ONE_CENT else 2
    return f"${amount:.{precision}f}"


def get_monthly_cost() -> MonthlyCost:
    month_start = get_day_start(timezone.localdate().replace(day=1))
    is_unpriced_claude = Q(cost=None, model__contains="claude")
    totals = ApiCall.objects.filter(created_at__gte=month_start).aggregate(
        **_build_cost_aggregates(),
        **{name: Sum(name, filter=is_unpriced_claude, default=0) for name in USAGE_FIELDS},
    )
    unpriced_usage = ApiCall(**{name: totals[name] for name in USAGE_FIELDS})
    return MonthlyCost(
        cap=Settings.load().monthly_cap,
        known_cost=totals["known_cost"],
        unpriced_call_count=totals["unpriced_call_count"],
        estimated_cost=totals["known_cost"] + _apply_prices(MAX_PRICES, unpriced_usage),
    )


def get_ledger(api_calls: QuerySet[ApiCall]) -> QuerySet[ApiCall, Any]:
    """Aggregate `api_calls` by local day and purpose, over the LEDGER_DAYS that end with the latest call.

    Each row has `day`, `purpose`, `call_count`, `known_cost`, `unpriced_call_count`, and `total_<field>`
    for USAGE_FIELDS.
    """
    if latest_call := api_calls.order_by("created_at").last():
        first_day = timezone.localdate(latest_call.created_at) - dt.timedelta(days=LEDGER_DAYS - 1)
        api_calls = api_calls.filter(created_at__gte=get_day_start(first_day))
    usage_totals = {f"total_{name}": Sum(name) for name in USAGE_FIELDS}
    groups = api_calls.order_by().annotate(day=TruncDate("created_at")).values("day", "purpose")
    rows = groups.annotate(call_count=Count("pk"), **_build_cost_aggregates(), **usage_totals)
    return rows.order_by("-day", "purpose")


def check_spending_cap(purpose: str, model: str) -> None:
    """Raise ClaudeError if the monthly budget for `purpose` is spent, unless `model` is local.

    Notify the owner once when the cap is near, and once when it is reached.
    """
    monthly_cost = get_monthly_cost()
    if monthly_cost.estimated_cost < monthly_cost.cap * BACKGROUND_CAP_FRACTION:
        clear_problem(ProblemKey.SPENDING_CAP)
        return
    if not is_claude_model(model):
        return
    is_cap_reached = monthly_cost.estimated_cost >= monthly_cost.cap
    if is_cap_reached:
        message = _("The monthly spending cap is reached, so Claude is not being called.")
    else:
        message = _("The monthly spending cap is near, so the diary, dreaming and routines have stopped.")
    next_month_start = get_next_month_start(timezone.localdate())
    fix = _("Raise the cap in Settings, or wait until %(day)s.") % {"day": next_month_start}
    report_problem(ProblemKey.SPENDING_CAP, message, fix)
    outbox_key = f"cap:{next_month_start}:{monthly_cost.cap}:{is_cap_reached}"
    outbox.enqueue_owner_message(outbox_key, f"{message} {fix}\n{monthly_cost}")
    if is_cap_reached or purpose not in ApiCall.INTERACTIVE_PURPOSES:
        raise ClaudeError(message)


def is_claude_model(model: str) -> bool:
    """Return True if `model` contains "claude". Any other model is assumed to run on the owner's server."""
    return "claude" in model


def _build_cost_aggregates() -> dict[str, Any]:
    return {"known_cost": Sum("cost", default=0), "unpriced_call_count": Count("pk", filter=Q(cost=None))}


def _apply_prices(prices: tuple[str, ...], api_call: ApiCall) -> Decimal:
    input_price, output_price, cache_read_price = map(Decimal, prices)
    weighted_input_tokens = api_call.input_tokens + api_call.cache_write_tokens * CACHE_WRITE_MULTIPLIER
    microdollars = (
        weighted_input_tokens * input_price
        + api_call.output_tokens * output_price
        + api_call.cache_read_tokens * cache_read_price
    )
    return microdollars / 1_000_000 + api_call.web_searches * WEB_SEARCH_PRICE
