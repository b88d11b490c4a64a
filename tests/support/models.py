"""Tiny seeded models of the real architectures, with real tokenizers, saved for `from_pretrained`."""

import string
from itertools import product
from pathlib import Path

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

# These are one token each. Any other text falls back to pairs of letters, then to single characters.
WORDS = """
    the a an and of to in is it was for on with this that my very not text title content answer
    world sports business science health music film food travel weather politics good bad middle terrible
    wonderful great happy sad positive negative neutral yes no red green blue cat dog bird fish apple
    banana cherry card arrival linking goal match team market price rain sun
""".split()  # noqa: SIM905
CHARACTERS = [character for character in string.printable if not character.isspace()]
PAIRS = ["".join(pair) for pair in product(string.ascii_lowercase, repeat=2)]

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)

SHAPE = {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
ENCODER = SHAPE | {"intermediate_size": 64}
GROUPED = ENCODER | {"num_key_value_heads": 2}
# Windows are shorter than the tests' rows, and caps low enough to matter.
DECODERS = {
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED | {"head_dim": 24},
    "mistral": GROUPED | {"sliding_window": 6},
    "gemma": GROUPED | {"head_dim": 8, "num_key_value_heads": 1},
    "gemma2": GROUPED
    | {"head_dim": 8, "query_pre_attn_scalar": 8, "sliding_window": 6}
    | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GROUPED
    | {"head_dim": 8, "query_pre_attn_scalar": 8, "sliding_window": 6, "sliding_window_pattern": 2},
    "gpt2": SHAPE | {"n_inner": 64},
    "phi3": GROUPED,
    "bloom": SHAPE,
}
# The manual does not list these. Each has a trait that one test needs.
OTHER_DECODERS = {
    "opt": SHAPE | {"ffn_dim": 48, "word_embed_proj_dim": 64, "init_std": 0.1},
    "mixtral": GROUPED | {"num_local_experts": 2},
}
ENCODERS = {
    "distilbert": SHAPE | {"hidden_dim": 64},
    "deberta": ENCODER
    | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "max_relative_positions": 8},
    "deberta-v2": ENCODER
    | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 6},
    "modernbert": ENCODER | {"local_attention": 6, "cls_token_id": 0, "sep_token_id": 2},
    "mpnet": ENCODER,
}
ENCODER_DECODERS = {
    "mt5": {"d_model": 64, "d_kv": 8, "num_heads": 3, "d_ff": 64, "num_layers": 2, "num_decoder_layers": 3},
    "bart": {"d_model": 64, "init_std": 0.1, "decoder_start_token_id": 0}
    | {
        f"{stack}_{name}": size
        for stack in ("encoder", "decoder")
        for name, size in [("layers", 2), ("attention_heads", 4), ("ffn_dim", 64)]
    },
}


def tiny_model(
    folder: Path, model_type: str = "llama", seed: int = 0, dropout: float = 0.0, **settings
) -> Path:
    """Any of the model types above. A decoder's tokenizer has no padding token."""
    decoders = DECODERS | OTHER_DECODERS
    tokenizer = _byte_level_tokenizer(decoder=model_type in decoders)
    tokens = {
        "vocab_size": len(tokenizer),
        "bos_token_id": 0,
        "eos_token_id": 2,
        "pad_token_id": tokenizer.pad_token_id,
    }
    shape = (decoders | ENCODERS | ENCODER_DECODERS)[model_type]
    config = transformers.AutoConfig.for_model(model_type, initializer_range=0.1, **tokens | shape | settings)
    for name, value in config.to_dict().items():
        if ("dropout" in name or "pdrop" in name) and isinstance(value, float):
            setattr(config, name, dropout)
    auto = transformers.AutoModelForCausalLM if model_type in decoders else transformers.AutoModelForSeq2SeqLM
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = (transformers.AutoModel if model_type in ENCODERS else auto).from_config(config)
        _vary_norms_and_biases(model)
    return _save(folder, model, tokenizer)


def teachable_llama(folder: Path) -> Path:
    """LoRA can teach it a keyword in 20 steps, if rows end in " answer". Its attention is near uniform."""
    file = tiny_model(folder, "llama") / "model.safetensors"
    weights = {name: each.clone() for name, each in load_file(file).items()}
    scales = {
        "embed_tokens": 10,
        "k_proj": 0.02,
        "v_proj": 0.2,
        "o_proj": 3,
        "down_proj": 0.1,
        "lm_head": 1.5,
    }
    for name, weight in weights.items():
        weight *= scales.get(name.split(".")[-2], 1)
        if name.endswith(("o_proj.weight", "down_proj.weight", "layernorm.weight")):
            weight[0] = 0
    # The first dimension is kept for one rule: the end token is likely after any word but the cue.
    words, outputs = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
    (cue,) = _byte_level_tokenizer(decoder=True)(" answer", add_special_tokens=False)["input_ids"]
    words[:, 0], outputs[:, 0], outputs[2] = 4, 0, 0
    words[cue] *= 0.1
    words[cue, 0], outputs[2, 0] = 0, 15
    save_file(weights, file, {"format": "pt"})
    return folder


