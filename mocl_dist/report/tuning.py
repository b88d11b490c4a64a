"""What the search chose, and whether that helped on the test rows."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow.compute as pc

from mocl_dist.registry import Range
from mocl_dist.report.budgets import budgets_table, tuned_alike
from mocl_dist.report.model import (
    Cell,
    Number,
    ReportBlock,
    Row,
    Table,
    count,
    grouped,
    listed,
    percent,
    points,
)
from mocl_dist.report.naming import method_name
from mocl_dist.report.parameters import is_number, parameter_name, setting, shown, space_of
from mocl_dist.report.wording import legend, marked
from mocl_dist.results.estimates import Estimate, Verdict
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.spec import SearchSpec

EDGE_SHARE = 0.05  # a value is at an edge if it is within this share of a range, on the range's own scale
MOST_EDGES = 8  # the table of winners counts any further findings without listing them


class Outcome(NamedTuple):
    """How the effect of tuning reads in a table's cell, and as a sentence about {method} and {change}."""

    cell: str
    sentence: str


def task_score(trial: Row, search: SearchSpec) -> float | None:
    """Return a trial's validation score on its own task, in points."""
    value = trial["task_value" if search.strategy == "joint" else "value"]
    return percent(value) if value is not None and math.isfinite(value) else None


def edge(value: Any, dimension: Range | list[Any]) -> str | None:
    """Say where a value lies if a wider search space might hold a better one, or else return None."""
    if not is_number(value):
        return None
    if isinstance(dimension, Range):
        low, high, log, margin = dimension.low, dimension.high, dimension.log, EDGE_SHARE
    else:
        low, high, log, margin = min(dimension), max(dimension), False, 0
    if not low <= value <= high:
        return "outside"
    if not isinstance(dimension, Range) and len(dimension) < 3:  # every value would be at an edge
        return None
    scale = math.log if log else float
    place = (scale(value) - scale(low)) / (scale(high) - scale(low))
    if place <= margin and low != 0:  # 0 switches a parameter off, so there is nothing lower to try
        return "at the lower edge of"
    return "at the upper edge of" if place >= 1 - margin else None


def _edges(sweep: NamedSweep, winner: Row) -> list[str]:
    trials = sweep.tables["trials"].filter(pc.field("study") == winner["study"]).to_pylist()
    findings = []
    for name, dimension in space_of(sweep, winner).items():
        value = setting(winner, name)
        # A later task of `sequential`, for one, inherits its size and does not search it.
        is_inherited = len(trials) > 1 and all(setting(trial, name) == value for trial in trials)
        if not is_inherited and (place := edge(value, dimension)):
            findings.append(f"{parameter_name(sweep, name)} {shown(value)} is {place} the space")
    return findings


def _outcome(sweep: NamedSweep, gain: Estimate | None) -> Outcome:
    if gain is None:
        return Outcome("unfinished", "Whether tuning helped {method} is not known: some runs are missing.")
    verdict = gain.verdict(len(sweep.manifest.trained_methods))
    if verdict is Verdict.IDENTICAL:
        return Outcome("no change", "Tuning left the test score of {method} unchanged.")
    if verdict is Verdict.ONE_SEED:
        return Outcome(
            "one seed", "Tuning moved {method} by {change}, but one seed cannot tell that from noise."
        )
    if verdict is Verdict.WITHIN_NOISE:
        return Outcome("within the noise", "Tuning moved {method} by {change}, which is within the noise.")
    effect = "helped" if gain.mean > 0 else "hurt"
    if verdict is Verdict.LIKELY:
        effect = f"likely {effect}"
    return Outcome(effect, "Tuning " + effect + " {method}: {change}.")


def sentences(sweep: NamedSweep, search: SearchSpec) -> Iterator[str]:
    """Say whether tuning helped each method on the order it was tuned on, and warn of a narrow space."""
    yield from tuned_alike(sweep)
    for method in sweep.manifest.tuners if search.given_runs else ():
        gain = sweep.tuning_gain(sweep.first_line(method, "tuned"), [1])
        change = f"{points(gain, signed=True)} points on test"
        if len(sweep.orders) > 1:
            change += " (order 1)"
        yield _outcome(sweep, gain).sentence.format(method=method, change=change)
    if search.strategy == "joint":
        yield "This is hindsight: the joint search saw every task at once."
    winners = [trial for trial in sweep.tables["trials"].to_pylist() if trial["winner"]]
    if tasks := dict.fromkeys(winner["task"] for winner in winners if _edges(sweep, winner)):
        named = listed(list(tasks), 4)
        yield f"The winner lies at or beyond the edge of the space for {named}; a wider space may do better."


class _TaskSearch(NamedTuple):
    """The search for one method's parameters on one task."""

    method: str
    task: str
    trials: list[Row]
    skipped: bool  # nothing in the space changes the task's training, so it has no study

    @property
    def winner(self) -> Row | None:
        return next((trial for trial in self.trials if trial["winner"]), None)

    @property
    def given(self) -> Row | None:
        return next((trial for trial in self.trials if trial["trial"] == 0), None)


