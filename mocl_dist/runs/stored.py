"""Reads a stored stage's parameters and weights."""

from collections.abc import Mapping
from typing import Any

from mocl_dist.errors import InputError
from mocl_dist.learning.config import TrainConfig
from mocl_dist.registry import Registry
from mocl_dist.registry.parameters import added_defaults
from mocl_dist.runs.facts import StageFacts
from mocl_dist.store import Record, Store


def params_of(config: TrainConfig, registry: Registry) -> dict[str, Any]:
    """The parameters that a stage was trained with, by their names in the sweep file."""
    kind = registry.find("module", config.kind)
    of_module = (
        dict(kind.Params()) | {"lr": config.lr, kind.size_parameter: config.size} | config.module_params
    )
    of_method = added_defaults(registry.find("method", config.method).Params) | config.method_params
    return dict(config.training) | of_module | of_method


def fit_group(router: str) -> str:
    """The start of the names under which an export holds a router's own fit."""
    return f"fits.{router}"


def whole_weights(store: Store, record: Record, data: bytes, fits: Mapping[str, str]) -> bytes:
    """Joins a stage's weights and what its routers keep into one file, as an export holds them.

    `fits` has the key of each router's own fit.
    """
    entries = {fit_group(router): key for router, key in fits.items()}
    if key := StageFacts.of(record).statistics:
        entries["statistics"] = key
    if not entries:
        return data

    import safetensors.numpy

    tensors = safetensors.numpy.load(data)
    for group, key in entries.items():
        found = store.load(key)
        if found is None:
            first = f"delete {record.key} there, and " if group == "statistics" else ""
            raise InputError(f"{store.folder} no longer holds {key}; {first}repeat the sweep")
        for name, tensor in safetensors.numpy.load(found[1]).items():
            tensors[group + name.removeprefix("statistics")] = tensor
    return safetensors.numpy.save(tensors)
