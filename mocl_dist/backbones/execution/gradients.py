"""A training step as a function of plain tensors, and its gradients handed back to autograd.

The backward pass runs with the forward pass, so that both can be one CUDA graph, and can be retried
together when memory runs out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


@dataclass(frozen=True)
class Layout:
    """The structure of a step's arguments without their tensors. It is hashable, and can rebuild them."""

    structure: Any
    trainable: tuple[bool, ...]

    @classmethod
    def flatten(cls, *arguments: Any) -> tuple[Self, list[Tensor]]:
        tensors: list[Tensor] = []
        structure = _without_tensors(arguments, tensors)
        hash(structure)  # a graph's key must be hashable, and this makes the mistake show on a CPU too
        trainable = tuple(tensor.requires_grad and torch.is_grad_enabled() for tensor in tensors)
        return cls(structure, trainable), tensors

    def rebuild(self, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        return _with_tensors(self.structure, iter(tensors))

    def trained(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [tensor for tensor, wanted in zip(tensors, self.trainable, strict=True) if wanted]


@dataclass(frozen=True)
class _Container:
    kind: type
    names: tuple[Any, ...] | None  # None for a sequence
    parts: tuple[Any, ...]


def _without_tensors(value: Any, tensors: list[Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors.append(value)
        return Tensor
    if type(value) in (tuple, list):
        return _Container(type(value), None, tuple(_without_tensors(part, tensors) for part in value))
    if type(value) is dict:
        parts = value
    elif is_dataclass(value) and not isinstance(value, type):
        parts = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    else:
        return value
    return _Container(type(value), tuple(parts), tuple(_without_tensors(x, tensors) for x in parts.values()))


def _with_tensors(structure: Any, tensors: Iterator[Tensor]) -> Any:
    if not isinstance(structure, _Container):
        return next(tensors) if structure is Tensor else structure
    parts = [_with_tensors(part, tensors) for part in structure.parts]
    if structure.names is None:
        return structure.kind(parts)
    named = dict(zip(structure.names, parts, strict=True))
    return named if structure.kind is dict else structure.kind(**named)


def loss_and_gradients(loss: Callable[..., Tensor], layout: Layout, *tensors: Tensor) -> tuple[Tensor, ...]:
    """Returns the loss, then each trainable tensor's gradient, which is empty if the loss ignores it."""
    pairs = zip(tensors, layout.trainable, strict=True)
    leaves = [tensor.detach().requires_grad_(wanted) for tensor, wanted in pairs]
    value = loss(*layout.rebuild(leaves))
    trained = layout.trained(leaves)
    found = (
        torch.autograd.grad(value, trained, allow_unused=True)
        if value.requires_grad
        else [None] * len(trained)
    )
    return value.detach(), *(value.new_empty(0) if each is None else each for each in found)


def with_gradients(value: Tensor, gradients: Sequence[Tensor], tensors: Sequence[Tensor]) -> Tensor:
    """Turns the results of `loss_and_gradients` into a loss whose `backward` passes the gradients on."""
    used = [place for place, gradient in enumerate(gradients) if gradient.numel()]
    return KnownGradients.apply(value, [gradients[n] for n in used], *(tensors[n] for n in used))


class KnownGradients(torch.autograd.Function):
    """`apply(value, gradients, *tensors)` returns `value`, and backpropagates the given gradients."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: Sequence[Tensor], *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return value.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(scale * gradient for gradient in ctx.saved_tensors)
