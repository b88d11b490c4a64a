"""The one implementation of `Backbone`: a network, an engine and the current memory setting."""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from mocl_dist.backbones.base import Choices, Head, Readout
from mocl_dist.backbones.execution import memory
from mocl_dist.backbones.execution.devices import RECORDERS, attention_kernels, dropout_generator
from mocl_dist.backbones.execution.engines import new_engine
from mocl_dist.backbones.execution.gradients import Layout, loss_and_gradients, with_gradients
from mocl_dist.backbones.execution.graphs import Graphs
from mocl_dist.backbones.execution.usage import take_peak
from mocl_dist.backbones.networks.batching import answers_of, padded, send, sorted_batches
from mocl_dist.backbones.networks.network import Network
from mocl_dist.data.tokens import Tokens
from mocl_dist.errors import TooLargeError
from mocl_dist.modules.composition import Composition

logger = logging.getLogger(__name__)
Result = TypeVar("Result")


class FrozenBackbone:
    def __init__(
        self, network: Network, device: torch.device, engine: str, first_setting: str = "resident"
    ) -> None:
        self.network, self.geometry, self.device = network, network.geometry, device
        self.between_batches: Callable[[], None] = lambda: None
        self._graphs: Graphs | None = None
        if network.capturable and device.type in RECORDERS:
            self._graphs = Graphs(RECORDERS[device.type](device), dropout_generator(device))
        self._engine = new_engine(engine, network, device)
        self._settings = memory.ladder(first_setting, self._graphs is not None, self._engine.can_offload)
        self._ladder = self._settings  # the setting in use, followed by the leaner ones
        self._call: Callable[..., Any] | None = None  # the network, once placed for the setting in use
        self._retry_on_oom(lambda: None)
        logger.info("Backbone on %s, engine %s, memory setting %s", device, engine, self.memory_setting)

    @property
    def memory_setting(self) -> str:
        return self._ladder[0].name

    @property
    def graph_check(self) -> str | None:
        return self._graphs.check if self._graphs else None

    def new_head(self, classes: int, generator: torch.Generator) -> Head:
        return self.network.new_head(classes, generator)

    def take_peak_memory(self) -> int:
        return take_peak(self.device)

    def step_down(self) -> None:
        left, *lower = self._ladder
        if not lower:
            raise self._too_large()
        logger.warning("Out of memory with %s; stepping down to %s", left.name, lower[0].name)
        self._move_to(lower)
        # Apply the setting at once, because it may be the caller's own tensors that need the room.
        self._retry_on_oom(lambda: None)

    def use_setting(self, name: str | None) -> None:
        ladder = self._settings[[setting.name for setting in self._settings].index(name) if name else 0 :]
        if ladder != self._ladder and not self._ladder[0].offload:
            self._move_to(ladder)

    def loss(
        self,
        rows: Tokens,
        targets: Tensor | Tokens,
        composition: Composition,
        readout: Readout,
        dropout: bool = True,
    ) -> Tensor:
        self.between_batches()
        graphs = self._graphs if torch.is_grad_enabled() else None
        # The dropout masks depend on the shapes, so memory settings without graphs use the same shapes.
        few_shapes = graphs is not None
        if self.network.generates and isinstance(targets, Tensor):
            targets = answers_of(targets.tolist(), readout.label_tokens, few_shapes)
        batch = self.network.batch(rows, targets, few_shapes)
        layout, tensors = Layout.flatten(batch, replace(composition, training=dropout), readout.head)
        step = partial(loss_and_gradients, self.network.loss, layout)  # this also runs the backward pass

        def attempt() -> tuple[Tensor, ...]:
            self._set_dropout(dropout)
            inputs = [send(tensor, self.device) for tensor in tensors]
            if graphs and self._ladder[0].graphs:
                return self._run(graphs.run, type(composition), layout, step, inputs)
            return self._run(step, *inputs)

        value, *gradients = self._retry_on_oom(attempt)
        return with_gradients(value, gradients, layout.trained(tensors))

    def embed(self, rows: Tokens) -> Tensor:
        results = [torch.empty(len(rows), self.geometry.width)]  # on the CPU, since it grows with the rows
        return self._score(self.network.embed, rows, Composition(), results)[0]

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
            budget = self._ladder[0].scoring_tokens
            if self.device.type == "cpu":
                budget = min(budget, memory.CPU_TOKENS)
            for numbers in sorted_batches(rows.lengths + composition.prefix_length + steps, budget):
                self.between_batches()
                batch = (*padded(rows.take(numbers), self.network.pad_token), torch.from_numpy(numbers))
                ids, mask, places = (send(tensor, self.device) for tensor in batch)
                for result, part in zip(
                    results, self._run(work, ids, mask, composition.take(places)), strict=True
                ):
                    result[places.to(result.device)] = part.to(result.device)
            return results

        return self._retry_on_oom(attempt)

    def _run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        assert self._call is not None
        return self._call(work, *arguments)

    def _set_dropout(self, on: bool) -> None:
        if self.network.training != on:
            self.network.train(on)

    def _retry_on_oom(self, attempt: Callable[[], Result]) -> Result:
        """Runs `attempt`, and retries with a leaner setting and the same dropout if memory runs out."""
        generator = dropout_generator(self.device)
        state = generator.get_state()
        while True:
            try:
                if self._call is None:
                    self._enter(self._ladder[0])
                with attention_kernels(self.device):
                    return attempt()
            except RuntimeError as error:
                if not memory.is_out_of_memory(error):
                    raise
            # Outside `except`, whose traceback holds the failed attempt's tensors.
            self.step_down()
            generator.set_state(state)

    def _move_to(self, ladder: list[memory.MemorySetting]) -> None:
        self._ladder, self._call = ladder, None
        if self._graphs:
            self._graphs.clear()
        gc.collect()
        torch.cuda.empty_cache()

    def _enter(self, setting: memory.MemorySetting) -> None:
        self.network.recompute = setting.recompute
        self._call = self._engine.place(setting.offload)

    def _too_large(self) -> TooLargeError:
        offload = (
            "" if self._engine.can_offload else "set engine: deepspeed, which can offload the weights, or "
        )
        return TooLargeError(
            f"out of memory on {self.device}, even with the setting {self.memory_setting}; {offload}lower "
            "params.batch_size or backbone.max_length, or raise memory.limit_gib or workers.gpu_share"
        )
