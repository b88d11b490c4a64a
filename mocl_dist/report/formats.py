"""The report's tables as Markdown, LaTeX or CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from mocl_dist.report.document import sections, warning
from mocl_dist.report.model import HINDSIGHT, NOT_COMPARABLE, Cell, Number, Section, Table, one_line
from mocl_dist.results.manifest import Manifest
from mocl_dist.results.statistics import Scores, Tables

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
        HINDSIGHT: r"$^\dagger$",
        NOT_COMPARABLE: r"$^\ddagger$",
    }
)
CSV_NOTES = {HINDSIGHT: "hindsight", NOT_COMPARABLE: "not comparable", "": ""}


def _markdown_text(cell: Cell) -> str:
    return MARKDOWN_SPECIALS.sub(r"\\\g<0>", one_line(str(cell)))


def _markdown(table: Table) -> str:
    def line(cells: Iterable[Cell]) -> str:
        return "| " + " | ".join(map(_markdown_text, cells)) + " |"

    rule = line("--:" if table.is_numeric(column) else ":--" for column in range(len(table.columns)))
    body = "\n".join([line(table.columns), rule, *map(line, table.rows)])
    return "\n\n".join([f"### {_markdown_text(table.title)}", body, *map(_markdown_text, table.notes)])


def _latex_text(cell: Cell) -> str:
    text = one_line(str(cell)).translate(LATEX_ESCAPES)
    return re.sub("^-", "$-$", text) if isinstance(cell, Number) else re.sub("-(?=-)", "-{}", text)


def _latex(table: Table) -> str:
    def line(cells: Iterable[Cell]) -> str:
        return " & ".join(map(_latex_text, cells)) + r" \\"

    alignment = "".join("r" if table.is_numeric(column) else "l" for column in range(len(table.columns)))
    caption = _latex_text(" ".join([f"{table.title}.", *table.notes]))
    head = [r"\begin{table}[htbp]", r"\centering", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    foot = [r"\bottomrule", r"\end{tabular}", rf"\caption{{{caption}}}", r"\end{table}"]
    return "\n".join([*head, line(table.columns), r"\midrule", *map(line, table.rows), *foot])


def _csv_text(text: str) -> str:
    """A spreadsheet takes a leading apostrophe to mean text."""
    text = one_line(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv_rows(table: Table) -> Iterator[list[object]]:
    for row in table.rows:
        name = " / ".join(map(str, row[: table.keys]))
        for column, cell in zip(table.columns[table.keys :], row[table.keys :], strict=True):
            place = [_csv_text(text) for text in (table.title, name, column)]
            if isinstance(cell, str):
                if cell:
                    yield [*place, "", "", "", _csv_text(cell)]
            elif cell.value is None:
                yield [*place, "", "", "", "missing"]
            else:
                bounds = [] if cell.margin is None else [cell.value - cell.margin, cell.value + cell.margin]
                value, low, high, *_ = [*(f"{number:.10g}" for number in (cell.value, *bounds)), "", ""]
                yield [*place, value, low, high, CSV_NOTES[cell.mark]]


def _csv(tables: Iterable[Table]) -> str:
    """A line for each cell, so that tables of different shapes make one regular file."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["table", "row", "column", "value", "low", "high", "text"])
    for table in tables:
        writer.writerows(_csv_rows(table))
    return text.getvalue()


def _tables_of(section: Section) -> Iterator[Table]:
    yield from (block for block in section.blocks if isinstance(block, Table))
    for label, blocks in section.views.items():
        yield from (
            replace(each, title=f"{each.title}: {label}") for each in blocks if isinstance(each, Table)
        )


def render_tables(tables: Tables, manifest: Manifest, format: Literal["markdown", "latex", "csv"]) -> str:
    scores = Scores(tables, manifest)
    shown = [table for section in sections(tables, scores, manifest) for table in _tables_of(section)]
    if format == "csv":
        return _csv(shown)
    caution = warning(scores, manifest)
    if format == "markdown":
        parts = [f"## {_markdown_text(manifest.spec.name)}", caution, *map(_markdown, shown)]
    else:
        parts = [rf"% Needs \usepackage{{booktabs}}. {caution}".strip(), *map(_latex, shown)]
    return "\n\n".join(filter(None, parts)) + "\n"
