"""The tables for a paper: `main` has a row for each method, or lays out an ablation by its axes."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mocl_dist.report.cautions import unfair
from mocl_dist.report.model import Cell, Number, Table
from mocl_dist.report.naming import METHOD, is_ablation, settings, with_router
from mocl_dist.report.wording import Lines, average, forgetting, legend, measure, shown_config
from mocl_dist.results.statistics import Line, NamedSweep

MOST_COLUMNS = 6  # this many scores with their intervals fit across a page


def _embolden(rows: Sequence[list[Cell]], column: int, lowest_is_best: bool) -> None:
    """Mark a column's best figures, compared as they are printed. If all of them tie, none is marked."""
    cells = [
        (row, cell) for row in rows if isinstance(cell := row[column], Number) and cell.value is not None
    ]
    printed = {float(cell.figure) for _, cell in cells}
    if len(printed) > 1:
        best = min(printed) if lowest_is_best else max(printed)
        for row, cell in cells:
            row[column] = replace(cell, best=float(cell.figure) == best)


class _Part(NamedTuple):
    """A group of rows under one subheading. Lines compete for bold type only within their part."""

    routed: bool
    old_data: bool

    @property
    def heading(self) -> str:
        setting = "Task unknown" if self.routed else "Task known"
        return f"{setting}, with old data" if self.old_data else setting


def _part(sweep: NamedSweep, line: Line) -> _Part:
    return _Part(not line.task_known, sweep.manifest.methods[line.method].keeps_old_data)


def _names(sweep: NamedSweep, line: Line, sweeps: Sequence[NamedSweep]) -> dict[str, str]:
    """Return the cells that name a line's row. They omit "old data", which the subheading says."""
    return settings(sweep, sweeps) | {METHOD: with_router(line.method, line)}


def _filled(
    table: Table,
    sweeps: Sequence[NamedSweep],
    lines: Lines,
    cells_of: Callable[[NamedSweep, Line], dict[str, Cell]],
    lower_is_better: Collection[str] = (),
) -> Table:
    """Fill an empty table with the cells that `cells_of` gives for each line, by column.

    Lines with equal keys share a row. In the columns in `lower_is_better`, the lowest figure is the bold one.
    """
    keys, columns = table.columns[: table.keys], table.columns[table.keys :]
    rows: dict[Hashable, list[Cell]] = {}
    rivals: dict[tuple[int, Hashable], list[list[Cell]]] = {}
    first_rows: dict[_Part, int] = {}
    for sweep, line in sorted(lines, key=lambda pair: _part(*pair)):
        part, names = _part(sweep, line), [_names(sweep, line, sweeps)[key] for key in keys]
        first_rows.setdefault(part, len(rows))
        row = rows.setdefault((part, *names), [*names, *("" for _ in columns)])
        for column, cell in cells_of(sweep, line).items():
            place = len(keys) + columns.index(column)
            row[place] = cell
            rivals.setdefault((place, (part, sweep.measure(line.router))), []).append(row)
    for (place, _), competing in rivals.items():
        _embolden(competing, place, table.columns[place] in lower_is_better)
    headings = {place: part.heading for part, place in first_rows.items()}
    return _annotated(replace(table, rows=list(rows.values())), headings, sweeps, lines)


def _annotated(table: Table, headings: dict[int, str], sweeps: Sequence[NamedSweep], lines: Lines) -> Table:
    """Add the notes and subheadings. A table with only one part names that part in its caption instead."""
    (caption,) = table.notes
    if any(isinstance(cell, Number) and cell.best for row in table.rows for cell in row):
        scope = "column and part" if len(headings) > 1 else "column"
        caption += f" The best of each {scope} is in bold."
    if len(headings) == 1:
        caption, headings = f"{headings[0]}. {caption}", {}
    notes = [caption]
    if all(shown_config(sweep) == "tuned" for sweep, _ in lines):
        notes.append("Parameters were tuned on validation rows.")
    notes += [*unfair(sweeps), *legend(sweeps, table.rows)]
    return replace(table, notes=notes, headings=headings)


def _by_line(sweeps: Sequence[NamedSweep], lines: Lines) -> Table:
    """Lay out a row for each line, with its score on each order, its average and its forgetting."""
    keys, orders = list(_names(*lines[0], sweeps)), sweeps[0].orders
    # A column such as "Order 2" must mean the same order in every row.
    shows_orders = 1 < len(orders) <= MOST_COLUMNS and all(sweep.orders == orders for sweep in sweeps)
    shows_forgetting = any(sweep.transfer_orders and line.task_known for sweep, line in lines)

    def cells(sweep: NamedSweep, line: Line) -> dict[str, Cell]:
        found: dict[str, Cell] = {}
        if shows_orders:
            for order in orders:
                found[f"Order {order}"] = replace(average(sweep, line, order), margin=None, seed_margin=None)
        found["Average"] = average(sweep, line)
        if shows_forgetting:
            found["Forgetting"] = forgetting(sweep, line)
        return found

    empty = Table(
        "Final test scores", [*keys, *cells(*lines[0])], [], len(keys), [measure(lines)], name="main"
    )
    return _filled(empty, sweeps, lines, cells, lower_is_better=["Forgetting"])


def _by_axes(sweeps: Sequence[NamedSweep], lines: Lines, axis: str, values: list[str]) -> Iterator[Table]:
    """Lay out a column for each value of `axis`, in separate tables for scores, forgetting and routers."""
    keys = [key for key in _names(*lines[0], sweeps) if key != axis]

    def table(
        title: str,
        name: str,
        note: str,
        chosen: Lines,
        cell: Callable[[NamedSweep, Line], Cell],
        lower_is_better: Collection[str] = (),
    ) -> Table:
        def cells(sweep: NamedSweep, line: Line) -> dict[str, Cell]:
            return {settings(sweep, sweeps)[axis]: cell(sweep, line)}

        empty = Table(title, [*keys, *values], [], len(keys), [note], name=name, across=axis)
        return _filled(empty, sweeps, chosen, cells, lower_is_better)

    known = [(sweep, line) for sweep, line in lines if line.task_known]
    routed = [(sweep, line) for sweep, line in lines if not line.task_known]
    yield table("Final test scores", "main", measure(known or routed), known or routed, average)
    forgotten = (forgetting(sweep, line) for sweep, line in known)
    if any(isinstance(cell, Number) and cell.value for cell in forgotten):
        note = "A task's best earlier test score, less its final one, in points."
        yield table("Forgetting", "forgetting", note, known, forgetting, lower_is_better=values)
    if known and routed:
        yield table("Scores under a router", "main-unknown", measure(routed), routed, average)


def main_tables(sweeps: Sequence[NamedSweep]) -> Iterable[Table]:
    """Choose the layout. In an ablation, the longest axis that fits across a page gives the columns."""
    configs = {sweep: shown_config(sweep) for sweep in sweeps}
    lines = [(sweep, line) for sweep in sweeps for line in sweep.lines_under(configs[sweep])]
    every = [settings(sweep, sweeps) for sweep in sweeps]
    axes = {axis: list(dict.fromkeys(each[axis] for each in every)) for axis in every[0]}
    fitting = [axis for axis, values in axes.items() if len(values) <= MOST_COLUMNS]
    has_rows = len(axes) > 1 or any(len(sweep.spec.methods) > 1 for sweep in sweeps)
    if is_ablation(sweeps) and fitting and has_rows:
        axis = max(fitting, key=lambda axis: len(axes[axis]))
        return _by_axes(sweeps, lines, axis, axes[axis])
    return [_by_line(sweeps, lines)]
