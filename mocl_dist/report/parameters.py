"""A trial's parameters, as the report names and shows them."""

from typing import Any

from mocl_dist.report.model import Cell, Number, Row
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.spec.search import Values


def parameter_name(sweep: NamedSweep, parameter: str) -> str:
    """Return a parameter's label, or its name in the sweep file if it declares no label."""
    return sweep.manifest.labels.get(parameter, parameter)


def setting(trial: Row, parameter: str) -> Any:
    """Return a trial's value of a parameter, or None if the trial's method does not read it.

    The parameter `epochs` is stored as `max_epochs`, because the column `epochs` counts those that ran.
    """
    return trial.get("max_epochs" if parameter == "epochs" else parameter)


def space_of(sweep: NamedSweep, trial: Row) -> dict[str, Values]:
    """Return the part of the search space that the trial's method reads."""
    assert sweep.spec.search
    space = sweep.spec.search.space.of(trial["task"], trial["method"])
    return {name: values for name, values in space.items() if setting(trial, name) is not None}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def shown(value: Any) -> Cell:
    if is_number(value):
        return Number(value, "d" if isinstance(value, int) else ".3g")
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


def settings_text(sweep: NamedSweep, trial: Row) -> str:
    return ", ".join(f"{name}={shown(setting(trial, name))}" for name in space_of(sweep, trial))
