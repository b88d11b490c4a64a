"""Attention that takes a composition, for T5 and the encoders.

In einsums, r: rows, s: queries, t: keys, p: prefix positions, m: a prefix's terms, h: heads, d: head size.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mocl_dist.backbones.networks.batching import Packing
from mocl_dist.backbones.networks.kernels import attention, dropout, softmax
from mocl_dist.backbones.networks.network import with_prefix
from mocl_dist.backbones.networks.watching import updated
from mocl_dist.modules.composition import Composition, LayerPrefix

Cache = dict[tuple[int, str], Tensor]  # {(attention block, name): [rows, ...]}, kept between decoder steps


@dataclass
class StackInputs:
    """What the layers of a stack share in one pass. Hidden states are [packed, 1, width] under a packing."""

    bias: Tensor  # [rows or 1, heads or 1, queries, tokens]; it is extended here to cover the prefix
    composition: Composition
    packing: Packing | None = None
    cache: Cache | None = None

    def __post_init__(self) -> None:
        self.bias = with_prefix(self.bias, self.composition.prefix_length)
        self._by_token = self.composition.take(self.packing.rows) if self.packing else self.composition
        self.adapts_feed_forward = self.composition.adapts_feed_forward
        self.ragged_lengths = self.packing.lengths_if_ragged() if self.packing else None

    def pack(self, padded: Tensor) -> Tensor:
        return self.packing.pack(padded) if self.packing else padded

    def unpack(self, hidden: Tensor) -> Tensor:
        return self.packing.unpack(hidden) if self.packing else hidden

    def adapted(self, projected: Tensor, attention: int, projection: str, inputs: Tensor) -> Tensor:
        update = self._by_token.update(attention, projection, inputs)
        return updated(projected, update, (projection, attention), inputs)

    def fed(self, projected: Tensor, block: int, projection: str, inputs: Tensor) -> Tensor:
        """`adapted`, for a feed-forward projection. Only a composition that asks for those is given them."""
        return self.adapted(projected, block, projection, inputs) if self.adapts_feed_forward else projected

    def prefix(self, layer: int) -> LayerPrefix | None:
        return layer_prefix(self.composition, layer, self.bias.dtype)


def layer_prefix(composition: Composition, layer: int, dtype: torch.dtype) -> LayerPrefix | None:
    prefix = composition.prefix(layer)
    if prefix is None:
        return None
    return LayerPrefix(prefix.terms.to(dtype), None if prefix.weights is None else prefix.weights.to(dtype))


def padding_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """The bias that hides padding when it is added to attention scores, [rows, 1, 1, tokens]."""
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(~mask, -torch.inf)[:, None, None]


class SelfAttention(nn.Module):
    """The part of self-attention between the fused projection and the output one. It has no weights."""

    def __init__(self, number: int, heads: int, scale: float | None, dropout: float) -> None:
        super().__init__()
        self.number, self.heads, self.scale, self.dropout = number, heads, scale, dropout

    def forward(
        self, inputs: Tensor, projected: Tensor, stack: StackInputs, prefix: LayerPrefix | None
    ) -> Tensor:
        parts = [
            stack.adapted(part, self.number, name, inputs)
            for name, part in zip(("query", "key", "value"), projected.chunk(3, -1), strict=True)
        ]
        if stack.ragged_lengths:
            return self._row_by_row(parts, stack.ragged_lengths, stack, prefix)
        query, key, value = map(stack.unpack, parts)
        return stack.pack(self.attend(query, key, value, stack, prefix))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, stack: StackInputs, prefix: LayerPrefix | None
    ) -> Tensor:
        return self._attend(query, key, value, stack.bias, prefix)

    def _row_by_row(
        self, parts: list[Tensor], lengths: list[int], stack: StackInputs, prefix: LayerPrefix | None
    ) -> Tensor:
        """Attends within each row separately, from packed tokens to packed tokens, with no padding."""
        sizes = [*lengths, len(parts[0]) - sum(lengths)]
        *rows, (filler, _, _) = zip(
            *(part.flatten(0, 1)[None].split(sizes, 1) for part in parts), strict=True
        )
        prefixes = () if prefix is None else prefix.summed().terms.split(1)
        attended = []
        for row, (query, key, value) in enumerate(rows):
            bias = stack.bias[row, None, :, : sizes[row], : stack.composition.prefix_length + sizes[row]]
            own = LayerPrefix(prefixes[row % len(prefixes)]) if prefixes else None
            attended.append(self._attend(query, key, value, bias, own))
        return torch.cat([*attended, filler], 1).flatten(0, 1)[:, None]

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, prefix: LayerPrefix | None
    ) -> Tensor:
        if prefix is not None:
            key, value = _after_prefix(prefix, key, value)
        query, key, value = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (query, key, value))
        attended = attention(query, key, value, bias, self.dropout * self.training, self.scale)
        return attended.transpose(1, 2).flatten(2)


def _after_prefix(prefix: LayerPrefix, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
    """Puts the prefix before the keys and the values, giving [rows, prefix + tokens, width] each."""
    if torch.is_grad_enabled():
        keys, values = prefix.summed().terms.expand(len(key), -1, -1, -1).unbind(1)
        return torch.cat([keys, key], 1), torch.cat([values, value], 1)
    (rows, tokens, width), length = key.shape, prefix.terms.shape[2]
    joined = key.new_empty(2, rows, length + tokens, width).unbind()
    for whole, terms, own in zip(joined, prefix.terms.unbind(1), (key, value), strict=True):
        whole[:, length:] = own
        if prefix.weights is None:
            whole[:, :length] = terms
        else:  # write the weighted sum straight into place; `out=` does not support autograd
            torch.mm(prefix.weights, terms.flatten(1), out=whole[:, :length].flatten(1))
    return joined


class DecoderSelfAttention(SelfAttention):
    """The unscaled self-attention of T5's decoder.

    It has its own path for scoring, which has many rows of a few steps, far shorter than their prefixes.
    """

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, stack: StackInputs, prefix: LayerPrefix | None
    ) -> Tensor:
        if torch.is_grad_enabled():  # training has few rows, so kernel launches dominate its cost
            return super().attend(query, key, value, stack, prefix)
        if stack.cache is not None:
            key, value = self._extend(stack.cache, "key", key), self._extend(stack.cache, "value", value)
        query, key, value = (x.unflatten(-1, (self.heads, -1)) for x in (query, key, value))
        bias = stack.bias[..., -key.shape[1] :].transpose(1, 2)
        scores = torch.einsum("rshd,rthd->rsht", query, key) + bias
        shares, from_prefix = softmax_with_prefix(scores, query, prefix, self.dropout * self.training)
        return (torch.einsum("rsht,rthd->rshd", shares, value) + from_prefix).flatten(2)

    def _extend(self, cache: Cache, name: str, new: Tensor) -> Tensor:
        place = (self.number, name)
        cache[place] = torch.cat([cache[place], new], 1) if place in cache else new
        return cache[place]


def softmax_with_prefix(
    scores: Tensor, query: Tensor, prefix: LayerPrefix | None, rate: float
) -> tuple[Tensor, Tensor | float]:
    """Returns the attention weights of the tokens, and the prefix's contribution to the output.

    No row's mixed prefix is built: q·(Σ w K) is Σ (w q)·K, and the same holds for the values.
    """
    if prefix is None:
        return dropout(softmax(scores), rate), 0.0
    keys, values = prefix.terms.unflatten(-1, query.shape[-2:]).unbind(1)
    weights = None if prefix.weights is None else prefix.weights[:, None, None, :, None]
    if weights is None:
        prefix_scores = torch.einsum("rshd,rphd->rshp", query, keys)
    else:
        prefix_scores = torch.einsum("rshmd,mphd->rshp", weights * query[..., None, :], keys)
    shares = dropout(softmax(torch.cat([scores, prefix_scores], -1)), rate)
    of_tokens, of_prefix = shares.split([scores.shape[-1], keys.shape[1]], -1)
    if weights is None:
        return of_tokens, torch.einsum("rshp,rphd->rshd", of_prefix, values)
    return of_tokens, torch.einsum("rshmp,mphd->rshd", weights * of_prefix[..., None, :], values)
