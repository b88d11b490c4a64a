"""Real weights have large activations and quirks of their own, which random ones do not show."""

from itertools import cycle, islice, product

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.loading import load_backbone
from mocl_dist.backbones.sources.identity import identify, load_tokenizer
from mocl_dist.data.tokens import Tokens
from mocl_dist.errors import InputError
from mocl_dist.modules.composition import Composition
from mocl_dist.spec.backbone import BackboneSpec
from tests.backbones.cases import Case, assert_same
from tests.backbones.oracles import Oracle, mixed_prefixes

pytestmark = pytest.mark.pretrained

# Made for this test.
SENTENCES = [
    "The foreign ministers met in Geneva to discuss a ceasefire along the disputed border.",
    "A late goal gave the visitors their first league win since September.",
    "Shares fell sharply after the retailer warned that its profits would be lower.",
    "Astronomers have found water vapour in the atmosphere of a distant planet.",
    "Voters queued for hours in the capital as the delayed election finally began.",
    "The champion withdrew from the tournament with an injured shoulder.",
    "The central bank left interest rates unchanged for a third month.",
    "A new battery design charges in minutes and lasts twice as long, researchers say.",
    "The club was sold to a group of investors for a record price.",
    "Floods have forced thousands of families to leave their homes in the south.",
]


class WideProducts(TorchDispatchMode):
    """Sums bf16 products in fp32 and rounds once, as a GPU does. CPUs without bf16 take five times longer."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation in (torch.ops.aten.mm.default, torch.ops.aten.bmm.default):
            return operation(*(each.float() for each in arguments)).to(arguments[0].dtype)
        return operation(*arguments, **options or {})


def identity(model, **spec):
    return identify(BackboneSpec(model=model, **spec), bf16_device=False)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google-t5/t5-large"])
def test_bf16_keeps_the_predictions_that_fp32_is_sure_of(name):
    tokenizer = load_tokenizer(identity(name))
    pairs = product(range(10), repeat=2)
    texts = [
        f"title: {SENTENCES[a]} content: {' '.join(islice(cycle(SENTENCES), b, b + 2))} answer:"
        for a, b in pairs
    ]
    rows = Tokens.of(tokenizer(texts, truncation=True, max_length=64)["input_ids"])
    labels = tuple(map(tuple, tokenizer(["world", "sports", "business", "science"])["input_ids"]))

    def scored(precision):
        """Each row's class, and its labels' logits in some order that both precisions share."""
        backbone, logits = load_backbone(identity(name, precision=precision), "cpu"), []
        backbone.network.output.register_forward_hook(lambda _, __, output: logits.append(output[:, -1]))
        with WideProducts():
            classes = backbone.choose(rows, Composition(), Readout(labels, {})).classes
        return classes[(-rows.lengths).argsort(kind="stable")], torch.cat(logits)

    (expected, logits), (classes, rounded) = scored("fp32"), scored("bf16")
    best, second = logits.topk(2).values.T
    sure, agree = best - second > 0.5, classes == expected
    print(
        f"{name}: {agree[sure].sum()} of {sure.sum()} sure rows agree, and {agree.sum()} of all 100;", end=" "
    )
    print(f"logits moved by at most {(rounded - logits).abs().max():.3f}")
    assert sure.sum() >= 30
    assert agree[sure].float().mean() >= 0.99


@pytest.mark.parametrize(
    "name",
    [
        "google-t5/t5-small",
        "google/flan-t5-small",
        "google-bert/bert-base-uncased",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_real_checkpoints_match_the_oracle(name):
    backbone, oracle = load_backbone(identity(name), "cpu"), Oracle(identity(name))
    case = Case.of(backbone, lengths=(5, 9))
    for module in backbone.network.modules():
        for field in ("dropout", "rate"):
            if isinstance(getattr(module, field, None), float):
                setattr(module, field, 0.0)
    loss = oracle.loss(case.rows, case.targets, mixed_prefixes(case.modules, case.weights, 7), case.readout)
    assert_same(case.train(backbone), case.with_gradients(loss), tolerance=1e-3)


def test_minilms_pooler_is_found_to_be_untrained():
    with pytest.raises(InputError, match="no trained pooler"):
        load_backbone(identity("sentence-transformers/all-MiniLM-L6-v2", pooling="pooler"), "cpu")
