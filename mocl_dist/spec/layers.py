"""The files and overrides that make up a sweep, and which of them gave each field."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mocl_dist.errors import InputError
from mocl_dist.spec.building import FieldError
from mocl_dist.spec.overrides import lay_over, leaf_paths, module_of

# Changing these fields leaves the experiment the same, so the inherited description is kept.
OPERATIONAL = {"name", "description", "engine", "memory", "workers", "tracking", "whole_curves"}
BOUND = ("params", "search")  # the sections that `for_module` may hold


@dataclass(frozen=True)
class Layer:
    """What one file or one override says."""

    source: str
    folder: Path
    fields: dict[str, Any]
    is_override: bool = False
    module: str | None = None  # set for a layer from `for_module`, which applies only to tasks with this kind

    def depth_of(self, path: Sequence[str | int]) -> int:
        """How many leading parts of a field's path this layer holds."""
        value: Any = self.fields
        for depth, key in enumerate(path):
            if not isinstance(value, dict) or key not in value:
                return depth
            value = value[key]
        return len(path)


@dataclass
class Stack:
    layers: list[Layer] = field(default_factory=list)
    # The merged fields of all layers, without those from `for_module`.
    fields: dict[str, Any] = field(default_factory=dict)

    def add(self, layer: Layer) -> None:
        general = {key: value for key, value in layer.fields.items() if key != "for_module"}
        self.layers = [each for each in self.layers if not (each.module and _deletes(layer, each.module))]
        self.layers += [layer, *_bound_layers(layer)]
        before, self.fields = self.fields, lay_over(self.fields, general)
        changed = {
            key for key in layer.fields if key not in general or self.fields.get(key) != before.get(key)
        }
        if changed - OPERATIONAL and "description" not in layer.fields:
            self.fields.pop("description", None)

    def copy(self) -> "Stack":
        return Stack(list(self.layers), deepcopy(self.fields))

    def for_module(self) -> dict[str, dict[str, Any]]:
        """The merged `params` and `search` sections for each kind of module that `for_module` names."""
        sections = {}
        for module in dict.fromkeys(layer.module for layer in self.layers if layer.module):
            fields: dict[str, Any] = {}
            for layer in self._holding_for(module):
                fields = lay_over(fields, layer.fields)
            if "search" not in self.fields:  # ranges under `for_module` do not turn a search on
                fields.pop("search", None)
            sections[module] = {name: fields[name] for name in BOUND if name in fields}
        return sections

    def origin(self, *path: str | int) -> Layer:
        layers = self._holding_for(module_of(self.fields))
        return max(reversed(layers), key=lambda layer: layer.depth_of(path))

    def _holding_for(self, module: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.module in (None, module)]

    @contextmanager
    def blaming(self) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            raise InputError(f"{self.origin(*error.path).source}: {error}") from None


def _deletes(layer: Layer, module: str) -> bool:
    """Whether it sets `for_module`, or this kind's part of it, to null."""
    section = layer.fields.get("for_module", {})
    return section is None or (isinstance(section, dict) and section.get(module, {}) is None)


def _bound_layers(layer: Layer) -> Iterator[Layer]:
    section = layer.fields.get("for_module") or {}
    if not isinstance(section, dict) or not all(
        each is None or (isinstance(each, dict) and each.keys() <= set(BOUND)) for each in section.values()
    ):
        raise InputError(
            f"{layer.source}: for_module: expected `params` or `search` for each kind of module, "
            "as in {lora: {params: {lr: 1e-3}}}"
        )
    for module, fields in section.items():
        if fields is None:
            continue
        source = f"{layer.source}: for_module.{module}"
        if any((path[0], path[-1]) == ("params", "module") for path in leaf_paths(fields)):
            raise InputError(f"{source}: it cannot choose the kind of module; set `params.module` outside it")
        yield replace(layer, source=source, fields=fields, module=module)
