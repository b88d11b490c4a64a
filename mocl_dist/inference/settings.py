"""Sorts the keyword arguments of `Learner.learn` into the sections of a sweep file."""

import os
from typing import Any

from mocl_dist.errors import InputError, nearest
from mocl_dist.registry import Registry
from mocl_dist.spec import DataSpec, Params, TaskSpec
from mocl_dist.spec.building import build
from mocl_dist.spec.checks import require_metric
from mocl_dist.spec.own_params import OwnParams

SWEEPS_ONLY = ("test", "test_rows", "test_share", "local", "split", "part", "tasks")


def sort_settings(
    defaults: Params, settings: dict[str, Any], method: str, registry: Registry
) -> tuple[Params, DataSpec, TaskSpec]:
    settings = {
        name: os.fspath(each) if isinstance(each, os.PathLike) else each for name, each in settings.items()
    }
    module = settings.get("module") or defaults.module
    registry.find("module", module)
    own = OwnParams(registry, [method], [module])
    read = [name for each in own.read_by(method, module) for name in each.model_fields]
    sections = [read, DataSpec.model_fields, TaskSpec.model_fields]
    names = [name for section in sections for name in section if name not in SWEEPS_ONLY]
    for name in settings:
        if name not in names:
            raise InputError(f"{name}: unknown setting; {nearest(name, names)}")
    params, data, source = (
        {name: each for name, each in settings.items() if name in section and each is not None}
        for section in sections
    )
    task = build(TaskSpec, source)
    require_metric(task, registry, ("metric",))
    # A learning rate suits only one kind of module.
    dropped = {*settings, *(["lr"] if module != defaults.module else [])}
    kept = {name: each for name, each in defaults if name not in dropped}
    return Params(**kept | own.typed(params, ())), build(DataSpec, data), task
