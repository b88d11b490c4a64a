"""A machine with an NVIDIA GPU that PyTorch cannot use. The driver and PyTorch's answers are stand-ins."""

import ctypes
from types import SimpleNamespace

import pytest
import torch

from mocl_dist import InputError, Learner, run_sweep
from mocl_dist.backbones.execution import nvidia
from mocl_dist.pool.hardware import Cluster, worker_resources
from mocl_dist.spec.workers import WorkersSpec
from tests.support.commands import mocl, rows
from tests.support.tasks import write_sweep

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020)."
SUCCESS, VERSION_MISMATCH = 0, 803


def install_driver(monkeypatch, status=SUCCESS, gpus=1):
    def count(pointer):
        ctypes.cast(pointer, ctypes.POINTER(ctypes.c_int))[0] = gpus
        return SUCCESS

    def load(name, *arguments, real=ctypes.CDLL, **options):
        if name == nvidia.DRIVER:
            return SimpleNamespace(cuInit=lambda flags: status, cuDeviceGetCount=count)
        return real(name, *arguments, **options)

    monkeypatch.setattr(ctypes, "CDLL", load)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def old_driver(monkeypatch):
    def refuse():
        raise RuntimeError(TOO_OLD)

    install_driver(monkeypatch)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # PyTorch counts through another library
    monkeypatch.setattr(torch.cuda, "init", refuse)


@pytest.fixture
def file(bert_folder, tmp_path):
    return write_sweep(tmp_path, bert_folder, orders=[["moods"]], params={"epochs": 1})


@pytest.mark.parametrize(
    ("status", "expected"),
    [(SUCCESS, 4), (nvidia.NO_DEVICE, 0), (nvidia.STUB_LIBRARY, 0), (VERSION_MISMATCH, 1)],
)
def test_a_broken_driver_counts_as_a_gpu_and_one_without_a_card_does_not(monkeypatch, status, expected):
    install_driver(monkeypatch, status, gpus=4)
    assert nvidia.count_nvidia_gpus() == expected
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert nvidia.count_nvidia_gpus() == 0


@pytest.mark.parametrize(
    "command",
    [
        ["sweep", "--workers", 0],
        ["check", "--workers", 0],
        ["sweep", "--dry-run"],
        ["sweep", "--workers", 0, "workers.device=cuda"],
    ],
)
def test_a_sweep_stops_with_the_cause_before_it_writes_results(old_driver, file, tmp_path, capsys, command):
    said = " ".join(mocl(capsys, command[0], file, "--out", tmp_path / "out", *command[1:], expect=2).split())
    assert "is too old (found version 12020)" in said and "driver 580 or later" in said
    assert "set workers.device=cpu" in said
    assert not list((tmp_path / "out").rglob("sweep.json"))


@pytest.mark.parametrize("counted_by_ray", [0, 1])
def test_a_sweep_on_ray_names_the_driver_whether_or_not_ray_sees_the_card(old_driver, counted_by_ray):
    cluster = Cluster([{"CPU": 8, "GPU": counted_by_ray, "memory": 16e9}], local_gpus=1)
    with pytest.raises(InputError, match=r"is too old.*set workers\.device=cpu"):
        worker_resources(cluster, WorkersSpec(), None, 2e8)


def test_a_pytorch_without_cuda_is_named_as_the_cause(old_driver, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert "built without CUDA" in nvidia.cuda_problem() and "driver" not in nvidia.cuda_problem()


def test_each_way_out_trains_on_the_cpu(old_driver, file, tmp_path, capsys, monkeypatch):
    run_sweep(file, ["workers.device=cpu"], out=tmp_path / "out", workers=0)
    assert {row["device"] for row in rows(tmp_path / "out/tiny", "stages")} == {"cpu"}
    mocl(capsys, "export", tmp_path / "out/tiny", export := tmp_path / "export")
    assert len(Learner.load(export).predict(["happy film"])) == 1

    train = tmp_path / "animals.csv"
    learn = ["learn", export, "--task", "animals", "--train", train, "--text", "text", "--label", "label"]
    said = " ".join(mocl(capsys, *learn, "--output", tmp_path / "more", expect=2).split())
    assert "is too old" in said and "CUDA_VISIBLE_DEVICES= " in said and 'device="cpu"' in said
    learner = Learner.load(export, device="cpu").learn("animals", train, text=["text"], label="label")
    assert learner.tasks == ["moods", "animals"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "moods, animals" in mocl(capsys, *learn, "--output", tmp_path / "more")
    assert "in this process (cpu" in mocl(capsys, "sweep", file, "--out", tmp_path / "out", "--workers", 0)
