"""The optimizer's step: clipping, the learning rate's schedule, and AdamW."""

import math
from typing import Any

import torch

from mocl_dist.learning.weights import Tensors, named, part
from mocl_dist.spec import Params

TASK_KEY = "key"


def rate_factor(params: Params, step: int, steps: int) -> float:
    """The share of the full learning rate at a step, counted from 0. These are Transformers' schedules."""
    warmup_steps = math.ceil(params.warmup * steps)
    if step < warmup_steps:
        return step / warmup_steps
    progress = (step - warmup_steps) / (steps - warmup_steps)
    if params.schedule == "linear":
        return 1 - progress
    if params.schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    return 1.0


class Optimizer:
    """AdamW under the trainer's parameters.

    The task key is neither clipped nor decayed. Every method trains one, but only MoCL's recipe has it, so
    its gradient must not change the steps of the other tensors.
    """

    def __init__(self, tensors: Tensors, lr: float, params: Params, steps: int) -> None:
        """`steps` is the number of steps in all the epochs."""
        self._tensors, self._lr, self._params, self._steps = tensors, lr, params, steps
        self._clipped = [tensor for name, tensor in tensors.items() if name != TASK_KEY]
        groups: list[dict[str, Any]] = [{"params": list(tensors.values())}]
        if params.weight_decay:  # otherwise a second group would only cost a kernel launch in every step
            groups = [{"params": self._clipped}, {"params": [tensors[TASK_KEY]], "weight_decay": 0}]
        self._adam = torch.optim.AdamW(groups, lr=lr, weight_decay=params.weight_decay, fused=True)

    def step(self, number: int) -> None:
        """Applies and clears the gradients. Steps are counted from 0, through all the epochs."""
        if self._params.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self._clipped, self._params.clip_norm)
        for group in self._adam.param_groups:
            group["lr"] = self._lr * rate_factor(self._params, number, self._steps)
        self._adam.step()
        self._adam.zero_grad()

    def has_updated(self, name: str) -> bool:
        """Whether the tensor of this name has had a gradient in any step."""
        return bool(self._adam.state.get(self._tensors[name]))

    def state(self) -> Tensors:
        """Adam's moments and step counts, by the names that `restore` reads."""
        state: Tensors = {}
        for name, tensor in self._tensors.items():
            state |= named(name, self._adam.state[tensor])
        return state

    def restore(self, state: Tensors) -> None:
        for name, tensor in self._tensors.items():
            # `part` also matches tensors whose names extend this one, and their keys still hold a dot.
            self._adam.state[tensor] = {
                key: each for key, each in part(name, state).items() if "." not in key
            }
