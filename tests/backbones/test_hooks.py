"""Logits, activations and tensors outside a composition's fields, however the backbone is run."""

from dataclasses import dataclass

import pytest
import torch
from torch.nn.functional import cross_entropy

from mocl_dist.backbones.execution import memory
from mocl_dist.modules.composition import Composition
from tests.backbones.cases import Case, assert_same, backbone_of, graphed, step_down_to


def through_logits(backbone, case):
    """What `Case.train` gives, but from the logits, and with another pass before their backward pass."""
    arguments = case.tokens, case.targets, case.composition, case.readout
    logits = backbone.logits(*arguments)
    with torch.no_grad():
        backbone.logits(*arguments, dropout=False)
    return case.with_gradients(cross_entropy(logits, case.answers(backbone)))


def activations(backbone, case):
    def both(projection, block, inputs, outputs):
        return torch.cat([inputs, outputs], 1)

    return backbone.activations(case.tokens, case.targets, case.composition, case.readout, both)


@pytest.mark.parametrize("name", ["t5", "bert"])
@pytest.mark.parametrize(
    ("engine", "setting"),
    [("torch", "resident"), ("torch", "single_rows"), ("deepspeed", "resident"), ("deepspeed", "offload")],
)
def test_logits_give_the_losss_gradients_under_the_same_dropout(tiny, name, engine, setting):
    backbone = backbone_of(tiny(name, 0.1), engine, setting)
    case, results = Case.of(backbone, "lora", lengths=(5, 9, 1), dropout=0.1), []
    for train in (case.train, lambda backbone: through_logits(backbone, case)):
        torch.manual_seed(0)
        results.append([*train(backbone), torch.rand(3)])
    assert_same(*results)
    plain = backbone_of(tiny(name, 0.1))
    torch.testing.assert_close(activations(backbone, case), activations(plain, case), rtol=1e-4, atol=1e-4)
    assert_same([backbone.embed_words(case.tokens)], [plain.embed_words(case.tokens)])


def test_logits_and_their_backward_pass_are_graphs(tiny):
    plain, (backbone, recorder) = backbone_of(tiny("t5")), graphed(tiny("t5"))
    captured = []
    for seed in range(3):
        case = Case.of(plain, seed=seed)
        assert_same(through_logits(backbone, case), case.train(plain))
        captured.append(len(recorder.inputs))
    assert captured[1] == captured[2] > 0
    assert backbone.graph_check == ""


def test_the_backward_pass_of_logits_steps_down_by_itself(tiny):
    plain, short = backbone_of(tiny("t5")), backbone_of(tiny("t5"))
    case = Case.of(plain)
    with step_down_to(short, "single_rows", backward=True):
        assert_same(through_logits(short, case), case.train(plain))


def test_changing_a_module_before_the_backward_pass_of_its_logits_is_an_error(tiny):
    backbone = backbone_of(tiny("bert"))
    case = Case.of(backbone, sizes=(3,))
    logits = backbone.logits(case.tokens, case.targets, case.composition, case.readout)
    with torch.no_grad():
        case.modules[0]["prefix"] += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logits.sum().backward()


def test_activations_leave_out_padding_when_prompts_and_answers_are_padded_alike(tiny):
    backbone = backbone_of(tiny("t5"))
    case = Case.of(backbone, "lora", lengths=(5, 1, 1))
    tokens = {site: len(each) for site, each in activations(backbone, case).items()}
    cross_attention = backbone.geometry.attentions - 1
    assert (tokens["value", cross_attention], tokens["query", cross_attention]) == (5 + 1 + 1, 2 + 4 + 5)


def test_many_rows_activations_are_read_in_parts_and_keep_their_order(tiny, monkeypatch):
    backbone = backbone_of(tiny("t5"))
    case = Case.of(backbone, "lora")
    whole = activations(backbone, case)
    monkeypatch.setattr(memory, "CPU_TOKENS", 64)
    torch.testing.assert_close(activations(backbone, case), whole, rtol=1e-4, atol=1e-4)
    arguments = case.tokens, case.targets, case.composition, case.readout
    sizes = backbone.activations(*arguments, lambda _, __, inputs, ___: torch.tensor([len(inputs)]))
    assert sizes["query", 0].tolist() == [5 + 23, 1 + 12, 12]


def test_activations_are_the_callers_own_to_keep_or_to_change(tiny):
    backbone = backbone_of(tiny("t5"))
    case = Case.of(backbone, "lora", projections=["query", "output"])
    arguments = case.tokens, case.targets, case.composition, case.readout
    expected = backbone.activations(*arguments, lambda _, __, inputs, outputs: outputs.clone())

    def changing(projection, block, inputs, outputs):
        inputs.zero_()
        return outputs

    for keep in (lambda _, __, inputs, outputs: outputs, changing):
        torch.testing.assert_close(backbone.activations(*arguments, keep), expected)


def shifted(projection, inputs, shift):
    return shift.expand_as(inputs) if projection == "value" else None


@dataclass(frozen=True)
class InField(Composition):
    def update(self, attention, projection, inputs):
        return shifted(projection, inputs, self.bank[0])


@dataclass(frozen=True)
class InCallable(Composition):
    find: object = None

    def update(self, attention, projection, inputs):
        return shifted(projection, inputs, self.find(inputs.new_zeros(1)))


class InAttribute(Composition):
    shift = None

    def update(self, attention, projection, inputs):
        return shifted(projection, inputs, self.shift)


def holding(place, leaf, monkeypatch):
    """A composition that shifts the values by `leaf.tanh()`. Its mixing weights make the backbone copy it."""
    shift, rows = leaf.tanh(), torch.ones(5, 1)

    class Local(Composition):
        def update(self, attention, projection, inputs):
            return shifted(projection, inputs, shift)

    layer = torch.nn.Sequential(torch.nn.Linear(1, len(leaf)), torch.nn.Tanh())
    layer[0].bias = leaf
    compositions = {
        "field": InField((shift,), rows),
        "closure": InCallable((), rows, lambda _: shift),
        "module": InCallable((), rows, layer),
        "local class": Local((), rows),
    }
    composition = compositions.get(place, InAttribute((), rows))
    if place in ("attribute", "global"):
        monkeypatch.setattr(composition if place == "attribute" else InAttribute, "shift", shift)
    return composition


@pytest.mark.parametrize("place", ["closure", "module", "local class", "attribute", "global"])
@pytest.mark.parametrize("leanest", [("torch", "single_rows"), ("deepspeed", "offload_single_rows")])
def test_a_tensor_gets_its_gradient_wherever_a_composition_holds_it(tiny, place, leanest, monkeypatch):
    backbones = graphed(tiny("bert"))[0], backbone_of(tiny("bert"), *leanest)
    case = Case.of(backbones[0])

    def gradients(backbone, place, seed):
        leaf = torch.nn.Parameter(torch.randn(backbone.geometry.width, generator=torch.manual_seed(seed)))
        arguments = case.tokens, case.targets, holding(place, leaf, monkeypatch), case.readout
        loss = backbone.loss(*arguments) + backbone.logits(*arguments).square().mean()
        return torch.autograd.grad(loss, leaf)

    for seed, backbone in enumerate([backbones[0], *backbones]):  # a second step would replay the first
        assert_same(gradients(backbone, place, seed), gradients(backbones[1], "field", seed))
    assert not backbones[0].graph_check
