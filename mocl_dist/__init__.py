"""Continual learning with MoCL, as resumable sweeps on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mocl_dist.errors import InputError, WorkError
from mocl_dist.systems import unsupported_system

if TYPE_CHECKING:
    from mocl_dist.driver.sweeping import run_sweep
    from mocl_dist.inference.learner import Learner
    from mocl_dist.results import load_results

__all__ = ["InputError", "Learner", "WorkError", "load_results", "run_sweep"]

_HOMES = {"Learner": "inference.learner", "load_results": "results", "run_sweep": "driver.sweeping"}


def __getattr__(name: str) -> Any:
    # Late imports keep `import mocl_dist` instant, and `load_results` free of Ray and PyTorch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if problem := unsupported_system():
        raise InputError(problem)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
