"""The broker and worker pool on real Ray, with workers that sleep in place of training."""

import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import ray

from benchmarks.simulation import Pace, run_variants, simulated_plan, simulated_pool
from mocl_dist.errors import CrashedError, StorageError, WorkError
from mocl_dist.pool.connection import connected
from mocl_dist.pool.trials import Trial
from tests.support.commands import alive, wait_for


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with connected():
        yield


def test_each_stage_trains_once_and_idle_workers_are_released(tmp_path):
    plan = simulated_plan(orders=["abc", "acb", "bac"], seeds=2, methods=["mocl", "per_task", "epi"])
    with simulated_pool(
        tmp_path, workers=2, pace=Pace(dict.fromkeys("abc", 0.005)), idle_seconds=0.5
    ) as handle:
        handle.start_runs(plan.given_runs() * 2)
        handle.finish_runs()
        results, _ = handle.results()
        workers = {
            psutil.Process(stage.record.facts["pid"]) for each in results for stage in each.stages.values()
        }
        # For each seed: three that stand alone, and two more in each of mocl's orders.
        assert (
            len(list(tmp_path.glob("stages/*/*/weights.safetensors")))
            == handle.progress().trained
            == 2 * (3 + 6)
        )
        assert all(len(each.stages) == 3 and not each.failures for each in results) and len(workers) <= 2
        wait_for(lambda: handle.progress().workers == 0 and not alive(workers), "the release")


def test_a_shared_stage_stops_only_when_nobody_wants_it(tmp_path):
    plan = simulated_plan(orders=["a"], seeds=1, methods=["mocl"], epochs=10_000)
    chain = plan.given_runs()[0].chain
    with simulated_pool(tmp_path, workers=1, pace=Pace({"a": 0.05})) as handle:
        coordinator = handle.coordinator
        for ticket in ("first", "second"):
            ray.get(coordinator.start_trial.remote(ticket, Trial([chain], by_epoch=True)))
        seen = len(ray.get(coordinator.follow.remote("first", 0))["curve"])
        ray.get(coordinator.end_trial.remote("first"))
        assert not ray.get(coordinator.follow.remote("second", seen + 10))["done"]
        assert (handle.progress().training, handle.progress().stopped) == (1, 0)
        ray.get(coordinator.end_trial.remote("second"))
        wait_for(lambda: handle.progress().stopped == 1, "the stop")
        assert (handle.progress().training, handle.progress().workers) == (0, 1)
        assert not list(tmp_path.rglob("record.json"))


def test_a_long_epoch_shows_its_steps_and_is_stopped_in_their_midst(tmp_path):
    chain = simulated_plan(orders=["a"], seeds=1, methods=["mocl"]).given_runs()[0].chain
    with simulated_pool(tmp_path, workers=1, pace=Pace({"a": 1000}, step_seconds=0.1)) as handle:
        ray.get(handle.coordinator.start_trial.remote("trial", Trial([chain], by_epoch=True)))
        (job,) = wait_for(lambda: [job for job in handle.progress().running if job.position], "a step")
        assert job.name.startswith("mocl: a (seed 0") and job.position.steps[1] == 10_000
        ray.get(handle.coordinator.end_trial.remote("trial"))
        wait_for(lambda: handle.progress().stopped == 1, "the stop")


def test_variants_fill_the_workers_share_stages_and_are_forgotten_as_they_end(tmp_path):
    class Meeting:
        """Each first stage waits until three have begun, though a variant has only one chain."""

        def __init__(self, setup, store, find_rows):
            self.sleeper = Pace()(setup, store, find_rows)

        def run(self, job, watcher):
            (tmp_path / f"begun-{job.key[-8:]}").touch()
            deadline = time.monotonic() + 120
            while len(list(tmp_path.glob("begun-*"))) < 3:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            return self.sleeper.run(job, watcher)

    plan = simulated_plan(orders=["ab"], seeds=1, methods=["mocl"], epochs=2)
    plans = [replace(plan, model=str(number % 10)) for number in range(12)]
    with simulated_pool(tmp_path, workers=3, pace=Meeting, processes=1, retries=0) as handle:
        ended = run_variants(handle, plans, workers=3)
        kept = ray.get(handle.coordinator.__ray_call__.remote(lambda actor: len(actor.broker.works)))
    assert sorted(ended) == list(range(12)) and not any(each.causes() for each in ended.values())
    for (result,) in (each.runs for each in ended.values()):
        assert len(result.stages) == 2 and len(result.records) == result.run.scores
    assert sum(len(each.trained) for each in ended.values()) == 20
    assert ended[10].runs[0].stages == ended[0].runs[0].stages and kept == 2 + result.run.scores


def test_a_stored_stage_replays_its_epochs_without_a_worker(tmp_path):
    chain = simulated_plan(orders=["ab"], seeds=1, methods=["mocl"]).given_runs()[0].chain
    curves = []
    for workers_needed in (1, 0):
        with simulated_pool(tmp_path, workers=1, pace=Pace()) as handle:
            ray.get(handle.coordinator.start_trial.remote("trial", Trial([chain], by_epoch=True)))
            curves.append(ray.get(handle.coordinator.follow.remote("trial", 1000))["curve"])
            assert handle.progress().workers == workers_needed
    assert curves[0] == curves[1] and [last for _, last in curves[0]] == [False] * 9 + [True]


def failed_trial(folder, error):
    class Failing:
        def run(self, job, watcher):
            raise error

    chain = simulated_plan(orders=["a"], seeds=1, methods=["mocl"]).given_runs()[0].chain
    with simulated_pool(folder, workers=1, pace=lambda *_: Failing(), retries=0) as handle:
        ray.get(handle.coordinator.start_trial.remote("trial", Trial([chain], by_epoch=True)))
        ray.get(handle.coordinator.follow.remote("trial", 1000))
        return ray.get(handle.coordinator.end_trial.remote("trial")).error


def test_a_crash_keeps_its_whole_traceback_in_a_file_that_its_error_names(tmp_path):
    error = failed_trial(tmp_path, ValueError("long " * 500 + "end"))
    assert isinstance(error, CrashedError) and len(str(error)) < 800
    kept = Path(str(error).partition("the traceback is in ")[2].split()[0]).read_text()
    assert 'test_broker.py", line' in kept and kept.endswith("long end\n")


def test_a_lost_coordinator_and_a_node_out_of_memory_are_messages(tmp_path):
    with simulated_pool(tmp_path, workers=1, pace=Pace()) as handle:
        ray.kill(handle.coordinator)
        with pytest.raises(WorkError, match="was lost, and the same command resumes: Actor"):
            wait_for(lambda: not handle.progress(), "the loss")
    with pytest.raises(WorkError, match="has been stopped"):
        handle.progress()
    with pytest.raises(WorkError, match="low on memory") as raised, simulated_pool(tmp_path, 1, Pace()):
        raise RuntimeError("as Tune does") from ray.exceptions.OutOfMemoryError("low on memory\n" * 500)
    assert len(str(raised.value)) < 800


@pytest.mark.parametrize("kind", [StorageError, WorkError])
def test_a_file_that_a_worker_cannot_read_is_no_crash_to_hold_against_a_trial(tmp_path, kind):
    assert type(failed_trial(tmp_path, kind("the parent is not there"))) is kind
