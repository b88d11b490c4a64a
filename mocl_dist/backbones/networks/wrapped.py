"""Networks that run Transformers' own forward pass, for any encoder, decoder or encoder-decoder."""

import copy
import inspect
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.modeling_outputs import BaseModelOutput

from mocl_dist.backbones.base import Head
from mocl_dist.backbones.decoding import AnswersInTokens
from mocl_dist.backbones.networks.adapting import Pass, adapt, is_open
from mocl_dist.backbones.networks.batching import IGNORED, Batch, Packing
from mocl_dist.backbones.networks.encoder import Classifier
from mocl_dist.backbones.networks.network import Network
from mocl_dist.backbones.sources.identity import no_prefix
from mocl_dist.data.tokens import Tokens
from mocl_dist.modules.composition import Composition


class Wrapped(Network):
    pad_token = 0  # padding is masked, and many decoders name no token for it

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.source, self.geometry, self.dtype = source.train(), adapt(source), source.dtype
        self.word_size = source.get_input_embeddings().weight.shape[1]

    def word_vectors(self, ids: Tensor) -> Tensor:
        return self.source.get_input_embeddings()(ids)

    def encode(
        self, ids: Tensor, mask: Tensor, composition: Composition, packing: Packing | None = None
    ) -> Tensor:
        stack = self.source.get_encoder() if self.source.config.is_encoder_decoder else self.source.base_model
        no_cache = {"use_cache": False} if self.generates else {}
        return self.new_pass(composition).run(stack, ids, attention_mask=mask.long(), **no_cache)[0]

    def new_pass(self, composition: Composition, **options: Any) -> Pass:
        if composition.prefix_length and not is_open(self.source):
            raise no_prefix(self.source.config.model_type)
        return Pass(composition, self.recompute, **options)


class WrappedEncoder(Wrapped, Classifier):
    def __init__(self, source: Any, pooling: str) -> None:
        super().__init__(source)
        config, pooler = source.config, getattr(source, "pooler", None)
        self.pooling, self.pooler = pooling, getattr(pooler, "dense", pooler)
        self.dropout = getattr(config, "hidden_dropout_prob", getattr(config, "dropout", 0.0))
        source.pooler = None  # `Classifier.class_logits` applies it instead


class LanguageModel(Wrapped, AnswersInTokens):
    def __init__(self, source: Any, end_tokens: list[int]) -> None:
        super().__init__(source)
        self.end_tokens = end_tokens

    @abstractmethod
    def next_logits(self, rows: "CachedRows", ids: Tensor, current: Pass, go_on: bool) -> Tensor:
        """Reads further tokens, and brings the rows' cache up to date."""


@dataclass
class CachedRows:
    """The `Decoding` of a language model."""

    network: LanguageModel
    composition: Composition
    unread: Tensor  # [rows, tokens]: the prompt or the start token, until the first pass
    mask: Tensor  # marks the prompt's real tokens
    encoded: Tensor | None = None
    cache: Any = None

    def __len__(self) -> int:
        return len(self.mask)

    def __copy__(self) -> Self:
        return replace(self, cache=copy.deepcopy(self.cache))

    def read(self, tokens: Tensor, last: int = 1, among: Tensor | None = None, go_on: bool = True) -> Tensor:
        ids, self.unread = torch.cat([self.unread, tokens], 1), self.unread[:, :0]
        current = self.network.new_pass(self.composition, pick=lambda hidden: hidden[:, -last:], tokens=among)
        return self.network.next_logits(self, ids, current, go_on or self.cache is not None).float()

    def keep(self, rows: Tensor) -> None:
        self.composition, self.unread, self.mask = (
            self.composition.take(rows),
            self.unread[rows],
            self.mask[rows],
        )
        self.encoded = None if self.encoded is None else self.encoded[rows]
        self.cache.batch_select_indices(rows)


@dataclass(frozen=True)
class JoinedBatch(Batch):
    """Prompts joined to their answers. `targets` holds all the answers' tokens, end to end."""

    places: Tensor  # the position that predicts each target, among the flattened or packed tokens


