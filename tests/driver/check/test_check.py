"""`mocl-dist check`: in this process, on the private Ray, and on a cluster with faulty nodes."""

import re
import shutil
import socket
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from mocl_dist.backbones.execution.devices import RECORDERS
from mocl_dist.backbones.frozen import FrozenBackbone
from mocl_dist.backbones.networks import batching
from mocl_dist.driver.check import checking, probe
from mocl_dist.driver.check.timing import take_sample, time_sample
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.errors import WorkError
from mocl_dist.spec import load_sweep
from mocl_dist.store import Folder
from tests.backbones.cases import Recorder
from tests.support.clusters import Nodes
from tests.support.commands import ROOT, mocl, run
from tests.support.engines import skip_without
from tests.support.tasks import write_sweep

HOST = socket.gethostname()


@pytest.fixture
def file(t5_folder, tmp_path):
    return write_sweep(tmp_path, shutil.copytree(t5_folder, tmp_path / "model"), workers={"device": "cpu"})


@pytest.fixture
def check(file, tmp_path, capsys):
    def here(*arguments, expect=0):
        return mocl(
            capsys, "check", file, "--out", tmp_path / "out", "--workers", 0, *arguments, expect=expect
        )

    return here


def test_a_sound_sweep_passes_with_its_time_and_leaves_nothing_behind(check, tmp_path):
    said = check("methods=[mocl, epi]", "search.trials=3")
    assert f"node {HOST}: versions, store and model are fine; CPU" in said
    assert "over 6 small stages" in said and "every step is the plain one" in said
    assert said.count("3 trials for each task; 0 already finished, up to 9 stages to train") == 2
    assert "stages: 0 stored, up to 29 to train" in said  # 18 for trials, 5 given and 6 tuned
    assert re.search(
        r"time: .* worker hours\nworkers that it can keep busy: about \d+\nthe check passed", said
    )
    assert list((tmp_path / "out").iterdir()) == []


def test_the_sample_is_real_rows_of_typical_length(file):
    prepared = prepare(load_sweep(file, ["params.batch_size=4", "seeds=[0, 1]"]), search=False)
    task = prepared.tasks["animals"]
    sample = take_sample(prepared.plan.given_runs(), prepared.splits, "cpu")
    whole, part = task.train[0], sample.rows["animals", task.train[0].digest]
    assert len(sample.runs) == 1 and (len(whole), len(part)) == (24, 12)
    assert {*zip(part.tokens.starts, part.labels, strict=True)} < {
        *zip(whole.tokens.starts, whole.labels, strict=True)
    }
    assert part.tokens.lengths.mean() == pytest.approx(whole.tokens.lengths.mean(), abs=0.5)


def test_capturing_graphs_does_not_count_against_the_training_rate(file, monkeypatch):
    captured, clock = [], time.perf_counter  # each capture takes an hour

    class Slow(Recorder):
        def capture(self, step, inputs):
            captured.append(step)
            return lambda: step(*inputs)

    monkeypatch.setitem(RECORDERS, "cpu", lambda _: Slow())
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * len(captured))
    monkeypatch.setattr(
        batching, "PACKED_SIZES", batching.AllowedSizes(1, 1024)
    )  # many shapes, as real rows have
    prepared, resources = prepare(load_sweep(file, ["params.batch_size=4"]), search=False).in_this_process()
    timing = time_sample(
        prepared.runner_setup(resources), take_sample(prepared.plan.given_runs(), prepared.splits, "cpu")
    )
    assert len(captured) > timing.stages
    assert 0 < timing.training.seconds < 3600


@pytest.mark.parametrize(
    ("found", "verdict"),
    [("", "a replayed CUDA graph equals the plain step"), ("it differs", "OFF, .* more slowly: it differs")],
)
def test_the_backbones_comparison_of_its_fast_path_is_told(check, monkeypatch, found, verdict):
    monkeypatch.setattr(
        FrozenBackbone, "graph_check", property(lambda _: found, lambda *_: None), raising=False
    )
    assert re.search(f"fast path on {HOST}: {verdict}", check("orders=[[moods]]"))


