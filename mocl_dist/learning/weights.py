"""What one stage leaves behind, and its safetensors form."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from mocl_dist.backbones.base import Head
from mocl_dist.learning.config import TrainConfig
from mocl_dist.migrations.stages import upgraded_tensors
from mocl_dist.modules.base import ModuleWeights

Tensors = dict[str, Tensor]


@dataclass
class TaskWeights:
    config: TrainConfig
    module: ModuleWeights  # empty once pruned
    task_key: Tensor  # [width], trained to match the task's embeddings
    head: Head
    statistics: Tensors = field(default_factory=dict)  # for the gaussian router; always on the CPU
    extra: Tensors = field(default_factory=dict)  # further tensors that a method trains
    state: Tensors = field(default_factory=dict)  # what a method keeps, and does not train
    old_heads: list[Head] = field(default_factory=list)  # of earlier tasks, trained again on their old data

    def trainable(self) -> Tensors:
        tensors = named("module", self.module) | {"key": self.task_key} | named("head", self.head)
        for number, head in enumerate(self.old_heads):
            tensors |= named(f"old_heads.{number}", head)
        return tensors | named("extra", self.extra)

    def tensors(self) -> Tensors:
        return self.trainable() | named("state", self.state) | named("statistics", self.statistics)

    def sizes(self) -> Counter[str]:
        """How many numbers each group of tensors holds, such as "module" or "state"."""
        sizes: Counter[str] = Counter()
        for name, tensor in self.tensors().items():
            sizes[name.partition(".")[0]] += tensor.numel()
        return sizes

    def to_bytes(self) -> bytes:
        return pack(self.tensors())

    @classmethod
    def from_bytes(cls, config: TrainConfig, data: bytes, device: torch.device) -> Self:
        return cls.from_tensors(config, upgraded_tensors(safetensors.torch.load(data), config.kind), device)

    @classmethod
    def from_tensors(cls, config: TrainConfig, tensors: Tensors, device: torch.device) -> Self:
        def group(name: str) -> Tensors:
            return {name: tensor.to(device) for name, tensor in part(name, tensors).items()}

        old_heads = list(takewhile(bool, (group(f"old_heads.{number}") for number in count())))
        key, statistics = tensors["key"].to(device), part("statistics", tensors)
        return cls(
            config, group("module"), key, group("head"), statistics, group("extra"), group("state"), old_heads
        )


def named(group: str, tensors: Tensors) -> Tensors:
    return {f"{group}.{name}": tensor for name, tensor in tensors.items()}


def part(group: str, tensors: Tensors) -> Tensors:
    start = f"{group}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def copied(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def pack(tensors: Tensors) -> bytes:
    # Copies, since safetensors refuses tensors that share memory, as a method's state may.
    plain = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
    return safetensors.torch.save(plain)
