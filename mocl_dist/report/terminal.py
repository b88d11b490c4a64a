"""Prints a summary of the results to a terminal or a job's log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from mocl_dist.report import tuning
from mocl_dist.report.cautions import cautions, unfinished
from mocl_dist.report.evaluations import evaluations
from mocl_dist.report.forgetting import forgetting_sentences
from mocl_dist.report.methods import scores_table
from mocl_dist.report.model import Cell, Table, one_line
from mocl_dist.report.verdict import leading
from mocl_dist.results.statistics import NamedSweep

ASCII = str.maketrans({"±": "+-", "†": "*", "‡": "#", "↓": "!", "“": '"', "”": '"'})


def _text(cell: Cell, console: Console, style: str = "") -> Text:
    """Wrap a cell in a `Text`, which Rich never reads as markup.

    Characters that the console cannot encode are escaped, so that printing cannot crash a finished sweep.
    """
    text = one_line(str(cell))
    if console.options.ascii_only:
        text = text.translate(ASCII)
    return Text(text.encode(console.encoding, "backslashreplace").decode(console.encoding), style)


def _grid(table: Table, console: Console, stacked: bool = False) -> rich.table.Table:
    """Lay out a table. With `stacked`, each word of a column's name has a line of its own."""
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, numeric in zip(table.columns, table.numeric, strict=True):
        header = Text("\n").join(_text(part, console) for part in (name.split() if stacked else [name]))
        grid.add_column(header, justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*(_text(cell, console) for cell in row))
    return grid


def _fits(table: Table, console: Console, stacked: bool = False) -> bool:
    unbounded = console.options.update_width(10_000)
    return console.measure(_grid(table, console, stacked), options=unbounded).maximum <= console.width


def _part(table: Table, start: int, end: int) -> Table:
    """Keep the keys, and the columns from `start` up to `end`."""
    places = [*range(table.keys), *range(start, end)]
    rows = [[row[place] for place in places] for row in table.rows]
    return replace(table, columns=[table.columns[place] for place in places], rows=rows)


def _narrowed(table: Table, console: Console) -> Table:
    """Drop optional columns from the right until the table fits the console."""
    for _ in range(table.optional_columns):
        if _fits(table, console):
            break
        notes = [note for note in table.notes if note != table.notes_on.get(table.columns[-1])]
        table = replace(_part(table, table.keys, len(table.columns) - 1), notes=notes)
    return table


def _grids(table: Table, console: Console) -> Iterator[rich.table.Table]:
    """Lay out a table in as many parts as it takes to break no word. Each part repeats the keys."""
    start, last = table.keys, len(table.columns)
    while start < last:
        fitting = (end for end in range(last, start, -1) if _fits(_part(table, start, end), console, True))
        end = next(fitting, last)  # if not even one column fits, parts would not help
        part = _part(table, start, end)
        yield _grid(part, console, stacked=not _fits(part, console))
        start = end


def _print_table(table: Table, console: Console) -> None:
    console.print()
    console.print(_text(table.title, console, "bold"))
    for place, grid in enumerate(_grids(table, console)):
        if place:
            console.print()
        console.print(grid)
    for note in table.notes:
        console.print(_text(note, console, "dim"))


def _print_details(sweep: NamedSweep, console: Console) -> None:
    title = f"Test scores of {sweep.name}"
    table = scores_table(title, sweep, sweep.lines)
    if not _fits(table, console):
        table = scores_table(title, sweep, sweep.lines, by_order=False)
    _print_table(table, console)
    if search := sweep.spec.search:
        _print_table(tuning.winners_table(sweep, search), console)
        console.print()
        for sentence in tuning.sentences(sweep, search):
            console.print(_text(sentence, console))


def print_results(sweeps: Sequence[NamedSweep], console: Console) -> None:
    """Print the verdict last, so that it stays on the screen. A single sweep gets its details first."""
    if len(sweeps) == 1:
        _print_details(sweeps[0], console)
    for block in evaluations(sweeps):
        if isinstance(block, Table):
            _print_table(block, console)
    standings = leading(sweeps)
    if standings and standings[0].gaps:
        _print_table(_narrowed(standings[0].table(), console), console)
    console.print()
    for each in standings:
        details = each.details() if each is standings[0] else ()
        console.print(_text(each.lead(), console, "bold"), *(_text(more, console) for more in details))
        if sentences := forgetting_sentences(each.ranking, sweeps):
            console.print(_text(" ".join(sentences), console))
    for caution in filter(None, [*cautions(sweeps), unfinished(sweeps)]):
        console.print(_text(caution, console, "yellow"))
