"""Short names for methods and variants, which say only what tells them apart within a report."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from mocl_dist.report.model import listed
from mocl_dist.results.statistics import Line, NamedSweep
from mocl_dist.spec.variants import BARE_AXIS

METHOD, VARIANT = "Method", "Variant"  # column headings
# Values that mean nothing without the name of their setting, such as "true", "16" or "a".
_SAYS_NOTHING_ALONE = re.compile(r"true|false|null|none|on|off|yes|no|auto|default|[\W\d].*|.?", re.I)


@lru_cache  # every line of every variant asks
def _shortest_endings(names: tuple[str, ...], separator: str) -> dict[str, str]:
    """Map each name to its shortest ending that no other name shares, in whole parts."""
    parts = {name: name.split(separator) for name in names}

    def ending(own: list[str]) -> list[str]:
        others = [each for each in parts.values() if each != own]
        for size in range(1, len(own)):
            if all(other[-size:] != own[-size:] for other in others):
                return own[-size:]
        return own

    return {name: separator.join(ending(own)) or name for name, own in parts.items()}


def is_ablation(sweeps: Sequence[NamedSweep]) -> bool:
    """Whether these are several variants on the same axes, each with its own combination of values."""
    points = {tuple(sweep.axes.values()) for sweep in sweeps}
    return len(points) == len(sweeps) > 1 and len({tuple(sweep.axes) for sweep in sweeps}) == 1


def settings(sweep: NamedSweep, sweeps: Sequence[NamedSweep]) -> dict[str, str]:
    """Return the table cells that identify a sweep among `sweeps`, by column heading.

    An ablation has a column for each axis that varies. Names are shortened where that is unambiguous, so
    `data.train_per_class` becomes `train_per_class`.
    """
    if not is_ablation(sweeps):
        return {VARIANT: sweep.name} if len(sweeps) > 1 else {}
    values = {axis: _shortest_endings(tuple(each.axes[axis] for each in sweeps), "/") for axis in sweep.axes}
    if BARE_AXIS in values:  # the user named these variants, so their names are not shortened
        values[BARE_AXIS] = {name: name for name in values[BARE_AXIS]}
    return {
        column: values[axis][sweep.axes[axis]]
        for axis, column in _shortest_endings(tuple(sweep.axes), ".").items()
        if len(values[axis]) > 1
    }


def setting_name(column: str, value: str, values: Iterable[str] = ()) -> str:
    """Name a setting by its value, such as `lora`, or as `rank=4` if the value alone is unclear.

    A value is also unclear if it appears twice among `values`, the settings that are named with it.
    """
    is_plain = not _SAYS_NOTHING_ALONE.fullmatch(value) and list(values).count(value) < 2
    return value if is_plain or column in (VARIANT, BARE_AXIS, METHOD) else f"{column}={value}"


def named(cells: dict[str, str]) -> str:
    """Join identifying cells into one name, such as "rank=4, lora: mocl"."""
    variant = ", ".join(
        setting_name(column, value, cells.values()) for column, value in cells.items() if column != METHOD
    )
    return ": ".join(filter(None, [variant, cells.get(METHOD)]))


def is_compound(name: str) -> bool:
    return "," in name or ":" in name


def quoted(name: str) -> str:
    """Quote a name of several parts, so that a sentence shows where the name ends."""
    return f"“{name}”" if is_compound(name) else name


def variants_named(chosen: Sequence[NamedSweep], sweeps: Sequence[NamedSweep]) -> str:
    return listed([quoted(named(settings(sweep, sweeps))) for sweep in chosen], 3)


def method_name(sweep: NamedSweep, method: str) -> str:
    return f"{method} (old data)" if sweep.manifest.methods[method].keeps_old_data else method


def with_router(name: str, line: Line) -> str:
    return name if line.task_known else f"{name}, {line.router}"


def line_cells(sweep: NamedSweep, line: Line, sweeps: Sequence[NamedSweep] = ()) -> dict[str, str]:
    """Return the table cells that identify a line: its sweep's settings, its method and its router.

    The method is left out when several sweeps all run the same single method.
    """
    cells = settings(sweep, sweeps)
    methods = {method for each in sweeps for method in each.spec.methods}
    if not cells or len(methods) > 1:
        cells[METHOD] = with_router(method_name(sweep, line.method), line)
    elif not line.task_known:
        cells["Router"] = line.router
    return cells


def line_name(sweep: NamedSweep, line: Line, sweeps: Sequence[NamedSweep] = ()) -> str:
    return named(line_cells(sweep, line, sweeps))
