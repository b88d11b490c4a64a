from itertools import product

import peft
import pytest
import torch
import transformers

from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.sources.identity import load_tokenizer
from mocl_dist.data.tokens import Tokens
from mocl_dist.modules.base import Geometry
from mocl_dist.modules.composition import Composition
from mocl_dist.registry import BUILT_IN
from tests.backbones.cases import (
    PROJECTIONS,
    Case,
    assert_identical,
    assert_lora_matches_peft,
    assert_same,
    backbone_of,
    kind_named,
)
from tests.backbones.oracles import Oracle

GEOMETRY = Geometry(layers=3, attentions=5, width=64, inner=48)


def create(kind, size, seed=0):
    return kind_named(kind).create(GEOMETRY, size, torch.Generator().manual_seed(seed))


def test_a_prefix_starts_uniform_in_the_unit_interval():
    prefix = create("prefix", 50)["prefix"]
    assert 0 <= prefix.min() < 0.01
    assert 0.99 < prefix.max() < 1
    assert prefix.mean() == pytest.approx(0.5, abs=0.02)


def test_one_prefix_without_weights_is_used_where_it_lies():
    module = create("prefix", 4)
    terms = kind_named("prefix").mix([module], None, 4).prefix(0).summed().terms
    assert terms.shape == (1, 2, 4, 48)
    assert terms.data_ptr() == module["prefix"].data_ptr()


@pytest.mark.parametrize("kind", BUILT_IN["module"])
def test_mixing_for_many_rows_holds_only_the_modules_and_the_weights(kind):
    modules = [create(kind, 4, seed) for seed in range(15)]
    composition = kind_named(kind).mix(modules, torch.rand(5000, 15), 4)
    assert sum(map(torch.numel, composition.bank)) == sum(
        x.numel() for module in modules for x in module.values()
    )
    assert composition.mixing_weights.numel() <= 5000 * 15 * 4


def test_frozen_prefixes_get_no_room_for_gradients():
    modules = [create("prefix", 4, seed) for seed in range(15)]
    last = modules[-1]["prefix"].requires_grad_()
    bank = kind_named("prefix").mix(modules, torch.rand(8, 15), 4).bank
    assert [tensor.shape for tensor in bank if tensor.requires_grad] == [last.shape]


def test_lora_updates_of_different_ranks_add_by_each_rows_weights():
    modules = [create("lora", rank, rank) for rank in (1, 8, 3)]
    for module in modules:
        module["up.value"].normal_()
    weights, inputs = torch.randn(4, 3), torch.randn(4, 6, 64)
    matrices = torch.stack([module["down.value"][2].T @ module["up.value"][2] for module in modules])
    expected = inputs @ torch.einsum("rm,mwi->rwi", weights, matrices)
    assert_same([kind_named("lora").mix(modules, weights, 3).update(2, "value", inputs)], [expected])


def test_a_new_lora_changes_nothing(tiny):
    backbone = backbone_of(tiny("t5"))
    case = Case.of(backbone)
    module = kind_named("lora").create(backbone.geometry, 8, torch.Generator().manual_seed(0))
    assert module["down.query"].abs().max() == pytest.approx(backbone.geometry.width**-0.5, rel=0.01)
    compositions = kind_named("lora").mix([module], None, 8), Composition()
    assert_identical(*(backbone.choose(case.tokens, each, case.readout).confidence for each in compositions))


PEFT_NAMES = {
    "flan": {"query": "q", "key": "k", "value": "v", "output": "o"},
    "bert": {"query": "query", "key": "key", "value": "value", "output": "attention.output.dense"},
}


@pytest.mark.parametrize("name", PEFT_NAMES)
@pytest.mark.parametrize(
    "params",
    [{}, {"alpha": 12}, {"projections": ["output"]}, {"alpha": 2, "projections": PROJECTIONS}],
    ids=str,
)
def test_one_lora_matches_peft(tiny, name, params):
    backbone, oracle = backbone_of(tiny(name)), Oracle(tiny(name))
    case = Case.of(backbone, "lora", sizes=(4,), **params)
    targets = {each: PEFT_NAMES[name][each] for each in params.get("projections", ["query", "value"])}
    assert_lora_matches_peft(backbone, oracle, case, targets, lora_alpha=params.get("alpha", 4))


