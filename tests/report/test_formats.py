import csv
import io
import re
import shutil
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from mocl_dist.report.document import labelled
from mocl_dist.report.formats import render_tables
from mocl_dist.report.html import render_page
from mocl_dist.report.model import slug
from mocl_dist.report.terminal import print_results
from mocl_dist.results.statistics import NamedSweep
from tests.report.sweeps import ablation, answered, first, full_sweep, manifest_of, tables_of, with_facts


def summary(sweep, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_results([sweep], console)
    return console.file.getvalue()


def test_every_format_shows_the_same_figure():
    manifest = manifest_of("a", seeds=[0, 1], methods=["per_task"])
    sweep = answered(manifest, {"per_task": [first(280), first(288)]})
    # The seeds give 12.706 x 1. Of 400 rows, 280 score 1 and 8 score 0.5, which gives 1.96 x 2.258.
    assert "| per_task | given | 71.0 ± 13.5 | 2 of 2 |" in render_tables([sweep], "markdown")
    assert r"per\_task & given & 71.0 $\pm$ 13.5 & 2 of 2 \\" in render_tables([sweep], "latex")
    assert "71.0<small> ± 13.5" in render_page([sweep])
    assert "71.0 ± 13.5" in summary(sweep)
    line = next(csv.DictReader(io.StringIO(render_tables([sweep], "csv", "task-known-til"))))
    assert (line["row"], line["column"]) == ("per_task / given", "Average")
    figures = [float(line[name]) for name in ("value", "low", "high", "total_low", "total_high")]
    assert figures == pytest.approx([71, 58.294, 83.706, 57.546, 84.454], abs=2e-3)


def test_names_stay_text_in_markdown():
    name = r"<b>a|b</b> *c* _d_ [e](f) `g` &amp; ~~h~~ \ i"
    page = MarkdownIt("js-default", {"html": True}).render(
        render_tables([full_sweep([name, "x\ny"])], "markdown")
    )
    assert r">&lt;b&gt;a|b&lt;/b&gt; *c* _d_ [e](f) `g` &amp;amp; ~~h~~ \ i</td>" in page
    assert ">x y</td>" in page
    assert set(re.findall("<em>(.*?)</em>", page)) == {"Task known", "Task unknown"}
    tags = set(re.findall(r"<(\w+)", page))
    assert tags == {"em", "strong", "h2", "h3", "p", "table", "thead", "tbody", "tr", "th", "td"}


def test_names_stay_text_in_latex():
    text = render_tables([full_sweep([r"[1]\input{x}&%$#_~^--", "b\n\nc"])], "latex")
    assert r"{[}1{]}\textbackslash{}input\{x\}\&\%\$\#\_\textasciitilde{}\textasciicircum{}-{}- & " in text
    assert r"\input" not in text
    assert "\nb c & " in text


def test_no_cell_of_the_csv_is_a_formula():
    names = ["=1+1", "+a", "-b", "@c", "\t=d"]
    lines = list(csv.DictReader(io.StringIO(render_tables([full_sweep(names)], "csv"))))
    texts = {line[column] for line in lines for column in ("table", "row", "column", "text")}
    assert {"'=1+1", "'+a", "'-b", "'@c", "hindsight"} <= texts
    assert not [text for text in texts if text.lstrip().startswith(("=", "+", "-", "@"))]
    assert min(float(line["value"]) for line in lines if line["value"]) < 0  # numbers stay numbers


def test_control_characters_reach_no_format():
    name = "a\x1b[2J\x07\x9b\u202eb"
    sweep = full_sweep([name, "b"], 6, description=name, methods=["mocl"], facts={"command": name})
    sweeps = [NamedSweep(sweep.tables, sweep.manifest, each) for each in (name, "other")]
    page = render_page(sweeps)
    texts = [page[: page.index("<script>")], summary(sweeps[0])]
    for text in texts + [render_tables(sweeps, format) for format in ("markdown", "latex", "csv")]:
        assert "2J" in text and not set(text) & set("\x1b\x07\x9b\u202e")
    assert not [each for each in re.findall('application/json">(.*)', page) if "\\u001b" in each]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_compiles_every_table_and_main_fits_the_page(tmp_path):
    tasks = [r"[1]\input{x}&%$#_~^--<>|`*", "é “b”", "c"]
    sweep = full_sweep(tasks, 6, orders=[tasks, tasks[::-1], tasks[1:] + tasks[:1]])
    sweep = NamedSweep(sweep.tables, with_facts(sweep.manifest, commonest_score=0.7))

    def compiled(tables):
        head = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        (tmp_path / "paper.tex").write_text(f"{head}\n{tables}\n\\end{{document}}", "utf-8")
        command = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        return done.stdout, re.findall(r"newlabel\{(.*?)\}", (tmp_path / "paper.aux").read_text())

    log, labels = compiled(render_tables([sweep], "latex", "main"))
    assert labels == ["tab:demo-main"] and "Overfull" not in log
    log, labels = compiled(render_tables(ablation(), "latex", "main"))
    assert labels == ["tab:demo-main"] and "Overfull" not in log
    every = render_tables([sweep], "latex")
    assert (
        len(set(compiled(every)[1])) == every.count(r"\begin{table}") > 60
    )  # too many to hold back without \clearpage


def test_names_stay_text_in_the_terminal():
    text = summary(full_sweep(["[red]a[/b]", ":smile:\x1b[2J"]))
    assert "[red]a[/b]" in text and ":smile:" in text and "\x1b" not in text


def test_the_summary_fits_80_columns_and_adds_orders_when_there_is_room():
    sweep = full_sweep("abc", orders=[[*"abc"], [*"bca"], [*"cab"]])
    narrow = summary(sweep)
    assert max(map(len, narrow.splitlines())) <= 80
    assert re.search(r"^sequential +known +tuned +\d+\.\d ± \d\.\d† +9 of 9", narrow, re.M)
    assert "Tuning moved mocl" in narrow and "mocl leads " in narrow
    assert "To settle:" not in narrow and "To settle:" in summary(sweep, width=120)  # the column's note
    assert "Order 3" not in narrow and "Order 3" in summary(sweep, width=120)


@pytest.mark.parametrize("width", [80, 60])
def test_the_terminal_breaks_no_word_of_a_wide_table(width):
    text = summary(full_sweep(["agnews", "yahoo_answers_topics"], 6), width)
    winners = text[text.index("Best parameters") : text.index("Validation scores chose")]
    assert max(map(len, winners.splitlines())) <= width
    assert {"Learning", "Prefix", "Validation", "Trials", "yahoo_answers_topics"} <= set(winners.split())


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Task known (TIL)", "task-known-til"),
        ("Café “crème”: ../per_task=4", "cafe-creme-per_task-4"),
        ("新闻 分类、Новости", "新闻-分类новости"),
        ("हिन्दी 한국어 ガイド", "हिन्दी-한국어-ガイド"),
        ("新" * 100, "新" * 53),
    ],
)
def test_a_name_keeps_the_letters_of_every_script_and_fits_a_files_name(text, name):
    assert slug(text) == name


