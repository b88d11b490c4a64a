"""The cost model against sums done by hand, and `--dry-run`'s use of it."""

import re
import shutil

import pytest

from mocl_dist import run_sweep
from mocl_dist.driver.planning.estimate import MARGIN, Rates, estimate
from mocl_dist.driver.planning.workload import find_workload
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.spec import load_sweep
from mocl_dist.store import Folder, Store
from tests.support.commands import mocl, rows, summary
from tests.support.tasks import write_sweep

TRAINING, SCORING = Rates(training=1, scoring=0), Rates(training=0, scoring=1)


@pytest.fixture
def plan(t5_folder, tmp_path):
    file = write_sweep(tmp_path, t5_folder)

    def find(*overrides, workers=1):
        prepared, out = prepare(load_sweep(file, overrides), search=True), Folder.at(tmp_path / "out")
        return find_workload(prepared, out.child("tiny"), Store(out.child("stages")), workers)

    return find


def tokens(workload, split, seed=0):
    """Of each task, with one for each label."""
    found = [getattr(task, split) for task in workload.prepared.tasks.values()]
    return [
        int((rows.tokens.lengths + 1).sum())
        for rows in (each if split == "test" else each[seed] for each in found)
    ]


def ends(span):
    """Less the margin."""
    return pytest.approx((span.low * MARGIN, span.high / MARGIN))


def test_epochs_run_from_the_first_chance_to_stop_to_the_last(plan):
    workload = plan("params.epochs=40", "params.patience=5")
    epoch = sum(tokens(workload, "train"))
    assert ends(estimate(workload, [TRAINING], 1).device) == (6 * epoch, 40 * epoch)


def test_scoring_counts_validation_test_and_each_splits_embedding(plan):
    workload = plan("params.epochs=1", "routers=[blend, key]")
    train, validation, test = (sum(tokens(workload, split)) for split in ("train", "validation", "test"))
    low, high = train + validation + 2 * test, train + 2 * validation + 4 * test
    assert ends(estimate(workload, [SCORING], 1).device) == (low, high)


def test_a_stage_that_runs_share_is_counted_once(plan):
    workload = plan("params.epochs=1", "methods=[mocl, per_task, epi]")
    first, *later = tokens(workload, "train")
    assert workload.stages_to_train == 5
    assert ends(estimate(workload, [TRAINING], 1).device) == (first + 2 * sum(later),) * 2


def test_a_method_that_keeps_old_data_may_read_all_of_it(plan):
    workload = plan("params.epochs=1", "methods=[multitask]")
    first, second, third = tokens(workload, "train")
    most = 3 * first + 2 * second + third
    assert ends(estimate(workload, [TRAINING], 1).device) == (first + second + third, most)


@pytest.mark.parametrize(("method", "longest"), [("mocl", sum), ("per_task", max)])
def test_more_workers_cannot_shorten_a_chain(plan, method, longest):
    workload = plan("params.epochs=1", f"methods=[{method}]")
    assert ends(estimate(workload, [TRAINING], 10**9).wall) == (longest(tokens(workload, "train")),) * 2


@pytest.mark.parametrize("strategy", ["stream", "joint"])
def test_a_search_adds_its_trials_at_the_ends_of_its_space_and_the_tuned_runs(plan, strategy):
    search = f"search={{strategy: {strategy}, trials: 7, prune: false, space: {{epochs: [2, 4]}}}}"
    workload = plan("params.epochs=1", search)
    final, trial = 2 * sum(tokens(workload, "train")), sum(tokens(workload, "train", seed=1000))
    assert ends(estimate(workload, [TRAINING], 1).device) == (final + 14 * trial, final + 28 * trial)


def test_a_grid_or_a_time_limit_bounds_the_trials(plan):
    def most(search):
        return estimate(plan(f"search={{{search}, space: {{lr: [0.05, 0.1]}}}}"), [TRAINING], 1).device.high

    assert most("sampler: grid, trials: 1000") == most("trials: 2")
    assert most("trials: 1") < most("trials: 1000, seconds: 1") < most("trials: 2")


def test_dry_run_counts_what_the_store_holds_and_its_time_follows_size(
    t5_folder, tmp_path, capsys, monkeypatch
):
    file = write_sweep(tmp_path, t5_folder, search={"trials": 2, "space": {"lr": [0.05, 0.1]}})
    small, out = ["data.train_per_class=2", "params.epochs=2"], tmp_path / "out"
    monkeypatch.setattr("mocl_dist.driver.planning.estimate.duration", str)

    def dry_run(*overrides):
        return mocl(capsys, "sweep", file, "--out", out, "--dry-run", "--workers", 0, *small, *overrides)

    def most(*overrides):
        return float(re.findall(r"to (\S+) of device time", dry_run(*overrides))[0])

    assert "no stage of this model has been timed" in dry_run() and not out.exists()
    run_sweep(file, small, out=out, workers=0)
    trained = summary(out / "tiny")["stages_trained"]
    assert f"stages: {trained} stored, 0 to train" in dry_run() and "time:" not in dry_run()
    assert 2 * most("seeds=[1]", "--no-search") < most("seeds=[1]", "--no-search", "params.epochs=40") / 2
    assert most("seeds=[1]", "--no-search") < most("seeds=[1]", "--no-search", "data.train_per_class=8")
    assert "no stage of this model has been timed" in dry_run("backbone.max_length=8")

    final = len({row["stage"] for row in rows(out / "tiny", "runs")})
    shutil.rmtree(out / "stages")
    assert f"stages: 0 stored, {final} to train" in dry_run()
