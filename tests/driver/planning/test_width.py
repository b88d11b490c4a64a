"""How many workers a sweep can keep busy, on sweeps whose answer can be counted by hand."""

import pytest

from mocl_dist.driver.planning.estimate import Rates, estimate
from mocl_dist.driver.planning.width import busy_workers, time_in_all
from mocl_dist.driver.planning.workload import find_workload
from mocl_dist.driver.steps.preparing import prepare_variants
from mocl_dist.pool.hardware import WorkerResources
from mocl_dist.spec import load_variants
from mocl_dist.store import Folder, Store
from tests.support.commands import mocl
from tests.support.tasks import write_sweep

WORKERS = WorkerResources("cpu", False, 24, 1, {"CPU": 1}, elastic=False)
RATES = "variants.params.lr=[0.1, 0.2, 0.3, 0.4]"


@pytest.fixture(scope="module")
def file(bert_folder, tmp_path_factory):
    """Three chains of two stages of nearly one length, beside which scoring takes no time."""
    fields = {"orders": [["animals", "colours"]], "seeds": [0, 1, 2], "params": {"epochs": 100}}
    return write_sweep(tmp_path_factory.mktemp("width"), bert_folder, **fields)


def planned(file, *overrides):
    placed = [(each, WORKERS) for each in prepare_variants(load_variants(file, overrides, None), search=True)]
    workloads, out = [], Folder.at(file.parent)
    for prepared, _ in placed:
        workloads.append(find_workload(prepared, out, Store(out), 1, workloads))
    return workloads, placed


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], 3),
        (["methods=[per_task]"], 6),
        ([RATES], 12),
        (["variants.backbone.max_length=[15, 16]"], 3),  # each needs workers of its own
        # For each task, 16 trials in four rounds. Then come the tuned runs, and the given ones fit beside.
        (["search={trials: 16}"], (32 + 6 + 6) / (8 + 2)),
        (["search={trials: 16}", "methods=[per_task]"], (32 + 6 + 6) / (4 + 1)),
    ],
)
def test_it_is_all_the_stages_over_those_that_must_follow_one_another(file, overrides, expected):
    assert busy_workers(*planned(file, *overrides)) == pytest.approx(expected, rel=0.1)


def test_variants_that_fit_side_by_side_take_the_time_of_one(file):
    workloads, placed = planned(file, RATES)
    times = [estimate(each, [Rates(3, 1)], WORKERS.workers) for each in workloads]
    whole = time_in_all(times, placed)
    assert whole.wall.low == pytest.approx(times[0].wall.low)
    assert whole.device.low == pytest.approx(4 * times[0].device.low)


def test_a_dry_run_says_how_many_workers_would_stand_idle(file, tmp_path, capsys):
    said = mocl(capsys, "sweep", file, "--dry-run", "--out", tmp_path, "--workers", 8)
    assert "can keep busy: about 3, so 5 of the 8 would stand idle on average" in said
