"""The interface of a frozen model, as the rest of the package sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from mocl_dist.data.tokens import Tokens
from mocl_dist.modules.base import Geometry
from mocl_dist.modules.composition import Composition

Head = dict[str, Tensor]  # an encoder's linear layer, in fp32; empty for a model that answers in tokens
Site = tuple[str, int]  # a projection's name, and the index of its block
Keep = Callable[[str, int, Tensor, Tensor], Tensor]  # a site, its inputs and its outputs -> what to keep


@dataclass(frozen=True)
class Readout:
    """The classes of a task: their label tokens, or the head that scores them."""

    label_tokens: tuple[tuple[int, ...], ...]  # each class's tokens, including the end token
    head: Head


@dataclass(frozen=True)
class Choices:
    classes: Tensor  # [rows], indices into the readout
    confidence: Tensor  # [rows], the choice's probability within the label set


class Backbone(Protocol):
    """A frozen model that runs with a composition of modules.

    It handles batching, padding, precision and memory itself, and these change no result beyond rounding.
    Tensors that it is given are fp32 on `device`. Those that it returns are too, except `Choices` and
    embeddings, which are on the CPU.
    """

    geometry: Geometry
    device: torch.device
    between_batches: Callable[[], None]  # called before each batch; it may raise, to stop the work

    @property
    def memory_setting(self) -> str:
        """The name of the memory setting in use, from `memory.LADDER`."""

    @property
    def graph_check(self) -> str | None:
        """The result of comparing a CUDA graph with the same step run without one.

        It is None before any comparison, "" if they matched, and otherwise a message that says what failed.
        """

    def new_head(self, classes: int, generator: torch.Generator) -> Head:
        """Creates a classification head on the CPU. It is empty for a model that answers in tokens."""

    def embed(self, rows: Tokens) -> Tensor:
        """Embeds each row as the mean of the encoder's last layer over its real tokens.

        The result is [rows, width]. No module or dropout is applied.
        """

    def embed_words(self, rows: Tokens) -> Tensor:
        """Embeds each row as the mean of its tokens' rows of the embedding table, [rows, size]."""

    def loss(
        self,
        rows: Tokens,
        targets: Tensor | Tokens,
        composition: Composition,
        readout: Readout,
        dropout: bool = True,
    ) -> Tensor:
        """One batch's cross-entropy: the mean over its answers' tokens, or over its rows with a head.

        `targets` is each row's class, [rows] on the CPU, or its answer with the end token. Dropout is drawn
        from torch's global generator. `backward` reaches the head, and every trainable tensor that the
        composition uses. Without gradients, a single row has no padding.
        """

    def logits(
        self,
        rows: Tokens,
        targets: Tensor | Tokens,
        composition: Composition,
        readout: Readout,
        dropout: bool = True,
    ) -> Tensor:
        """The logits behind `loss`: [answer tokens, vocabulary] without padding, or [rows, classes].

        No activations are kept, and `backward` runs the model again with the same dropout.
        """

    def activations(
        self, rows: Tokens, targets: Tensor | Tokens, composition: Composition, readout: Readout, keep: Keep
    ) -> dict[Site, Tensor]:
        """Runs the batch without gradients or dropout, and calls `keep` at each projection that is updated.

        `keep` gets the real tokens' inputs and outputs, [tokens, size] each. If the batch is split, what it
        returns for the parts is concatenated.
        """

    def choose(
        self, rows: Tokens, composition: Composition, readout: Readout, likelihood: bool = False
    ) -> Choices:
        """Chooses the best class for each of any number of rows, and keeps their order.

        A model that answers in tokens decodes greedily within the label set. With `likelihood`, it takes the
        label whose tokens, end token included, are together the most probable over the whole vocabulary.
        """

    def generate(self, rows: Tokens, composition: Composition, steps: int) -> tuple[list[list[int]], Tensor]:
        """Decodes greedily over the whole vocabulary, for at most `steps` tokens.

        Returns each row's tokens before the end token, and the outputs' probabilities, [rows] on the CPU.
        """

    def step_down(self) -> None:
        """Moves to the next leaner memory setting, or raises TooLargeError if there is none."""

    def use_setting(self, name: str | None) -> None:
        """Switches to the named memory setting, or the fastest. Offloaded weights stay offloaded."""

    def take_peak_memory(self) -> int:
        """The peak memory in bytes since the last call: reserved on a GPU, or resident on a CPU."""