@pytest.mark.parametrize(
    ("name", "value", "layers"),
    [
        ("shallow_decoder", "v", {"in": "wi", "out": "wo"}),
        ("flan", "v", {"gate": "wi_0", "in": "wi_1", "out": "wo"}),
        ("bert", "value", {"in": "intermediate.dense", "out": r"\d.output.dense"}),
    ],
)
def test_lora_on_the_feed_forward_blocks_matches_peft(tiny, name, value, layers):
    backbone = backbone_of(tiny(name))
    case = Case.of(backbone, "lora", sizes=(4,), alpha=8, projections=["value", "feed_forward"])
    targets = {"value": value} | {f"feed_forward_{part}": layer for part, layer in layers.items()}
    assert_lora_matches_peft(backbone, Oracle(tiny(name)), case, targets, lora_alpha=8)


def test_loras_dropout_is_pefts(tiny):
    """With one row and no other dropout, both draw the same masks."""
    backbone, oracle = backbone_of(tiny("bert")), Oracle(tiny("bert"))
    case = Case.of(backbone, "lora", sizes=(4,), lengths=(23,), dropout=0.4)
    (module,) = case.modules
    config = peft.LoraConfig(r=4, lora_alpha=4, lora_dropout=0.4, target_modules=["query", "value"])
    peft.inject_adapter_in_model(config, oracle.model)
    layers = [layer for layer in oracle.model.modules() if isinstance(layer, peft.tuners.lora.LoraLayer)]
    blocks = range(backbone.geometry.attentions)
    for layer, (block, name) in zip(layers, product(blocks, ("query", "value")), strict=True):
        down, up = module[f"down.{name}"][block], module[f"up.{name}"][block]
        layer.lora_A["default"].weight.data, layer.lora_B["default"].weight.data = down.data, up.data.T

    losses = {}
    for training in (True, False):
        oracle.model.train(training)
        torch.manual_seed(0)
        losses[training] = backbone.loss(
            case.tokens, case.targets, case.kind.mix([module], None, 4), case.readout, training
        )
        torch.manual_seed(0)
        assert_same([losses[training]], [oracle.loss(case.rows, case.targets, None, case.readout)], 1e-5)
    assert (losses[True] / losses[False] - 1).abs() > 1e-4


def test_a_bert_prefix_matches_peft_with_its_shift_of_positions_undone(tiny):
    backbone = backbone_of(tiny("bert"))
    case = Case.of(backbone, sizes=(7,))
    (module,) = case.modules
    config = peft.PrefixTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=7)
    theirs = peft.get_peft_model(transformers.AutoModel.from_pretrained(tiny("bert").model), config).eval()
    theirs.prompt_encoder["default"].embedding.weight.data = module["prefix"].permute(2, 0, 1, 3).flatten(1)
    positions = theirs.base_model.embeddings.position_embeddings.weight
    positions.data = positions.roll(7, 0)

    ids, mask = map(torch.from_numpy, case.tokens.padded(23, 0))
    hidden = backbone.network.encode(ids, mask, kind_named("prefix").mix([module], None, 7))
    assert_same([hidden[mask]], [theirs(ids, mask.long()).last_hidden_state[mask]])


@pytest.mark.parametrize("name", ["teachable_t5", "bert"])
@pytest.mark.parametrize(("kind", "lr"), [("prefix", 0.05), ("lora", 0.01)])
def test_a_module_learns_a_keyword(tiny, name, kind, lr):
    backbone, tokenizer = backbone_of(tiny(name, 0.1)), load_tokenizer(tiny(name))
    texts = [
        f"{a} {word} {b}"
        for a in ("the", "my", "this", "that")
        for b in ("is", "was")
        for word in ("apple", "goal", "rain")
    ]
    rows, targets = Tokens.of(tokenizer(texts)["input_ids"]), torch.arange(len(texts)) % 3
    draws = torch.manual_seed(0)
    module, head = kind_named(kind).create(backbone.geometry, 8, draws), backbone.new_head(3, draws)
    readout = Readout(tuple(map(tuple, tokenizer(["food", "sports", "weather"])["input_ids"])), head)
    # The head stays as it started, so only the module can learn.
    optimizer = torch.optim.AdamW([tensor.requires_grad_() for tensor in module.values()], lr)
    for _ in range(50):
        backbone.loss(rows, targets, kind_named(kind).mix([module], None, 8), readout).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_identical(backbone.choose(rows, kind_named(kind).mix([module], None, 8), readout).classes, targets)
