"""On a CPU a stand-in captures steps. Like a CUDA graph, it sees only its inputs and reuses its outputs."""

from dataclasses import replace
from weakref import WeakSet, finalize

import numpy as np
import pytest
import torch

from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.execution.graphs import GraphError, Graphs
from mocl_dist.backbones.networks import batching
from mocl_dist.backbones.networks.attention import SelfAttention
from mocl_dist.data.tokens import Tokens
from tests.backbones.cases import (
    Case,
    EveryProjection,
    Recorder,
    assert_identical,
    assert_same,
    backbone_of,
    graphed,
    random_rows,
)


class RoomForFour(Recorder):
    def __init__(self):
        super().__init__()
        self.living = WeakSet()

    @property
    def budget_used(self):
        return len(self.living) / 4

    def capture(self, step, inputs):
        self.living.add(replay := super().capture(step, inputs))
        return replay


class RunningLate(RoomForFour):
    """As on a GPU, a replay is only queued. It notes whether any was unfinished when a graph was dropped."""

    def __init__(self):
        super().__init__()
        self.queued, self.queued_at_each_drop = 0, []

    def capture(self, step, inputs):
        run = super().capture(step, inputs)

        def replay():
            self.queued += 1
            return run()

        finalize(replay, lambda: self.queued_at_each_drop.append(self.queued))
        return replay

    def wait(self):
        self.queued = 0


class Refusing(Recorder):
    def capture(self, step, inputs):
        raise GraphError("operation not permitted when stream is capturing")


class StaleDropout(Recorder):
    def capture(self, step, inputs):
        outputs = step(*inputs)
        return lambda: outputs


class NoGradients(Recorder):
    def capture(self, step, inputs):
        return lambda: [output * torch.nan if output.ndim else output for output in step(*inputs)]


def seeded_steps(backbone, case):
    torch.manual_seed(0)
    return case.train(backbone) + case.train(backbone)


@pytest.mark.parametrize("engine", ["torch", "deepspeed"])
@pytest.mark.parametrize("name", ["t5", "bert"])
def test_graphs_give_the_plain_results_and_serve_later_stages(tiny, name, engine):
    plain, (backbone, recorder) = backbone_of(tiny(name)), graphed(tiny(name), engine)
    for kind, size in [("prefix", 1), ("prefix", 7), ("prefix", 50), ("lora", 2)]:
        cases = [
            Case.of(plain, kind, (3, size), lengths, n)
            for n, lengths in enumerate([(4, 9), (30, 2), (3, 70)])
        ]
        # All the losses first: a later replay must not overwrite an earlier one's results.
        losses = [backbone.loss(case.tokens, case.targets, case.composition, case.readout) for case in cases]
        for case, loss in zip(cases, losses, strict=True):
            assert_same(case.with_gradients(loss), case.train(plain))
    assert len(recorder.inputs) == 4 * 2
    assert backbone.graph_check == ""
    assert plain.graph_check is None


def test_graphs_share_their_memory_and_only_the_first_of_a_kind_needs_a_plain_step(tiny):
    backbone, recorder = graphed(tiny("t5"))
    for lengths in [(4, 9), (3, 70), (200, 200)]:
        Case.of(backbone, lengths=lengths).train(backbone)
    assert (len(recorder.inputs), recorder.warm_ups) == (3, 1)
    assert len({id(tensors[-1]) for tensors in recorder.inputs}) == 1
    assert len({id(tensors[-1]) for tensors in recorder.outputs}) == 1
    for kind in ("lora", "prefix", "lora"):
        Case.of(backbone, kind).train(backbone)
    assert (len(recorder.inputs), recorder.warm_ups) == (5, 2)


@pytest.mark.parametrize("cause", ["another kind of step", "the budget", "the ladder"])
def test_no_graph_is_dropped_while_a_replay_may_be_running(tiny, cause):
    backbone, recorder = graphed(tiny("t5"), kind=RunningLate)
    case = Case.of(backbone)
    case.train(backbone)
    if cause == "another kind of step":
        backbone.logits(case.tokens, case.targets, case.composition, case.readout)
    elif cause == "the budget":
        for size in (2, 3):
            Case.of(backbone, "prefix", (3, size)).train(backbone)
    else:
        backbone.step_down()
    assert set(recorder.queued_at_each_drop) == {0}


def test_a_compositions_own_fields_survive_in_graphs(tiny):
    plain, (backbone, recorder) = backbone_of(tiny("t5")), graphed(tiny("t5"))
    case, first = Case.of(plain), EveryProjection.of(plain)
    doubled = replace(first, pairs=tuple((2 * down, up) for down, up in first.pairs))
    for composition in (first, doubled, replace(first, scale=3.0)):
        assert_same(
            *([x.loss(case.tokens, case.targets, composition, case.readout)] for x in (backbone, plain))
        )
    assert len(recorder.inputs) == 2


