"""From a task's parameters to the `TrainConfig` that its stage is keyed by."""

from dataclasses import dataclass, replace
from typing import Any

from mocl_dist.data.kinds import kind_of
from mocl_dist.data.rows import TaskInfo
from mocl_dist.errors import InputError
from mocl_dist.learning.config import TrainConfig
from mocl_dist.learning.methods.base import Method
from mocl_dist.registry import BUILT_IN, Registry
from mocl_dist.spec import Compose, Params
from mocl_dist.spec.traits import MethodTraits


def traits_of(registry: Registry, method: str) -> MethodTraits:
    """A plugin's router is offered to every method that is scored with the task unknown."""
    traits = registry.method(method).traits
    for router in traits.routers:
        if router not in ("known", *registry.names("router")):
            raise InputError(f'plugins: {method} is scored with the router "{router}", and there is none')
    if (traits.forgets or traits.keeps_old_data) and not traits.chained:
        raise InputError(f"plugins: {method} needs the earlier stages, so it must leave `chained` True")
    added = [each for each in registry.names("router") if each not in (*BUILT_IN["router"], *traits.routers)]
    return traits if traits.routers == ("known",) else replace(traits, routers=(*traits.routers, *added))


@dataclass(frozen=True)
class RunSettings:
    """What all the stages of a run have in common."""

    registry: Registry
    method: str
    seed: int
    compose: Compose
    scoring: Any

    def config_for(self, task: TaskInfo, params: Params, last: TrainConfig | None) -> TrainConfig:
        """`last` is the config of the run's previous task."""
        method = self.registry.method(self.method)
        parent = last if method.chained else None
        unread = method.unread_at_first if last is None else ()
        own = {
            name: value
            for name, value in params.of_method(self.method, self.registry).items()
            if name not in unread
        }
        config = TrainConfig(
            task=task,
            rule=self.method,
            seed=self.seed,
            kind=params.module,
            size=params.size,
            lr=params.lr,
            epochs=params.epochs,
            patience=params.patience,
            batch_size=params.batch_size,
            key_init=self.compose.key_init,
            weighting=self.compose.weights,
            prune_threshold=params.prune_threshold,
            scoring=self.scoring if kind_of(task).reads_scoring() else "rank",
            method_params=own,
            module_params=params.of_module(self.registry),
        )
        _require_fit(method, config, parent)
        if parent and method.forgets:
            config = _at_scale_of(parent, config)
        config = method.canonicalize(config, parent)
        if method.shares_first_stage and not parent and config.weighting == "softmax":
            config = replace(config, rule="per_task", method_params={})
        codes = {role: self.registry.code(role, name) for role, name in config.components.items()}
        return replace(config, code={role: code for role, code in codes.items() if code})


def _require_fit(method: Method, config: TrainConfig, parent: TrainConfig | None) -> None:
    if method.modules and config.kind not in method.modules:
        raise InputError(
            f"params.module: {config.rule} works with {' or '.join(method.modules)}, not {config.kind}; "
            f"set params.module={method.modules[0]}, or leave {config.rule} out of `methods`"
        )
    if parent and parent.kind != config.kind:
        raise InputError(
            f'params.module: {config.rule} cannot combine the {config.kind} of "{config.task.name}" with the '
            f'{parent.kind} of "{parent.task.name}"; give all tasks one kind of module'
        )
    if parent and parent.module_params.get("projections") != config.module_params.get("projections"):
        raise InputError(
            f'params.projections: {config.rule} cannot combine those of "{config.task.name}" with other ones '
            f'of "{parent.task.name}"; give all tasks the same'
        )


def _at_scale_of(parent: TrainConfig, config: TrainConfig) -> TrainConfig:
    """Another `alpha` would rescale what the earlier tasks have learnt."""
    if config.kind != "lora":
        return config
    own = {name: value for name, value in config.module_params.items() if name != "alpha"}
    kept = {name: value for name, value in parent.module_params.items() if name == "alpha"}
    return replace(config, module_params=own | kept)
