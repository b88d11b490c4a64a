"""Decoding with a key/value cache, either constrained to a task's labels or unconstrained."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import torch
from torch import Tensor

from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.networks.network import Chooser, Network, best_class
from mocl_dist.modules.composition import Composition

Label = tuple[int, ...]


class Decoding(Protocol):
    """The state of some rows during decoding. `copy.copy` gives an independent copy."""

    def __len__(self) -> int: ...

    def read(self, tokens: Tensor, last: int = 1, among: Tensor | None = None, go_on: bool = True) -> Tensor:
        """Adds [rows, count] tokens, and gives the logits after the `last` few: [rows, last, choices].

        The choices are the whole vocabulary, or the tokens `among`. Without `go_on`, no cache is kept.
        """

    def keep(self, rows: Tensor) -> None: ...


class AnswersInTokens(Network):
    """A network that generates its answer. A subclass defines `start`, and inherits the decoding."""

    generates = True
    end_tokens: list[int]

    @abstractmethod
    def start(self, ids: Tensor, mask: Tensor, composition: Composition) -> Decoding:
        """Returns the rows' decoding state just before the first token of their answers."""

    def chooser(self, readout: Readout, device: torch.device, likelihood: bool) -> Chooser:
        labels = _labels(readout.label_tokens, device)
        choose = labels.choose_likeliest if likelihood else labels.choose_greedily
        return lambda ids, mask, composition: choose(self.start(ids, mask, composition))

    def generate(
        self, ids: Tensor, mask: Tensor, composition: Composition, steps: int
    ) -> tuple[Tensor, Tensor]:
        return generate(
            self.start(ids, mask, composition), torch.tensor(self.end_tokens, device=ids.device), steps
        )


class Labels:
    """The tokens of a task's labels, arranged for choosing among them."""

    def __init__(self, labels: Sequence[Label], device: torch.device) -> None:
        self._device, self._labels = device, labels
        longest = max(map(len, labels))
        filled = [label + label[-1:] * (longest - len(label)) for label in labels]
        distinct = list(dict.fromkeys(filled))
        columns = list(zip(*distinct, strict=True))
        # Tokens that all labels begin with are read with the prompt.
        self._shared = next((n for n, column in enumerate(columns) if len({*column}) > 1), 0)
        self._stem = self._tensor(labels[0][: self._shared])
        # identical labels map to the first of their classes
        self._classes = self._tensor([filled.index(label) for label in distinct])
        self._columns = [self._distinct_tokens(column) for column in columns[self._shared :]]

    def choose_greedily(self, decoding: Decoding) -> tuple[Tensor, Tensor]:
        """Decodes greedily, allowing only tokens that continue a label that the row still matches."""
        rows = torch.arange(len(decoding), device=self._device)
        still_open = torch.ones(len(rows), len(self._classes), dtype=torch.bool, device=self._device)
        confidence, unread = torch.ones(len(rows), device=self._device), self._stem.expand(len(rows), -1)
        for tokens, token_of_label in self._columns:
            allowed = confidence.new_zeros(len(rows), len(tokens))
            allowed = allowed.index_add_(1, token_of_label, still_open[rows].float()) > 0
            decisive = (
                len(tokens) == len(self._classes) > 1
            )  # In the usual case one token tells all labels apart, and nothing waits for the device.
            if not decisive and not (allowed.sum(1) > 1).any():  # no row has a choice, so no pass is needed
                unread = torch.cat([unread, tokens[allowed.int().argmax(1), None]], 1)
                continue
            logits = decoding.read(unread, among=tokens, go_on=not decisive)[:, 0]
            best, share = best_class(logits.masked_fill(~allowed, -torch.inf))
            confidence[rows] *= share
            still_open[rows] &= token_of_label == best[:, None]
            if decisive or not len(undecided := (still_open[rows].sum(1) > 1).nonzero()[:, 0]):
                break
            decoding.keep(undecided)
            rows, unread = rows[undecided], tokens[best[undecided], None]
        return self._classes[still_open.int().argmax(1)], confidence

    def choose_likeliest(self, decoding: Decoding) -> tuple[Tensor, Tensor]:
        """Chooses the likeliest label. The prompt is read once, and its cache is copied for each label."""
        first = decoding.read(self._stem.expand(len(decoding), -1))[:, 0].log_softmax(-1)
        scores = []
        for label in self._labels:
            tokens = self._tensor(label[self._shared :]).expand(len(decoding), -1)
            score = first.gather(1, tokens[:, :1])[:, 0]
            if rest := tokens.shape[1] - 1:
                later = copy.copy(decoding).read(tokens[:, :-1], last=rest).log_softmax(-1)
                score = score + later.gather(2, tokens[:, 1:, None]).sum((1, 2))
            scores.append(score)
        return best_class(torch.stack(scores, 1))

    def _distinct_tokens(self, column: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Returns the distinct tokens at one position of the labels, and each label's index among them.

        `torch.unique` is avoided because it waits for a GPU, and fails on the `meta` device.
        """
        tokens = sorted(set(column))
        places = {token: place for place, token in enumerate(tokens)}
        return self._tensor(tokens), self._tensor([places[token] for token in column])

    def _tensor(self, numbers: Sequence[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self._device)


_labels = lru_cache(maxsize=64)(Labels)  # cached because a validation set is scored in many calls


def generate(decoding: Decoding, end_tokens: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Decodes greedily, as `Network.generate` describes. A row leaves the batch once it has ended."""
    rows = torch.arange(len(decoding), device=end_tokens.device)
    outputs, probability = rows.new_full((len(rows), steps), -1), torch.ones(len(rows), device=rows.device)
    chosen = outputs[:, :0]
    for step in range(steps):
        tokens, share = best_class(decoding.read(chosen)[:, 0])
        probability[rows] *= share
        going = (tokens[:, None] != end_tokens).all(1).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(rows):
            decoding.keep(going)
        rows, chosen = rows[going], tokens[going, None]
        outputs[rows, step] = chosen[:, 0]
    return outputs, probability