def test_long_answers_of_like_length_share_a_graph(tiny):
    plain, (backbone, recorder) = backbone_of(tiny("flan")), graphed(tiny("flan"))
    case = Case.of(plain, lengths=(5, 23))
    for lengths in [(50, 1), (9, 33), (64, 64), (2, 65)]:
        arguments = case.tokens, Tokens.of(random_rows(lengths)), case.composition, Readout((), {})
        ours, theirs = (x.loss(*arguments) for x in (backbone, plain))
        gradients = (torch.autograd.grad(loss, case.modules[-1]["prefix"]) for loss in (ours, theirs))
        assert_same([ours], [theirs])
        assert_same(*gradients)
    assert len(recorder.inputs) == 2


@pytest.mark.parametrize("name", ["t5", "bert"])
@pytest.mark.parametrize("setting", ["no_graphs", "recompute"])
def test_a_step_down_from_graphs_keeps_the_dropout(tiny, name, setting):
    (top, _), (lower, recorder) = graphed(tiny(name, 0.1)), graphed(tiny(name, 0.1), setting=setting)
    case = Case.of(top)
    assert_identical(seeded_steps(lower, case), seeded_steps(top, case))
    assert (recorder.inputs, lower.memory_setting) == ([], setting)


def test_rounding_for_graphs_adds_at_most_an_eighth_to_the_packed_tokens():
    needed = np.arange(32, 8 * 512 + 1)
    sizes = np.array([batching.PACKED_SIZES.round_up(int(tokens)) for tokens in needed])
    assert 1 <= (sizes / needed).min() <= (sizes / needed).max() < 1.125
    assert (sizes / needed).mean() < 1.05


def test_rounding_a_length_up_may_pass_an_encoders_last_position(tiny, monkeypatch):
    monkeypatch.setattr(batching, "ROW_SIZES", batching.AllowedSizes(600, 1))
    plain, (backbone, _) = backbone_of(tiny("roberta")), graphed(tiny("roberta"))
    case = Case.of(plain, lengths=(512, 3))
    assert_same(case.train(backbone), case.train(plain))


@pytest.mark.parametrize(
    ("steps", "captured"),
    [
        ("a1 b1 a1 b2 a2 b1 a1", "a1 b1 b2 a2"),  # all fit
        ("a1 a2 b1 b2 b3 b4 b1 b2", "a1 a2 b1 b2 b3 b4"),  # a new family does not lose its own graphs
        ("a1 b1 b2 b3 b4 b1 a1", "a1 b1 b2 b3 b4 b1 a1"),  # a full budget drops them all
    ],
)
def test_graphs_keep_to_their_budget_at_the_cost_of_earlier_modules(steps, captured):
    recorder = RoomForFour()
    cache = Graphs(recorder, torch.default_generator)
    for family, rows in steps.split():
        module, batch = torch.ones(1, " ab".index(family)), torch.ones(int(rows), dtype=torch.long)
        (result,) = cache.run("kind", "product", lambda x, y: (x.sum() * y.sum(),), [module, batch], family)
        assert result == module.numel() * int(rows) and len(recorder.living) <= 4
    assert [f"{' ab'[x.numel()]}{len(y)}" for x, y in recorder.inputs] == captured.split()


def test_a_stage_whose_own_graphs_pass_the_budget_goes_on_without_them(tiny):
    plain, (backbone, recorder) = backbone_of(tiny("t5")), graphed(tiny("t5"), kind=RoomForFour)
    for length in [30, 40, 50, 60, 70] * 2:
        case = Case.of(plain, lengths=(3, length))
        assert_same(case.train(backbone), case.train(plain))
    assert (backbone.memory_setting, len(recorder.living)) == ("no_graphs", 0)


@pytest.mark.parametrize(
    ("kind", "cause"), [(Refusing, "not permitted"), (StaleDropout, "away from"), (NoGradients, "gradient")]
)
def test_a_failed_or_wrong_graph_is_logged_once_and_training_goes_on_unchanged(tiny, kind, cause, caplog):
    (right, _), (backbone, _) = graphed(tiny("t5", 0.1)), graphed(tiny("t5", 0.1), kind=kind)
    case = Case.of(right)
    assert_identical(seeded_steps(backbone, case), seeded_steps(right, case))
    backbone.step_down()
    case.train(backbone)
    assert caplog.text.count("without CUDA graphs") == 1
    assert cause in backbone.graph_check


def test_a_diverged_step_is_not_held_against_the_graphs(tiny):
    backbone, _ = graphed(tiny("t5"))
    case = Case.of(backbone)
    assert replace(case, weights=case.weights * torch.nan).train(backbone)[0].isnan()
    assert not backbone.graph_check


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_every_bias_is_laid_out_as_cudas_fused_attention_needs(tiny, name):
    backbone, strides = backbone_of(tiny(name)), []
    for module in backbone.network.modules():
        if isinstance(module, SelfAttention):
            module.register_forward_pre_hook(lambda _, inputs: strides.append(inputs[2].bias.stride()))
    for lengths in [(1,), (8, 3), (5, 23)]:
        case = Case.of(backbone, lengths=lengths)
        case.train(backbone), case.choose(backbone), backbone.embed(case.tokens)
    assert {(*(stride % 8 for stride in outer), last) for *outer, last in strides} == {(0, 0, 0, 1)}
