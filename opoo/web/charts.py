"""Geometry of the SVG bar charts. The content security policy forbids sizing bars with inline styles."""

import datetime as dt
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from django.utils.formats import date_format
from django_stubs_ext import StrOrPromise

VIEWBOX_HEIGHT = 100


@dataclass(frozen=True)
class Series:
    label: StrOrPromise
    css_class: str
    values: Mapping[dt.date, float]


class Bar(NamedTuple):
    x: int
    y: str
    height: str
    css_class: str
    title: str


@dataclass(frozen=True)
class Chart:
    """A stacked bar chart with one stack per day."""

    days: list[dt.date]
    series: list[Series]
    value_format: str = "{:,.0f}"

    @property
    def max_total(self) -> float:
        return max(sum(series.values.get(day, 0) for series in self.series) for day in self.days)

    @property
    def max_total_label(self) -> str:
        return self.value_format.format(self.max_total)

    def build_bars(self) -> Iterator[Bar]:
        scale = VIEWBOX_HEIGHT / (self.max_total or 1)
        for x, day in enumerate(self.days):
            day_label = date_format(day, "MONTH_DAY_FORMAT")
            y = float(VIEWBOX_HEIGHT)
            for series in self.series:
                if value := series.values.get(day):
                    height = value * scale
                    y -= height
                    title = f"{day_label} · {series.label} · {self.value_format.format(value)}"
                    yield Bar(x, f"{y:.1f}", f"{height:.1f}", series.css_class, title)
