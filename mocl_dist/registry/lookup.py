"""Finding a component by its name. A built-in one is imported only when it is asked for."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from mocl_dist.errors import InputError, nearest
from mocl_dist.registry.components import Component, Role
from mocl_dist.registry.sources import Plugin

if TYPE_CHECKING:
    from mocl_dist.learning.methods.base import Method
    from mocl_dist.learning.metrics import Metric
    from mocl_dist.learning.routers import Router
    from mocl_dist.modules.base import ModuleKind

_METHODS = ("mocl", "per_task", "sequential", "progprompt", "epi", "no_module")
_BASELINES = (
    *("inc_lora", "olora", "inflora", "ewc", "replay", "multitask"),
    *("lwf", "nlora", "migu", "gainlora"),
)
_METRICS = ("accuracy", "weighted_f1", "macro_f1", "rouge_l", "exact_match", "edit_similarity", "sari")
BUILT_IN: dict[Role, dict[str, str]] = {  # {name: the module that holds it}
    "method": {name: f"learning.methods.{name}" for name in _METHODS}
    | {name: f"baselines.{name}" for name in _BASELINES},
    "router": dict.fromkeys(("blend", "key", "gaussian", "all_classes"), "learning.routers"),
    "module": {name: f"modules.{name}" for name in ("prefix", "lora")},
    "metric": dict.fromkeys(_METRICS, "learning.metrics"),
}
# Released plugins were free to use these names, and their exports need them, so a plugin's meaning wins.
_OPEN_TO_PLUGINS = {"no_module", "lwf", "nlora", "migu", "gainlora", "edit_similarity", "sari"}
_RESERVED = {"known", "strict", "routing", "mixed"}  # these already have a meaning in the `scores` table


class Registry:
    """Finds components by name. Each sweep and `Learner` has its own, and sees only its own plugins."""

    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        modules = _with_their_bases(plugins)
        self.plugins = tuple(modules)
        self._by_module = {module.__name__: plugin for plugin, module in modules.items()}
        self._added: dict[tuple[Role, str], tuple[type[Component], Plugin]] = {}
        found = [(each, plugin) for plugin, module in modules.items() for each in _own_components(module)]
        used = {plugin for _, plugin in found} | {
            self._by_module[name] for component, _ in found for name in _modules_of(component)
        }
        for plugin in self.plugins:
            if plugin not in used:
                raise InputError(
                    f'plugins: {plugin.title} registers nothing; put @register("NAME") on a class'
                )
        # A component that one plugin imports from another belongs to the plugin that defines it.
        for component, plugin in sorted(
            found, key=lambda each: each[0].__module__ != modules[each[1]].__name__
        ):
            self._add(component, plugin)

    @classmethod
    def of(cls, plugins: Iterable[str]) -> Self:
        return cls(map(Plugin.read, plugins))

    def names(self, role: Role) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN[role], *(name for each, name in self._added if each == role)]))

    def find(self, role: Role, name: str) -> type[Any]:
        if (role, name) in self._added:
            return self._added[role, name][0]
        if name not in BUILT_IN[role]:
            raise InputError(f'unknown {role} "{name}"; {nearest(name, self.names(role))}')
        module = import_module(f"mocl_dist.{BUILT_IN[role][name]}")
        return next(each for each in _components(module) if (each.role, each.name) == (role, name))

    def code(self, role: Role, name: str) -> str:
        """The part of a key that identifies a component's code: its versions and its plugins' hashes.

        It is empty for a built-in component at its first version.
        """
        component = self.find(role, name)
        versions = [
            f"v{version}" for each in component.mro() if (version := vars(each).get("version", 1)) != 1
        ]
        plugins = [self.plugin_of(role, name), *(self._by_module[each] for each in _modules_of(component))]
        return " ".join([*versions, *dict.fromkeys(plugin.code for plugin in plugins if plugin)])

    @staticmethod
    def is_plugins_code(code: str) -> bool:
        """Whether a result of `code` holds a plugin's hash, and not only versions."""
        return any(not part.startswith("v") for part in code.split())

    def plugin_of(self, role: Role, name: str) -> Plugin | None:
        return self._added[role, name][1] if (role, name) in self._added else None

    def method(self, name: str, /, **params: Any) -> Method:
        return self.find("method", name)(**params)

    def kind(self, name: str, /, **params: Any) -> ModuleKind:
        return self.find("module", name)(**params)

    def router(self, name: str, /, **params: Any) -> Router:
        return self.find("router", name)(**params)

    def metric(self, name: str) -> Metric:
        return self.find("metric", name)()

    def _add(self, component: type[Component], plugin: Plugin) -> None:
        role, name = component.role, component.name
        if (role, name) in self._added and self._added[role, name][0] is component:
            return  # one plugin imports it from another
        about = f'plugins: {plugin.title}: the {role} "{name}"'
        if (role, name) in self._added or name in {*BUILT_IN[role], *_RESERVED} - _OPEN_TO_PLUGINS:
            raise InputError(f"{about} has a name that is taken; register it under another")
        if not re.fullmatch(r"\w[\w+-]{0,59}", name):
            raise InputError(f"{about} needs a name of up to 60 letters, digits and _ + -")
        if abstract := sorted(getattr(component, "__abstractmethods__", ())):
            raise InputError(f"{about} must define {' and '.join(abstract)}")
        for parameter, field in component.Params.model_fields.items():
            if role == "metric":
                raise InputError(f"{about} has Params, which only methods, routers and kinds of module can")
            if field.is_required():
                raise InputError(f"{about} must give its parameter {parameter} a default")
        self._added[role, name] = component, plugin


def _components(module: ModuleType) -> list[type[Component]]:
    classes = (
        each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Component)
    )
    return list(dict.fromkeys(each for each in classes if "name" in vars(each)))


def _is_built_in(component: type) -> bool:
    return component.__module__.startswith("mocl_dist.")


def _own_components(module: ModuleType) -> list[type[Component]]:
    return [each for each in _components(module) if not _is_built_in(each)]


def _modules_of(component: type[Component]) -> list[str]:
    """The Python modules that define a component and its base components, except built-in ones."""
    bases = (each for each in component.mro() if issubclass(each, Component) and not _is_built_in(each))
    # A subclass of an abstract class that is made with `type` gives `abc` as its module.
    return [each.__module__ for each in bases if each.__module__ not in sys.stdlib_module_names]


def _with_their_bases(plugins: Iterable[Plugin]) -> dict[Plugin, ModuleType]:
    """Loads the plugins, and the modules that they take components from, so that keys cover those too."""
    modules = {plugin: plugin.load() for plugin in plugins}
    waiting = list(modules.values())
    for module in waiting:
        for name in (name for each in _own_components(module) for name in _modules_of(each)):
            if all(name != each.__name__ for each in waiting):
                plugin = Plugin.read(name)
                modules[plugin] = plugin.load()
                waiting.append(modules[plugin])
    return modules
