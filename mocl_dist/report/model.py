"""The building blocks of a report. Every string here is plain text, which each format must escape."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mocl_dist.results.estimates import Estimate

HINDSIGHT, NOT_COMPARABLE, TRIVIAL = "†", "‡", "↓"
# Control codes, line breaks, and the marks that reverse the text after them.
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
MOST_RANKED = 16  # a longer ranking is folded on the page, and its chart shows only this many
Row = dict[str, Any]  # one row of an Arrow table, or of a chart's data


@dataclass(frozen=True)
class Number:
    """A figure in a table or a sentence, with its interval and its footnote marks."""

    value: float | None  # None if the figure was expected but is missing
    style: str = ".1f"
    margin: float | None = None
    marks: str = ""
    seed_margin: float | None = None  # the part of `margin` that the seeds alone give
    shade: float | None = None  # how dark the cell of a heat map is, from 0 to 1
    best: bool = False

    @property
    def figure(self) -> str:
        return "missing" if self.value is None else format(self.value, self.style)

    @property
    def interval(self) -> str:
        """The margin as text. It is empty for an exact figure, such as a frozen module's forgetting."""
        return f" ± {self.margin:.1f}" if self.margin else ""

    def __str__(self) -> str:
        return self.figure + self.interval + self.marks


Cell = str | Number  # "" where a figure does not apply


def points(estimate: Estimate | None, marks: str = "", signed: bool = False, comparisons: int = 1) -> Number:
    """Show an estimate in percentage points, with a margin that allows for this many comparisons."""
    if estimate is None:
        return Number(None)
    return Number(
        100 * estimate.mean,
        style="+z.1f" if signed else "z.1f",
        margin=percent(estimate.total_margin(comparisons)),
        marks=marks,
        seed_margin=percent(estimate.margin),
    )


def percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def count(value: float | None) -> Number:
    return Number(value, ",.0f")


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    keys: int = 1  # how many leading columns name a row
    notes: list[str] = field(default_factory=list)
    heat_map: str = ""  # if set, the table is drawn as a heat map, and this is its horizontal axis's title
    name: str = ""  # for --table, links and files; by default it is made from the title
    across: str = ""  # if the columns after the keys are the values of an axis, this is that axis's name
    headings: dict[int, str] = field(default_factory=dict)  # subheadings, by the row that each stands above
    ranked: bool = False  # rows are sorted by score, so rows with equal first keys are not grouped
    optional_columns: int = 0  # how many of the last columns a narrow terminal may drop
    notes_on: dict[str, str] = field(default_factory=dict)  # the one of `notes` to drop with such a column

    @property
    def full_columns(self) -> list[str]:
        """The column names with their axis spelt out, for formats whose headers cannot span columns."""
        if not self.across:
            return self.columns
        return [*self.columns[: self.keys], *(f"{self.across}={name}" for name in self.columns[self.keys :])]

    def repeated_keys(self, row: int) -> int:
        """Count the leading keys that repeat those of the row above. The last key never counts."""
        if self.ranked or row == 0 or row in self.headings:
            return 0
        pairs = zip(self.rows[row][: self.keys - 1], self.rows[row - 1], strict=False)
        return next((place for place, (own, above) in enumerate(pairs) if own != above), self.keys - 1)

    @cached_property
    def group_starts(self) -> set[int]:
        """The rows that need a space above them, because their first key starts a new group.

        There are none if no key repeats. The first row and rows under a subheading need no space.
        """
        rows = range(len(self.rows))
        starts = {row for row in rows if not self.repeated_keys(row)}
        return starts - {0, *self.headings} if len(starts) < len(rows) else set()

    @property
    def most_marks(self) -> int:
        """The most footnote marks that any one figure has."""
        cells = (cell for row in self.rows for cell in row)
        return max((len(cell.marks) for cell in cells if isinstance(cell, Number)), default=0)

    @cached_property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds any number."""
        return [
            any(isinstance(row[place], Number) for row in self.rows) for place in range(len(self.columns))
        ]


@dataclass(frozen=True)
class Chart:
    title: str
    figure: dict[str, Any]  # a Vega-Lite specification, made by `charts`
    note: str = ""
    name: str = ""


@dataclass(frozen=True)
class Listing:
    """Preformatted text, such as a command or a sweep file."""

    title: str
    text: str


@dataclass(frozen=True)
class Caution:
    """Something that a reader must know before trusting the figures."""

    text: str


ReportBlock = str | Caution | Table | Chart | Listing


@dataclass(frozen=True)
class View:
    """Blocks that the page shows together. The page shows one view of a section at a time."""

    label: str
    blocks: list[ReportBlock]
    name: str = ""


@dataclass(frozen=True)
class ReportSection:
    title: str
    views: list[View]
    chooser: str = ""  # the label of the menu that switches between views; empty if there is no menu


def one_line(text: str) -> str:
    return re.sub(f"{CONTROLS.pattern}+", " ", text)


def _spelling(character: str) -> str:
    """Drop a Latin letter's accents, and keep the letters, marks and digits of every other script."""
    plain = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
    if plain:
        return re.sub(r"\W", " ", plain)
    return character if unicodedata.category(character)[0] in "LMN" else ""


def slug(text: str, most_bytes: int = 160) -> str:
    """Reduce text to a name that is safe for a file, a LaTeX label and a link."""
    words = "".join(map(_spelling, unicodedata.normalize("NFKC", text))).lower().split()
    return "-".join(words).encode()[:most_bytes].decode(errors="ignore")


def listed(names: list[str], most: int = 6) -> str:
    """Join names as "a, b and c". A list longer than `most` ends in "and 5 more"."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def grouped(rows: list[Row], *columns: str) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in columns), []).append(row)
    return groups