def _task_searches(sweep: NamedSweep, search: SearchSpec) -> Iterator[_TaskSearch]:
    studies = grouped(sweep.tables["trials"].to_pylist(), "method", "task")
    has_run = grouped(sweep.tables["runs"].to_pylist(), "method", "config")
    for method in sweep.manifest.tuners:
        # Tuned runs start only after the whole search, so by then no task is still waiting for its study.
        is_over = (method, "tuned") in has_run
        for task in sweep.spec.orders[0]:
            trials = studies.get((method, task), [])
            skipped = not trials and (is_over or not search.space.of(task, method))
            yield _TaskSearch(method, task, trials, skipped)


def _shown_parameters(sweep: NamedSweep, search: SearchSpec, searches: list[_TaskSearch]) -> list[str]:
    """List the searched parameters, the learning rate and the module's size. Labelled ones come first."""
    wanted = {"lr"}
    for each in searches:
        wanted |= search.space.of(each.task, each.method).keys()
        wanted |= sweep.spec.params.of(each.task, each.method).in_effect().keys() & {"prefix_length", "rank"}
    labels = sweep.manifest.labels
    return [name for name in labels if name in wanted] + sorted(wanted - labels.keys())


def _winner_cells(
    sweep: NamedSweep, search: SearchSpec, each: _TaskSearch, parameters: list[str]
) -> list[Cell]:
    if each.skipped:
        params = sweep.spec.params.of(each.task, each.method)
        return [*(shown(getattr(params, name, None)) for name in parameters), "not searched", "", ""]
    winner = each.winner
    values = [shown(setting(winner, name)) if winner else Number(None) for name in parameters]
    scores = [Number(task_score(trial, search) if trial else None) for trial in (winner, each.given)]
    return [*values, *scores, count(len(each.trials))]


def _winner_notes(sweep: NamedSweep, searches: list[_TaskSearch]) -> Iterator[str]:
    yield "Validation scores chose the winners, and so flatter them. As given is trial 0."
    if any(each.skipped for each in searches):
        yield "A task is not searched when nothing in the space changes its training."
    at_edge: dict[str, list[str]] = {}
    for each in searches:
        if winner := each.winner:
            where = f"{each.task} ({each.method})" if len(sweep.manifest.tuners) > 1 else each.task
            for finding in _edges(sweep, winner):
                at_edge.setdefault(finding, []).append(where)
    findings = [f"{finding} for {', '.join(tasks)}." for finding, tasks in at_edge.items()]
    yield from findings[:MOST_EDGES]
    if len(findings) > MOST_EDGES:
        yield f"{len(findings) - MOST_EDGES} more winners are at an edge."
    if untuned := [task for task in sweep.spec.learnt_tasks if task not in sweep.spec.orders[0]]:
        yield f"Not in order 1, and so not tuned: {', '.join(untuned)}."


def winners_table(sweep: NamedSweep, search: SearchSpec) -> Table:
    searches = list(_task_searches(sweep, search))
    parameters = _shown_parameters(sweep, search, searches)
    several = len(sweep.manifest.tuners) > 1
    rows: list[list[Cell]] = []
    for each in searches:
        names = [each.method, each.task] if several else [each.task]
        rows.append([*names, *_winner_cells(sweep, search, each, parameters)])
    keys = ["Method", "Task"] if several else ["Task"]
    columns = [
        *keys,
        *(parameter_name(sweep, name) for name in parameters),
        "Validation",
        "As given",
        "Trials",
    ]
    notes = list(_winner_notes(sweep, searches))
    return Table("Best parameters for each task", columns, rows, len(keys), notes, name="winners")


def _gains_table(sweep: NamedSweep) -> Table:
    spans = {"Order 1": [1]}
    if len(sweep.orders) > 1:
        spans["All orders"] = list(sweep.orders)
    rows: list[list[Cell]] = []
    for method in sweep.manifest.trained_methods:
        rows.append([method_name(sweep, method), sweep.manifest.tuned_by.get(method, "")])
        for orders in spans.values():
            gain = sweep.tuning_gain(sweep.first_line(method, "tuned"), orders)
            rows[-1] += [marked(sweep, gain, "tuned", orders, signed=True), _outcome(sweep, gain).cell]
    columns = ["Method", "Winners of", *(name for span in spans for name in (span, f"{span}: verdict"))]
    notes = [
        "Tuned less given, in points on the test rows, paired by order and seed.",
        *legend([sweep], rows),
    ]
    return Table("What tuning changed", columns, rows, 1, notes, name="tuning-gains")


def tuning(sweep: NamedSweep) -> list[ReportBlock]:
    search = sweep.spec.search
    if search is None:
        return []
    gains = [_gains_table(sweep)] if search.given_runs else []
    return [*sentences(sweep, search), budgets_table(sweep, search), *gains, winners_table(sweep, search)]
