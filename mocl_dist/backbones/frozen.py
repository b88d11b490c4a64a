"""The one implementation of `Backbone`: it turns rows into a network's passes, in batches that fit."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mocl_dist.backbones.base import Choices, Head, Keep, Readout, Site
from mocl_dist.backbones.execution import memory
from mocl_dist.backbones.execution.devices import RECORDERS, dropout_generator
from mocl_dist.backbones.execution.gradients import (
    Gradients,
    KnownGradients,
    LaterGradients,
    add_gradients,
    loss_and_gradients,
    output_alone,
)
from mocl_dist.backbones.execution.graphs import Graphs
from mocl_dist.backbones.execution.ladder import Ladder
from mocl_dist.backbones.execution.layout import Layout
from mocl_dist.backbones.execution.usage import take_peak
from mocl_dist.backbones.networks.batching import answers_of, padded, send, sorted_batches
from mocl_dist.backbones.networks.network import Network
from mocl_dist.backbones.networks.watching import watching, with_distinct_shapes
from mocl_dist.backbones.parts import Part, part_logits, part_loss, shares_of, split, weighted_logits
from mocl_dist.data.tokens import Tokens
from mocl_dist.modules.composition import Composition, changed
from mocl_dist.modules.lora import LoraComposition
from mocl_dist.modules.prefix import PrefixComposition

logger = logging.getLogger(__name__)
# These read only their own fields, so their steps are spared the search for other trainable tensors.
SELF_CONTAINED = (Composition, LoraComposition, PrefixComposition)


class FrozenBackbone:
    def __init__(
        self, network: Network, device: torch.device, engine: str, first_setting: str = "resident"
    ) -> None:
        self.network, self.geometry, self.device = network, network.geometry, device
        self.between_batches: Callable[[], None] = lambda: None
        self._graphs: Graphs | None = None
        if network.capturable and device.type in RECORDERS:
            self._graphs = Graphs(RECORDERS[device.type](device), dropout_generator(device))
        self._reading_globals: set[type] = set()  # compositions whose graphs would miss a tensor
        self._ladder = Ladder(network, device, engine, first_setting, self._graphs)
        logger.info("Backbone on %s, engine %s, memory setting %s", device, engine, self.memory_setting)

    @property
    def memory_setting(self) -> str:
        return self._ladder.setting.name

    @property
    def graph_check(self) -> str | None:
        return self._graphs.check if self._graphs else None

    def new_head(self, classes: int, generator: torch.Generator) -> Head:
        return self.network.new_head(classes, generator)

    def take_peak_memory(self) -> int:
        return take_peak(self.device)

    def step_down(self) -> None:
        self._ladder.step_down()

    def use_setting(self, name: str | None) -> None:
        self._ladder.use_setting(name)

    def loss(
        self,
        rows: Tokens,
        targets: Tensor | Tokens,
        composition: Composition,
        readout: Readout,
        dropout: bool = True,
    ) -> Tensor:
        composition = changed(composition, training=dropout)
        few_shapes = self._graphs is not None and torch.is_grad_enabled()

        def attempt() -> Tensor:
            parts = self._parts(rows, targets, readout, few_shapes)
            values, total = [], Gradients()
            for part, share in zip(parts, shares_of(parts), strict=True):
                results, trained = self._step(
                    loss_and_gradients, part_loss, part, composition, readout.head, replay=few_shapes
                )
                value, *gradients = results if len(parts) == 1 else (share * each for each in results)
                values.append(value)
                add_gradients(total, trained, gradients)
            return KnownGradients.apply(sum(values[1:], values[0]), list(total.values()), *total)

        return self._ladder.retry_on_oom(attempt)

    def logits(
        self,
        rows: Tokens,
        targets: Tensor | Tokens,
        composition: Composition,
        readout: Readout,
        dropout: bool = True,
    ) -> Tensor:
        composition, head = changed(composition, training=dropout), dict(readout.head)
        few_shapes = self._graphs is not None
        generator = dropout_generator(self.device)
        state = generator.get_state()

        def forward() -> Tensor:
            logits = []
            read: dict[Tensor, None] = {}  # the trainable tensors, in order and once each
            for part in self._parts(rows, targets, readout, few_shapes):
                (padded,), trained = self._step(output_alone, part_logits, part, composition, head)
                logits.append(padded.index_select(0, send(part.answer_places(), self.device)))
                read |= dict.fromkeys(trained)
            return LaterGradients.apply(logits, find_gradients, *read)

        def backward(of_logits: Tensor) -> Gradients:
            total = Gradients()
            for part in self._parts(rows, targets, readout, few_shapes):
                places = send(part.answer_places(), self.device)
                own, of_logits = of_logits[: len(places)], of_logits[len(places) :]
                weights = own.new_zeros(part.batch.targets.numel(), own.shape[1]).index_copy_(0, places, own)
                (_, *gradients), trained = self._step(
                    loss_and_gradients, weighted_logits, part, composition, head, weights
                )
                add_gradients(total, trained, gradients)
            return total

        def find_gradients(of_logits: Tensor) -> Gradients:
            # The forward pass's dropout is drawn again. It differs only in the one step in which the ladder
            # changes the parts between the two passes.
            later = generator.get_state()
            generator.set_state(state)
            try:
                return self._ladder.retry_on_oom(partial(backward, of_logits))
            finally:
                generator.set_state(later)

        return self._ladder.retry_on_oom(forward)

    @torch.no_grad()
    def activations(
        self, rows: Tokens, targets: Tensor | Tokens, composition: Composition, readout: Readout, keep: Keep
    ) -> dict[Site, Tensor]:
        composition = changed(composition, training=False)

        def attempt() -> dict[Site, Tensor]:
            kept: dict[Site, list[Tensor]] = {}
            answers = self._answers(targets, readout, few_shapes=False)
            for part in split(self.network, rows, answers, self._scoring_tokens, few_shapes=False):
                distinct = Part(with_distinct_shapes(part.batch), part.rows)
                with watching(distinct.batch, keep, kept):
                    self._step(output_alone, part_logits, distinct, composition, readout.head, replay=False)
            return {site: each[0] if len(each) == 1 else torch.cat(each) for site, each in kept.items()}

        return self._ladder.retry_on_oom(attempt)

    def embed(self, rows: Tokens) -> Tensor:
        results = [torch.empty(len(rows), self.geometry.width)]  # on the CPU, since it grows with the rows
        return self._score(self.network.embed, rows, Composition(), results)[0]

    def embed_words(self, rows: Tokens) -> Tensor:
        results = [torch.empty(len(rows), self.network.word_size)]
        return self._score(self.network.embed_words, rows, Composition(), results)[0]

    def choose(
        self, rows: Tokens, composition: Composition, readout: Readout, likelihood: bool = False
    ) -> Choices:
        results = [
            torch.empty(len(rows), dtype=kind, device=self.device) for kind in (torch.long, torch.float)
        ]
        classes, confidence = self._score(
            self.network.chooser(readout, self.device, likelihood), rows, composition, results
        )
        return Choices(classes.cpu(), confidence.cpu())

    def generate(self, rows: Tokens, composition: Composition, steps: int) -> tuple[list[list[int]], Tensor]:
        results = [
            torch.empty(len(rows), steps, dtype=torch.long, device=self.device),
            torch.empty(len(rows), device=self.device),
        ]
        work = partial(self.network.generate, steps=steps)
        outputs, probability = self._score(work, rows, composition, results, steps)
        return [[token for token in row if token >= 0] for row in outputs.tolist()], probability.cpu()

    @torch.no_grad()
    def _score(
        self, work: Callable, rows: Tokens, composition: Composition, results: list[Tensor], steps: int = 0
    ) -> list[Tensor]:
        """Runs `work(ids, mask, composition)` on the rows in batches, and writes into `results`.

        `steps` is the number of tokens that generation may add to each row.
        """

        def attempt() -> list[Tensor]:
            self._set_dropout(False)
            for numbers in sorted_batches(
                rows.lengths + composition.prefix_length + steps, self._scoring_tokens
            ):
                self.between_batches()
                batch = (*padded(rows.take(numbers), self.network.pad_token), torch.from_numpy(numbers))
                ids, mask, places = (send(tensor, self.device) for tensor in batch)
                for result, part in zip(
                    results, self._ladder.run(work, ids, mask, composition.take(places)), strict=True
                ):
                    result[places.to(result.device)] = part.to(result.device)
            return results

        return self._ladder.retry_on_oom(attempt)

    def _parts(
        self, rows: Tokens, targets: Tensor | Tokens, readout: Readout, few_shapes: bool
    ) -> list[Part]:
        """Splits a training batch as the memory setting asks.

        The dropout masks depend on the shapes, so memory settings without graphs use `few_shapes` too.
        """
        answers = self._answers(targets, readout, few_shapes)
        return split(self.network, rows, answers, self._ladder.setting.training_tokens, few_shapes)

    def _answers(self, targets: Tensor | Tokens, readout: Readout, few_shapes: bool) -> Tensor | Tokens:
        """Turns classes into their labels' tokens, if the network answers in tokens."""
        if self.network.generates and isinstance(targets, Tensor):
            return answers_of(targets.tolist(), readout.label_tokens, few_shapes)
        return targets

    @property
    def _scoring_tokens(self) -> int:
        budget = self._ladder.setting.scoring_tokens
        return min(budget, memory.CPU_TOKENS) if self.device.type == "cpu" else budget

    def _step(
        self,
        run: Callable[..., tuple[Tensor, ...]],
        work: Callable[..., Tensor],
        part: Part,
        composition: Composition,
        *more: Any,
        replay: bool = True,
    ) -> tuple[tuple[Tensor, ...], list[Tensor]]:
        """Runs `work` on one part through `run`, as a CUDA graph if `replay` and the composition allow it.

        Returns the results of `run`, and the trainable tensors in the order of their gradients.
        """
        self.between_batches()
        self._set_dropout(composition.training)
        layout, tensors = Layout.flatten(part, composition, *more)
        inputs = [send(tensor, self.device) for tensor in tensors]
        kind = type(composition)
        hidden: list[Tensor] | None = None if kind in SELF_CONTAINED else []
        step = partial(run, partial(work, self.network), layout, hidden=hidden)
        replay = replay and layout.is_transparent and kind not in self._reading_globals
        if replay and self._graphs and self._ladder.setting.graphs:
            doing = (work, torch.is_grad_enabled())
            family = (kind, *(tensor.shape[1:] for tensor in Layout.flatten(composition)[1]))
            results = self._ladder.run(self._graphs.run, (kind, doing), (layout, doing), step, inputs, family)
            if hidden:
                self._reading_globals.add(kind)
        else:
            results = self._ladder.run(step, *inputs)
        return results, layout.trained(tensors) + (hidden or [])

    def _set_dropout(self, on: bool) -> None:
        if self.network.training != on:
            self.network.train(on)
