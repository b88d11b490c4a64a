"""The parameters that methods, routers and kinds of module declare, checked as the trainer's are."""

from collections.abc import Collection, Iterator
from typing import Any

from mocl_dist.errors import InputError, nearest
from mocl_dist.registry import Parameters, Registry
from mocl_dist.registry.components import Role
from mocl_dist.spec.building import FieldError, FieldPath, build
from mocl_dist.spec.params import Params, ParamsSpec, Settings, built_in_kinds

# The fixed columns of the `trials` and `stages` tables. Each parameter gets a column there too, so it cannot
# have one of these names.
COLUMNS = """
    variant study method trial task max_epochs value task_value state winner seconds cause stage parent seed
    best_epoch validation engine device memory_setting peak_memory_bytes kept module_weight parameters
    head_parameters key_parameters extra_parameters state_parameters statistics_parameters
""".split()  # noqa: SIM905


class OwnParams:
    def __init__(self, registry: Registry, methods: Collection[str], modules: Collection[str]) -> None:
        self.registry = registry
        self._routers = list(self._declared("router", registry.names("router")))
        self._in_use: list[type[Parameters]] = [
            Params,
            *self._declared("module", modules),
            *self._declared("method", methods),
            *self._routers,
        ]
        self._types: dict[str, type] = {}
        for module in modules:
            self._require_free_names("module", module)
        for method in methods:
            self._require_free_names("method", method)
        for router in registry.names("router"):
            self._require_free_names("router", router)

    def read_by(self, method: str, module: str) -> list[type[Parameters]]:
        """The parameter classes that apply to one task: its module's, the trainer's and its method's."""
        return [*self._declared("module", [module]), Params, *self._declared("method", [method])]

    def typed(self, settings: Settings, path: FieldPath) -> Settings:
        return {name: self._typed(name, value, path) for name, value in settings.items()}

    def require_declared(self, name: str, path: FieldPath) -> None:
        self._owners(name, path)

    def _typed(self, name: str, value: Any, path: FieldPath) -> Any:
        owners = self._owners(name, path)
        if path != ("params",) and all(each in self._routers for each in owners):
            raise FieldError(
                (*path, name),
                f"a router has one value for all tasks, which is not searched; set params.{name}, or make "
                "that an axis of `variants`",
            )
        values = [getattr(build(each, {name: value}, path), name) for each in owners]
        return values[0]

    def _owners(self, name: str, path: FieldPath) -> list[type[Parameters]]:
        """Finds the classes that declare a parameter, preferring those in use.

        Others are searched too, since a file may set the parameter of a method or kind that an override
        leaves out.
        """
        if in_use := [each for each in self._in_use if name in each.model_fields]:
            return in_use
        known = dict.fromkeys(ParamsSpec.model_fields)
        for role in ("module", "method", "router"):  # kinds first: some methods import PyTorch
            for declared in self._declared(role, self.registry.names(role)):
                if name in declared.model_fields:
                    return [declared]
                known |= dict.fromkeys(declared.model_fields)
        raise FieldError((*path, name), f"unknown field; {nearest(name, known)}")

    def _require_free_names(self, role: Role, owner: str) -> None:
        declared = self.registry.find(role, owner).Params
        of_kinds = {
            name: each for kind in built_in_kinds().values() for name, each in kind.model_fields.items()
        }
        for name, default in build(declared, {}, ("plugins", owner)):
            about = f"plugins: the parameter {name} of {owner}"
            is_alike = (
                name in of_kinds and of_kinds[name].annotation == declared.model_fields[name].annotation
            )
            if role == "module" and is_alike:  # a task has one kind, so kinds may share a name and its column
                continue
            if (
                name in COLUMNS
                or name in of_kinds
                or name in ParamsSpec.model_fields
                or hasattr(ParamsSpec, name)
            ):
                raise InputError(f"{about} has the name of a built-in parameter or column; rename it")
            if type(default) not in (float, int, bool, str):
                raise InputError(f"{about} must be a float, an int, a bool or a str")
            if self._types.setdefault(name, type(default)) is not type(default):
                raise InputError(f"{about} is also another's, of another type; rename it")

    def _declared(self, role: Role, names: Collection[str]) -> Iterator[type[Parameters]]:
        return (self.registry.find(role, name).Params for name in names)
