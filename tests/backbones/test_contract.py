"""What every backbone promises."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mocl_dist.backbones.execution import memory
from mocl_dist.backbones.loading import load_backbone
from mocl_dist.data.tokens import Tokens
from mocl_dist.registry import BUILT_IN
from tests.backbones.cases import Case, assert_identical, assert_same, backbone_of, kind_named
from tests.backbones.oracles import Oracle, mixed_prefixes

MODELS = [
    *[(name, "mean") for name in ("t5", "flan", "shallow_decoder", "bert", "xlmr")],
    ("bert", "pooler"),
    ("roberta", "cls"),
]


@pytest.fixture(scope="module", params=MODELS, ids="-".join)
def model(request, tiny):
    name, pooling = request.param
    return tiny(name, pooling=pooling)


@pytest.fixture(scope="module")
def backbone(model):
    return load_backbone(model, "cpu")


@pytest.fixture(scope="module")
def oracle(model):
    return Oracle(model)


@pytest.mark.parametrize("length", [1, 7, 50])
def test_loss_and_gradients_match_the_oracle(backbone, oracle, length):
    case = Case.of(backbone, sizes=(9, 3, length))
    prefixes = mixed_prefixes(case.modules, case.weights, length)
    expected = case.with_gradients(oracle.loss(case.rows, case.targets, prefixes, case.readout))
    assert_same(case.train(backbone), expected)


def test_choices_match_the_oracle(backbone, oracle):
    case = Case.of(backbone)
    classes, confidence = oracle.choose(
        case.rows, mixed_prefixes(case.modules, case.weights, 7), case.readout
    )
    choices = case.choose(backbone)
    assert_identical(choices.classes, classes)
    torch.testing.assert_close(choices.confidence, confidence, rtol=1e-4, atol=0)


def test_concatenated_prefixes_match_the_oracle(backbone, oracle):
    case = Case.of(backbone)
    joined = torch.cat([module["prefix"] for module in case.modules], 2).expand(
        len(case.rows), -1, -1, -1, -1
    )
    ours = backbone.loss(
        case.tokens, case.targets, kind_named("prefix").concatenate(case.modules), case.readout
    )
    theirs = oracle.loss(case.rows, case.targets, joined, case.readout)
    last = case.modules[-1]["prefix"]
    assert_same([ours, *torch.autograd.grad(ours, last)], [theirs, *torch.autograd.grad(theirs, last)])


def test_queries_match_the_oracle(backbone, oracle):
    case = Case.of(backbone)
    assert_same(backbone.embed(case.tokens), oracle.embed(case.rows))


@pytest.mark.parametrize("kind", BUILT_IN["module"])
def test_a_choice_does_not_depend_on_its_companions(backbone, kind, monkeypatch):
    monkeypatch.setattr(memory, "CPU_TOKENS", 100)
    case = Case.of(backbone, kind, lengths=np.random.default_rng(0).integers(1, 40, 12))
    together = case.choose(backbone)
    for rows in [np.random.default_rng(1).permutation(12), *np.arange(12)[:, None]]:
        some = backbone.choose(
            case.tokens.take(rows), case.composition.take(torch.tensor(rows)), case.readout
        )
        assert_identical(some.classes, together.classes[rows])
        torch.testing.assert_close(some.confidence, together.confidence[rows], rtol=1e-4, atol=0)


def test_no_rows_give_no_results(backbone):
    case = Case.of(backbone)
    assert backbone.embed(Tokens.of([])).shape == (0, backbone.geometry.width)
    assert replace(case, rows=[], weights=case.weights[:0]).choose(backbone).classes.shape == (0,)


def test_gradients_scale_with_what_the_loss_is_multiplied_by(backbone):
    case = Case.of(backbone)
    tripled = case.with_gradients(
        3 * backbone.loss(case.tokens, case.targets, case.composition, case.readout)
    )
    assert_same(tripled, [3 * each for each in case.train(backbone)])


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_only_the_loss_has_dropout_and_the_seed_decides_it_whatever_ran_before(tiny, name):
    fresh, used, plain = (backbone_of(tiny(name, dropout)) for dropout in (0.1, 0.1, 0.0))
    case = Case.of(fresh)
    Case.of(used, "lora", seed=1).train(used)
    state = torch.get_rng_state()
    assert_identical(case.choose(used).confidence, case.choose(plain).confidence)
    assert_identical(used.embed(case.tokens), plain.embed(case.tokens))
    assert_identical(torch.get_rng_state(), state)

    torch.manual_seed(0)
    first, second = case.train(fresh), case.train(fresh)
    torch.manual_seed(0)
    assert_identical(case.train(used), first)
    assert first[0] != second[0]


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_work_can_be_stopped_between_batches(tiny, name, monkeypatch):
    monkeypatch.setattr(memory, "CPU_TOKENS", 1)
    backbone = backbone_of(tiny(name))
    case, allowance = Case.of(backbone), iter(range(2))
    backbone.between_batches = lambda: next(allowance)
    for work in (case.choose, case.train):
        with pytest.raises(StopIteration):
            work(backbone)


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_bf16_stays_close_to_fp32_and_returns_fp32(tiny, name):
    full, half = (backbone_of(tiny(name, precision=precision)) for precision in ("fp32", "bf16"))
    case = Case.of(full)
    assert {weight.dtype for weight in half.network.parameters()} == {torch.bfloat16}
    assert_same(case.train(half), case.train(full), tolerance=0.1)
    assert_same([half.embed(case.tokens)], [full.embed(case.tokens)], tolerance=0.02)
    assert_same([case.choose(half).confidence], [case.choose(full).confidence], tolerance=0.05)


@pytest.mark.parametrize("sizes", [(9, 3, 7), (4,)])
def test_ragged_rows_match_the_oracle(backbone, oracle, sizes):
    case = Case.of(backbone, sizes=sizes, lengths=(2, 50, 1, 9))
    assert backbone.network.batch(case.tokens, case.targets, False).packing.lengths_if_ragged()
    prefixes = mixed_prefixes(case.modules, case.weights, case.size)
    assert_same(
        case.train(backbone),
        case.with_gradients(oracle.loss(case.rows, case.targets, prefixes, case.readout)),
    )
