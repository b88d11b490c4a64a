"""What only a real GPU can show."""

import gc

import pytest
import torch

from mocl_dist.backbones.execution import devices
from mocl_dist.backbones.execution.devices import CudaRecorder, dropout_generator
from mocl_dist.backbones.execution.graphs import Graphs
from mocl_dist.backbones.execution.usage import gpu_memory
from mocl_dist.backbones.loading import load_backbone, open_device
from mocl_dist.backbones.sources.identity import identify
from mocl_dist.spec.backbone import BackboneSpec
from tests.backbones.cases import (
    SMALLEST,
    Case,
    assert_identical,
    assert_rounds_no_worse,
    assert_same,
    backbone_of,
    compare_engines_on_a_gpu,
    loss_curves,
    run_every_method,
)
from tests.support.models import tiny_model
from tests.support.processes import in_a_new_process

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
needs_bf16 = pytest.mark.skipif(
    torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False),
    reason="needs a card with bf16",
)


@pytest.mark.parametrize("name", ["t5", "bert"])
@pytest.mark.parametrize("setting", ["resident", "recompute"])
def test_a_gpu_gives_the_cpus_results(tiny, name, setting, caplog):
    cpu, gpu = backbone_of(tiny(name)), backbone_of(tiny(name), "torch", setting, "cuda")
    for kind, size in [("prefix", 1), ("prefix", 7), ("prefix", 50), ("lora", 2)]:
        for seed, lengths in enumerate([(4, 9), (3, 40), (30, 2)]):
            there, here = (Case.of(backbone, kind, (3, size), lengths, seed) for backbone in (gpu, cpu))
            assert_same(there.train(gpu), here.train(cpu), tolerance=1e-3)
            assert_same([there.choose(gpu).confidence], [here.choose(cpu).confidence], tolerance=1e-3)
    assert "without CUDA graphs" not in caplog.text


@needs_bf16
@pytest.mark.parametrize("name", ["t5", "bert"])
@pytest.mark.parametrize("setting", ["resident", "recompute"])
def test_bf16_rounds_no_worse_than_on_a_cpu(tiny, name, setting):
    model = tiny(name, precision="bf16")
    backbones = backbone_of(model, "torch", setting, "cuda"), backbone_of(model), backbone_of(tiny(name))
    for kind in ("prefix", "lora"):
        cases = [(Case.of(backbone, kind), backbone) for backbone in backbones]
        assert_rounds_no_worse(*(case.train(backbone) for case, backbone in cases))
        assert_rounds_no_worse(*([backbone.embed(case.tokens)] for case, backbone in cases))
    assert not backbones[0].graph_check


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 0.005), pytest.param("bf16", 0.05, marks=needs_bf16)]
)
def test_whole_stages_follow_the_cpus_loss_curves(tiny, tmp_path, precision, tolerance):
    losses, graph_check = loss_curves(tmp_path / "gpu", tiny("t5").model, precision, "cuda")
    expected, _ = loss_curves(tmp_path / "cpu", tiny("t5").model, "fp32", "cpu")
    assert losses == pytest.approx(expected, rel=tolerance)
    assert graph_check == ""


@needs_bf16
@pytest.mark.parametrize("kind", ["prefix", "lora"])
@pytest.mark.parametrize("name", SMALLEST)
def test_every_method_trains_and_scores_in_bf16(tmp_path, name, kind):
    inline, results = run_every_method(tmp_path, SMALLEST[name](tmp_path / "model"), kind, device="cuda")
    assert len(results) >= 4
    assert inline.runner.backbone.graph_check == (None if name == "llama" else "")


def test_deepspeed_gives_torchs_results_on_a_gpu(tiny, tmp_path):
    """In a process of its own, since DeepSpeed serves one kind of device in each."""
    with_buffers = [tiny_model(tmp_path / name, name, dropout=0.1) for name in ("distilbert", "llama")]
    models = [identify(BackboneSpec(model=str(folder)), bf16_device=False) for folder in with_buffers]
    in_a_new_process(compare_engines_on_a_gpu, tiny("t5", 0.1), tiny("bert", 0.1), *models)


