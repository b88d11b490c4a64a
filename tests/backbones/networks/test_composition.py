"""What a composition of a user's own may rely on."""

from dataclasses import dataclass, replace

import peft
import pytest
import torch

from mocl_dist.modules.composition import Composition
from tests.backbones.cases import Case, EveryProjection, assert_identical, assert_same, backbone_of
from tests.backbones.oracles import Oracle


@dataclass(frozen=True)
class Observer(Composition):
    see: object = None

    def update(self, attention, projection, inputs):
        self.see((self.training, inputs.shape[0] * inputs.shape[1]))


@pytest.mark.parametrize(
    ("name", "targets"), [("flan", r".*\.[qkvo]"), ("bert", r".*(query|key|value|attention\.output\.dense)")]
)
def test_own_fields_reach_all_four_projections_as_in_peft(tiny, name, targets):
    backbone, oracle = backbone_of(tiny(name)), Oracle(tiny(name))
    case, composition = Case.of(backbone), EveryProjection.of(backbone, scale=3.0)
    peft.inject_adapter_in_model(peft.LoraConfig(r=2, lora_alpha=6, target_modules=targets), oracle.model)
    layers = [layer for layer in oracle.model.modules() if isinstance(layer, peft.tuners.lora.LoraLayer)]
    weights = [side["default"].weight for layer in layers for side in (layer.lora_A, layer.lora_B)]
    own = [tensor for pair in composition.pairs for tensor in pair]
    for weight, tensor in zip(weights, own, strict=True):
        weight.data = tensor.detach()

    ours = backbone.loss(case.tokens, case.targets, composition, case.readout)
    theirs = oracle.loss(case.rows, case.targets, None, case.readout)
    assert_same(
        [ours, *torch.autograd.grad(ours, own)], [theirs, *torch.autograd.grad(theirs, weights)], 1e-3
    )
    choices = backbone.choose(case.tokens, composition, case.readout)
    torch.testing.assert_close(
        (choices.classes, choices.confidence), oracle.choose(case.rows, None, case.readout)
    )


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_training_is_set_only_while_dropout_is_on(tiny, name):
    backbone, plain = backbone_of(tiny(name, 0.1)), backbone_of(tiny(name))
    case, seen = Case.of(backbone), []
    observed = (case.tokens, case.targets, Observer(see=seen.append), case.readout)
    with torch.no_grad():
        backbone.loss(*observed)
        assert {training for training, _ in seen} == {True}
        seen.clear()
        assert_identical(backbone.loss(*observed, dropout=False), plain.loss(*observed, dropout=False))
    backbone.choose(case.tokens, Observer(see=seen.append), case.readout)
    assert {training for training, _ in seen} == {False}


def test_projections_get_only_real_tokens(tiny):
    backbone, seen = backbone_of(tiny("bert")), []
    case, observer = Case.of(backbone), Observer(see=seen.append)
    backbone.loss(case.tokens, case.targets, observer, case.readout)
    backbone.choose(case.tokens, observer, case.readout)
    assert {tokens for _, tokens in seen} == {sum(map(len, case.rows))}


@dataclass(frozen=True)
class Wrapper(Composition):
    inner: Composition = None
    see: object = None

    def update(self, attention, projection, inputs):
        self.see(projection)
        return self.inner.update(attention, projection, inputs)


@pytest.mark.parametrize(
    ("adapted", "further"), [("value", set()), ("feed_forward", {"feed_forward_in", "feed_forward_out"})]
)
def test_a_wrapper_gets_the_feed_forward_projections_only_if_what_it_wraps_asks(tiny, adapted, further):
    backbone, seen = backbone_of(tiny("t5")), set()
    case = Case.of(backbone, "lora", projections=adapted)
    wrapper = Wrapper(inner=case.kind.concatenate(case.modules), see=seen.add)
    backbone.loss(case.tokens, case.targets, wrapper, case.readout)
    assert seen == {"query", "key", "value", "output", *further}


def test_a_tensor_that_the_step_never_reads_gets_no_gradient(tiny):
    backbone, unread = backbone_of(tiny("t5")), torch.ones(3, requires_grad=True)
    case = Case.of(backbone)
    composition = replace(EveryProjection.of(backbone), bank=(unread,))
    backbone.loss(case.tokens, case.targets, composition, case.readout).backward()
    assert unread.grad is None  # which is how the trainer knows of a stray `detach`
