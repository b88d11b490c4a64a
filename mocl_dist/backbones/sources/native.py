"""The tensors of T5 and of the BERT family, written out so that checking them imports no PyTorch."""

import re
from typing import Any

from mocl_dist.backbones.sources.headers import Misshapen, Shapes

VOCABULARY_SIZES = {
    "t5": 32128,
    "bert": 30522,
    "roberta": 50265,
    "xlm-roberta": 30522,
}  # Transformers' defaults
TOKENIZERS = {
    "t5": "T5Tokenizer",
    "bert": "BertTokenizer",
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
OTHER_NAMES = {  # other names that checkpoints give the same tensors
    r"^(bert|roberta|transformer)\.": "",
    r"LayerNorm\.gamma$": "LayerNorm.weight",
    r"LayerNorm\.beta$": "LayerNorm.bias",
    r"^((en|de)coder\.embed_tokens|lm_head)\.weight$": "shared.weight",
}


def first_position(config: dict[str, Any]) -> int:
    """The index of the first position embedding. RoBERTa and XLM-R start after the padding token's id."""
    return 0 if config["model_type"] == "bert" else config.get("pad_token_id", 1) + 1


def positions(config: dict[str, Any]) -> int | None:
    if config["model_type"] == "t5":
        return None
    return config.get("max_position_embeddings", 512) - first_position(config)


def expected_shapes(config: dict[str, Any]) -> Shapes:
    """The shape of each tensor that the configuration implies, with the token embeddings first."""
    tokens = config.get("vocab_size", VOCABULARY_SIZES[config["model_type"]])
    return _t5(config, tokens) if config["model_type"] == "t5" else _encoder(config, tokens)


def compare(config: dict[str, Any], stored: Shapes) -> tuple[set[str], Misshapen]:
    """Returns the tensors that are missing, and those that have the wrong shape."""
    for pattern, name in OTHER_NAMES.items():
        stored = {re.sub(pattern, name, key): shape for key, shape in stored.items()}
    expected = expected_shapes(config)
    misshapen = {
        name: (stored[name], shape) for name, shape in expected.items() if stored.get(name, shape) != shape
    }
    return expected.keys() - stored.keys(), misshapen


def _t5(config: dict[str, Any], tokens: int) -> Shapes:
    width, fed, heads = config.get("d_model", 512), config.get("d_ff", 2048), config.get("num_heads", 8)
    inner, layers = heads * config.get("d_kv", 64), config.get("num_layers", 6)
    attention = dict.fromkeys("qkv", (inner, width)) | {"o": (width, inner)}
    inputs = ("wi_0", "wi_1") if "gated" in config.get("feed_forward_proj", "") else ("wi",)
    dense = dict.fromkeys(inputs, (fed, width)) | {"wo": (width, fed)}
    stacks = {
        "encoder": (layers, {"SelfAttention": attention, "DenseReluDense": dense}),
        "decoder": (
            config.get("num_decoder_layers") or layers,
            {"SelfAttention": attention, "EncDecAttention": attention, "DenseReluDense": dense},
        ),
    }
    shapes: Shapes = {"shared.weight": (tokens, width)}
    for stack, (depth, parts) in stacks.items():
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        shapes[bias] = (config.get("relative_attention_num_buckets", 32), heads)
        shapes[f"{stack}.final_layer_norm.weight"] = (width,)
        for block in range(depth):
            for number, (part, linears) in enumerate(parts.items()):
                layer = f"{stack}.block.{block}.layer.{number}"
                shapes[f"{layer}.layer_norm.weight"] = (width,)
                shapes |= {f"{layer}.{part}.{name}.weight": shape for name, shape in linears.items()}
    return shapes


def _encoder(config: dict[str, Any], tokens: int) -> Shapes:
    width, fed = config.get("hidden_size", 768), config.get("intermediate_size", 3072)
    square = ("self.query", "self.key", "self.value", "output.dense")
    layer: Shapes = {f"attention.{name}": (width, width) for name in square}
    layer |= {"intermediate.dense": (fed, width), "output.dense": (width, fed)}
    layer |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
    with_bias: Shapes = {"embeddings.LayerNorm": (width,), "pooler.dense": (width, width)}
    for number in range(config.get("num_hidden_layers", 12)):
        with_bias |= {f"encoder.layer.{number}.{name}": shape for name, shape in layer.items()}
    shapes: Shapes = {
        "embeddings.word_embeddings.weight": (tokens, width),
        "embeddings.position_embeddings.weight": (config.get("max_position_embeddings", 512), width),
        "embeddings.token_type_embeddings.weight": (config.get("type_vocab_size", 2), width),
    }
    for name, shape in with_bias.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes
