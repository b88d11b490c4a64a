"""Reading what a stage's record says and names."""

from typing import Any

from mocl_dist.errors import InputError
from mocl_dist.learning.config import NAMED_PARAMS
from mocl_dist.registry import Registry
from mocl_dist.spec import Params
from mocl_dist.store import Record, Store


def params_of(recipe: dict[str, Any], registry: Registry) -> dict[str, Any]:
    """The parameters that a stage was trained with, by their names in the sweep file.

    `recipe` is its `TrainConfig` as a dict.
    """
    kind = registry.find("module", recipe["kind"])
    stored = {"module": recipe["kind"], "lr": recipe["lr"], kind.size_parameter: recipe["size"]}
    stored |= {name: recipe[name] for name in NAMED_PARAMS}
    for group in ("training_params", "module_params", "method_params"):
        stored |= recipe.get(group, {})
    return dict(Params()) | dict(kind.Params()) | stored


def whole_weights(store: Store, record: Record, data: bytes) -> bytes:
    """A stage's file, with its router statistics also where they have an entry of their own."""
    import safetensors.numpy

    if not (key := record.facts.get("statistics")):
        return data
    statistics = store.load(key)
    if statistics is None:
        raise InputError(
            f"{store.folder} no longer holds {key}; delete {record.key} there, and repeat the sweep"
        )
    parts = map(safetensors.numpy.load, (data, statistics[1]))
    return safetensors.numpy.save({name: tensor for part in parts for name, tensor in part.items()})
