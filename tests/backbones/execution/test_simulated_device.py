"""The path that a GPU takes, in bf16, on a simulated device. Each test runs in a process that has one."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, count, pairwise

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from mocl_dist.backbones import loading
from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.execution.graphs import Graphs
from mocl_dist.backbones.frozen import FrozenBackbone
from mocl_dist.backbones.sources.identity import identify
from mocl_dist.data.tokens import Tokens
from mocl_dist.registry import BUILT_IN
from mocl_dist.spec.backbone import BackboneSpec
from tests.backbones.cases import (
    SMALLEST,
    Case,
    assert_identical,
    assert_rounds_no_worse,
    assert_same,
    backbone_of,
    loss_curves,
    random_rows,
    run_every_method,
)
from tests.support import simulated_device
from tests.support.simulated_device import Simulation, waits


@pytest.fixture(scope="module")
def simulated():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), simulated_device.install) as process:
        yield lambda work, *arguments: process.submit(in_simulation, work, *arguments).result()


def in_simulation(work, *arguments):
    device = torch.device(simulated_device.NAME, 0)
    with Simulation(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "open_device", lambda *_: device)
        return work(device, patch, *arguments)


def breaks_the_rules(device, patch):
    there, here = torch.ones(3, device=device), torch.ones(3)
    with pytest.raises(RuntimeError, match="two devices"):
        there + here
    waits.clear()
    there.sum().item(), there.cpu(), here.to(device), there[there > 0], here.to(device, non_blocking=True)
    counted = len(waits)
    graphs = Graphs(simulated_device.Recorder(device), torch.default_generator)
    graphs.run("kind", "name", lambda x: (x * x.sum().item(),), [there])
    return counted, graphs.check


def test_the_simulation_refuses_mixed_devices_and_sees_each_wait(simulated):
    counted, check = simulated(breaks_the_rules)
    assert counted == 4
    assert "a wait for the device while capturing" in check


def placed_tensors(device, patch, model):
    network = loading.load_network(model).to(device)
    return {name: each.cpu() for name, each in chain(network.named_parameters(), network.named_buffers())}


@pytest.mark.parametrize("name", SMALLEST)
def test_the_device_holds_the_cpus_weights_and_buffers(simulated, tmp_path, name):
    """Llama's rotary frequencies are in no file: Transformers fills them in after building on `meta`."""
    model = identify(BackboneSpec(model=str(SMALLEST[name](tmp_path / "model"))), bf16_device=True)
    assert_identical(simulated(placed_tensors, model), placed_tensors("cpu", None, model))


def whole_runs(device, patch, folder, model, kind):
    run, score, calls, events = Graphs.run, FrozenBackbone._score, count(), []

    def replayed_and_plain(graphs, kind, name, step, tensors, family):
        before = torch.get_rng_state()
        outputs = run(graphs, kind, name, step, tensors, family)
        if next(calls) % 3 == 2:  # a plain step is slow here
            after = torch.get_rng_state()
            torch.set_rng_state(before)
            assert_identical([x.held for x in outputs], [x.held for x in step(*tensors)])
            assert_identical(torch.get_rng_state(), after)
        return outputs

    patch.setattr(Graphs, "run", replayed_and_plain)
    patch.setattr(FrozenBackbone, "_score", lambda *all: events.append(None) or score(*all))
    with register_optimizer_step_post_hook(lambda *_: events.append(len(waits))):
        inline, results = run_every_method(folder, model, kind)
    # From one update to the next, with no scoring between them, is exactly one training step.
    steps = [waits[start:end] for start, end in pairwise(events) if None not in (start, end)]
    return inline.runner.backbone.graph_check, steps, set(results)


@pytest.mark.parametrize("name", SMALLEST)
def test_every_method_runs_without_waiting_in_a_step_and_replays_equal_plain_steps(simulated, tmp_path, name):
    model, covered = SMALLEST[name](tmp_path / "model"), set()
    for kind in BUILT_IN["module"]:
        (tmp_path / kind).mkdir()
        graph_check, steps, methods = simulated(whole_runs, tmp_path / kind, model, kind)
        assert graph_check == (None if name == "llama" else "")  # Transformers' own pass is not captured
        assert len(steps) > len(methods)
        assert not any(steps)
        covered |= methods
    assert covered == set(BUILT_IN["method"]) - {"no_module"}


def curves_and_a_step(device, patch, folder, model):
    backbone = FrozenBackbone(loading.load_network(model), device, "torch")
    return loss_curves(folder, model.model, "bf16", "cuda"), Case.of(backbone).train(backbone)


def test_whole_stages_and_a_step_round_no_worse_than_on_a_cpu(simulated, tiny, tmp_path):
    rounded, exact = tiny("t5", precision="bf16"), tiny("t5")
    (losses, graph_check), step = simulated(curves_and_a_step, tmp_path / "device", rounded)
    assert losses == pytest.approx(loss_curves(tmp_path / "cpu", exact.model, "fp32", "cpu")[0], rel=0.05)
    assert graph_check == ""
    assert_rounds_no_worse(step, *(Case.of(each).train(each) for each in map(backbone_of, (rounded, exact))))


def answers_and_rungs(device, patch, model):
    results = []
    for place, setting in [(device, "resident"), (device, "recompute"), (torch.device("cpu"), "resident")]:
        backbone = FrozenBackbone(loading.load_network(model), place, "torch", setting)
        case, no_labels = Case.of(backbone), Readout((), {})
        losses = [
            backbone.loss(case.tokens, Tokens.of(random_rows(lengths)), case.composition, no_labels)
            for lengths in [(50, 1, 9, 9, 2), (3, 3, 40, 7, 7)]
        ]
        likeliest = backbone.choose(case.tokens, case.composition, case.readout, likelihood=True)
        _, probability = backbone.generate(case.tokens, case.composition, 2)
        results.append([*case.with_gradients(losses[1]), likeliest.confidence, probability.log()])
    return results


def test_long_answers_likelihoods_and_generation_give_the_cpus_results(simulated, tiny):
    *on_device, on_cpu = simulated(answers_and_rungs, tiny("t5", precision="bf16"))
    for results in on_device:
        assert_same(results, on_cpu, tolerance=0.05)
