"""The oracle for any Transformers model: one row at a time, with no cache and every logit."""

import re

import peft
import torch
import transformers
from transformers.masking_utils import AttentionMaskInterface, eager_mask

from tests.backbones.oracles import Oracle

AUTO = {
    "encoder": transformers.AutoModel,
    "decoder": transformers.AutoModelForCausalLM,
    "seq2seq": transformers.AutoModelForSeq2SeqLM,
}
# The layers that make the query, key, value and output, as PEFT finds them. The rest are named as Llama's.
LINEARS = {
    "gpt2": ["c_attn", "attn.c_proj"],
    "phi3": ["qkv_proj", "o_proj"],
    "bloom": ["query_key_value", "self_attention.dense"],
    "distilbert": ["q_lin", "k_lin", "v_lin", "out_lin"],
    "deberta": ["in_proj", "attention.output.dense"],
    "deberta-v2": ["query_proj", "key_proj", "value_proj", "attention.output.dense"],
    "modernbert": ["Wqkv", "attn.Wo"],
    "mpnet": ["q", "k", "v", "o"],
    "mt5": ["q", "k", "v", "o"],
    "bart": ["q_proj", "k_proj", "v_proj", "out_proj"],
}
# Those of the feed-forward blocks: any gate, then the input and the output.
FEED_FORWARD = {
    "gpt2": ["c_fc", "mlp.c_proj"],
    "phi3": ["gate_up_proj", "down_proj"],
    "bloom": ["dense_h_to_4h", "dense_4h_to_h"],
    "distilbert": ["lin1", "lin2"],
    "modernbert": ["Wi", "mlp.Wo"],
    "mt5": ["wi_0", "wi_1", "wo"],
    **{name: ["fc1", "fc2"] for name in ("bart", "opt")},
    **{name: ["intermediate.dense", r"\d.output.dense"] for name in ("deberta", "deberta-v2", "mpnet")},
}


def feed_forward_layers(model_type):
    layers = FEED_FORWARD.get(model_type, ["gate_proj", "up_proj", "down_proj"])
    return dict(zip(["feed_forward_out", "feed_forward_in", "feed_forward_gate"], layers[::-1], strict=False))


def attend(module, query, key, value, mask, scaling, position_bias=None, softcap=None, **_):
    pair = module.prefixes[:, module.depth].unflatten(-1, (key.shape[1], -1)).permute(1, 0, 3, 2, 4)
    key, value = (
        torch.cat([prefix, own], 2).repeat_interleave(query.shape[1] // own.shape[1], 1)
        for prefix, own in zip(pair, (key, value), strict=True)
    )
    scores = query @ key.transpose(2, 3) * scaling
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    for bias in (position_bias, mask):
        if bias is not None:
            scores[..., pair.shape[3] :] += bias
    return (scores.softmax(-1) @ value).transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register("with_grouped_prefix", attend)
AttentionMaskInterface.register("with_grouped_prefix", eager_mask)


class WrappedOracle(Oracle):
    def __init__(self, model, with_prefixes=False):
        self.t5, self.pooling, self.family = model.generates, model.pooling, model.family
        attention = "with_grouped_prefix" if with_prefixes else "eager"
        self.model = AUTO[model.family].from_pretrained(
            model.model, attn_implementation=attention, use_kernels=False, dtype=torch.float32
        )
        for name, module in self.model.requires_grad_(False).named_modules():
            module.depth = int(re.findall(r"\.(\d+)", f".{name}.0")[0])

    def add_lora(self, pairs):
        """PEFT's layers, computing with the very tensors of an `EveryProjection`."""
        kind = self.model.config.model_type
        names = LINEARS.get(kind, ["q_proj", "k_proj", "v_proj", "o_proj"])
        config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=names, fan_in_fan_out=kind == "gpt2")
        layers = dict(peft.inject_adapter_in_model(config, self.model).named_modules())
        by_name = [[layer for path, layer in layers.items() if path.endswith("." + name)] for name in names]
        blocks = [list(pairs[start : start + 4]) for start in range(0, len(pairs), 4)]
        for block, linears in zip(blocks, zip(*by_name, strict=True), strict=True):
            if len(names) == 2:
                downs, ups = zip(*block[:3], strict=True)
                up = torch.block_diag(*ups)
                if kind in ("deberta", "bloom"):
                    up = (
                        up.unflatten(0, (3, self.model.config.num_attention_heads, -1))
                        .transpose(0, 1)
                        .flatten(0, 2)
                    )
                block[:3] = [(torch.cat(downs), up)]
            for linear, pair in zip(linears, block, strict=True):
                for side, weight in zip((linear.lora_A, linear.lora_B), pair, strict=True):
                    del side["default"].weight
                    side["default"].weight = weight
        return self

    def embed(self, rows):
        stack = self.model.get_encoder() if self.family == "seq2seq" else self.model.base_model
        return torch.stack([stack(ids).last_hidden_state[0].mean(0) for ids in self._each(rows, None)])

    @torch.no_grad()
    def generate(self, rows, prefixes, steps, ends):
        """Each row's tokens, without an end token, and their probability with it."""
        for ids in self._each(rows, prefixes):
            tokens, probability = [], 1.0
            while len(tokens) < steps:
                share, token = self._next_logits(ids, tokens)[-1].softmax(-1).max(-1)
                probability *= float(share)
                if token in ends:
                    break
                tokens.append(int(token))
            yield tokens, probability

    def _next_logits(self, ids, answer):
        if self.family == "seq2seq":
            start = self.model.config.decoder_start_token_id
            return self.model(
                ids, decoder_input_ids=torch.tensor([[start, *answer]]), use_cache=False
            ).logits[0]
        return self.model(torch.tensor([[*ids[0], *answer]]), use_cache=False).logits[0, ids.shape[1] - 1 :]

    def _head(self, ids, head):
        output = self.model(ids)
        pooled = output.pooler_output if self.pooling == "pooler" else output.last_hidden_state.mean(1)
        return pooled @ head["weight"].T + head["bias"]
