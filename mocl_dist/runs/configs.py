"""Turns a task's parameters into the `TrainConfig` that goes into its stage's key."""

from dataclasses import dataclass, replace
from typing import Any

from mocl_dist.data.kinds import kind_of
from mocl_dist.data.rows import TaskInfo
from mocl_dist.errors import InputError
from mocl_dist.learning.config import NAMED_PARAMS, TrainConfig
from mocl_dist.learning.methods.base import Method
from mocl_dist.learning.routers import Router
from mocl_dist.modules.base import ModuleKind
from mocl_dist.registry import BUILT_IN, Registry
from mocl_dist.registry.parameters import in_keys
from mocl_dist.runs.jobs import RouterSpec
from mocl_dist.spec import Compose, Params
from mocl_dist.spec.traits import ALL_CLASSES, WITHOUT_ROUTING, MethodTraits


def traits_of(registry: Registry, method: str) -> MethodTraits:
    """Returns a method's traits, with the further routers that it is offered.

    A method that has a router gets the plugins' routers too. One whose weights answer every task gets
    `all_classes`.
    """
    traits = registry.method(method).traits
    for router in traits.routers:
        if router not in ("known", *registry.names("router")):
            raise InputError(f'plugins: {method} is scored with the router "{router}", and there is none')
    if (traits.forgets or traits.keeps_old_data) and not traits.chained:
        raise InputError(f"plugins: {method} needs the earlier stages, so it must leave `chained` True")
    if ALL_CLASSES in traits.routers and not traits.has_one_model:
        raise InputError(f"plugins: {ALL_CLASSES} uses the latest weights, so {method} must set `forgets`")
    added = []
    if not set(traits.routers) <= set(WITHOUT_ROUTING):
        added += [each for each in registry.names("router") if each not in BUILT_IN["router"]]
    if traits.has_one_model and "known" in traits.routers:
        added.append(ALL_CLASSES)
    return replace(traits, routers=tuple(dict.fromkeys([*traits.routers, *added])))


def router_spec(registry: Registry, name: str, params: Params) -> RouterSpec:
    if name == "known":
        return RouterSpec(name)
    router = registry.find("router", name)
    has_own_fit = issubclass(router, Router) and router.fit is not Router.fit
    return RouterSpec(name, registry.code("router", name), params.of_router(name, registry), has_own_fit)


@dataclass(frozen=True)
class RunSettings:
    """What all the stages of a run have in common."""

    registry: Registry
    method: str
    seed: int
    compose: Compose
    scoring: Any

    def config_for(self, task: TaskInfo, params: Params, last: TrainConfig | None) -> TrainConfig:
        """Builds the config of a task's stage. `last` is the config of the run's previous task."""
        method = self.registry.method(self.method)
        parent = last if method.chained else None
        unread = method.unread_at_first if last is None else ()
        own = {
            name: value
            for name, value in params.of_method(self.method, self.registry).items()
            if name not in unread
        }
        kind = self.registry.find("module", params.module)
        of_module = params.of_module(self.registry)
        lr, size = of_module.pop("lr"), of_module.pop(kind.size_parameter)
        if params.keep == "last":  # nothing reads the patience, so it must not change the key
            params = params.model_copy(update={"patience": Params().patience})
        further = {
            name: getattr(params, name)
            for name, default in Params()
            if name not in ("module", *NAMED_PARAMS) and getattr(params, name) != default
        }
        config = TrainConfig(
            task=task,
            method=self.method,
            seed=self.seed,
            kind=params.module,
            size=size,
            lr=lr,
            key_init=self.compose.key_init,
            weighting=self.compose.weights,
            scoring=self.scoring if kind_of(task).reads_scoring() else "rank",
            method_params=in_keys(method.Params, own),
            module_params=in_keys(kind.Params, of_module),
            training_params=further,
            **params.model_dump(include=set(NAMED_PARAMS)),
        )
        _require_fit(method, kind, config, parent)
        if parent and method.forgets:
            config = _keeping(kind.kept_when_forgetting, parent, config)
        config = method.canonicalize(config, parent)
        if method.shares_first_stage and not parent and config.weighting == "softmax":
            config = replace(config, method="per_task", method_params={})
        codes = {role: self.registry.code(role, name) for role, name in config.components.items()}
        return replace(config, code={role: code for role, code in codes.items() if code})


def _require_fit(
    method: Method, kind: type[ModuleKind], config: TrainConfig, parent: TrainConfig | None
) -> None:
    if method.modules and config.kind not in method.modules:
        raise InputError(
            f"params.module: {config.method} works with {' or '.join(method.modules)}, not {config.kind}; "
            f"set params.module={method.modules[0]}, or leave {config.method} out of `methods`"
        )
    if parent and parent.kind != config.kind:
        raise InputError(
            f'params.module: {config.method} cannot combine the {config.kind} of "{config.task.name}" with '
            f'the {parent.kind} of "{parent.task.name}"; give all tasks one kind of module'
        )
    for name in kind.same_in_a_run:
        if parent and parent.module_params.get(name) != config.module_params.get(name):
            raise InputError(
                f'params.{name}: {config.method} cannot combine those of "{config.task.name}" with other '
                f'ones of "{parent.task.name}"; give all tasks the same'
            )


def _keeping(names: tuple[str, ...], parent: TrainConfig, config: TrainConfig) -> TrainConfig:
    """Returns the config with the parent's values for the named parameters of the module."""
    own = {name: value for name, value in config.module_params.items() if name not in names}
    kept = {name: value for name, value in parent.module_params.items() if name in names}
    return replace(config, module_params=own | kept)
