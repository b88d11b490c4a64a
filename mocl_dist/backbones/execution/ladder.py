"""Runs a network under one memory setting, and moves to a leaner one when memory runs out."""

import gc
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from mocl_dist.backbones.execution import memory
from mocl_dist.backbones.execution.devices import attention_kernels, dropout_generator
from mocl_dist.backbones.execution.engines import new_engine
from mocl_dist.backbones.execution.graphs import Graphs
from mocl_dist.backbones.networks.network import Network
from mocl_dist.errors import TooLargeError

logger = logging.getLogger(__name__)
Result = TypeVar("Result")


class Ladder:
    """A network's place on the memory ladder. Each move drops the `graphs`."""

    def __init__(
        self, network: Network, device: torch.device, engine: str, first_setting: str, graphs: Graphs | None
    ) -> None:
        self._network, self._device, self._graphs = network, device, graphs
        self._engine = new_engine(engine, network, device)
        self._settings = memory.ladder(first_setting, graphs is not None, self._engine.can_offload)
        self.setting = self._settings[0]
        self._call: Callable[..., Any] | None = None  # the network, once placed for the setting in use
        self.retry_on_oom(lambda: None)

    def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a pass through the engine. It must be part of an attempt of `retry_on_oom`."""
        assert self._call is not None
        return self._call(work, *arguments)

    def retry_on_oom(self, attempt: Callable[[], Result]) -> Result:
        """Runs `attempt`, and retries with a leaner setting and the same dropout if memory runs out."""
        generator = dropout_generator(self._device)
        state = generator.get_state()
        while True:
            try:
                if self._call is None:
                    self._network.recompute = self.setting.recompute
                    self._call = self._engine.place(self.setting.offload)
                with attention_kernels(self._device):
                    return attempt()
            except RuntimeError as error:
                if not memory.is_out_of_memory(error):
                    raise
            # Outside `except`, whose traceback holds the failed attempt's tensors.
            self.step_down()
            generator.set_state(state)

    def step_down(self) -> None:
        if self.setting == self._settings[-1]:
            raise self._too_large()
        lower = self._settings[self._settings.index(self.setting) + 1]
        logger.warning("Out of memory with %s; stepping down to %s", self.setting.name, lower.name)
        self._move_to(lower)
        # Apply the setting at once, because it may be the caller's own tensors that need the room.
        self.retry_on_oom(lambda: None)

    def use_setting(self, name: str | None) -> None:
        """Switches to the named setting, or the fastest. Offloaded weights cannot be brought back."""
        open_to_it = [each for each in self._settings if each.offload or not self.setting.offload]
        setting = next((each for each in open_to_it if each.name == name), open_to_it[0])
        if setting != self.setting:
            self._move_to(setting)

    def _move_to(self, setting: memory.MemorySetting) -> None:
        self.setting, self._call = setting, None
        if self._graphs:
            self._graphs.clear()
        gc.collect()
        torch.cuda.empty_cache()

    def _too_large(self) -> TooLargeError:
        offload = (
            "" if self._engine.can_offload else "set engine: deepspeed, which can offload the weights, or "
        )
        return TooLargeError(
            f"out of memory on {self._device}, even with the setting {self.setting.name}; {offload}lower "
            "backbone.max_length, or raise memory.limit_gib or workers.gpu_share. The model already gets one "
            "row at a time, so a lower params.batch_size helps only a method that reads logits or activations"
        )
