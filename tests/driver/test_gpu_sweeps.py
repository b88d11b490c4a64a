"""Whole sweeps on a real GPU, through the embedded Ray."""

import os
from statistics import fmean

import pytest
import torch

from tests.support.commands import environment, rows, sweep
from tests.support.engines import skip_without
from tests.support.tasks import write_sweep

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.mark.parametrize("engine", ["torch", "deepspeed"])
def test_a_tuned_sweep_learns_on_two_workers_that_share_a_gpu(t5_folder, tmp_path, engine):
    skip_without(engine)
    file = write_sweep(
        tmp_path,
        t5_folder,
        engine=engine,
        methods=["mocl", "per_task"],
        orders=[["animals", "moods"]],
        params={"lr": 0.05, "prefix_length": 4, "epochs": 20, "patience": 20},
        search={"trials": 3, "space": {"lr": {"low": 0.01, "high": 0.3, "log": True}}},
        workers={"gpu_share": 0.5},
    )
    first_card = os.getenv("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    output = sweep(file, tmp_path / "out", "--workers", 2, env=environment(CUDA_VISIBLE_DEVICES=first_card))

    folder = tmp_path / "out" / "tiny"
    ran = {(row["engine"], row["device"], row["memory_setting"]) for row in rows(folder, "stages")}
    assert {(name, device[:4], setting) for name, device, setting in ran} == {(engine, "cuda", "resident")}
    assert "without CUDA graphs" not in output
    scores = rows(folder, "scores", config="tuned", router="known", metric="accuracy", after=2)
    assert fmean(row["value"] for row in scores) > 0.7  # guessing gives 0.42
