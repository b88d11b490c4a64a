"""The weights that a stage produces, and their safetensors form."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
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
    """The tensors of one stage. They are in fp32 on the backbone's device, unless said otherwise.

    Attributes:
        config: The settings that the stage was trained with.
        module: The module's tensors by name. It is empty if the module was pruned.
        task_key: A vector of [width], trained to match the embeddings of the task's rows.
        head: An encoder's linear layer for the task. It is empty for a model that answers in tokens.
        statistics: What a finished stage keeps for routers, on the CPU: the class `means` of
            [classes, width], their `counts` of [classes], and the within-class `scatter` of [width, width].
        extra: Further tensors that a method adds and trains.
        state: Tensors that a method keeps and does not train.
        old_heads: The heads of earlier tasks, for a method that trains them again on old data.
    """

    config: TrainConfig
    module: ModuleWeights
    task_key: Tensor
    head: Head
    statistics: Mapping[str, Tensor] = field(default_factory=dict)
    extra: Tensors = field(default_factory=dict)
    state: Tensors = field(default_factory=dict)
    old_heads: list[Head] = field(default_factory=list)

    def trainable(self) -> Tensors:
        """The tensors that can train, under names such as "module.prefix"."""
        tensors = named("module", self.module) | {"key": self.task_key} | named("head", self.head)
        for number, head in enumerate(self.old_heads):
            tensors |= named(f"old_heads.{number}", head)
        return tensors | named("extra", self.extra)

    def tensors(self) -> Tensors:
        """All of its tensors, under the names that they are stored by."""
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


class OnDemand(Mapping[str, Tensor]):
    """Tensors that are loaded when one of them is first read."""

    def __init__(self, load: Callable[[], Tensors]) -> None:
        self._load = cache(load)

    def __getitem__(self, name: str) -> Tensor:
        return self._load()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._load())

    def __len__(self) -> int:
        return len(self._load())


def named(group: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{group}.{name}": tensor for name, tensor in tensors.items()}


def part(group: str, tensors: Tensors) -> Tensors:
    """A group's tensors, sorted by name: safetensors loads them in a random order, which changes rounding."""
    start = f"{group}."
    return {name.removeprefix(start): tensors[name] for name in sorted(tensors) if name.startswith(start)}


def copied(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def pack(tensors: Tensors) -> bytes:
    # Copies, since safetensors refuses tensors that share memory, as a method's state may.
    plain = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
    return safetensors.torch.save(plain)
