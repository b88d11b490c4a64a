import csv
import io
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from mocl_dist.report.formats import render_tables
from mocl_dist.report.html import render_html
from mocl_dist.report.terminal import print_summary
from tests.report.sweeps import full_sweep, manifest_of, score_rows, tables_of


def summary(tables, manifest, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_summary(tables, manifest, console)
    return console.file.getvalue()


def test_every_format_shows_the_same_figure():
    manifest = manifest_of("a", seeds=[0, 1], methods=["per_task"])
    rows = score_rows(manifest, [[0.70]], "per_task") + score_rows(manifest, [[0.72]], "per_task", seed=1)
    tables = tables_of(scores=rows)
    assert "| per_task | given | 71.0 ± 12.7 | 2 of 2 |" in render_tables(tables, manifest, "markdown")
    assert r"per\_task & given & 71.0 $\pm$ 12.7 & 2 of 2 \\" in render_tables(tables, manifest, "latex")
    assert "71.0<small> ± 12.7" in render_html(tables, manifest)
    assert "71.0 ± 12.7" in summary(tables, manifest)
    line = next(csv.DictReader(io.StringIO(render_tables(tables, manifest, "csv"))))
    assert (line["row"], line["column"]) == ("per_task / given", "Average")
    assert [float(line[name]) for name in ("value", "low", "high")] == pytest.approx(
        [71, 58.294, 83.706], abs=1e-3
    )


def test_names_stay_text_in_markdown():
    name = r"<b>a|b</b> *c* _d_ [e](f) `g` &amp; ~~h~~ \ i"
    page = MarkdownIt("js-default", {"html": True}).render(
        render_tables(*full_sweep([name, "x\ny"]), "markdown")
    )
    assert r">&lt;b&gt;a|b&lt;/b&gt; *c* _d_ [e](f) `g` &amp;amp; ~~h~~ \ i</td>" in page
    assert ">x y</td>" in page
    assert set(re.findall(r"<(\w+)", page)) == {"h2", "h3", "p", "table", "thead", "tbody", "tr", "th", "td"}


def test_names_stay_text_in_latex():
    text = render_tables(*full_sweep([r"[1]\input{x}&%$#_~^--", "b\n\nc"]), "latex")
    assert r"{[}1{]}\textbackslash{}input\{x\}\&\%\$\#\_\textasciitilde{}\textasciicircum{}-{}- & " in text
    assert r"\input" not in text
    assert "\nb c & " in text


def test_no_cell_of_the_csv_is_a_formula():
    names = ["=1+1", "+a", "-b", "@c", "\t=d"]
    lines = list(csv.DictReader(io.StringIO(render_tables(*full_sweep(names), "csv"))))
    texts = {line[column] for line in lines for column in ("table", "row", "column", "text")}
    assert {"'=1+1", "'+a", "'-b", "'@c", "hindsight"} <= texts
    assert not [text for text in texts if text.lstrip().startswith(("=", "+", "-", "@"))]
    assert min(float(line["value"]) for line in lines if line["value"]) < 0  # numbers stay numbers


def test_names_stay_text_in_the_terminal():
    text = summary(*full_sweep(["[red]a[/b]", ":smile:\x1b[2J"]))
    assert "[red]a[/b]" in text and ":smile:" in text and "\x1b" not in text


def test_the_summary_fits_80_columns_and_adds_orders_when_there_is_room():
    sweep = full_sweep("abc", orders=[[*"abc"], [*"bca"], [*"cab"]])
    narrow = summary(*sweep)
    assert max(map(len, narrow.splitlines())) <= 80
    assert re.search(r"^sequential +known +tuned +\d+\.\d ± \d\.\d† +9 of 9", narrow, re.M)
    assert "Tuning helped mocl" in narrow
    assert "Order 3" not in narrow and "Order 3" in summary(*sweep, width=120)


def test_a_log_that_is_not_utf8_takes_the_summary():
    log = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_summary(*full_sweep(["é", "b"]), Console(file=log, width=80))
    log.seek(0)
    assert " +- " in log.read()


@pytest.mark.parametrize("emptied", [*tables_of(), None])
def test_an_unfinished_sweep_renders(emptied):
    facts = {"state": "running"}
    tables, manifest = full_sweep(
        "abc", 6, orders=[["a", "b"], ["c"]], params={"prune_threshold": 0.3}, facts=facts
    )
    tables = tables | {emptied: tables[emptied].slice(0, 0)} if emptied else tables_of()
    texts = [render_tables(tables, manifest, format) for format in ("markdown", "latex")]
    for text in [*texts, render_html(tables, manifest), summary(tables, manifest)]:
        assert "This sweep has not finished." in text
    assert (",missing\n" in render_tables(tables, manifest, "csv")) == (
        emptied in ("scores", "trials", "routes", None)
    )


def test_reports_load_no_heavy_library():
    code = (
        "import sys, mocl_dist.report.html, mocl_dist.report.formats, mocl_dist.report.terminal;"
        "print(sorted({'ray', 'torch', 'optuna'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
