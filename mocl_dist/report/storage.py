"""Compares each method's score with the number of parameters that it keeps after its last task."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from mocl_dist.report import charts
from mocl_dist.report.model import Cell, Chart, Number, ReportBlock, Row, Table, count, grouped
from mocl_dist.report.naming import line_name
from mocl_dist.report.overview import is_crowded, method_styles
from mocl_dist.report.runs import RUN, run_stages
from mocl_dist.report.wording import average, legend, shown_config
from mocl_dist.results.estimates import whole_mean
from mocl_dist.results.statistics import Line, NamedSweep
from mocl_dist.spec.traits import MethodTraits

MARKER_WIDTH = 9  # in pixels
BESIDE_NOTE = (
    "Beside modules, a run keeps its heads, what its method stores, and the task keys or statistics that its "
    "score needs."
)
UNCOUNTED_NOTE = (
    "Where only modules were counted, repeat the sweep's command to count the rest; it trains nothing again."
)


class _Stored(NamedTuple):
    """What a line's runs keep, on average. A count is None if a run is missing or did not record it."""

    sweep: NamedSweep
    line: Line
    modules: float | None
    in_modules: float | None  # the parameters of those modules
    beside: float | None  # all other parameters

    @property
    def parameters(self) -> float | None:
        return None if self.in_modules is None else self.in_modules + (self.beside or 0)


def _stored(sweep: NamedSweep) -> Iterator[_Stored]:
    runs = grouped(sorted(run_stages(sweep.tables), key=lambda stage: stage["after"]), *RUN, "seed")
    if not runs:
        return
    fits = grouped(sweep.tables["fits"].to_pylist(), *Line._fields, "order", "seed", "task")

    def total(line: Line, columns: dict[str, bool], order: int, seed: int) -> float | None:
        """Sum columns over a run's stages. A column that maps to True counts only in the last stage."""
        stages = runs.get((line.method, line.config, order, seed), [])
        # A router's own fit takes the place of the class statistics.
        stages = [
            stage | {"statistics_parameters": own[0]["parameters"]}
            if (own := fits.get((*line, order, seed, stage["task"])))
            else stage
            for stage in stages
        ]
        counts = [
            stage[column]
            for column, last_only in columns.items()
            for stage in (stages[-1:] if last_only else stages)
        ]
        return None if len(stages) < len(sweep.orders[order]) or None in counts else sum(counts)

    def mean(line: Line, columns: dict[str, bool]) -> float | None:
        return whole_mean(
            total(line, columns, order, seed) for order in sweep.orders for seed in sweep.spec.seeds
        )

    for method, config in product(sweep.manifest.trained_methods, sweep.configs):
        traits, line = sweep.manifest.methods[method], sweep.first_line(method, config)
        yield _Stored(
            sweep,
            line,
            modules=mean(line, {"kept": traits.overwrites}),
            in_modules=mean(line, {"parameters": traits.overwrites}),
            beside=mean(line, _beside(traits, line.router)),
        )


def _beside(traits: MethodTraits, router: str) -> dict[str, bool]:
    """Name the columns that count what is kept beside modules, and whether only the last stage counts."""
    columns = {
        "head_parameters": False,
        "extra_parameters": traits.overwrites_state,
        "state_parameters": traits.overwrites_state,
    }
    if traits.weighs or router not in ("known", "gaussian"):
        columns["key_parameters"] = False
    if router not in ("known", "key", "blend"):
        columns["statistics_parameters"] = False
    return columns


def _table(stored: list[_Stored], sweeps: Sequence[NamedSweep]) -> Table:
    rows: list[list[Cell]] = [
        [
            line_name(each.sweep, each.line, sweeps),
            each.line.config,
            Number(each.modules, ".3g"),
            count(each.in_modules),
            "" if each.beside is None else count(each.beside),
            count(each.parameters),
            average(each.sweep, each.line),
        ]
        for each in stored
    ]
    notes = ["Means over the runs. Scores are with the task known, unless a router is named.", BESIDE_NOTE]
    if any(each.in_modules is not None and each.beside is None for each in stored):
        notes.append(UNCOUNTED_NOTE)
    columns = ["Method", "Config", "Modules", "In modules", "Beside them", "Parameters", "Score"]
    return Table("Stored modules", columns, rows, 2, notes + legend(sweeps, rows))


def _dots(stored: list[_Stored], sweeps: Sequence[NamedSweep]) -> Iterator[Row]:
    """Yield the chart's points. A crowded chart colours them by method alone, and has no error bars."""
    for each in stored:
        sweep, line = each.sweep, each.line
        name, score = line_name(sweep, line, sweeps), average(sweep, line)
        if each.parameters is None or score.value is None or line.config != shown_config(sweep):
            continue
        tip = f"{name}, {line.config}: {score} with {count(each.parameters)} parameters"
        dot = {"series": name, "x": each.parameters, "y": score.value, "tip": tip}
        yield dot | ({"series": line_name(sweep, line)} if is_crowded(sweeps) else charts.interval(score))


def _spread(dots: list[Row]) -> None:
    """Shift apart the series that store equally many parameters, so that none hides another."""
    for equals in grouped(dots, "x").values():
        series = list(dict.fromkeys(dot["series"] for dot in equals))
        for dot in equals:
            dot["shift"] = charts.side_by_side(series.index(dot["series"]), len(series), MARKER_WIDTH)


def _chart(dots: list[Row], sweeps: Sequence[NamedSweep]) -> Chart:
    _spread(dots)
    room = max(abs(dot["shift"]) for dot in dots) + MARKER_WIDTH
    x = charts.linear("stored parameters", zero=True, padding=room)
    x["axis"] = {"format": "~s", "tickCount": 6}
    crowded = is_crowded(sweeps)
    styles = charts.styles_for(dot["series"] for dot in dots) if crowded else method_styles(sweeps)
    notes = ["A marker for each variant."] if crowded else []
    if any(dot["shift"] for dot in dots):
        notes.append("Equal counts are drawn side by side.")
    figure = charts.scatter(dots, styles, x, charts.linear("test score"))
    return Chart("Score against stored parameters", figure, " ".join(notes))


def storage(sweeps: Sequence[NamedSweep]) -> Iterator[ReportBlock]:
    stored = [each for sweep in sweeps for each in _stored(sweep)]
    if stored:
        yield _table(stored, sweeps)
    if dots := list(_dots(stored, sweeps)):
        yield _chart(dots, sweeps)
