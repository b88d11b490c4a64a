"""The backbone's contract, for models that run Transformers' own forward pass."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.sources.identity import identify, load_tokenizer, require_modules, require_room
from mocl_dist.data.tokens import Tokens
from mocl_dist.errors import InputError
from mocl_dist.modules.composition import Composition
from mocl_dist.spec import BackboneSpec, Params
from tests.backbones.cases import (
    LABELS,
    Case,
    EveryProjection,
    assert_identical,
    assert_lora_matches_peft,
    assert_same,
    backbone_of,
)
from tests.backbones.oracles import mixed_prefixes
from tests.backbones.sources.test_identity import edit, identity, rewrite
from tests.backbones.wrapped_oracle import WrappedOracle, feed_forward_layers
from tests.support.models import DECODERS, ENCODER_DECODERS, ENCODERS, tiny_model

GENERATING = [*DECODERS, *ENCODER_DECODERS]
ALL = [*GENERATING, *ENCODERS]
LORA_ONLY = ["bloom", "deberta", "deberta-v2", "mpnet"]
WITH_PREFIX = [name for name in ALL if name not in LORA_ONLY]


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    @cache
    def model(name, precision="fp32", pooling="mean", **settings):
        folder = tiny_model(tmp_path_factory.mktemp(name), name, **settings)
        return identify(BackboneSpec(model=str(folder), precision=precision, pooling=pooling), False)

    return model


@pytest.fixture(scope="module")
def loaded(model_of):
    return cache(lambda name: backbone_of(model_of(name)))


def case_of(name, backbone, **options):
    if name in LORA_ONLY:
        return Case.of(backbone, "lora", projections=["query", "value", "feed_forward"], **options)
    return Case.of(backbone, "prefix", **options)


def assert_same_choices(choices, expected):
    assert_identical(choices.classes, expected[0])
    torch.testing.assert_close(choices.confidence, expected[1], rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", WITH_PREFIX)
def test_each_rows_own_prefix_matches_the_oracle(model_of, loaded, name):
    backbone, oracle = loaded(name), WrappedOracle(model_of(name), with_prefixes=True)
    case = Case.of(backbone)
    prefixes = mixed_prefixes(case.modules, case.weights, case.size)
    assert_same(
        case.train(backbone),
        case.with_gradients(oracle.loss(case.rows, case.targets, prefixes, case.readout)),
    )
    assert_same_choices(case.choose(backbone), oracle.choose(case.rows, prefixes, case.readout))


@pytest.mark.parametrize(("name", "pooling"), [*((name, "mean") for name in ALL), ("mpnet", "pooler")])
def test_embeddings_match_transformers_and_updates_match_peft(model_of, loaded, name, pooling):
    model = model_of(name) if pooling == "mean" else model_of(name, pooling=pooling)
    backbone, oracle = loaded(name) if pooling == "mean" else backbone_of(model), WrappedOracle(model)
    case, composition = Case.of(backbone), EveryProjection.of(backbone)
    assert_same(backbone.embed(case.tokens), oracle.embed(case.rows))

    oracle.add_lora(composition.pairs)
    tensors = [*(tensor for pair in composition.pairs for tensor in pair), *case.readout.head.values()]
    ours = backbone.loss(case.tokens, case.targets, composition, case.readout)
    theirs = oracle.loss(case.rows, case.targets, None, case.readout)
    assert_same(*([loss, *torch.autograd.grad(loss, tensors)] for loss in (ours, theirs)), tolerance=1e-3)
    choices = backbone.choose(case.tokens, composition, case.readout)
    assert_same_choices(choices, oracle.choose(case.rows, None, case.readout))


@pytest.mark.parametrize("name", [*ALL, "opt"])
def test_lora_on_the_feed_forward_blocks_matches_peft(model_of, loaded, name):
    case = Case.of(loaded(name), "lora", sizes=(4,), lengths=(5, 9), projections="feed_forward")
    oracle, layers = WrappedOracle(model_of(name)), feed_forward_layers(name)
    assert_lora_matches_peft(loaded(name), oracle, case, layers, lora_alpha=4, fan_in_fan_out=name == "gpt2")


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("mixtral", {}, "has a mixture of experts"),
        ("bart", {"decoder_ffn_dim": 32}, "has feed-forward blocks of different widths"),
    ],
)
def test_feed_forward_blocks_that_lora_does_not_fit_are_refused(model_of, name, settings, reason):
    model = model_of(name, **settings)
    with pytest.raises(InputError, match=f"params.projections: .* {reason}.*leave out feed_forward"):
        require_modules(model, [Params(module="lora", projections=["query", "feed_forward"])])
    require_modules(model, [Params(module="lora", projections=["query"])])
    backbone = backbone_of(model)
    assert Case.of(backbone, "lora").choose(backbone).confidence.isfinite().all()


@pytest.mark.parametrize("name", ALL)
def test_logits_activations_and_word_embeddings_match_transformers(model_of, loaded, name):
    backbone, oracle = loaded(name), WrappedOracle(model_of(name))
    case, composition = Case.of(backbone, lengths=(5, 1, 3)), EveryProjection.of(backbone)
    squares = []  # of the outputs of every adapted layer, for one row at a time and so without padding
    for layer in oracle.add_lora(composition.pairs).model.modules():
        if hasattr(layer, "lora_A"):
            layer.register_forward_hook(lambda _, __, output: squares.append(output.square().sum()))
    theirs = oracle.loss(case.rows, case.targets, None, case.readout)
    arguments = case.tokens, case.targets, composition, case.readout
    ours = torch.nn.functional.cross_entropy(backbone.logits(*arguments), case.answers(backbone))
    assert_same(*([loss, *torch.autograd.grad(loss, composition.pairs[2])] for loss in (ours, theirs)), 1e-3)
    outputs = backbone.activations(*arguments, lambda _, __, inputs, outputs: outputs)
    assert_same([sum(each.square().sum() for each in outputs.values())], [sum(squares)])
    words = oracle.model.get_input_embeddings()
    assert_same(backbone.embed_words(case.tokens), [words(torch.tensor(row)).mean(0) for row in case.rows])


@pytest.mark.parametrize("name", ["gpt2", "phi3", "bloom", "deberta", "modernbert"])
def test_a_fused_layers_values_are_told_from_its_queries_and_keys(loaded, name):
    """A token that is alone attends to itself, whatever its query and key."""
    backbone = loaded(name)
    case, composition = Case.of(backbone, lengths=(1, 1)), EveryProjection.of(backbone)
    readout = replace(case.readout, label_tokens=((7,), (8,)))
    loss = backbone.loss(case.tokens, case.targets, composition, readout)
    query, key, value = (
        each.norm() for each in torch.autograd.grad(loss, [up for _, up in composition.pairs[:3]])
    )
    assert max(query, key) < 1e-4 * value


@pytest.mark.parametrize("name", GENERATING)
def test_cached_decoding_matches_the_full_pass(model_of, loaded, name, monkeypatch):
    backbone, oracle = loaded(name), WrappedOracle(model_of(name), with_prefixes=name in WITH_PREFIX)
    case = Case.of(backbone, lengths=(2, 14, 9))
    composition = case.composition if name in WITH_PREFIX else Composition()
    prefixes = mixed_prefixes(case.modules, case.weights, case.size)
    ends = [
        2,
        backbone.generate(case.tokens, composition, 3)[0][0][-1],
    ]  # so that rows end at different steps
    monkeypatch.setattr(backbone.network, "end_tokens", ends)
    tokens, probability = backbone.generate(case.tokens, composition, 8)
    expected_tokens, expected = zip(*oracle.generate(case.rows, prefixes, 8, ends), strict=True)
    assert tokens == list(expected_tokens)
    torch.testing.assert_close(probability, torch.tensor(expected), rtol=1e-3, atol=0)

    confidence, classes = oracle.log_likelihoods(case.rows, prefixes, LABELS).softmax(-1).max(-1)
    assert_same_choices(backbone.choose(case.tokens, composition, case.readout, True), (classes, confidence))


@pytest.mark.parametrize("name", ["mistral", "bart"])
@pytest.mark.parametrize(
    "labels",
    [
        tuple((9, 8, first, 7, second, 2) for first in (10, 11, 12) for second in (13, 14, 15)),
        ((10, 2), (11, 2), (10, 2), (11, 2)),
        ((10, 11, 2),),
    ],
    ids=["shared tokens", "twins", "one class"],
)
def test_labels_of_any_shape_are_chosen_as_the_oracle_does(model_of, loaded, name, labels):
    backbone, oracle = loaded(name), WrappedOracle(model_of(name))
    case, readout = Case.of(backbone, lengths=(2, 14, 9)), Readout(labels, {})
    assert_same_choices(
        backbone.choose(case.tokens, Composition(), readout), oracle.choose(case.rows, None, readout)
    )
    confidence, classes = oracle.log_likelihoods(case.rows, None, labels).softmax(-1).max(-1)
    assert_same_choices(backbone.choose(case.tokens, Composition(), readout, True), (classes, confidence))


@pytest.mark.parametrize("name", [*ALL, "opt"])  # OPT flattens its rows for its feed-forward blocks
def test_a_rows_result_does_not_depend_on_its_batch(model_of, loaded, name):
    # DeBERTa v3 also puts its table of positions through the queries' layer.
    backbone = backbone_of(model_of(name, share_att_key=True)) if name == "deberta-v2" else loaded(name)
    case = Case.of(backbone, "lora", lengths=(12, 3, 20, 1), projections=["query", "value", "feed_forward"])
    together = case.choose(backbone)
    losses = []
    for rows in [np.array([3, 0, 2, 1]), *np.arange(4)[:, None]]:
        tokens, composition = case.tokens.take(rows), case.composition.take(torch.tensor(rows))
        expected = together.classes[rows], together.confidence[rows]
        assert_same_choices(backbone.choose(tokens, composition, case.readout), expected)
        losses.append(backbone.loss(tokens, torch.ones(len(rows)).long(), composition, case.readout))
    assert_same(losses[:1], [sum(losses[1:]) / 4])


class Products(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if operation in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            self.shapes.append(tuple(result.shape))
        return result


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_decoder_computes_no_padding_in_training_and_logits_only_for_answers(loaded, name):
    backbone = loaded(name)
    case, vocabulary = Case.of(backbone), backbone.network.source.config.vocab_size
    answers = sum(map(len, LABELS))
    with torch.no_grad(), Products() as training:
        backbone.loss(case.tokens, case.targets, Composition(), case.readout)
    assert training.shapes[-1] == (answers, vocabulary)
    assert {rows for rows, _ in training.shapes[:-1]} == {case.tokens.lengths.sum() + answers - len(LABELS)}

    with Products() as scoring:
        backbone.choose(case.tokens, Composition(), Readout(((9, 10, 2), (9, 11, 12, 2), (9, 13, 2)), {}))
    assert len(scoring.shapes) == len(training.shapes)  # one pass
    assert scoring.shapes[-1] == (len(case.rows), 3)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("llama", "bf16"),
        ("gpt2", "fp32"),
        *(
            pytest.param(name, "fp32", marks=pytest.mark.slow)
            for name in ("deberta-v2", "mpnet", "mt5", "bart")
        ),
    ],
)
def test_every_engine_and_memory_setting_gives_the_plain_results(model_of, name, precision):
    model, results = model_of(name, precision, dropout=0.1), []
    for engine, setting in [("torch", "resident"), ("deepspeed", "recompute"), ("deepspeed", "offload")]:
        backbone = backbone_of(model, engine, setting)
        case = case_of(name, backbone)
        torch.manual_seed(0)
        results.append([*case.train(backbone), case.choose(backbone).confidence, backbone.embed(case.tokens)])
        assert backbone.memory_setting == setting
        assert_same(results[-1], results[0], 1e-2 if precision == "bf16" else 1e-5)


@pytest.mark.parametrize("name", ["llama", "bart", "mpnet"])
def test_logits_of_a_split_and_offloaded_batch_give_the_plain_gradients(model_of, loaded, name):
    lean = backbone_of(model_of(name), "deepspeed", "offload_single_rows")
    case = case_of(name, lean, lengths=(5, 1, 3))
    logits = lean.logits(case.tokens, case.targets, case.composition, case.readout)
    through_logits = case.with_gradients(torch.nn.functional.cross_entropy(logits, case.answers(lean)))
    for results in (through_logits, case.train(lean)):
        assert_same(results, case.train(loaded(name)))
    assert_same([lean.embed_words(case.tokens)], [loaded(name).embed_words(case.tokens)])


@pytest.mark.parametrize("name", ["llama", "mpnet"])
def test_recomputing_keeps_far_less_for_the_backward_pass(model_of, name):
    def saved_numbers(setting):
        backbone, saved = backbone_of(model_of(name), setting=setting), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x):
            case_of(name, backbone, lengths=[60] * 5).train(backbone)
        return sum(saved)

    assert saved_numbers("recompute") < saved_numbers("resident") / 3


@pytest.mark.parametrize("name", ["gpt2", "distilbert", "bart"])
def test_only_the_loss_has_dropout(model_of, loaded, name):
    backbone, plain = backbone_of(model_of(name, dropout=0.1)), loaded(name)
    case = Case.of(backbone)
    assert case.train(backbone)[0] != case.train(backbone)[0]
    assert_identical(case.choose(backbone).confidence, case.choose(plain).confidence)


@pytest.mark.parametrize("name", ["qwen2", "modernbert", "mt5"])
def test_bf16_stays_close_to_fp32_and_returns_fp32(model_of, loaded, name):
    half, full = backbone_of(model_of(name, "bf16")), loaded(name)
    case = Case.of(full)
    assert {weight.dtype for weight in half.network.parameters()} == {torch.bfloat16}
    assert_same(case.train(half), case.train(full), tolerance=0.1)
    assert_same([half.embed(case.tokens)], [full.embed(case.tokens)], tolerance=0.03)


@pytest.mark.parametrize("name", LORA_ONLY)
def test_a_model_that_cannot_take_a_prefix_says_so_and_offers_lora(model_of, loaded, name):
    require_modules(model_of(name), [Params(module="lora")])
    for attempt in (
        lambda: require_modules(model_of(name), [Params(module="prefix")]),
        lambda: Case.of(loaded(name)).train(loaded(name)),
    ):
        with pytest.raises(InputError, match=r"cannot take a prefix.*params\.module=lora"):
            attempt()


def test_rows_and_answers_must_fit_the_positions(model_of, loaded):
    require_room(replace(model_of("gpt2"), max_length=1000), 24)
    with pytest.raises(
        InputError, match="has 1024 positions, too few for rows of 1000 tokens and answers of 25"
    ):
        require_room(replace(model_of("gpt2"), max_length=1000), 25)
    assert loaded("mpnet").embed(Tokens.of([[7] * 510])).isfinite().all()
    with pytest.raises(InputError, match="511 is more than the 510 positions"):
        identity(model_of("mpnet").model, max_length=511)


def test_a_model_that_cannot_start_or_end_an_answer_is_refused(tmp_path):
    edit(tiny_model(tmp_path / "bart", "bart") / "config.json", decoder_start_token_id=None)
    with pytest.raises(InputError, match="has no decoder_start_token_id"):
        identity(tmp_path / "bart")
    edit(tiny_model(tmp_path / "llama") / "tokenizer_config.json", eos_token=None)
    with pytest.raises(InputError, match="no token to end an answer with"):
        load_tokenizer(identity(tmp_path / "llama"))


def test_missing_and_misshapen_weights_are_refused_from_the_headers(tmp_path):
    folder = tiny_model(tmp_path)
    edit(folder / "config.json", num_key_value_heads=4)
    with pytest.raises(InputError, match=r"k_proj.weight has the shape \[32, 64\], not \[64, 64\]"):
        identity(folder)
    rewrite(folder, lambda weights: weights.pop("lm_head.weight"))
    with pytest.raises(InputError, match=r"lacks 1 weights, such as lm_head\.weight"):
        identity(folder)


def test_the_digest_covers_the_chat_template_and_the_end_tokens_that_generation_obeys(tmp_path):
    folder = tiny_model(tmp_path)
    models = [identity(folder)]
    for name, text in [
        ("chat_template.jinja", "?"),
        ("generation_config.json", json.dumps({"eos_token_id": [5, 6]})),
    ]:
        Path(folder, name).write_text(text)
        models.append(identity(folder))
    assert len({model.digest for model in models}) == 3
    assert {*backbone_of(models[-1]).network.end_tokens} == {2, 5, 6}