def test_tables_of_tasks_with_chinese_names_are_told_apart():
    long = "很长" * 40
    sweep = full_sweep(["新闻", "情感", f"{long}一", f"{long}二"], 6, methods=["mocl"], seeds=[0])
    names = [block.name for block in labelled([sweep]) if block.name.startswith("search-history")]
    assert names[:2] == ["search-history-新闻", "search-history-情感"] and len(set(names)) == 4


def test_the_ranking_of_an_ablation_keeps_a_row_on_one_line():
    console = Console(file=io.StringIO(), width=90)
    print_results(ablation(), console)
    assert len(re.findall(r"^\d+ .* ± .* ± .* (behind|noise)", console.file.getvalue(), re.M)) == 23


def test_a_log_that_is_not_utf8_takes_the_summary():
    log = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_results([full_sweep(["é", "b"])], Console(file=log, width=80))
    log.seek(0)
    assert " +- " in log.read()


@pytest.mark.parametrize(
    "emptied", ["scores", "trials", "stages", "runs", "epochs", "weights", "routes", None]
)
def test_an_unfinished_sweep_renders(emptied):
    facts = {"state": "running"}
    whole = full_sweep(
        "abc", 6, orders=[["a", "b"], ["c"]], seeds=[0, 1], params={"prune_threshold": 0.3}, facts=facts
    )
    tables = whole.tables | {emptied: whole.tables[emptied].slice(0, 0)} if emptied else tables_of()
    sweep = NamedSweep(tables, whole.manifest)
    texts = [render_tables([sweep], format) for format in ("markdown", "latex")]
    for text in [*texts, render_page([sweep]), summary(sweep)]:
        assert "This sweep has not finished." in text
    assert (",,,missing," in render_tables([sweep], "csv")) == (emptied in ("scores", "routes", None))


def test_reports_load_no_heavy_library():
    code = (
        "import sys, mocl_dist.report.html, mocl_dist.report.formats, mocl_dist.report.terminal;"
        "print(sorted({'ray', 'torch', 'optuna', 'scipy', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
