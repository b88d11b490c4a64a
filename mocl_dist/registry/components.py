"""What every method, router, kind of module and metric has: a name, a version and parameters of its own."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar

from mocl_dist.registry.parameters import Parameters

Role = Literal["method", "router", "module", "metric"]


class Component:
    """The base of every method, router, kind of module and metric.

    Attributes:
        name: The name that `register` gave it.
        version: Raise it when what the class computes changes, so that stored results are computed again.
        Params: An inner subclass of `Parameters` that declares its parameters. A metric has none.
    """

    role: ClassVar[Role]
    version: ClassVar[int] = 1
    Params: ClassVar[type[Parameters]] = Parameters
    # `register` sets these for each class, so that no subclass takes them on by accident.
    name: ClassVar[str]
    shares_first_stage: ClassVar[bool] = False

    def __init__(self, **params: Any) -> None:
        self.params: Any = self.Params(**params)


Registered = TypeVar("Registered", bound=type[Component])


def register(name: str, *, shares_first_stage: bool = False) -> Callable[[Registered], Registered]:
    """A class decorator that gives a method, router, kind of module or metric its name in sweep files.

    Args:
        name: Up to 60 letters, digits and `_ + -`.
        shares_first_stage: Lets `per_task`'s code train a method's first task, once for all methods that
            share it. A subclass does not inherit this choice.
    """
    if not isinstance(name, str):
        raise TypeError('give register a name, as in @register("my_method")')

    def named(component: Registered) -> Registered:
        if not hasattr(component, "role"):
            raise TypeError(f"{component.__name__} must subclass Method, Router, ModuleKind or Metric")
        component.name, component.shares_first_stage = name, shares_first_stage
        return component

    return named
