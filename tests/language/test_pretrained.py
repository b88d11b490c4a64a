"""Published checkpoints name, tie and leave out weights in ways that those saved by the tests do not."""

import pyarrow as pa
import pytest
import torch

from mocl_dist.backbones.loading import load_backbone
from mocl_dist.backbones.sources.identity import load_tokenizer
from mocl_dist.data.rendering import Rendering
from mocl_dist.inference.earlier_prompts import tokenize_as_trained
from mocl_dist.modules.composition import Composition
from tests.backbones.cases import assert_same
from tests.backbones.sources.test_identity import identity
from tests.backbones.wrapped_oracle import WrappedOracle

pytestmark = pytest.mark.pretrained

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["What is the capital of France?", "Name a colour."]


def tokens_for(model, **rendering):
    shown = Rendering({"text": "text"}, field_names=False, **rendering)
    return tokenize_as_trained(pa.table({"text": TEXTS}), shown, load_tokenizer(model), 64, model.family)


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        CHAT,
        "distilbert/distilbert-base-uncased",
        "sentence-transformers/all-mpnet-base-v2",
        "facebook/bart-large-cnn",
    ],
)
def test_real_checkpoints_embed_and_generate_as_transformers_does(name):
    model = identity(name)
    backbone, oracle, tokens = load_backbone(model, "cpu"), WrappedOracle(model), tokens_for(model)
    rows = [ids.tolist() for ids in tokens]
    assert_same(backbone.embed(tokens), oracle.embed(rows), tolerance=1e-3)
    if model.generates:
        answers, probability = backbone.generate(tokens, Composition(), 3)
        expected = list(oracle.generate(rows, None, 3, backbone.network.end_tokens))
        assert answers == [each for each, _ in expected]
        assert_same([probability], [torch.tensor([share for _, share in expected])], tolerance=1e-2)


def test_a_chat_models_prompt_is_its_own_templates():
    model = identity(CHAT)
    turns = [[{"role": "user", "content": text}] for text in TEXTS]
    expected = load_tokenizer(model).apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    assert [ids.tolist() for ids in tokens_for(model, chat_template=True)] == expected
