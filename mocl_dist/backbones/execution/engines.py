"""Engines, which put a network's weights on the device and run its passes."""

from collections.abc import Callable
from typing import Any, Protocol

import torch

from mocl_dist.backbones.networks.network import Network


class Engine(Protocol):
    can_offload: bool

    def place(self, offload: bool) -> Callable[..., Any]:
        """Puts the weights on the device, or in host memory, and gives what to call as the network."""


class TorchEngine:
    can_offload = False

    def __init__(self, network: Network, device: torch.device) -> None:
        self._network, self._device = network, device

    def place(self, offload: bool) -> Callable[..., Any]:
        return self._network.to(self._device)


def new_engine(name: str, network: Network, device: torch.device) -> Engine:
    if name == "torch":
        return TorchEngine(network, device)
    from mocl_dist.backbones.execution.deepspeed_engine import DeepSpeedEngine

    return DeepSpeedEngine(network, device)
