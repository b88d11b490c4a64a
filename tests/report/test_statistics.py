import json

import pytest
from pytest import approx

from mocl_dist.results import summary
from mocl_dist.results.statistics import Line, NamedSweep
from tests.report.sweeps import ALL_METHODS, full_sweep, manifest_of, score_rows, tables_of

T_ONE_DEGREE, T_TWO_DEGREES = 12.7062, 4.3027  # from a table of Student's t


def finals(manifest, values, **run):
    """`values[seed][order - 1]` is the final score of every task of that run."""
    return [
        row
        for seed, orders in enumerate(values)
        for order, value in enumerate(orders, 1)
        for row in score_rows(
            manifest, [[value] * len(manifest.spec.orders[order - 1])], order=order, seed=seed, **run
        )
    ]


def headline(tables, manifest):
    return summary.headline(NamedSweep(tables, manifest))


def first_line(rows, manifest):
    return headline(tables_of(scores=rows), manifest)[0]


def test_the_orders_of_a_seed_make_one_sample():
    manifest = manifest_of(orders=[["a", "b"], ["b", "a"]], seeds=[0, 1, 2])
    line = first_line(finals(manifest, [[0.5, 0.7], [0.6, 0.8], [0.7, 0.9]]), manifest)
    margin = T_TWO_DEGREES * 0.1 / 3**0.5  # the seeds' means are 0.6, 0.7 and 0.8
    assert [line["mean"], line["low"], line["high"]] == approx([0.7, 0.7 - margin, 0.7 + margin], abs=1e-4)
    assert line["orders"] == approx([0.6, 0.8])


def test_one_seed_gives_no_interval_however_many_orders():
    manifest = manifest_of(orders=[["a", "b"], ["b", "a"]])
    line = first_line(finals(manifest, [[0.5, 0.7]]), manifest)
    assert (line["mean"], line["low"], line["high"]) == (approx(0.6), None, None)


@pytest.mark.parametrize("hole", [[], [{"value": None}], [{"value": float("nan")}]])
def test_one_missing_score_leaves_a_gap_in_all_that_rests_on_it(hole):
    manifest = manifest_of(orders=[["a", "b"], ["b", "a"]], seeds=[0, 1])
    *rows, last = finals(manifest, [[0.5, 0.7], [0.6, 0.8]])
    line = first_line(rows + [last | each for each in hole], manifest)
    assert (line["mean"], line["low"], line["orders"]) == (None, None, [approx(0.55), None])
    assert (line["runs_finished"], line["runs_expected"]) == (3, 4)


def test_transfer_matches_values_worked_out_by_hand():
    manifest = manifest_of("abc", methods=["sequential", "per_task"], routers=[])
    rows = score_rows(manifest, [[0.9], [0.7, 0.8], [0.5, 0.7, 0.6]], "sequential")
    rows += score_rows(manifest, [[0.1], [0.1, 0.7], [0.1, 0.7, 0.3]], "per_task")
    sequential, per_task = headline(tables_of(scores=rows), manifest)
    assert sequential["mean"] == approx(0.6)
    assert sequential["forward_transfer"] == approx((0.1 + 0.3) / 2)
    assert sequential["backward_transfer"] == approx((-0.4 - 0.1) / 2)
    assert (per_task["forward_transfer"], per_task["backward_transfer"]) == (None, 0)


def test_forgetting_counts_from_a_tasks_best_score_and_not_its_first():
    manifest = manifest_of("abc", methods=["sequential"])
    rows = score_rows(manifest, [[0.6], [0.9, 0.8], [0.5, 0.7, 0.6]], "sequential")
    line = first_line(rows, manifest)
    assert (line["forgetting"], line["backward_transfer"]) == approx(((0.4 + 0.1) / 2, (-0.1 - 0.1) / 2))
    del rows[1]  # the best score of a
    assert first_line(rows, manifest)["forgetting"] is None


def test_forward_transfer_needs_per_task():
    manifest = manifest_of()
    line = first_line(score_rows(manifest, [[0.9], [0.8, 0.7]]), manifest)
    assert (line["forward_transfer"], line["backward_transfer"]) == (None, approx(-0.1))


def test_orders_may_hold_different_tasks():
    manifest = manifest_of("abc", orders=[["a", "b"], ["c"]])
    line = first_line(
        score_rows(manifest, [[0.9], [0.8, 0.6]]) + score_rows(manifest, [[0.3]], order=2), manifest
    )
    assert (line["mean"], line["backward_transfer"]) == approx((0.5, -0.1))


def test_the_gain_from_tuning_is_paired_by_seed():
    manifest = manifest_of(seeds=[0, 1], search={})
    rows = finals(manifest, [[0.2], [0.8]]) + finals(manifest, [[0.3], [0.92]], config="tuned")
    gain = NamedSweep(tables_of(scores=rows), manifest).tuning_gain(Line("mocl", "tuned", "known"))
    assert (gain.mean, gain.margin) == approx((0.11, T_ONE_DEGREE * 0.01), abs=1e-5)


@pytest.mark.parametrize(
    ("a", "b", "metric", "mean"),
    [
        (["good", "bad"], ["world", "sport"], "accuracy", 0.8),
        (["good", "bad"], ["bad", "good"], "strict", 0.6),
        (["0", "1"], ["0", "1", "2"], "strict", 0.6),
    ],
)
def test_strict_is_the_headline_where_a_name_can_be_right_by_coincidence(a, b, metric, mean):
    manifest = manifest_of(classes={"a": a, "b": b}, methods=["epi"])
    rows = finals(manifest, [[0.8]], method="epi", router="gaussian")
    rows += finals(manifest, [[0.6]], method="epi", router="gaussian", metric="strict")
    line = first_line(rows, manifest)
    assert (line["metric"], line["mean"]) == (metric, approx(mean))


def test_each_task_is_scored_by_its_own_metric():
    manifest = manifest_of({"a": {}, "b": {"metric": "weighted_f1"}})
    a, b = score_rows(manifest, [[0.8, 0.4]])
    line = first_line([a, b | {"metric": "weighted_f1"}], manifest)
    assert (line["metric"], line["mean"]) == ("mixed", approx(0.6))


def test_the_sweep_file_says_what_is_expected():
    lines = headline(tables_of(), manifest_of(methods=ALL_METHODS, routers=["key"], seeds=[0, 1]))
    assert [(line["method"], line["router"]) for line in lines] == [
        ("mocl", "known"),
        ("mocl", "key"),
        ("per_task", "known"),
        ("sequential", "known"),
        ("progprompt", "known"),
        ("epi", "gaussian"),
    ]
    assert {(line["mean"], line["runs_finished"], line["runs_expected"]) for line in lines} == {(None, 0, 2)}


def test_the_headline_is_plain_json():
    lines = summary.headline(full_sweep("ab"))
    assert json.loads(json.dumps(lines, allow_nan=False)) == lines
    assert {(line["config"], line["hindsight"]) for line in lines} == {("given", False), ("tuned", True)}
