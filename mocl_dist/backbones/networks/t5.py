"""T5, T5 v1.1 and Flan-T5, with one prefix for a layer's three attention sites."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mocl_dist.backbones.base import Head
from mocl_dist.backbones.decoding import AnswersInTokens
from mocl_dist.backbones.networks.attention import Cache, StackInputs, padding_bias
from mocl_dist.backbones.networks.batching import Batch, Packing
from mocl_dist.backbones.networks.kernels import dropout
from mocl_dist.backbones.networks.network import frozen
from mocl_dist.backbones.networks.t5_layers import (
    DecoderLayer,
    Embedding,
    EncoderLayer,
    FinalNorm,
    OutputLayer,
    PositionBias,
)
from mocl_dist.modules.base import Geometry
from mocl_dist.modules.composition import Composition


class T5(AnswersInTokens):
    packs = capturable = True

    def __init__(self, source: Any) -> None:
        """`source` is a `T5ForConditionalGeneration`."""
        super().__init__()
        config, encoder, decoder = source.config, source.encoder, source.decoder
        self.geometry = Geometry(
            layers=max(len(encoder.block), len(decoder.block)),
            attentions=len(encoder.block) + 2 * len(decoder.block),
            width=config.d_model,
            inner=config.num_heads * config.d_kv,
            feed_forwards=len(encoder.block) + len(decoder.block),
            expanded=config.d_ff,
            gate="separate" if config.is_gated_act else "none",
        )
        self.dtype, self.dropout, self.word_size = source.dtype, config.dropout_rate, config.d_model
        self.pad_token, self.end_tokens = config.pad_token_id, [config.eos_token_id]
        self.start_token = getattr(config, "decoder_start_token_id", None) or self.pad_token
        self.output_scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0

        self.embed_tokens = Embedding(frozen(encoder.embed_tokens.weight))
        tied = source.lm_head.weight is encoder.embed_tokens.weight
        self.output = OutputLayer(self.embed_tokens.weight if tied else frozen(source.lm_head.weight))
        self.encoder_bias = PositionBias(encoder, config, causal=False)
        self.decoder_bias = PositionBias(decoder, config, causal=True)
        self.encoder = nn.ModuleList(EncoderLayer(block, config, n) for n, block in enumerate(encoder.block))
        self.decoder = nn.ModuleList(DecoderLayer(block, config, n) for n, block in enumerate(decoder.block))
        self.encoder_norm = FinalNorm(encoder.final_layer_norm, config)
        self.decoder_norm = FinalNorm(decoder.final_layer_norm, config)

    def word_vectors(self, ids: Tensor) -> Tensor:
        return self.embed_tokens(ids)

    def encode(
        self, ids: Tensor, mask: Tensor, composition: Composition, packing: Packing | None = None
    ) -> Tensor:
        bias = self.encoder_bias(torch.arange(ids.shape[1], device=ids.device))
        packing = packing or Packing.if_worthwhile(mask)
        stack = StackInputs(bias + padding_bias(mask, self.dtype), composition, packing)
        hidden = dropout(stack.pack(self.embed_tokens(ids)), self.dropout, self.training)
        for layer in self.encoder:
            hidden = self.run_layer(layer, hidden, stack)
        return stack.unpack(self.encoder_norm(hidden).to(self.dtype))

    def decode(
        self,
        decoder_input_ids: Tensor,
        encoded: Tensor,
        mask: Tensor,
        composition: Composition,
        cache: Cache | None = None,
        cached_steps: int = 0,
    ) -> Tensor:
        """Runs the decoder on tokens of [rows, steps], and returns states of [rows, steps, width].

        The tokens begin with the start token, or follow the `cached_steps` that `cache` already holds.
        """
        positions = torch.arange(cached_steps + decoder_input_ids.shape[1], device=mask.device)
        bias = self.decoder_bias(positions)[:, :, cached_steps:]
        stack, padding = StackInputs(bias, composition, cache=cache), padding_bias(mask, self.dtype)
        hidden = dropout(self.embed_tokens(decoder_input_ids), self.dropout, self.training)
        for layer in self.decoder:
            hidden = self.run_layer(layer, hidden, encoded, padding, stack)
        return self.decoder_norm(hidden) * self.output_scale

    def logits(self, batch: Batch, composition: Composition, head: Head) -> Tensor:
        encoded = self.encode(batch.ids, batch.mask, composition, batch.packing)
        decoder_input_ids = F.pad(batch.targets[:, :-1].clamp(min=0), (1, 0), value=self.start_token)
        return self.output(self.decode(decoder_input_ids, encoded, batch.mask, composition)).flatten(0, 1)

    def start(self, ids: Tensor, mask: Tensor, composition: Composition) -> "T5Decoding":
        first = ids.new_full((len(ids), 1), self.start_token)
        return T5Decoding(self, composition, first, mask, self.encode(ids, mask, composition), Cache())


@dataclass
class T5Decoding:
    """The `Decoding` of T5."""

    network: T5
    composition: Composition
    unread: Tensor  # [rows, tokens]: the start token, until the first pass
    mask: Tensor  # marks the prompt's real tokens
    encoded: Tensor
    cache: Cache
    cached_steps: int = 0

    def __len__(self) -> int:
        return len(self.mask)

    def __copy__(self) -> Self:
        # a shallow copy is enough, because a pass replaces the cache's tensors and never edits them
        return replace(self, cache=dict(self.cache))

    def read(self, tokens: Tensor, last: int = 1, among: Tensor | None = None, go_on: bool = True) -> Tensor:
        ids, self.unread = torch.cat([self.unread, tokens], 1), self.unread[:, :0]
        cache = self.cache if go_on or self.cached_steps else None
        hidden = self.network.decode(ids, self.encoded, self.mask, self.composition, cache, self.cached_steps)
        self.cached_steps += ids.shape[1]
        return self.network.output(hidden[:, -last:], among)

    def keep(self, rows: Tensor) -> None:
        self.unread, self.mask, self.encoded = self.unread[rows], self.mask[rows], self.encoded[rows]
        self.composition = self.composition.take(rows)
        self.cache = {name: tensor[rows] for name, tensor in self.cache.items()}
