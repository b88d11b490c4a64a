"""What a report is made of. Every string here is plain text, and each format escapes it."""

import re
from dataclasses import dataclass, field
from typing import Any

from mocl_dist.results.statistics import Estimate

HINDSIGHT, NOT_COMPARABLE = "†", "‡"
Row = dict[str, Any]  # of an Arrow table


@dataclass(frozen=True)
class Number:
    value: float | None  # None is a gap: the figure was expected, and is missing
    style: str = ".1f"
    margin: float | None = None
    mark: str = ""
    shade: float | None = None  # from 0 to 1, in a heat map

    @property
    def figure(self) -> str:
        return "missing" if self.value is None else format(self.value, self.style)

    @property
    def interval(self) -> str:
        return "" if self.margin is None else f" ± {self.margin:.1f}"

    def __str__(self) -> str:
        return self.figure + self.interval + self.mark


Cell = str | Number  # "" where a figure does not apply


def points(estimate: Estimate | None, mark: str = "", signed: bool = False) -> Number:
    if estimate is None:
        return Number(None)
    margin = None if estimate.margin is None else 100 * estimate.margin
    return Number(100 * estimate.mean, "+z.1f" if signed else ".1f", margin, mark)


def count(value: float | None) -> Number:
    return Number(value, ",.0f")


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    keys: int = 1  # how many leading columns name a row
    notes: list[str] = field(default_factory=list)
    heat_map: bool = False

    def is_numeric(self, column: int) -> bool:
        return any(isinstance(row[column], Number) for row in self.rows)


@dataclass(frozen=True)
class Chart:
    title: str
    figure: dict[str, Any]  # Plotly's data and layout, from `charts`
    note: str = ""


@dataclass(frozen=True)
class Listing:
    title: str
    text: str


Block = str | Table | Chart | Listing


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    views: dict[str, list[Block]] = field(default_factory=dict)  # the page shows one at a time
    chooser: str = ""  # what the views are views of


def one_line(text: str) -> str:
    """Without line breaks, or the control codes that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def grouped(rows: list[Row], *columns: str) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in columns), []).append(row)
    return groups
