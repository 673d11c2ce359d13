"""The admin page of model calls and their cost."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext_lazy as _

from agent.llm import cost
from agent.models import ApiCall
from memory.admin.base import ReadOnlyAdmin
from memory.utils.dates import ONE_DAY, get_day_start, get_next_month_start, parse_date


class MonthFilter(admin.SimpleListFilter):
    """Replaces `date_hierarchy`, which on SQLite calls a Python function for every row."""

    title = _("month")
    parameter_name = "month"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        oldest_call = ApiCall.objects.order_by("created_at").first()
        months = [timezone.localdate().replace(day=1)]
        while oldest_call and oldest_call.created_at < get_day_start(months[-1]):
            months.append((months[-1] - ONE_DAY).replace(day=1))
        return [(str(month), date_format(month, "YEAR_MONTH_FORMAT")) for month in months]

    def queryset(self, request: HttpRequest, queryset: QuerySet[ApiCall]) -> QuerySet[ApiCall]:
        if self.value() not in dict(self.lookup_choices):
            return queryset
        month_start = parse_date(str(self.value()))
        return queryset.filter(
            created_at__gte=get_day_start(month_start),
            created_at__lt=get_day_start(get_next_month_start(month_start)),
        )


@admin.register(ApiCall)
class ApiCallAdmin(ReadOnlyAdmin[ApiCall]):
    """Shows totals by day and purpose above the list of calls. The filters apply to both."""

    list_display = ["created_at", "purpose", "model", "formatted_cost", *cost.USAGE_FIELDS]
    list_display_links = None
    list_filter = [MonthFilter, "purpose", "model"]
    ordering = ["-created_at"]

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        response = super().changelist_view(request, extra_context)
        if isinstance(response, TemplateResponse) and response.context_data and "cl" in response.context_data:
            rows = cost.get_ledger(response.context_data["cl"].queryset)
            response.context_data |= {
                "monthly_cost": cost.get_monthly_cost(),
                "usage_fields": [ApiCall._meta.get_field(name) for name in cost.USAGE_FIELDS],
                "ledger": [_format_ledger_row(row) for row in rows],
            }
        return response

    @admin.display(description=_("cost"), ordering="cost")
    def formatted_cost(self, api_call: ApiCall) -> str:
        return cost.format_dollars(api_call.cost, api_call.cost is None)


def _format_ledger_row(row: dict[str, Any]) -> list[object]:
    usage_totals = [f"{row[f'total_{name}']:,}" for name in cost.USAGE_FIELDS]
    total_cost = cost.format_dollars(row["known_cost"], row["unpriced_call_count"])
    purpose_label = ApiCall.Purpose(row["purpose"]).label
    return [row["day"].isoformat(), purpose_label, row["call_count"], *usage_totals, total_cost]
