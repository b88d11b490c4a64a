"""CUDA graphs: at batch 8 a training step waits for kernel launches, and a graph makes them one launch."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol
from weakref import WeakValueDictionary

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

Step = Callable[..., tuple[Tensor, ...]]
Replay = Callable[[], tuple[Tensor, ...]]  # every call overwrites and returns the same tensors
# The largest difference allowed between a replay and the plain step, relative to a tensor's norm. A GPU sums
# bf16 gradients in no fixed order. A different dropout mask would exceed this.
TOLERANCE = 0.05


class GraphError(Exception):
    """A step could not be captured as a CUDA graph, or its replay gave the wrong result."""


class Recorder(Protocol):
    @property
    def budget_used(self) -> float:
        """The memory that the living graphs take, as a share of their budget."""

    def warm_up(self, step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Runs the step without a graph, because libraries' set-up on first use cannot be captured."""

    def capture(self, step: Step, inputs: Sequence[Tensor]) -> Replay: ...

    def wait(self) -> None:
        """Returns when the device has finished every replay."""


class Graphs:
    """Captured steps, kept across stages. They share one pool of memory, their inputs and their outputs.

    A plain step cannot use that pool, so it would double the memory. It runs only before the first
    capture, while there is no pool yet, and that graph's replay must match it.
    """

    def __init__(self, recorder: Recorder, generator: torch.Generator) -> None:
        self.check: str | None = None  # see `Backbone.graph_check`
        self._recorder, self._generator = recorder, generator
        self._graphs: dict[Hashable, tuple[list[Tensor], Replay]] = {}
        self._checked: set[Hashable] = set()
        self._families: set[Hashable] = set()  # those that have graphs; see `_make_room`
        self._buffers: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()

    def clear(self) -> None:
        """Drops all graphs. Dropping just one would free the cuBLAS workspace that the others write to."""
        # PyTorch unmaps an expandable segment without waiting for replays, which run on another stream.
        self._recorder.wait()
        self._graphs.clear()
        self._families.clear()

    def run(
        self, kind: Hashable, name: Hashable, step: Step, tensors: Sequence[Tensor], family: Hashable = None
    ) -> tuple[Tensor, ...]:
        """Runs `step(*tensors)` as a graph, which is captured on first use.

        Steps of one name must do the same work on tensors of the same shapes. Each kind of step is compared
        with its plain run at least once. The steps of one stage share a `family`; see `_make_room`.
        """
        if self.check:
            return step(*tensors)
        key = (name, tuple((tensor.shape, tensor.dtype) for tensor in tensors))
        inputs = self._in_buffers("input", tensors)
        if key not in self._graphs:
            if kind not in self._checked:
                self.clear()
            self._make_room(family)
            try:
                self._graphs[key] = inputs, self._capture(step, inputs)
                self._checked.add(kind)
            except GraphError as error:
                self.check = f"Training goes on without CUDA graphs, more slowly: {error}"
                logger.warning(self.check)
                self.clear()
            if self.check:  # outside `except`, whose traceback holds the failed capture's memory
                return step(*tensors)
        return tuple(output.clone() for output in self._graphs[key][1]())

    def _make_room(self, family: Hashable) -> None:
        """Keeps the graphs within their budget, at the cost of earlier families first.

        A family is the graphs for one number and size of modules, whatever their batch's shape and work.
        """
        used = self._recorder.budget_used
        if used >= 1 and self._families == {family}:
            raise torch.OutOfMemoryError("this stage's CUDA graphs alone have filled their budget")
        # A new family is given half of the budget at once, so that it rarely has to be captured twice.
        if used >= (1 if family in self._families else 0.5):
            self.clear()
        self._families.add(family)

    def _capture(self, step: Step, inputs: Sequence[Tensor]) -> Replay:
        state = self._generator.get_state()
        try:
            expected = None if self._graphs else self._recorder.warm_up(step, inputs)
            replay = self._recorder.capture(lambda *x: tuple(self._in_buffers("output", step(*x))), inputs)
            if expected is not None:
                self._generator.set_state(state)
                _compare(replay(), expected)
                self.check = ""
            return replay
        finally:
            self._generator.set_state(state)  # dropout must not depend on which graphs exist

    def _in_buffers(self, role: str, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Copies tensors into shared buffers, so that graphs do not each hold the modules and gradients."""
        buffers = []
        for place, tensor in enumerate(tensors):
            slot = (role, place, tensor.shape, tensor.dtype)
            if (buffer := self._buffers.get(slot)) is None:
                buffer = self._buffers[slot] = tensor.new_empty(tensor.shape)
            buffers.append(buffer.copy_(tensor.detach()))
        return buffers


def _compare(replayed: Sequence[Tensor], plain: Sequence[Tensor]) -> None:
    for place, (ours, theirs) in enumerate(zip(replayed, plain, strict=True)):
        difference, size = float((ours - theirs).norm()), float(theirs.norm())
        # A loss that has diverged is not the graph's fault.
        if theirs.isfinite().all() and not difference <= TOLERANCE * size:
            raise GraphError(
                f"a replay's {'gradient' if place else 'loss'} is {difference:.3g} away from the plain "
                f"step's, whose size is {size:.3g}"
            )
