"""Reads a stored stage's parameters and weights."""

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


def whole_weights(store: Store, record: Record, data: bytes) -> bytes:
    """Joins a stage's weights and its router statistics into one file, as an export holds them."""
    import safetensors.numpy

    if not (key := StageFacts.of(record).statistics):
        return data
    statistics = store.load(key)
    if statistics is None:
        raise InputError(
            f"{store.folder} no longer holds {key}; delete {record.key} there, and repeat the sweep"
        )
    parts = map(safetensors.numpy.load, (data, statistics[1]))
    return safetensors.numpy.save({name: tensor for part in parts for name, tensor in part.items()})