class WrappedDecoder(LanguageModel):
    def __init__(self, source: Any, end_tokens: list[int]) -> None:
        super().__init__(source, end_tokens)
        self._takes_positions = "position_ids" in inspect.signature(source.forward).parameters
        self.packs = self._takes_positions and is_open(source)

    def batch(self, rows: Tokens, targets: Tensor | Tokens, few_shapes: bool) -> JoinedBatch:
        assert isinstance(targets, Tokens)
        pairs = zip(rows, targets, strict=True)
        joined = Tokens.of([prompt.tolist() + answer[:-1].tolist() for prompt, answer in pairs])
        batch = Batch.of(joined, targets, self.pad_token, self.packs, few_shapes)
        predicts = batch.mask & (torch.arange(batch.mask.shape[1]) >= torch.tensor(rows.lengths)[:, None] - 1)
        places = batch.packing.sources[predicts] if batch.packing else predicts.flatten().nonzero()[:, 0]
        return JoinedBatch(
            batch.ids, batch.mask, batch.targets[batch.targets != IGNORED], batch.packing, places
        )

    def logits(self, batch: Batch, composition: Composition, head: Head) -> Tensor:
        assert isinstance(batch, JoinedBatch)
        ids, mask, positions = batch.ids, batch.mask, _positions(batch.mask)
        if batch.packing:
            ids, mask, positions = map(batch.packing.pack, (ids, mask, positions))
        current = self.new_pass(
            composition,
            packed=batch if batch.packing else None,
            pick=lambda hidden: hidden.flatten(0, 1).index_select(0, batch.places)[None],
        )
        return self._run(current, ids, mask, positions, use_cache=False).logits[0].float()

    def start(self, ids: Tensor, mask: Tensor, composition: Composition) -> CachedRows:
        """Moves the padding to the left, because a sliding window needs each answer next to its prompt."""
        order = mask.int().argsort(dim=1, stable=True)
        return CachedRows(self, composition, ids.gather(1, order), mask.gather(1, order))

    def next_logits(self, rows: CachedRows, ids: Tensor, current: Pass, go_on: bool) -> Tensor:
        length = ids.shape[1] + (0 if rows.cache is None else rows.cache.get_seq_length())
        mask = F.pad(rows.mask, (0, length - rows.mask.shape[1]), value=True)
        output = self._run(
            current, ids, mask, _positions(mask)[:, -ids.shape[1] :], cache=rows.cache, use_cache=go_on
        )
        rows.cache = output.cache
        return output.logits

    def _run(self, current: Pass, ids: Tensor, mask: Tensor, positions: Tensor, **options: Any) -> Any:
        if self._takes_positions:
            options["position_ids"] = positions
        return current.run(self.source, ids, attention_mask=mask.long(), **options)


class WrappedSeq2Seq(LanguageModel):
    def logits(self, batch: Batch, composition: Composition, head: Head) -> Tensor:
        ids = F.pad(
            batch.targets[:, :-1].clamp(min=0), (1, 0), value=self.source.config.decoder_start_token_id
        )
        encoded = self.encode(batch.ids, batch.mask, composition)
        logits = self._run(self.new_pass(composition), ids, encoded, batch.mask, use_cache=False).logits
        return logits.flatten(0, 1).float()

    def start(self, ids: Tensor, mask: Tensor, composition: Composition) -> CachedRows:
        first = ids.new_full((len(ids), 1), self.source.config.decoder_start_token_id)
        return CachedRows(self, composition, first, mask, self.encode(ids, mask, composition))

    def next_logits(self, rows: CachedRows, ids: Tensor, current: Pass, go_on: bool) -> Tensor:
        whole = replace(
            current, tokens=None
        )  # BART adds a bias of the vocabulary's size after its output layer
        output = self._run(whole, ids, rows.encoded, rows.mask, cache=rows.cache, use_cache=go_on)
        rows.cache = output.cache
        return output.logits if current.tokens is None else output.logits[..., current.tokens]

    def _run(self, current: Pass, ids: Tensor, encoded: Any, mask: Tensor, **options: Any) -> Any:
        options |= {"encoder_outputs": BaseModelOutput(encoded), "attention_mask": mask.long()}
        return current.run(self.source, decoder_input_ids=ids, **options)


def _positions(mask: Tensor) -> Tensor:
    return (mask.cumsum(1) - 1).clamp(min=0)
