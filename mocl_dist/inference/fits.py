"""What an export keeps for routers that have a `fit` of their own. It is stored in each task's file."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import safetensors.torch

from mocl_dist.errors import InputError
from mocl_dist.inference.exports import Export
from mocl_dist.learning.inputs import Examples
from mocl_dist.learning.routers import Router
from mocl_dist.learning.routing import fit_router
from mocl_dist.learning.weights import Tensors, named, part
from mocl_dist.registry import Registry
from mocl_dist.runs.configs import router_spec
from mocl_dist.runs.stored import fit_group
from mocl_dist.spec import Params

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fits:
    registry: Registry
    params: Params
    by_router: Mapping[str, Sequence[Tensors]]  # for each task, in order

    @classmethod
    def load(cls, export: Export, files: Sequence[bytes], registry: Registry) -> Self:
        for name, code in export.fitted_routers.items():
            if name in registry.names("router") and registry.code("router", name) != code:
                log.warning('the code of the router "%s" has changed since it was fitted', name)
        tasks = [safetensors.torch.load(data) for data in files if export.fitted_routers]
        by_router = {name: [part(fit_group(name), each) for each in tasks] for name in export.fitted_routers}
        return cls(registry, export.params, by_router)

    def router(self, name: str) -> Router:
        """The router, with the parameters that the sweep gave it."""
        spec = router_spec(self.registry, name, self.params)
        if spec.has_own_fit and name not in self.by_router:
            raise InputError(
                f"router: \"{name}\" was not fitted to this model's tasks; add it to the sweep's `routers`, "
                "repeat the sweep, which trains nothing again, and export again"
            )
        return self.registry.router(name, **spec.params)

    def require_plugins(self) -> None:
        """Raises unless every router can be fitted to a new task, since one that missed it would be lost."""
        for name in self.by_router:
            if name not in self.registry.names("router"):
                raise InputError(
                    f'the router "{name}" must be fitted to the new task too; give its plugin with --plugin, '
                    "or plugins=[...]"
                )

    def with_task(self, rows: Examples) -> Self:
        added = {}
        for name, fits in self.by_router.items():
            own_copy = rows.take(list(range(len(rows))))  # a plugin may edit it in place
            added[name] = [*fits, fit_router(self.router(name), own_copy)]
        return replace(self, by_router=added)

    def tensors(self, task: int) -> Tensors:
        """One task's tensors, under the names that they are stored by."""
        groups = (named(fit_group(name), fits[task]) for name, fits in self.by_router.items())
        return {name: tensor for group in groups for name, tensor in group.items()}
