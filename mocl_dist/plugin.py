"""All that a plugin may use. `docs/own-method.md` is the guide."""

from mocl_dist.learning.inputs import Examples, Inputs
from mocl_dist.learning.methods.base import Method
from mocl_dist.learning.methods.mocl import Mocl
from mocl_dist.learning.methods.sequential import Sequential
from mocl_dist.learning.metrics import Metric
from mocl_dist.learning.routers import Router
from mocl_dist.learning.task import Task
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.modules.base import Geometry, ModuleKind
from mocl_dist.modules.composition import Composition
from mocl_dist.modules.lora import lora_factors
from mocl_dist.registry import Parameters, Range, parameter, register

__all__ = [
    "Composition",
    "Examples",
    "Geometry",
    "Inputs",
    "Method",
    "Metric",
    "Mocl",
    "ModuleKind",
    "Parameters",
    "Range",
    "Router",
    "Sequential",
    "Task",
    "TaskWeights",
    "lora_factors",
    "parameter",
    "register",
]
