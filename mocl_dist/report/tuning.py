"""What the search chose, and whether that helped on the test rows."""

import math
from collections.abc import Iterator
from typing import Any

from mocl_dist.registry import Range
from mocl_dist.report.budgets import budgets_table, tuned_alike
from mocl_dist.report.model import Block, Cell, Number, Row, Table, count, grouped, listed, points
from mocl_dist.report.naming import method_name
from mocl_dist.report.parameters import is_number, parameter_name, setting, shown, space_of
from mocl_dist.report.wording import legend, marked
from mocl_dist.results.estimates import Estimate
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.spec import SearchSpec

EDGE_SHARE = 0.05  # of a range's width, on the scale that it is sampled on
OUTCOMES = {
    "unfinished": "Whether tuning helped {method} is not known: some runs are missing.",
    "no change": "Tuning left the test score of {method} unchanged.",
    "one seed": "Tuning moved {method} by {change}, but one seed cannot tell that from noise.",
    "within the noise": "Tuning moved {method} by {change}, which is within the noise.",
    "helped": "Tuning helped {method}: {change}.",
    "hurt": "Tuning hurt {method}: {change}.",
    "likely helped": "Tuning likely helped {method}: {change}.",
    "likely hurt": "Tuning likely hurt {method}: {change}.",
}


def task_score(trial: Row, search: SearchSpec) -> float | None:
    value = trial["task_value" if search.strategy == "joint" else "value"]
    return 100 * value if value is not None and math.isfinite(value) else None


