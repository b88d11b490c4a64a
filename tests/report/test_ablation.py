import csv
import io

import numpy as np
import pytest
import yaml
from pytest import approx
from scipy import stats

from mocl_dist.report.cautions import cautions, unfinished
from mocl_dist.report.formats import render_tables
from mocl_dist.report.html import render_page
from mocl_dist.report.naming import line_name
from mocl_dist.report.record import provenance_views
from mocl_dist.report.verdict import leading
from mocl_dist.results import comparisons
from mocl_dist.results.statistics import NamedSweep
from tests.report.sweeps import (
    ablation,
    answered,
    blocks,
    cells,
    drawn,
    first,
    manifest_of,
    tables_of,
    variants_of,
    with_facts,
)

TWO = ["mocl", "per_task"]
SMALL = {"data.train_per_class": ["4", "16"], "module": ["prefix", "lora"]}


def varied(axes, right, methods=("mocl",), seeds=(0,)):
    """`right` gives each variant's marks, by method and seed."""
    manifest = manifest_of("a", methods=list(methods), seeds=list(seeds), routers=[])
    return [
        NamedSweep(answered(manifest, dict(zip(methods, marks, strict=True))).tables, manifest, name, point)
        for (name, point), marks in zip(variants_of(axes), right, strict=True)
    ]


def counted(axes, *counts):
    return varied(axes, [[[first(count)]] for count in counts])


@pytest.mark.parametrize(
    ("axes", "name"),
    [
        (SMALL, "train_per_class=4, prefix"),
        ({"backbone.model": ["/a/t5/final", "/a/bert/final"], "engine": ["torch"]}, "t5/final"),
        ({"params.tasks.a.lr": ["0.1", "1"], "params.tasks.b.lr": ["0.2", "2"]}, "a.lr=0.1, b.lr=0.2"),
        ({"model": ["small", "large"], "data": ["small", "large"]}, "model=small, data=small"),
        ({"whole_curves": ["true", "false"]}, "whole_curves=true"),
    ],
)
def test_a_variant_is_called_by_what_tells_it_from_the_others(axes, name):
    sweeps = [NamedSweep(tables_of(), manifest_of(), *each) for each in variants_of(axes)]
    names = [line_name(sweep, sweep.lines[0], sweeps) for sweep in sweeps]
    assert names[0] == name and len(set(names)) == len(names)


def test_two_ablations_of_the_same_axes_keep_their_whole_names():
    sweeps = [NamedSweep(tables_of(), manifest_of(), name, {"module": "lora"}) for name in ("old", "new")]
    assert [line_name(sweep, sweep.lines[0], sweeps) for sweep in sweeps] == ["old", "new"]


def test_the_main_table_has_a_column_for_each_value_of_an_axis():
    sweeps = counted(SMALL, 200, 240, 320, 280)
    assert render_tables(sweeps, "markdown", "main").splitlines()[2:6] == [
        "| module | Method | train_per_class=4 | train_per_class=16 |",
        "| :-- | :-- | --: | --: |",
        "| prefix | mocl | 50.0 | **80.0** |",
        "| lora | mocl | **60.0** | 70.0 |",
    ]
    assert r"& & \multicolumn{2}{c}{train\_per\_class} \\" in render_tables(sweeps, "latex", "main")
    line = list(csv.DictReader(io.StringIO(render_tables(sweeps, "csv", "main"))))[-1]
    assert (line["row"], line["column"], line["value"]) == ("lora / mocl", "train_per_class=16", "70")
    assert (
        leading(sweeps)[0].lead().startswith("“train_per_class=16, prefix” leads the same with lora by 10.0")
    )


def test_another_method_of_the_same_variant_is_named_in_full():
    right = [[[first(count)] for count in counts] for counts in ([320, 280], [200, 240])]
    sweeps = varied({"module": ["prefix", "lora"]}, right, TWO)
    assert leading(sweeps)[0].lead().startswith("“prefix: mocl” leads “prefix: per_task” by 10.0")


def test_one_axis_of_one_method_goes_down_the_page():
    table = blocks(*counted({"params.lr": ["0.1", "0.2"]}, 200, 240))["Final test scores"]
    assert [table.columns, *cells(table)] == [
        ["lr", "Method", "Average"],
        ["0.1", "mocl", "50.0"],
        ["0.2", "mocl", "60.0"],
    ]


