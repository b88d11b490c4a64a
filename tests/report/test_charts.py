import re
from itertools import pairwise

import pytest
import vl_convert

from mocl_dist.report import charts
from mocl_dist.results.statistics import NamedSweep
from tests.report.sweeps import blocks, cells, drawn, full_sweep, manifest_of, score_rows, tables_of

TRIAL = {"study": "s", "method": "mocl", "task": "a", "state": "complete", "winner": False, "value": 0.5}


def searched(trials, space=None, **tables):
    manifest = manifest_of("a", search={"space": space} if space else {})
    rows = [TRIAL | {"trial": number} | trial for number, trial in enumerate(trials)]
    return blocks(NamedSweep(tables_of(trials=rows, **tables), manifest))


def svg_of(chart):
    return vl_convert.vegalite_to_svg(chart.figure, config=charts.CONFIG, allowed_base_urls=[])


def test_every_searched_parameter_has_a_chart_of_its_trials():
    shown = searched(
        [{"patience": 4, "prune_threshold": 0.2}], {"patience": [4, 8], "prune_threshold": [0, 0.2]}
    )
    assert drawn(shown["Score against patience"], "x", "y") == [(4, 50)]
    assert drawn(shown["Score against prune threshold"], "x", "y") == [(0.2, 50)]


@pytest.mark.parametrize("rates", [(0.0009, 0.03), (0.011, 0.012), (0.001, 0.009), (1e-6, 0.3)])
def test_labels_of_the_learning_rate_stay_apart(rates):
    svg = svg_of(searched([{"lr": rate} for rate in rates])["Score against learning rate"])
    found = re.findall(
        r'<text text-anchor="\w+" transform="translate\(([\d.]+),[^>]*opacity="1">(0\.\d+)<', svg
    )
    assert len(found) >= 2
    for (left, label), (right, _) in pairwise(found):
        assert float(right) - float(left) > 6.7 * len(label)  # a digit's width


def test_a_failed_trial_is_drawn_and_listed_with_its_settings_and_the_winner_is_called_so():
    failed = {"lr": 0.3, "prefix_length": 50, "state": "failed", "value": None, "cause": "no memory"}
    shown = searched([{"lr": 0.05}, failed, {"lr": 0.01, "winner": True, "value": 0.9}])
    for title in ("Score against learning rate", "Search history"):
        tips = dict(drawn(shown[title], "series", "tip"))
        assert tips["failed"] == "trial 1, failed: no memory; lr=0.3, prefix_length=50"
        assert tips["winner"] == "trial 2, winner: 90.0; lr=0.01"
        assert svg_of(shown[title]).count('aria-roledescription="point"') == 3
    assert cells(shown["Trials that failed"]) == [["mocl", "a", "1", "lr=0.3, prefix_length=50", "no memory"]]


@pytest.mark.parametrize(("trials", "cautioned"), [(4, True), (20, False)])
def test_importances_from_few_trials_carry_a_caution(trials, cautioned):
    shares = [TRIAL | {"parameter": name, "importance": share} for name, share in (("lr", 1), ("rank", 0))]
    note = searched([{}] * trials, importances=shares)["Importance of each parameter"].note
    assert ("too few to trust" in note) == cautioned


def test_methods_that_store_as_much_do_not_hide_each_other():
    chart = blocks(full_sweep("ab", 6))["Score against stored parameters"]
    places = sorted(drawn(chart, "x", "shift"))
    assert len(places) == 5
    assert all(right[0] > left[0] or right[1] - left[1] >= 9 for left, right in pairwise(places))


def test_the_average_as_tasks_arrive_is_over_the_tasks_learnt_so_far():
    manifest = manifest_of("abc", methods=["sequential", "epi"])
    rows = score_rows(manifest, [[0.9], [0.7, 0.8], [0.5, 0.7, 0.6]], "sequential")
    rows += score_rows(manifest, [[0.7] * 3], "epi", router="gaussian")
    chart = blocks(NamedSweep(tables_of(scores=rows), manifest))["Average as tasks arrive"]
    assert sorted(drawn(chart, "series", "x", "y")) == [
        ("epi, gaussian", 3, 70),
        ("sequential", 1, 90),
        ("sequential", 2, 75),
        ("sequential", 3, 60),
    ]


def test_a_bar_lies_on_a_line_under_its_long_label():
    manifest = manifest_of(methods=["mocl"], search={"given_runs": False})
    tables = tables_of(scores=score_rows(manifest, [[0.5], [0.5, 0.5]], config="tuned"))
    chart = blocks(*(NamedSweep(tables, manifest, letter * 30) for letter in "xy"))["Average score"]
    assert drawn(chart, "shift") == [(0,), (0,)]  # there is no given bar to make room for
    assert svg_of(chart).count("role-axis-grid") == 2
