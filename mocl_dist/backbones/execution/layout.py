"""A step's arguments as a flat list of tensors, which is what a CUDA graph takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any, Self

import torch
from torch import Tensor

from mocl_dist.modules.composition import added_attributes

CONSTANTS = (NoneType, int, float, str, bytes, Enum, torch.dtype, torch.device, BuiltinFunctionType)


@dataclass(frozen=True)
class Layout:
    """The structure of a step's arguments without their tensors. It can rebuild them."""

    structure: Any
    trainable: tuple[bool, ...]
    # Whether the arguments hold nothing but tensors and constants. Only then is the layout hashable, and can
    # a graph be replayed: a closure or an `nn.Module` may hide tensors that the graph would not be given.
    is_transparent: bool

    @classmethod
    def flatten(cls, *arguments: Any) -> tuple[Self, list[Tensor]]:
        tensors: list[Tensor] = []
        opaque: list[Any] = []
        structure = _without_tensors(arguments, tensors, opaque)
        trainable = tuple(tensor.requires_grad and torch.is_grad_enabled() for tensor in tensors)
        return cls(structure, trainable, not opaque), tensors

    def rebuild(self, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        return _with_tensors(self.structure, iter(tensors))

    def trained(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [tensor for tensor, wanted in zip(tensors, self.trainable, strict=True) if wanted]


@dataclass(frozen=True)
class _Container:
    kind: type
    names: tuple[Any, ...] | None  # None for a sequence
    parts: tuple[Any, ...]
    attributes: tuple[str, ...] = ()  # the names that a dataclass's constructor does not take


def _without_tensors(value: Any, tensors: list[Tensor], opaque: list[Any]) -> Any:
    if isinstance(value, Tensor):
        tensors.append(value)
        return Tensor
    kind, attributes = type(value), {}
    if kind in (tuple, list):
        return _Container(kind, None, tuple(_without_tensors(part, tensors, opaque) for part in value))
    if kind is dict:
        named = value
    elif is_dataclass(kind):
        attributes = added_attributes(value)
        named = {field.name: getattr(value, field.name) for field in fields(kind) if field.init} | attributes
        if _is_local(kind):
            opaque.append(kind)
    else:
        if not (isinstance(value, CONSTANTS) or (isinstance(value, FunctionType) and not _is_local(value))):
            opaque.append(value)
        return value
    parts = tuple(_without_tensors(part, tensors, opaque) for part in named.values())
    return _Container(kind, tuple(named), parts, tuple(attributes))


def _is_local(defined: type | FunctionType) -> bool:
    """Whether it was defined inside a function, whose variables it can then read."""
    return "<locals>" in defined.__qualname__


def _with_tensors(structure: Any, tensors: Iterator[Tensor]) -> Any:
    if not isinstance(structure, _Container):
        return next(tensors) if structure is Tensor else structure
    parts = [_with_tensors(part, tensors) for part in structure.parts]
    if structure.names is None:
        return structure.kind(parts)
    named = dict(zip(structure.names, parts, strict=True))
    if structure.kind is dict:
        return named
    attributes = {name: named.pop(name) for name in structure.attributes}
    rebuilt = structure.kind(**named)
    for name, value in attributes.items():
        vars(rebuilt).setdefault(name, value)
    return rebuilt
