"""The interface of a network, whatever its architecture.

A layer holds its weights as its own parameters and reads them only in its own `forward`, which is when ZeRO-3
brings them to the device.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers.activations import ACT2FN

from mocl_dist.backbones.base import Head, Readout
from mocl_dist.backbones.networks.batching import IGNORED, Batch
from mocl_dist.data.tokens import Tokens
from mocl_dist.modules.base import Geometry
from mocl_dist.modules.composition import Composition

Chooser = Callable[[Tensor, Tensor, Composition], tuple[Tensor, Tensor]]  # ids, mask -> classes, confidence


class Network(nn.Module, ABC):
    """The base class of the frozen networks.

    Throughout, `ids` and `mask` are [rows, tokens] and padded on the right. `mask` marks the real tokens.
    """

    geometry: Geometry
    dtype: torch.dtype
    pad_token: int
    word_size: int  # the width of the embedding table
    generates = False  # it answers in tokens, so a batch's targets are tokens
    packs = False  # its `loss` uses a batch's packing
    capturable = False  # its `loss` never waits for the device, so it can be a CUDA graph
    recompute = False  # keep only each layer's input for the backward pass

    def forward(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """DeepSpeed expects every pass to enter here, whichever method does the work."""
        return work(*arguments)

    def run_layer(self, layer: nn.Module, *arguments: Any) -> Tensor:
        if self.recompute and torch.is_grad_enabled():
            return checkpoint(layer, *arguments, use_reentrant=False)
        return layer(*arguments)

    def embed(self, ids: Tensor, mask: Tensor, composition: Composition) -> tuple[Tensor]:
        return (masked_mean(self.encode(ids, mask, composition), mask),)

    def embed_words(self, ids: Tensor, mask: Tensor, composition: Composition) -> tuple[Tensor]:
        return (masked_mean(self.word_vectors(ids), mask),)

    def new_head(self, classes: int, generator: torch.Generator) -> Head:
        return {}

    def batch(self, rows: Tokens, targets: Tensor | Tokens, few_shapes: bool) -> Batch:
        """Builds the input of `logits` and `loss`, on the CPU."""
        return Batch.of(rows, targets, self.pad_token, self.packs, few_shapes)

    def loss(self, batch: Batch, composition: Composition, head: Head) -> Tensor:
        logits = self.logits(batch, composition, head)
        return F.cross_entropy(logits, batch.targets.flatten(), ignore_index=IGNORED)

    @abstractmethod
    def word_vectors(self, ids: Tensor) -> Tensor:
        """Returns the tokens' rows of the embedding table, [rows, tokens, size]."""

    @abstractmethod
    def encode(self, ids: Tensor, mask: Tensor, composition: Composition) -> Tensor:
        """Returns the last layer's hidden states, [rows, tokens, width]."""

    @abstractmethod
    def logits(self, batch: Batch, composition: Composition, head: Head) -> Tensor:
        """Returns fp32 logits over the vocabulary or the classes, a row for each of the batch's targets."""

    @abstractmethod
    def chooser(self, readout: Readout, device: torch.device, likelihood: bool) -> Chooser:
        """Returns a function that chooses a class for each row of a batch."""

    def generate(
        self, ids: Tensor, mask: Tensor, composition: Composition, steps: int
    ) -> tuple[Tensor, Tensor]:
        """Returns the greedy tokens, [rows, steps] with -1 from the end on, and their probability, [rows]."""
        raise NotImplementedError("an encoder cannot generate")


def frozen(*weights: Tensor) -> nn.Parameter:
    """A frozen copy of the weights, concatenated so that one matrix product serves them all."""
    return nn.Parameter(torch.cat([weight.detach() for weight in weights]), requires_grad=False)


def activation(name: str) -> Callable[[Tensor], Tensor]:
    """The activation that Transformers knows by this name, in a fused form if there is one."""
    fused: dict[str, Callable] = {"relu": F.relu, "gelu_new": partial(F.gelu, approximate="tanh")}
    return fused.get(name) or ACT2FN[name]


def masked_mean(hidden: Tensor, mask: Tensor) -> Tensor:
    return (hidden * mask[..., None]).sum(1, dtype=torch.float32) / mask.sum(1, keepdim=True)


def with_prefix(bias: Tensor, length: int) -> Tensor:
    """Extends an attention bias with leading zeros for the prefix's positions."""
    keys = length + bias.shape[-1]
    # CUDA's attention copies a bias, in every layer, unless its rows start at multiples of 8.
    return F.pad(bias, (length, -keys % 8))[..., :keys]


def best_class(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's best class and its probability, from logits or log-likelihoods of [rows, classes]."""
    confidence, classes = scores.softmax(-1).max(-1)
    return classes, confidence