def test_the_effect_of_an_axis_matches_a_separate_calculation():
    chance = np.random.default_rng(0)
    skill = np.array([0, 0.6])[:, None, None, None, None] + np.array([0.1, 0])[:, None, None]
    right = chance.normal(size=400) + skill + chance.normal(0, 0.4, (2, 2, 2, 3, 400)) > 0
    sweeps = varied(SMALL, right.reshape(4, 2, 3, 400), TWO, [0, 1, 2])  # size, module, method, seed, row
    effects = leading(sweeps)[0].effects
    gaps = right[1].mean((0, 1)) - right[0].mean((0, 1))
    best, leads = effects.leads["train_per_class"]
    assert (best, list(leads), effects.pairs) == ("16", ["4"], 3)
    assert leads["4"] == approx(
        (gaps.mean(), stats.sem(gaps.mean(1)), 3, np.hypot(stats.sem(gaps.mean(0)), 1 / 400), 1)
    )
    assert effects.sentence().startswith("Averaged over the other axes, train_per_class=16 ")
    assert "lora" not in effects.sentence() and "prefix" not in effects.sentence()
    chart = blocks(*sweeps)["Test score by module"]
    assert drawn(chart, "series", "x", "y")[1] == (
        "mocl",
        "lora",
        approx(100 * right[:, 1, 0].mean(), abs=1e-3),
    )


def test_a_variant_without_results_is_a_gap_and_no_axis_is_averaged_over_it():
    *sweeps, last = counted(SMALL, 200, 240, 320, 280)
    stopped = last.manifest.model_copy(update={"state": "interrupted"})
    sweeps.append(NamedSweep(tables_of(), stopped, last.name, last.axes))
    shown = blocks(*sweeps)
    assert cells(shown["Final test scores"])[1] == ["lora", "mocl", "60.0", "missing"]
    assert "Effect of each axis" not in shown and "Test score by module" not in shown
    assert unfinished(sweeps) == (
        "“train_per_class=16, lora”: This sweep was interrupted; the same command resumes it. "
        "Missing: 1 of 4 final runs."
    )


def test_a_caution_counts_the_variants_that_it_is_about():
    sweeps = [
        NamedSweep(each.tables, with_facts(each.manifest, commonest_score=0.6), each.name, each.axes)
        for each in counted(SMALL, 200, 240, 320, 280)
    ]
    assert cautions(sweeps) == [
        "No better than always answering the commonest class: mocl on a in 2 variants."
    ]


def test_of_many_variants_each_has_its_own_curves_and_the_verdict_has_the_best():
    sweeps = ablation()
    page = render_page(sweeps)
    assert page.count('<figure id="average-as-tasks-arrive') == 13
    assert 'id="average-as-tasks-arrive-train_per_class-4-lora-t5-small"' in page
    shown = blocks(*sweeps)
    best = leading(sweeps)[0].best.sweep
    assert best.axes["data.train_per_class"] == "64"
    forgotten = [row[3:] for row in cells(shown["Forgetting"])]
    assert all(row == ["0.0"] * 3 for row in forgotten[::2]) and all("±" in row[0] for row in forgotten[1::2])
    assert set(drawn(shown["Score against stored parameters"], "series")) == {("mocl",), ("sequential",)}


def test_the_variants_of_a_sweep_are_repeated_by_one_file_and_their_times_add_up():
    def variant(size):
        facts = {"axes": {"data.train_per_class": str(size)}, "seconds": 45, "command": "mocl-dist sweep x"}
        manifest = manifest_of(data={"train_per_class": size}, facts=facts)
        return NamedSweep(tables_of(), manifest, manifest.variant, manifest.axes)

    sweeps = [variant(4), variant(16)]
    (view,) = provenance_views(sweeps)
    assert len(yaml.safe_load(view.blocks[2].text)["variants"]["variant"]) == 2
    assert dict(cells(blocks(*sweeps)["Setup"]))["wall time"] == "0:01:30"
    both = [
        NamedSweep(each.tables, each.manifest, f"{name}: {each.name}") for name in "AB" for each in sweeps
    ]
    assert [view.label for view in provenance_views(both)] == ["A", "B"]


def test_a_long_ranking_lists_the_pairs_of_its_best_line_and_those_within_each_variant(monkeypatch):
    sweeps = varied(SMALL, [[[first(300 + n)], [first(200 + n)]] for n in range(4)], TWO)
    every = comparisons.comparisons_table(sweeps).to_pylist()
    monkeypatch.setattr(comparisons, "MOST_LINES_IN_ALL_PAIRS", 7)
    best = sweeps[-1].name, "mocl"
    kept = [
        row
        for row in every
        if (row["variant"], row["method"]) == best or row["variant"] == row["other_variant"]
    ]
    assert (len(every), len(kept)) == (28, 10)
    assert sorted(comparisons.comparisons_table(sweeps).to_pylist(), key=str) == sorted(kept, key=str)
