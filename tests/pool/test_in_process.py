"""`--workers 0`, with real training, and faults put in at the job that a test names."""

import threading

import pytest
import torch

from mocl_dist import InputError, WorkError, run_sweep
from mocl_dist.errors import StorageError
from mocl_dist.runs.jobs import StageJob
from mocl_dist.runs.runner import JobRunner
from tests.support.commands import rows, summary
from tests.support.tasks import write_sweep, write_task

SEARCH = {"trials": 2, "space": {"lr": [0.01, 0.1]}}


@pytest.fixture
def file(bert_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    params = {"prefix_length": 2, "epochs": 1}
    return write_sweep(tmp_path, bert_folder, methods=["per_task"], search=SEARCH, params=params)


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (ZeroDivisionError(), "failed"),
        (StorageError("hidden"), "failed"),
        (KeyboardInterrupt(), "interrupted"),
    ],
)
def test_a_fault_arrives_as_it_was_raised_counts_against_no_trial_and_is_resumed(
    file, tmp_path, monkeypatch, error, state
):
    run, folder = JobRunner.run, tmp_path / "tiny"

    def faulty(runner, job, watcher):
        assert threading.current_thread() is threading.main_thread()
        if isinstance(job, StageJob) and job.spec.config.task.name == "colours":
            raise error
        return run(runner, job, watcher)

    with monkeypatch.context() as patch, pytest.raises(type(error)) as raised:
        patch.setattr(JobRunner, "run", faulty)
        run_sweep(file, out=tmp_path, workers=0)
    assert raised.value is error and raised.traceback[-1].name == "faulty"
    assert (summary(folder)["state"], summary(folder)["stages_trained"]) == (state, 2)
    assert [(row["task"], row["state"]) for row in rows(folder, "trials")] == [("animals", "complete")] * 2
    run_sweep(file, out=tmp_path, workers=0)
    assert [row["state"] for row in rows(folder, "trials")] == ["complete"] * 6
    assert summary(folder)["stages_reused"] == 2


def test_a_stage_that_diverges_fails_its_trial_and_its_run_and_nothing_else(file, tmp_path):
    with pytest.raises(WorkError, match="colours: training diverged"):
        run_sweep(file, ["params.tasks.colours.lr=1e38"], out=tmp_path, workers=0)
    folder = tmp_path / "tiny"
    assert [(row["task"], row["trial"]) for row in rows(folder, "trials", state="failed")] == [("colours", 0)]
    assert {row["task"] for row in rows(folder, "runs", config="given")} == {"animals", "moods"}
    assert len(rows(folder, "runs", config="tuned")) == 3


def test_the_reason_why_cuda_is_unavailable_reaches_the_user(file, tmp_path, monkeypatch):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    monkeypatch.setattr(torch.cuda, "init", too_old)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    with pytest.raises(InputError, match=r"too old \(found version 12040\).*CUDA 12 build"):
        run_sweep(file, ["workers.device=cuda"], out=tmp_path, workers=0)
    assert not rows(tmp_path / "tiny", "trials")


def test_two_tasks_on_the_same_rows_keep_their_own_order_of_classes(bert_folder, tmp_path):
    file = write_sweep(tmp_path, bert_folder, methods=["per_task"], data={})
    source = {"train": "moods.csv", "validation": "moods_dev.csv", "test": "moods_test.csv"}
    write_task(tmp_path / "moods_dev.csv", "moods", 6, seed=2)
    orders = {"one": ["good", "bad"], "two": ["bad", "good"]}
    tasks = {name: source | {"labels": {each: each for each in order}} for name, order in orders.items()}
    overrides = {"tasks": tasks | dict.fromkeys(["animals", "colours", "moods"])}
    scores = run_sweep(file, overrides, data_dir=tmp_path, out=tmp_path, workers=0)["scores"]
    assert len(scores) == 3 and min(scores["value"].to_pylist()) >= 0.8