def test_every_fault_of_a_node_is_named_with_its_way_out(file, tmp_path, monkeypatch):
    prepared = prepare(load_sweep(file, ["workers.device=cuda"]), search=False)
    (tmp_path / "model/model.safetensors").write_bytes(b"other weights")
    monkeypatch.setattr(checking, "installed_versions", lambda: probe.installed_versions() | {"torch": "1.0"})
    monkeypatch.setattr(Folder, "read", lambda *_: None)
    monkeypatch.setattr("mocl_dist.pool.context.LAG_SECONDS", 0)
    monkeypatch.setattr(torch.cuda, "init", Mock(side_effect=RuntimeError("The NVIDIA driver is too old")))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    with pytest.raises(WorkError) as raised:
        list(checking.check_sweep([prepared], Folder.at(tmp_path / "out"), 0))
    _, versions, store, model, device = str(raised.value).splitlines()
    assert re.match(rf"{HOST}: versions: torch is .*, and the driver's is 1.0; install", versions)
    assert re.match(rf"{HOST}: store: .* {tmp_path}/out; --out must be a folder that all nodes share", store)
    assert re.match(rf"{HOST}: model: .*{tmp_path}/model.*; this node needs the driver's copy", model)
    assert re.match(rf"{HOST}: device: .*driver is too old.*CUDA 12 build", device)


def test_a_card_without_bf16_is_refused_for_a_sweep_in_bf16(file, tmp_path, monkeypatch):
    prepared, resources = prepare(load_sweep(file), search=False).in_this_process()
    card = SimpleNamespace(name="Tesla T4", major=7, total_memory=15 * 2**30)
    monkeypatch.setattr("mocl_dist.backbones.loading.open_device", lambda *_: torch.device("meta"))
    monkeypatch.setattr(torch.Tensor, "item", lambda _: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    with checking._shared_file_in(Folder.at(tmp_path)) as shared_file:
        setup = prepared.runner_setup(resources)
        assert probe.Probe(setup, {}, shared_file).inspect().device == "Tesla T4 (15 GiB)"
        setup = replace(setup, model=replace(setup.model, precision="bf16"))
        [failure] = probe.Probe(setup, {}, shared_file).inspect().failures
    assert "Tesla T4 has no bf16; set backbone.precision=fp32" in failure.problem


def test_a_crash_in_training_fails_the_check_and_gives_no_time(check, monkeypatch):
    monkeypatch.setattr(FrozenBackbone, "loss", Mock(side_effect=RuntimeError("no kernel image")))
    said = check(expect=1)
    assert f"{HOST}: training: RuntimeError: no kernel image; for the traceback" in said
    assert "time:" not in said and "passed" not in said


def test_an_output_place_that_cannot_be_written_is_refused(file, capsys):
    assert "error: --out:" in mocl(capsys, "check", file, "--out", file / "out", "--workers", 0, expect=2)


@pytest.mark.slow
def test_it_passes_on_the_private_ray_with_deepspeed_and_a_plugin_file(file, tmp_path):
    skip_without("deepspeed")
    plugin = [f"plugins=[{ROOT}/examples/sparse_mocl.py]", "methods=[sparse_mocl]"]
    said = run(["mocl-dist", "check", file, "--out", tmp_path / "out", "engine=deepspeed", *plugin])
    assert "engine deepspeed" in said and "over 3 small stages" in said and "the check passed" in said


@pytest.mark.slow
def test_as_a_job_it_blames_only_the_faulty_node_and_times_a_sound_one(file, tmp_path):
    out, other = tmp_path / "out", shutil.copytree(ROOT / "mocl_dist", tmp_path / "other/mocl_dist")
    out.mkdir()
    (other / "later.py").write_text("# A later commit.\n")
    shutil.copy(ROOT / "examples/sparse_mocl.py", tmp_path / "lab_methods.py")
    spoil = f'hostname faulty && mount --bind -o ro "{out}" "{out}" && PYTHONPATH="{other.parent}" exec "$@"'
    with Nodes(PYTHONPATH=f"{ROOT}:{tmp_path}") as nodes:
        nodes.head("--num-cpus=1", dashboard=True)
        nodes.add("--num-cpus=1", through=["unshare", "--mount", "--uts", "sh", "-c", spoil, "-"])
        check = ["mocl-dist", "check", file, "--out", out, "plugins=[lab_methods]", "methods=[sparse_mocl]"]
        said = run(nodes.job("submit", "--", *check), env=nodes.env, expect=1)
    failures = dict(re.findall(r"^faulty \(127.0.0.1\): (\w+): (.*)", said, re.MULTILINE))
    assert list(failures) == ["versions", "store", "plugins"], said
    assert re.match("mocl-dist is .*, and the driver's is .*; install the package", failures["versions"])
    assert re.search("Read-only file system.*; give --out a place", failures["store"])
    assert re.match("cannot read lab_methods.*; install the driver's plugins", failures["plugins"])
    assert f"speed on {HOST} (127.0.0.1)" in said and "worker hours" in said