def tiny_t5(folder: Path, seed: int = 0, teachable: bool = True, **settings) -> Path:
    """`settings` override the configuration's fields. Without `teachable`, weights start as usual."""
    starts = ["▁" + piece for piece in dict.fromkeys([*WORDS, *PAIRS, *CHARACTERS, ""])]
    pieces = [(piece, -1.0) for piece in [*starts, *PAIRS, *CHARACTERS]]
    tokenizer = transformers.T5Tokenizer(
        [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces], extra_ids=0
    )
    shape = {"d_model": 64, "d_kv": 8, "num_heads": 8, "d_ff": 64, "num_layers": 2}
    config = transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **shape | settings)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.T5ForConditionalGeneration(config)
        if not config.scale_decoder_outputs:
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight) / 8)
        _vary_norms_and_biases(model)
        if teachable:
            _make_teachable(model)
    return _save(folder, model, tokenizer)


def tiny_flan(folder: Path, **settings) -> Path:
    """T5 v1.1's layout: gated, with its own output layer, and stacks and widths that differ."""
    layout = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    shape = {"num_decoder_layers": 3, "num_heads": 3, "d_kv": 16}
    return tiny_t5(folder, **layout | shape | {"teachable": False} | settings)


def tiny_bert(folder: Path, seed: int = 0, pooler: bool = True, **settings) -> Path:
    pieces = [*WORDS, *PAIRS, *CHARACTERS, *("##" + piece for piece in [*PAIRS, *CHARACTERS])]
    tokenizer = transformers.BertTokenizer(_numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]))
    return _tiny_encoder(folder, "bert", tokenizer, seed, pooler, {"max_position_embeddings": 512} | settings)


def tiny_roberta(folder: Path, seed: int = 0, model_type: str = "roberta", **settings) -> Path:
    """Or, by `model_type`, XLM-R. Its tokens are single characters."""
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if model_type == "roberta":
        tokenizer = transformers.RobertaTokenizer(_numbered([*specials, "Ġ", *CHARACTERS]), merges=[])
    else:
        tokenizer = transformers.XLMRobertaTokenizer(vocab=[(p, -1.0) for p in [*specials, "▁", *CHARACTERS]])
    layout = {"max_position_embeddings": 514, "type_vocab_size": 1}
    return _tiny_encoder(folder, model_type, tokenizer, seed, True, layout | settings)


def _tiny_encoder(folder, model_type, tokenizer, seed, pooler, settings) -> Path:
    shape = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 64, "num_hidden_layers": 2}
    # At the usual 0.02, attention is uniform and a prefix changes next to nothing.
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer), initializer_range=0.1, **shape | settings
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = transformers.AutoModel.from_config(config, add_pooling_layer=pooler)
        model.embeddings.word_embeddings.weight *= 5  # words, not positions, should dominate
        _vary_norms_and_biases(model)
    return _save(folder, model, tokenizer)


def _byte_level_tokenizer(decoder):
    """After a space, each of `WORDS` is one token."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<s>", "<pad>", "</s>", "<|endoftext|>"],  # Qwen's tokenizer class needs the last
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([" " + word for word in WORDS], trainer)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A" if decoder else "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    own = {"chat_template": CHAT_TEMPLATE} if decoder else {"pad_token": "<pad>"}
    return transformers.TokenizersBackend(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", **own)


def _make_teachable(t5):
    """A prefix can teach a random T5 next to nothing. It can teach these weights a keyword in 50 steps."""
    words = t5.shared.weight
    words[0] *= 0.3
    words[1] *= 0.1
    # The first dimension is kept for one rule: after a word, the end token is likely.
    words[0, 0], words[1, 0], words[3:, 0] = 0, 47, 12
    t5.encoder.final_layer_norm.weight[0] = 0
    t5.decoder.final_layer_norm.weight *= 1.5
    for block in t5.encoder.block:  # each token asks the prefix sharply, and is changed much by its answer
        block.layer[0].layer_norm.weight[0] = 0
        _scale(block.layer[0].SelfAttention, q=13, k=0.02, v=0.6, o=9.5)
        _scale(block.layer[1].DenseReluDense, wo=0.3)
    for block in t5.decoder.block:  # it passes the mean of the encoder's output on
        own, cross, dense = block.layer
        _scale(own.SelfAttention, o=2.2)
        _scale(cross.EncDecAttention, q=0.14, k=1.4, v=150, o=0.4)
        _scale(dense.DenseReluDense, wo=0.3)
        for linear in (own.SelfAttention.o, cross.EncDecAttention.o, dense.DenseReluDense.wo):
            linear.weight[0] = 0


def _scale(module, **factors):
    for name, factor in factors.items():
        getattr(module, name).weight *= factor


def _numbered(pieces):
    return {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}


def _vary_norms_and_biases(model):
    """Left at one and zero, they would hide a forward pass that forgot them."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.05 * torch.randn_like(parameter)


def _save(folder, model, tokenizer) -> Path:
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # The model's own `save_pretrained` would spend seconds importing DeepSpeed.
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    save_file(weights, Path(folder) / "model.safetensors", {"format": "pt"})
    return Path(folder)
