"""Every engine and every rung of the ladder gives the plain path's results."""

import gc
import logging

import numpy as np
import pytest
import torch

from mocl_dist.backbones.execution.usage import GIB, allowed_fraction
from mocl_dist.backbones.networks.batching import sorted_batches
from mocl_dist.errors import WorkError
from tests.backbones.cases import Case, assert_identical, assert_same, backbone_of, graphed, step_down_to

SETTINGS = [
    ("torch", "recompute"),
    ("deepspeed", "resident"),
    ("deepspeed", "recompute"),
    ("deepspeed", "offload"),
]


@pytest.fixture(autouse=True)
def quick_collections():
    """A step down collects garbage, which would otherwise walk every imported library."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["t5", "bert"])
@pytest.mark.parametrize(("engine", "setting"), SETTINGS)
def test_every_setting_gives_the_plain_results_with_the_same_dropout(tiny, name, precision, engine, setting):
    model = tiny(name, 0.1, precision=precision)
    plain, other = backbone_of(model), backbone_of(model, engine, setting)
    for kind, size in [("prefix", 1), ("prefix", 7), ("prefix", 50), ("lora", 2)]:
        lengths = (5, 23, 1, 12, 12) if size < 50 else (2, 50, 1)  # the last is attended to row by row
        case, results = Case.of(plain, kind, (3, size), lengths), []
        for backbone in (plain, other):
            torch.manual_seed(0)
            results.append(
                [*case.train(backbone), case.choose(backbone).confidence, backbone.embed(case.tokens)]
            )
        (loss, *gradients, confidence, embeddings), expected = results
        assert_identical([loss, confidence, embeddings], [expected[0], *expected[-2:]])
        # ZeRO-3's hooks change the order in which gradients are summed.
        assert_same(gradients, expected[1:-2], max(1e-5, torch.finfo(plain.network.dtype).eps))
    assert other.memory_setting == setting


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("engine", "setting"), [("torch", "recompute"), ("deepspeed", "offload")])
def test_training_steps_down_and_retries_with_the_same_dropout(tiny, engine, setting, backward, caplog):
    plain, short = backbone_of(tiny("t5", 0.1)), backbone_of(tiny("t5", 0.1), engine)
    case, results = Case.of(plain), []
    with step_down_to(short, setting, backward), caplog.at_level(logging.WARNING):
        for backbone in (plain, short):
            torch.manual_seed(0)
            results.append(case.train(backbone) + case.train(backbone))
    assert_same(*results, tolerance=1e-5)
    assert f"stepping down to {setting}" in caplog.text


def test_scoring_steps_down_one_rung_at_a_time(tiny):
    plain, short = backbone_of(tiny("t5")), backbone_of(tiny("t5"))
    case = Case.of(plain)
    with step_down_to(short, "small_batches"):
        assert_identical(case.choose(short).confidence, case.choose(plain).confidence)


@pytest.mark.parametrize(("name", "kind"), [("t5", "prefix"), ("t5", "lora"), ("bert", "lora")])
@pytest.mark.parametrize(("room", "setting"), [(8, "split_2048"), (1, "single_rows")])
def test_a_batch_that_does_not_fit_is_split_and_gives_the_whole_gradient(tiny, name, kind, room, setting):
    """The answers differ in length, each row has its own mixing weights, and the last part is smaller."""
    plain, (short, _) = backbone_of(tiny(name)), graphed(tiny(name))
    case, logits = Case.of(plain, kind, lengths=(200, *range(1, 11))), short.network.logits

    def limited(batch, *arguments):
        if len(batch.ids) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return logits(batch, *arguments)

    short.network.logits = limited
    assert_same(case.train(short), case.train(plain))
    assert short.memory_setting == setting


def test_the_last_rung_says_what_to_change(tiny):
    backbone = backbone_of(tiny("t5"))
    advice = r"setting single_rows; set engine: deepspeed.* lower backbone\.max_length"
    with pytest.raises(WorkError, match=advice), step_down_to(backbone, "offload"):
        Case.of(backbone).train(backbone)


def test_weights_that_do_not_fit_are_offloaded_from_the_start(tiny, monkeypatch):
    def move(network, *_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("mocl_dist.backbones.networks.network.Network.to", move)
    assert backbone_of(tiny("t5"), "deepspeed").memory_setting == "offload"
    with pytest.raises(WorkError, match="engine: deepspeed"):
        backbone_of(tiny("t5"))


def test_other_errors_cost_no_rung(tiny):
    backbone = backbone_of(tiny("bert"))
    case = Case.of(backbone)
    case.readout.head["weight"] = torch.zeros(5, 3)
    with pytest.raises(RuntimeError, match="shapes"):
        case.choose(backbone)
    assert backbone.memory_setting == "resident"


def test_recomputing_keeps_far_less_for_the_backward_pass(tiny):
    def kept_bytes(setting):
        backbone, sizes = backbone_of(tiny("bert"), setting=setting), []
        case = Case.of(backbone, lengths=[100] * 8)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes) or x, lambda x: x):
            case.train(backbone)
        return sum(sizes)

    assert kept_bytes("recompute") < kept_bytes("resident") / 3


@pytest.mark.parametrize(
    ("engine", "setting", "stages"), [("torch", "resident", 30), ("deepspeed", "offload", 8)]
)
def test_memory_stays_flat_from_stage_to_stage(tiny, engine, setting, stages):
    backbone = backbone_of(tiny("t5", 0.1), engine, setting)

    def live_tensors_after(count):
        for stage in range(count):
            case = Case.of(backbone, sizes=(2, 1 + stage), seed=stage)
            case.train(backbone)
            case.choose(backbone)
        del case
        gc.collect()
        return sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects())

    at_first = live_tensors_after(3)
    assert live_tensors_after(stages) <= at_first


def test_batches_hold_each_row_once_within_the_budget_however_many_rows():
    lengths = np.random.default_rng(0).integers(20, 513, 70_000)
    batches = list(sorted_batches(lengths, 8192))
    assert sorted(np.concatenate(batches)) == list(range(70_000))
    padded = [len(batch) * lengths[batch].max() for batch in batches]
    assert max(padded) <= 8192
    assert sum(padded) < 1.01 * lengths.sum()
    assert [list(batch) for batch in sorted_batches(np.array([5, 9]), 1)] == [[1], [0]]


@pytest.mark.parametrize(
    ("limit", "share", "gib"), [(None, 1, 40), (2, 1, 2), (99, 1, 40), (None, 0.25, 9.25), (2, 0.25, 2)]
)
def test_a_worker_may_use_the_lesser_of_its_limit_and_its_share(limit, share, gib):
    assert 40 * allowed_fraction(40 * GIB, limit, share) == pytest.approx(gib)


def test_peak_memory_covers_what_has_been_freed_and_then_starts_again(tiny):
    backbone = backbone_of(tiny("bert"))
    backbone.take_peak_memory()
    torch.ones(2**26)  # 256 MiB
    assert backbone.take_peak_memory() > backbone.take_peak_memory() + 2**27


def test_weights_are_offloaded_once_and_a_later_stage_leaves_single_rows_again(tiny, monkeypatch):
    plain, backbone = backbone_of(tiny("t5")), backbone_of(tiny("t5"), "deepspeed", "single_rows")
    case = Case.of(plain)
    backbone.step_down()
    case.train(backbone)
    monkeypatch.setattr(backbone.network, "cpu", lambda: pytest.fail("gathered weights left the device"))
    backbone.step_down()
    assert backbone.memory_setting == "offload_single_rows"
    assert_same(case.train(backbone), case.train(plain))
    for asked in (None, "single_rows"):
        backbone.use_setting(asked)
        assert backbone.memory_setting == "offload"
        assert_same(case.train(backbone), case.train(plain))