def edge(value: Any, dimension: Range | list[Any]) -> str | None:
    """Where `value` lies, if a wider space might hold a better one."""
    if not is_number(value):
        return None
    is_range = isinstance(dimension, Range)
    ends = (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension
    low, high = min(ends), max(ends)
    if not low <= value <= high:
        return "outside"
    if not isinstance(dimension, Range) and len(dimension) < 3:  # every value would be at an edge
        return None
    scale = math.log if isinstance(dimension, Range) and dimension.log else float
    place = (scale(value) - scale(low)) / (scale(high) - scale(low))
    margin = EDGE_SHARE * is_range
    if place <= margin and low != 0:  # 0 switches a parameter off
        return "at the lower edge of"
    return "at the upper edge of" if place >= 1 - margin else None


def _edges(sweep: NamedSweep, winner: Row) -> list[str]:
    return [
        f"{parameter_name(sweep, name)} {shown(value)} is {place} the space"
        for name, dimension in space_of(sweep, winner).items()
        if (place := edge(value := setting(winner, name), dimension))
    ]


def _outcome(sweep: NamedSweep, gain: Estimate | None) -> str:
    if gain is None:
        return "unfinished"
    direction = "helped" if gain.mean > 0 else "hurt"
    words = {"identical": "no change", "within noise": "within the noise", "one seed": "one seed"}
    return (words | {"clear": direction, "likely": f"likely {direction}"})[
        gain.verdict(len(sweep.spec.methods))
    ]


def sentences(sweep: NamedSweep, search: SearchSpec) -> Iterator[str]:
    """For each tuned method, on the order that it was tuned on; then any warning about the space."""
    yield from tuned_alike(sweep)
    for method in sweep.manifest.tuners:
        gain = sweep.tuning_gain(sweep.first_line(method, "tuned"), [1])
        change = f"{points(gain, signed=True)} points on test" + " (order 1)" * (len(sweep.orders) > 1)
        yield OUTCOMES[_outcome(sweep, gain)].format(method=method, change=change)
    if search.strategy == "joint":
        yield "This is hindsight: the joint search saw every task at once."
    winners = [trial for trial in sweep.tables["trials"].to_pylist() if trial["winner"]]
    if tasks := dict.fromkeys(winner["task"] for winner in winners if _edges(sweep, winner)):
        named = listed(list(tasks), 4)
        yield f"The winner lies at or beyond the edge of the space for {named}; a wider space may do better."


def winners_table(sweep: NamedSweep, search: SearchSpec) -> Table:
    spec, tuners = sweep.spec, sweep.manifest.tuners
    several = len(tuners) > 1
    studies = grouped(sweep.tables["trials"].to_pylist(), "method", "task")
    has_run = grouped(sweep.tables["runs"].to_pylist(), "method", "config")
    pairs = [(method, task) for method in tuners for task in spec.orders[0]]
    wanted = {"lr"} | {name for method, task in pairs for name in search.space.of(task, method)}
    for method, task in pairs:
        wanted |= spec.params.of(task, method).in_effect().keys() & {"prefix_length", "rank"}
    parameters = [name for name in dict.fromkeys([*sweep.manifest.labels, *sorted(wanted)]) if name in wanted]
    rows = []
    at_edge: dict[str, list[str]] = {}
    for method, task in pairs:
        trials = studies.get((method, task), [])
        winner = next((trial for trial in trials if trial["winner"]), None)
        given = next((trial for trial in trials if trial["trial"] == 0), None)
        row: list[Cell] = [method, task] if several else [task]
        # Tuned runs follow the whole search, so a task that had no study then reads nothing of the space.
        if not trials and ((method, "tuned") in has_run or not search.space.of(task, method)):
            params = spec.params.of(task, method)
            rows.append(
                [*row, *(shown(getattr(params, name, None)) for name in parameters), "not searched", "", ""]
            )
            continue
        row += [shown(setting(winner, name)) if winner else Number(None) for name in parameters]
        row += [Number(task_score(trial, search) if trial else None) for trial in (winner, given)]
        rows.append([*row, count(len(trials))])
        for finding in _edges(sweep, winner) if winner else []:
            at_edge.setdefault(finding, []).append(task + f" ({method})" * several)
    notes = ["Validation scores chose the winners, and so flatter them. As given is trial 0."]
    if any("not searched" in row for row in rows):
        notes.append("A task is not searched when nothing in the space changes its training.")
    findings = [f"{finding} for {', '.join(tasks)}." for finding, tasks in at_edge.items()]
    notes += findings[:8] + [f"{len(findings) - 8} more winners are at an edge."] * (len(findings) > 8)
    if untuned := [task for task in spec.tasks if task not in spec.orders[0]]:
        notes.append(f"Not in order 1, and so not tuned: {', '.join(untuned)}.")
    columns = [
        *["Method"] * several,
        "Task",
        *(parameter_name(sweep, name) for name in parameters),
        "Validation",
        "As given",
        "Trials",
    ]
    return Table("Best parameters for each task", columns, rows, 1 + several, notes, name="winners")


def _gains_table(sweep: NamedSweep) -> Table:
    spans = {"Order 1": [1]} | ({"All orders": list(sweep.orders)} if len(sweep.orders) > 1 else {})
    rows: list[list[Cell]] = []
    for method in sweep.spec.methods:
        rows.append([method_name(sweep, method), sweep.manifest.tuned_by.get(method, "")])
        for orders in spans.values():
            gain = sweep.tuning_gain(sweep.first_line(method, "tuned"), orders)
            rows[-1] += [marked(sweep, gain, "tuned", orders, signed=True), _outcome(sweep, gain)]
    columns = ["Method", "Winners of", *(name for span in spans for name in (span, f"{span}: verdict"))]
    notes = [
        "Tuned less given, in points on the test rows, paired by order and seed.",
        *legend([sweep], rows),
    ]
    return Table("What tuning changed", columns, rows, 1, notes, name="tuning-gains")


def tuning(sweep: NamedSweep) -> list[Block]:
    search = sweep.spec.search
    if search is None:
        return []
    tables = [budgets_table(sweep, search), _gains_table(sweep), winners_table(sweep, search)]
    return [*sentences(sweep, search), *tables]
