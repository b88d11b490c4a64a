"""The variation between seeds, pooled over a ranking, and what would settle a gap."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx
from scipy import stats

from benchmarks.intervals import Setting, gaps_of, measure, simulate
from mocl_dist.results.comparisons import rankings
from mocl_dist.results.estimates import Estimate, MeanScore, Verdict
from mocl_dist.results.pooling import SeedPool, pooled_errors
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.results.settling import remedy
from mocl_dist.results.statistics import NamedSweep
from tests.report.sweeps import answered, first, manifest_of

SCORES = [[0.80, 0.82, 0.81], [0.70, 0.71, 0.73], [0.62, 0.60, 0.61], [0.50, 0.52, 0.53]]


def gaps_among(rows):
    scores = [MeanScore(dict(enumerate(row)), {}) for row in rows]
    pool = SeedPool({score: place for place, score in enumerate(scores)})
    return {
        (one, other): pool.gap(scores[one], scores[other]) for one, other in combinations(range(len(rows)), 2)
    }


@pytest.mark.parametrize("methods", [5, 16])
@pytest.mark.parametrize(("last_spread", "least"), [(1, 0.94), (4, 0.90)])
def test_intervals_are_half_as_wide_and_still_hold_for_all_pairs(methods, last_spread, least):
    found = measure(Setting(methods, rows=None, last_spread=last_spread))
    assert found["all pairs"] >= least and found["width"] < 0.35
    assert found["power at 10"] > 0.98 and found["unpooled power at 10"] < 0.6


def test_intervals_hold_beside_an_untrained_method_when_seeds_move_the_rest_together():
    assert measure(Setting(rows=None, shared=2, untrained=True))["all pairs"] >= 0.94


@pytest.mark.parametrize("setting", [Setting(last_spread=6), Setting(9, untrained=True)])
def test_the_simulation_computes_the_reports_intervals(setting):
    sweeps = simulate(setting, 10, np.random.default_rng(0))
    margins = gaps_of(sweeps, setting).margin(10)
    for by_seed, by_row, expected in zip(sweeps.scores, sweeps.by_row, margins, strict=True):
        scores = [
            MeanScore(dict(enumerate(seeds)), {"a": rows}, {"a": sweeps.one_row})
            for seeds, rows in zip(by_seed, by_row, strict=True)
        ]
        pool = SeedPool({score: place for place, score in enumerate(scores)})
        assert [pool.gap(*pair).total_margin(10) for pair in combinations(scores, 2)] == approx(expected)


def test_the_pool_is_the_residual_of_a_fit_to_methods_and_seeds():
    design = np.hstack([np.repeat(np.eye(4), 3, 0), np.tile(np.eye(3), (4, 1))])
    fitted = design @ np.linalg.lstsq(design, np.ravel(SCORES), rcond=None)[0]
    variance = ((np.ravel(SCORES) - fitted) ** 2).sum() / 6
    errors, degrees_per_seed = pooled_errors(np.array(SCORES))
    assert errors == approx((2 * variance / 3) ** 0.5) and set(degrees_per_seed) == {3}


@pytest.mark.parametrize("added", [[0.4] * 3, SCORES[0]], ids=["untrained", "a copy"])
def test_a_score_that_says_nothing_new_about_seeds_leaves_the_pool_as_it_is(added):
    before, after = gaps_among(SCORES), gaps_among([*SCORES, added])
    assert {pair: after[pair] for pair in before} == before
    assert after[1, 4].degrees == 6 and after[1, 4].seed_error >= min(
        gap.seed_error for gap in before.values()
    )


def test_equal_and_constant_scores_gain_no_error_from_the_pool():
    gaps = gaps_among([*SCORES, SCORES[0], [0.4] * 3, [0.3] * 3])
    assert gaps[0, 4].verdict() is Verdict.IDENTICAL and gaps[5, 6].seed_error == 0


def test_one_erratic_method_does_not_blur_the_gaps_between_the_others():
    before, after = gaps_among(SCORES), gaps_among([*SCORES, [0.1, 0.5, 0.3]])
    assert all(after[pair] == approx(gap) for pair, gap in before.items())
    assert after[0, 4].seed_error == approx(stats.sem(np.subtract(SCORES[0], [0.1, 0.5, 0.3])))


def test_methods_that_share_all_their_stages_count_once():
    right = {"mocl": [320, 328, 324], "progprompt": [280, 284, 292], "sequential": [248, 240, 244]}
    right["per_task"] = [247, 240, 244]
    manifest = manifest_of("a", methods=list(right), seeds=[0, 1, 2], routers=[])
    sweep = answered(manifest, {method: list(map(first, counts)) for method, counts in right.items()})

    def degrees(stage_of):
        runs = [{"method": each, "config": "given", "stage": stage_of.get(each, each)} for each in right]
        tables = sweep.tables | {"runs": pa.Table.from_pylist(runs, SCHEMAS["runs"])}
        (ranking,) = rankings([NamedSweep(tables, manifest)])
        return ranking.gap(*ranking.entries[:2]).degrees

    assert (degrees({}), degrees({"per_task": "sequential"})) == (6, 4)


def test_a_sweep_of_the_advised_size_calls_the_gap_clear_about_four_times_in_five():
    setting = Setting(rows=None, spread=2)
    found = measure(setting, 1000)
    usual_error = found["margin"] / stats.t.ppf(1 - 0.025 / 10, 8)
    advice = remedy(Estimate(0.03, usual_error, 3, degrees_per_seed=4), comparisons=10, rows=1000)
    assert advice.rows is None and found["power at 3"] < 0.1
    assert 0.7 < measure(replace(setting, seeds=advice.seeds), 1000)["power at 3"] < 0.9


def test_both_are_advised_when_neither_seeds_nor_rows_would_do_alone():
    seeds, rows = remedy(Estimate(0.02, 0.01, 3, 0.012), comparisons=1, rows=1000)
    seed_error, row_error = 0.01 * (3 / seeds) ** 0.5, 0.012 * (1000 / rows) ** 0.5
    margin = np.hypot(stats.t.ppf(0.975, seeds - 1) * seed_error, stats.norm.ppf(0.975) * row_error)
    assert 0.8 <= stats.norm.sf(margin, 0.02, np.hypot(seed_error, row_error)) < 0.85