def test_each_replay_draws_new_dropout_from_the_seed(tiny):
    backbone = backbone_of(tiny("t5", 0.1), device="cuda")
    case, losses = Case.of(backbone), []
    for _ in range(2):  # the first time captures
        torch.manual_seed(0)
        losses.append([case.train(backbone)[0] for _ in range(3)])
    assert len(set(map(float, losses[0]))) == 3
    assert_identical(*losses)


def test_random_numbers_still_work_after_a_failed_capture(caplog):
    device = open_device("cuda")
    cache = Graphs(CudaRecorder(device), dropout_generator(device))
    (result,) = cache.run(
        "kind", "waits", lambda x: (torch.rand_like(x) + x.sum().item(),), [torch.ones(3, device=device)]
    )
    assert ((result >= 3) & (result <= 4)).all()
    assert "without CUDA graphs" in caplog.text


def test_real_graphs_stay_right_past_their_budget(monkeypatch):
    gc.collect()  # the graphs of earlier tests count too
    device = open_device("cuda")
    monkeypatch.setattr(devices, "GRAPH_SHARE", 2.5 * devices.NODE_BYTES / gpu_memory.allowed)
    cache = Graphs(CudaRecorder(device), dropout_generator(device))
    for size in (64, 128, 256, 128, 64, 256):
        torch.cuda.empty_cache()
        matrix = torch.rand(size, size, device=device)
        # Each size is a family, because one that fills the budget alone is out of memory.
        (square,) = cache.run("kind", "square", lambda x: (x @ x,), [matrix], family=size)
        torch.testing.assert_close(square, matrix @ matrix)
        assert 0 < gpu_memory.in_graphs <= 5 * devices.NODE_BYTES


def test_a_long_replay_ends_before_its_graph_is_dropped():
    def slow(matrix):
        for _ in range(200):
            matrix = (matrix @ matrix).softmax(1)
        return (matrix,)

    device = open_device("cuda")
    cache = Graphs(CudaRecorder(device), dropout_generator(device))
    matrix = torch.rand(4096, 4096, device=device)
    (expected,) = slow(matrix)
    (replayed,) = cache.run("first", "slow", slow, [matrix])
    cache.run("second", "add", lambda x: (x + 1,), [matrix])  # a new kind drops the graphs, and their pool
    torch.testing.assert_close(replayed, expected)


def test_graphs_count_towards_the_cap_and_the_peak():
    def add_up(total):
        for _ in range(2000):
            total = total + 1
        return (total,)

    gc.collect()
    device = open_device("cuda")
    cache = Graphs(CudaRecorder(device), dropout_generator(device))
    gpu_memory.take_peak()
    for rows in range(1, 6):
        cache.run("kind", "add", add_up, [torch.ones(rows, device=device)])
    held = gpu_memory.in_graphs
    assert held == pytest.approx(5 * 2000 * devices.NODE_BYTES, rel=0.01)
    total = torch.cuda.get_device_properties(device).total_memory
    assert torch.cuda.get_per_process_memory_fraction(device) * total == pytest.approx(total - held)
    assert torch.cuda.max_memory_reserved() + held == gpu_memory.take_peak()
    cache.clear()
    assert (gpu_memory.in_graphs, torch.cuda.get_per_process_memory_fraction(device)) == (0, 1)


def test_sums_stay_in_fp32_and_the_allocators_blocks_can_grow():
    device = open_device("cuda")
    torch.cuda.empty_cache()
    large = torch.empty(2**30, dtype=torch.uint8, device=device)
    (segment,) = (
        each
        for each in torch.cuda.memory_snapshot()
        if 0 <= large.data_ptr() - each["address"] < each["total_size"]
    )
    assert segment["is_expandable"]
    assert not torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction


def test_a_real_limit_steps_the_ladder_down(tiny):
    gc.collect()
    roomy = load_backbone(tiny("t5"), "cuda")
    roomy.take_peak_memory()  # that of earlier tests
    lengths = [512] * 256
    expected = Case.of(roomy, lengths=lengths).choose(roomy).confidence
    limit = 0.6 * roomy.take_peak_memory() / 2**30
    torch.cuda.empty_cache()
    try:
        short = load_backbone(tiny("t5"), "cuda", limit_gib=limit)
        assert_same([Case.of(short, lengths=lengths).choose(short).confidence], [expected], tolerance=1e-3)
        assert short.memory_setting != "resident"
    finally:
        open_device("cuda")
