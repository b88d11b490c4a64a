"""Charts of one study: the score against each parameter, the importances, and the search's history."""

from collections.abc import Iterator
from typing import Any

from mocl_dist.errors import counted
from mocl_dist.registry import Range
from mocl_dist.report import charts
from mocl_dist.report.charts import Style
from mocl_dist.report.model import Chart, Row, percent
from mocl_dist.report.parameters import is_number, parameter_name, setting, settings_text, shown
from mocl_dist.report.tuning import task_score
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.spec import SearchSpec

KINDS = {
    "pruned": Style(charts.QUIET, "square", 45),
    "complete": Style(charts.SKY),
    "failed": Style(charts.INK, charts.CROSS, 90),
    "given": Style(charts.GREEN, "diamond", 110),
    "winner": Style(charts.RED, charts.STAR, 190),
}
TRIALS_PER_PARAMETER = 10  # with fewer trials, importances depend on the sampler's seed


def kind_of(trial: Row) -> str:
    """Choose the series of `KINDS` that a trial is drawn in."""
    if trial["winner"]:
        return "winner"
    return "given" if trial["trial"] == 0 and trial["state"] != "failed" else trial["state"]


def _dot(sweep: NamedSweep, trial: Row, x: Any, score: float | None) -> Row:
    kind = kind_of(trial)
    what, failed = f"trial {trial['trial']}, {kind}", trial["state"] == "failed"
    if trial["trial"] == 0 and (trial["winner"] or failed):
        what += " (as given)"
    if failed:
        score = None
    outcome = (trial["cause"] or "no score") if score is None else f"{score:.1f}"
    return {"series": kind, "x": x, "y": score, "tip": f"{what}: {outcome}; {settings_text(sweep, trial)}"}


def _scatter(title: str, dots: list[Row], x: charts.Spec, y: str = "validation score") -> Chart:
    note = "Trials without a score lie under the plot." if any(dot["y"] is None for dot in dots) else ""
    return Chart(title, charts.scatter(dots, KINDS, x, charts.linear(y)), note)


def _numeric_axis(name: str, label: str, values: set[float], dimension: Range | list[Any]) -> charts.Spec:
    """A range is drawn on its own scale. A list is logarithmic if it is of rates, or spans two decades."""
    low, high = min(values), max(values)
    if isinstance(dimension, Range):
        log, listed = dimension.log, False
    else:
        log, listed = name == "lr" or high >= 100 * low, len(values) <= 8
    return charts.numeric(label, values, log and low > 0, listed)


def against_parameters(sweep: NamedSweep, trials: list[Row], search: SearchSpec) -> Iterator[Chart]:
    for name, dimension in search.space.of(trials[0]["task"], trials[0]["method"]).items():
        dots = [
            _dot(sweep, trial, value, task_score(trial, search))
            for trial in trials
            if (value := setting(trial, name)) is not None
        ]
        if not dots:  # this method does not read the parameter
            continue
        label, values = parameter_name(sweep, name).lower(), {dot["x"] for dot in dots}
        if all(map(is_number, values)):
            x = _numeric_axis(name, label, values, dimension)
        else:
            dots = [dot | {"x": str(shown(dot["x"]))} for dot in dots]
            x = charts.nominal(label, sorted(dot["x"] for dot in dots))
        yield _scatter(f"Score against {label}", dots, x)


def importances(sweep: NamedSweep, rows: list[Row], trials: list[Row]) -> Chart:
    complete = sum(trial["state"] == "complete" for trial in trials)
    note = f"From {counted(complete, 'complete trial')}"
    if complete < (needed := TRIALS_PER_PARAMETER * len(rows)):
        note += f": too few to trust, as it takes about {needed}"
    shares = {parameter_name(sweep, row["parameter"]): row["importance"] for row in rows}
    return Chart("Importance of each parameter", charts.bars(shares, "importance"), f"{note}.")


def history(sweep: NamedSweep, trials: list[Row], search: SearchSpec) -> Chart:
    dots, best = [], None
    for trial in trials:
        dot = _dot(sweep, trial, trial["trial"], percent(trial["value"]))
        if trial["state"] == "complete" and dot["y"] is not None:
            best = dot["y"] if best is None else max(best, dot["y"])
        dots.append(dot | {"best": best})
    y = "mean validation score" if search.strategy == "joint" else "validation score"
    return _scatter("Search history", dots, charts.counting("trial", 0, trials[-1]["trial"]), y)
