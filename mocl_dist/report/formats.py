"""The report's tables as Markdown, LaTeX or CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import pyarrow as pa

from mocl_dist.data.output import escape_formulas
from mocl_dist.errors import InputError, nearest
from mocl_dist.report.cautions import unfinished
from mocl_dist.report.document import labelled, title_of
from mocl_dist.report.model import HINDSIGHT, NOT_COMPARABLE, TRIVIAL, Cell, Number, Table, one_line, slug
from mocl_dist.results.statistics import NamedSweep

# An underscore inside a word is safe, and `per_task` reads better without a backslash.
MARKDOWN_SPECIALS = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # `\\` would take them as its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "→": r"$\rightarrow$",
        TRIVIAL: r"$^\downarrow$",
        HINDSIGHT: r"$^\dagger$",
        NOT_COMPARABLE: r"$^\ddagger$",
    }
)
CSV_NOTES = {
    HINDSIGHT: "hindsight",
    NOT_COMPARABLE: "not comparable",
    TRIVIAL: "no better than the commonest class",
}
CSV_FIELDS = ("table", "row", "column", "value", "low", "high", "text", "total_low", "total_high", "name")
CSV_TEXT_FIELDS = ("table", "row", "column", "text", "name")
MOST_FLOATS = 15  # LaTeX fails if too many tables wait for a page, so a page break follows this many
LONG_TEXT = 40  # a LaTeX column wraps if any of its cells has more characters than this


def _markdown_text(cell: Cell) -> str:
    text = MARKDOWN_SPECIALS.sub(r"\\\g<0>", one_line(str(cell)))
    return f"**{text}**" if isinstance(cell, Number) and cell.best else text


def _markdown(table: Table) -> str:
    def line(cells: Iterable[Cell]) -> str:
        return "| " + " | ".join(map(_markdown_text, cells)) + " |"

    rule = line("--:" if numeric else ":--" for numeric in table.numeric)
    lines = [line(table.full_columns), rule]
    for place, row in enumerate(table.rows):
        if heading := table.headings.get(place):
            lines.append(f"| *{_markdown_text(heading)}* |" + " |" * (len(row) - 1))
        lines.append(line(row))
    body = "\n".join(lines)
    return "\n\n".join([f"### {_markdown_text(table.title)}", body, *map(_markdown_text, table.notes)])


def _latex_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return re.sub("-(?=-)", "-{}", one_line(cell).translate(LATEX_ESCAPES))
    figure = re.sub("^-", "$-$", cell.figure)
    return (rf"\textbf{{{figure}}}" if cell.best else figure) + _latex_text(cell.interval + cell.marks)


def _latex_row(cells: Iterable[Cell]) -> str:
    return " & ".join(map(_latex_text, cells)) + r" \\"


def _latex_alignment(table: Table, column: int) -> str:
    if any(len(str(row[column])) > LONG_TEXT for row in table.rows):
        return r"p{0.45\linewidth}"
    return "r" if table.numeric[column] else "l"


def _latex_rows(table: Table) -> Iterator[str]:
    width = len(table.columns)
    if table.across:
        over = rf"\multicolumn{{{width - table.keys}}}{{c}}{{{_latex_text(table.across)}}}"
        yield "& " * table.keys + over + r" \\"
        yield rf"\cmidrule(l){{{table.keys + 1}-{width}}}"
    yield _latex_row(table.columns)
    for place, row in enumerate(table.rows):
        if place == 0 or place in table.headings:
            yield r"\midrule"
        if place in table.group_starts:
            yield r"\addlinespace"
        if heading := table.headings.get(place):
            yield rf"\multicolumn{{{width}}}{{l}}{{\emph{{{_latex_text(heading)}}}}} \\"
        repeated = table.repeated_keys(place)
        yield _latex_row([""] * repeated + row[repeated:])


def _latex(table: Table, sweep: str) -> str:
    """Render one table. Its label includes the sweep's name, so one paper can hold several sweeps."""
    caption = _latex_text(" ".join([f"{table.title}.", *table.notes]))
    label = slug(f"{sweep} {table.name}")
    alignments = "".join(_latex_alignment(table, column) for column in range(len(table.columns)))
    lines = [
        r"\begin{table}[htbp]",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{label}}}",
        r"\centering\small\smallskip\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # shrinks it only if too wide
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        *_latex_rows(table),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _csv_figures(cell: Number, value: float) -> dict[str, str]:
    figures = {"value": value}
    for prefix, margin in (("", cell.seed_margin), ("total_", cell.margin)):
        if margin is not None:
            figures |= {f"{prefix}low": value - margin, f"{prefix}high": value + margin}
    return {name: f"{figure:.10g}" for name, figure in figures.items()}


def _csv_rows(table: Table) -> Iterator[dict[str, str]]:
    for row in table.rows:
        name = " / ".join(map(str, row[: table.keys]))
        for column, cell in zip(table.full_columns[table.keys :], row[table.keys :], strict=True):
            place = {"table": table.title, "row": name, "column": column, "name": table.name}
            if isinstance(cell, str):
                if cell:
                    yield place | {"text": cell}
            elif cell.value is None:
                yield place | {"text": "missing"}
            else:
                notes = "; ".join(CSV_NOTES[mark] for mark in cell.marks)
                yield place | _csv_figures(cell, cell.value) | {"text": notes}


def _csv(tables: Iterable[Table]) -> str:
    """Write one line for each cell, so that tables of different shapes fit in one regular file."""
    rows = [row for table in tables for row in _csv_rows(table)]
    for field in CSV_TEXT_FIELDS:
        cells, _ = escape_formulas(pa.array([one_line(row[field]) for row in rows], pa.string()))
        for row, cell in zip(rows, cells.to_pylist(), strict=True):
            row[field] = cell
    text = io.StringIO()
    writer = csv.DictWriter(text, CSV_FIELDS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _latex_file(tables: Iterable[Table], title: str, warning: str) -> str:
    parts = [rf"% Needs \usepackage{{booktabs,graphicx}}. {one_line(warning)}".strip()]
    for number, table in enumerate(tables, 1):
        parts.append(_latex(table, title))
        if number % MOST_FLOATS == 0:
            parts.append(r"\clearpage")
    return "\n\n".join(parts) + "\n"


def table_files(table: Table, title: str, warning: str) -> dict[str, str]:
    """Return the files that `--table` writes for a table of the report `title`, by their endings."""
    return {"csv": _csv([table]), "tex": _latex_file([table], title, warning)}


def render_tables(
    sweeps: Sequence[NamedSweep],
    format: Literal["markdown", "latex", "csv"],
    name: str | None = None,
    title: str | None = None,
) -> str:
    """Render every table of the report, or only the one called `name`."""
    tables = {block.name: block for block in labelled(sweeps) if isinstance(block, Table)}
    if name is not None and name not in tables:
        raise InputError(f'--table: this report has no table "{one_line(name)}"; {nearest(name, tables)}')
    shown = [table for table in tables.values() if name in (None, table.name)]
    if format == "csv":
        return _csv(shown)
    title, warning = title or title_of(sweeps), unfinished(sweeps)
    if format == "latex":
        return _latex_file(shown, title, warning)
    heading = f"## {_markdown_text(title)}" if name is None else ""
    return "\n\n".join(filter(None, [heading, _markdown_text(warning), *map(_markdown, shown)])) + "\n"
