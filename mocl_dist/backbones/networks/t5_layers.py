"""T5's layers, built from Transformers' weights.

The residual stream reaches values of 300,000, so it stays in fp32. Each layer casts it once to the model's
precision. The sublayers return only their changes, which the layer adds to the stream once.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mocl_dist.backbones.networks.attention import (
    DecoderSelfAttention,
    SelfAttention,
    StackInputs,
    softmax_with_prefix,
)
from mocl_dist.backbones.networks.kernels import dropout
from mocl_dist.backbones.networks.network import activation, frozen
from mocl_dist.backbones.networks.products import linear, suits_onednn
from mocl_dist.backbones.networks.watching import is_watched, updated
from mocl_dist.modules.composition import LayerPrefix


class Sublayer(nn.Module):
    def __init__(self, norm: Any, config: Any) -> None:
        super().__init__()
        self.gain, self.epsilon = frozen(norm.weight), config.layer_norm_epsilon
        self.rate = config.dropout_rate

    def norm(self, hidden: Tensor) -> Tensor:
        return F.rms_norm(hidden, hidden.shape[-1:], self.gain, self.epsilon)

    def dropout(self, hidden: Tensor) -> Tensor:
        return dropout(hidden, self.rate, self.training)


class FinalNorm(Sublayer):
    def forward(self, hidden: Tensor) -> Tensor:
        return self.dropout(F.rms_norm(hidden, hidden.shape[-1:], self.gain.float(), self.epsilon))


class FeedForward(Sublayer):
    def __init__(self, source: Any, config: Any, number: int) -> None:
        super().__init__(source.layer_norm, config)
        self.number, dense = number, source.DenseReluDense
        self.gate = frozen(dense.wi_0.weight) if config.is_gated_act else None
        self.wi = frozen((dense.wi_1 if config.is_gated_act else dense.wi).weight)
        self.wo = frozen(dense.wo.weight)
        self.activation = activation(config.dense_act_fn)

    def forward(self, hidden: Tensor, change: Tensor, stack: StackInputs) -> Tensor:
        """Adds this sublayer's output to `change`, the layer's update so far, which it may overwrite."""

        def project(inputs: Tensor, weight: Tensor, name: str) -> Tensor:
            return stack.fed(linear(inputs, weight), self.number, name, inputs)

        inputs = self.norm(hidden + change)
        # The fused operations below have no backward pass, leave no room for an update, and are not oneDNN's.
        fuses = not (
            self.training or torch.is_grad_enabled() or stack.adapts_feed_forward or suits_onednn(self.wi)
        )
        if self.gate is not None:
            gate = self.activation(project(inputs, self.gate, "feed_forward_gate"))
            expanded = gate * project(inputs, self.wi, "feed_forward_in")
        elif self.activation is not F.relu or stack.adapts_feed_forward:
            expanded = self.activation(project(inputs, self.wi, "feed_forward_in"))
        elif fuses:
            expanded = torch._addmm_activation(
                inputs.new_zeros(len(self.wi)), inputs.flatten(0, 1), self.wi.T
            )
        else:  # flattened first, so that the ReLU does not act in place on a view
            expanded = linear(inputs.flatten(0, 1), self.wi).relu_()
        if fuses:
            return change.flatten(0, 1).addmm_(expanded.flatten(0, -2), self.wo.T).view_as(change)
        output = project(self.dropout(expanded), self.wo, "feed_forward_out")
        return change + self.dropout(output).view_as(change)


class SelfAttentionLayer(Sublayer):
    def __init__(self, source: Any, config: Any, number: int, kind: type[SelfAttention]) -> None:
        super().__init__(source.layer_norm, config)
        attention = source.SelfAttention
        self.project = frozen(attention.q.weight, attention.k.weight, attention.v.weight)
        self.merge = frozen(attention.o.weight)
        self.attend = kind(number, config.num_heads, 1.0, config.dropout_rate)

    def forward(self, hidden: Tensor, stack: StackInputs, prefix: LayerPrefix | None) -> Tensor:
        inputs = self.norm(hidden)
        attended = self.attend(inputs, linear(inputs, self.project), stack, prefix)
        merged = linear(attended, self.merge)
        return self.dropout(stack.adapted(merged, self.attend.number, "output", attended))


class CrossAttention(Sublayer):
    """Cross-attention that never projects the input's many tokens, only the decoder's few.

    q·(Wk x) is (Wkᵀ q)·x, and Σ p (Wv x) is Wv (Σ p x).
    """

    def __init__(self, source: Any, config: Any, number: int) -> None:
        super().__init__(source.layer_norm, config)
        self.number, self.heads = number, (config.num_heads, config.d_kv)
        attention = source.EncDecAttention
        self.query, self.key = frozen(attention.q.weight), frozen(attention.k.weight)
        self.value, self.merge = frozen(attention.v.weight), frozen(attention.o.weight)

    def forward(
        self, hidden: Tensor, encoded: Tensor, padding: Tensor, stack: StackInputs, prefix: LayerPrefix | None
    ) -> Tensor:
        # r: rows, s: decoder steps, t: input tokens, h: heads, d: head size, w: width
        inputs = self.norm(hidden)
        query = self._split(stack.adapted(linear(inputs, self.query), self.number, "query", inputs))
        folded = torch.einsum("rshd,hdw->rshw", query, self.key.unflatten(0, self.heads))
        scores = torch.einsum("rshw,rtw->rsht", folded, encoded) + padding
        if (update := self._update("key", encoded, stack)) is not None:
            scores = scores + torch.einsum("rshd,rthd->rsht", query, self._split(update))
        shares, from_prefix = softmax_with_prefix(scores, query, prefix, self.rate * self.training)

        pooled = torch.einsum("rsht,rtw->rshw", shares, encoded)
        attended = torch.einsum("rshw,hdw->rshd", pooled, self.value.unflatten(0, self.heads)) + from_prefix
        if (update := self._update("value", encoded, stack)) is not None:
            attended = attended + torch.einsum("rsht,rthd->rshd", shares, self._split(update))
        attended = attended.flatten(2)
        return self.dropout(stack.adapted(linear(attended, self.merge), self.number, "output", attended))

    def _update(self, projection: str, encoded: Tensor, stack: StackInputs) -> Tensor | None:
        cache, place = {} if stack.cache is None else stack.cache, (self.number, projection)
        if place not in cache and (update := stack.composition.update(*place, encoded)) is not None:
            cache[place] = update
            if is_watched():  # only a watcher needs the projection's own output
                weight = self.key if projection == "key" else self.value
                updated(linear(encoded, weight), update, (projection, self.number), encoded)
        return cache.get(place)

    def _split(self, tensor: Tensor) -> Tensor:
        return tensor.unflatten(-1, self.heads)


class EncoderLayer(nn.Module):
    def __init__(self, source: Any, config: Any, number: int) -> None:
        super().__init__()
        self.number = number
        self.self_attention = SelfAttentionLayer(source.layer[0], config, number, SelfAttention)
        self.feed_forward = FeedForward(source.layer[1], config, number)

    def forward(self, hidden: Tensor, stack: StackInputs) -> Tensor:
        rounded = hidden.to(stack.bias.dtype)
        change = self.self_attention(rounded, stack, stack.prefix(self.number))
        return hidden + self.feed_forward(rounded, change, stack)


class DecoderLayer(nn.Module):
    def __init__(self, source: Any, config: Any, number: int) -> None:
        super().__init__()
        self.number = number
        attention = config.num_layers + 2 * number  # blocks are numbered in the order that they run
        self.self_attention = SelfAttentionLayer(source.layer[0], config, attention, DecoderSelfAttention)
        self.cross_attention = CrossAttention(source.layer[1], config, attention + 1)
        self.feed_forward = FeedForward(source.layer[2], config, config.num_layers + number)

    def forward(self, hidden: Tensor, encoded: Tensor, padding: Tensor, stack: StackInputs) -> Tensor:
        rounded, prefix = hidden.to(stack.bias.dtype), stack.prefix(self.number)
        # In training, self-attention needs the summed prefix, so it is computed once for both sublayers.
        if prefix is not None and torch.is_grad_enabled():
            prefix = prefix.summed()
        change = self.self_attention(rounded, stack, prefix)
        change = change + self.cross_attention(rounded + change, encoded, padding, stack, prefix)
        return hidden + self.feed_forward(rounded, change, stack)


class PositionBias(nn.Module):
    """The relative position bias for each head and distance. The decoder's also hides later tokens."""

    def __init__(self, stack: Any, config: Any, causal: bool) -> None:
        super().__init__()
        self.reach = config.relative_attention_max_distance  # every greater distance has the same bias
        span = 2 * self.reach + 1
        table = stack.block[0].layer[0].SelfAttention.compute_bias(span, span)[0, :, self.reach]
        self.table = frozen(table.contiguous())
        if causal:
            self.table[:, self.reach + 1 :] = -torch.inf

    def forward(self, positions: Tensor) -> Tensor:
        """[tokens] -> [1, heads, tokens, tokens]"""
        distances = (positions - positions[:, None]).clamp_(-self.reach, self.reach)
        return self.table[None, :, distances + self.reach]


class Embedding(nn.Module):
    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.weight).float()


class OutputLayer(nn.Module):
    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, hidden: Tensor, tokens: Tensor | None = None) -> Tensor:
        """Computes the logits of the given tokens, or of the whole vocabulary."""
        if tokens is None:
            return linear(hidden.to(self.weight.dtype), self.weight).float()
        return F.linear(hidden, self.weight[tokens].float())
