import random
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx
from scipy import stats
from sklearn.metrics import f1_score

from benchmarks.intervals import Setting, measure
from mocl_dist.results.comparisons import comparisons_table
from mocl_dist.results.influence import influence
from mocl_dist.results.statistics import Line, NamedSweep
from mocl_dist.results.summary import headline
from tests.report.sweeps import answered, first, full_sweep, manifest_of, tables_of

MOCL, THREE = Line("mocl", "given", "known"), ["mocl", "per_task", "progprompt"]


def noisy_marks(methods, seeds=3):
    """Rows differ in how hard they are, so methods agree on most."""
    chance = np.random.default_rng(0)
    ease = chance.normal(0.7, 1, 400)
    return {
        method: ease + chance.normal(0, 0.3, 400) + chance.normal(0, 0.3, (seeds, 400)) > 0
        for method in methods
    }


@pytest.mark.parametrize(("rows", "spread"), [(100, 0), (400, 1), (400, 8)])
def test_intervals_cover_the_truth_whichever_error_is_the_larger(rows, spread):
    held = measure(Setting(rows=rows, spread=spread), sweeps=1000)
    assert min(held["score"], held["pair"], held["all pairs"]) > 0.94
    assert held["pair, seeds alone"] < 0.93 or spread > 1  # so the test can tell


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
def test_the_error_of_the_rows_is_that_of_a_jackknife(average, strict):
    chance, size = np.random.default_rng(1), 120
    labels = chance.choice(3, size, p=[0.6, 0.25, 0.15])
    predicted = np.where(chance.random(size) < 0.6, labels, chance.choice(4, size))
    routed = np.where(chance.random(size) < 0.8, "a", "b")
    rows = {"label": labels.astype(str), "prediction": predicted.astype(str), "routed_task": routed}
    metric = "accuracy" if average == "micro" else f"{average}_f1"
    moves = influence(pa.table(rows | {"task": ["a"] * size}), "strict" if strict else metric, metric)
    counted = np.where((routed == "a") | (not strict), predicted, -1)
    classes = None if average == "micro" else [0, 1, 2]
    without = [
        f1_score(np.delete(labels, row), np.delete(counted, row), labels=classes, average=average)
        for row in range(size)
    ]
    assert np.linalg.norm(moves) == approx(np.std(without) * (size - 1) ** 0.5, rel=0.04)
    assert np.corrcoef(moves, without)[0, 1] < -0.99


def test_a_generative_rows_own_score_gives_its_error():
    scores = [0.1, 0.5, 0.2, 0.9]
    moves = influence(pa.table({"score": scores}), "rouge_l", "rouge_l")
    assert np.linalg.norm(moves) == approx(stats.sem(scores))


def test_comparisons_match_a_separate_calculation():
    marks = noisy_marks(THREE)
    sweep = answered(manifest_of("a", methods=THREE, seeds=[0, 1, 2]), marks)
    rows = comparisons_table([sweep]).to_pylist()
    assert len({frozenset((row["method"], row["other_method"])) for row in rows}) == len(rows) == 3
    by_pair = [stats.sem((marks[one] * 1 - marks[other]).mean(1)) for one, other in combinations(THREE, 2)]
    pooled = np.mean(np.square(by_pair)) ** 0.5
    for row in rows:
        gaps = marks[row["method"]].astype(int) - marks[row["other_method"]]
        seeds, test_rows = max(stats.sem(gaps.mean(1)), pooled), np.hypot(stats.sem(gaps.mean(0)), 1 / 400)
        assert row["difference"] == approx(gaps.mean()) and row["difference"] >= 0
        assert (row["seed_error"], row["row_error"], row["pairs"]) == approx((seeds, test_rows, 3))
        assert row["degrees"] == 4
        for prefix, level in (("pair_", 1 - 0.025), ("", 1 - 0.025 / 3)):
            margin = np.hypot(stats.t.ppf(level, 4) * seeds, stats.norm.ppf(level) * test_rows)
            assert (row[f"{prefix}low"], row[f"{prefix}high"]) == approx(
                gaps.mean() + np.array([-1, 1]) * margin
            )


def test_the_order_of_the_predictions_does_not_matter():
    sweep = answered(manifest_of("a", methods=THREE[:2], seeds=[0, 1]), noisy_marks(THREE[:2], 2))
    rows = sweep.tables["predictions"]
    shuffled = sweep.tables | {"predictions": rows.take(random.Random(0).sample(range(len(rows)), len(rows)))}
    (again,) = comparisons_table([NamedSweep(shuffled, sweep.manifest)]).to_pylist()
    assert again == approx(comparisons_table([sweep]).to_pylist()[0])


@pytest.mark.parametrize("right", [220, 400])
def test_seeds_that_agree_do_not_make_a_score_certain(right):
    (line, *_) = headline(answered(manifest_of("a", seeds=[0, 1, 2]), {"mocl": [first(right)] * 3}))
    assert line["low"] == line["high"] == approx(right / 400)
    wilson = stats.binomtest(right, 400).proportion_ci(method="wilson")
    assert line["total_high"] - line["total_low"] == approx(wilson.high - wilson.low, rel=0.05)


def test_transfer_has_the_error_of_the_rows_and_frozen_modules_forget_exactly_nothing():
    marks = noisy_marks(THREE[:2])
    sweep = answered(manifest_of(methods=THREE[:2], seeds=[0, 1, 2]), marks)
    gaps = marks["mocl"].mean(0) - marks["per_task"].mean(0)
    assert sweep.forward_transfer(MOCL).row_error == approx(np.hypot(stats.sem(gaps), 1 / 400))
    assert sweep.forgetting(MOCL).total_margin() == sweep.backward_transfer(MOCL).total_margin() == 0


def test_without_predictions_the_error_of_the_rows_is_not_understated():
    sweep = answered(manifest_of("a", methods=THREE[:2], seeds=[0, 1, 2]), noisy_marks(THREE[:2]))
    bare = NamedSweep(tables_of() | {"scores": sweep.tables["scores"]}, sweep.manifest)
    assert sweep.average(MOCL).row_error < bare.average(MOCL).row_error < 0.03
    assert (
        comparisons_table([bare])["row_error"][0].as_py() > comparisons_table([sweep])["row_error"][0].as_py()
    )


def test_sweeps_with_other_seeds_are_not_paired_by_seed():
    marks = {"mocl": [first(200), first(240)]}
    one, same, other = (
        answered(manifest_of("a", seeds=seeds), marks, str(seeds)) for seeds in ([0, 1], [0, 1], [2, 3])
    )
    assert comparisons_table([one, same])["seed_error"].to_pylist() == [0]
    assert comparisons_table([one, other])["seed_error"].to_pylist() == [approx(0.05 * 2**0.5)]


def test_each_pair_is_listed_once_and_never_across_settings():
    tuned, plain = (
        full_sweep("ab", 6, methods=THREE[:2], routers=["key"]),
        manifest_of(methods=THREE[:2], seeds=[0, 1, 2]),
    )
    rows = comparisons_table([tuned, answered(plain, noisy_marks(THREE[:2]), "plain")]).to_pylist()
    sides = [
        frozenset(tuple(row[side + name] for name in ("variant", *Line._fields)) for side in ("", "other_"))
        for row in rows
    ]
    assert len(set(sides)) == len(sides) == 6 + 5  # as given; then tuned, less the pair within "plain"
    assert {row["router"] for row in rows} == {row["other_router"] for row in rows} == {"known"}
