"""Score against the parameters that a run keeps after its last task."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mocl_dist.report import charts
from mocl_dist.report.model import Block, Cell, Chart, Number, Row, Table, count, grouped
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
    """Means over a line's runs. None where a run is missing, or the table lacks the count."""

    modules: float | None
    in_modules: float | None
    beside: float | None


def _stored(sweep: NamedSweep) -> Iterator[tuple[Line, _Stored]]:
    runs = grouped(sorted(run_stages(sweep.tables), key=lambda stage: stage["after"]), *RUN, "seed")

    def total(line: Line, columns: dict[str, bool], order: int, seed: int) -> float | None:
        """`columns` say whether the last stage's count stands for the whole run."""
        stages = runs.get((line.method, line.config, order, seed), [])
        counts = [
            stage[column]
            for column, is_last in columns.items()
            for stage in (stages[-1:] if is_last else stages)
        ]
        return None if len(stages) < len(sweep.orders[order]) or None in counts else sum(counts)

    def mean(line: Line, columns: dict[str, bool]) -> float | None:
        return whole_mean(
            total(line, columns, order, seed) for order in sweep.orders for seed in sweep.spec.seeds
        )

    for method in sweep.spec.methods if runs else ():
        traits = sweep.manifest.methods[method]
        for line in (sweep.first_line(method, config) for config in sweep.configs):
            parts = (
                {"kept": traits.overwrites},
                {"parameters": traits.overwrites},
                _beside(traits, line.router),
            )
            yield line, _Stored(*(mean(line, columns) for columns in parts))


def _beside(traits: MethodTraits, router: str) -> dict[str, bool]:
    columns = {"head_parameters": False} | dict.fromkeys(
        ("extra_parameters", "state_parameters"), traits.overwrites_state
    )
    if traits.weighs or router not in ("known", "gaussian"):
        columns["key_parameters"] = False
    if router not in ("known", "key", "blend"):
        columns["statistics_parameters"] = False
    return columns


def storage(sweeps: Sequence[NamedSweep]) -> Iterator[Block]:
    rows: list[list[Cell]] = []
    dots: list[Row] = []
    crowded, is_uncounted = is_crowded(sweeps), False
    for sweep in sweeps:
        for line, (modules, in_modules, beside) in _stored(sweep):
            name, score = line_name(sweep, line, sweeps), average(sweep, line)
            parameters = None if in_modules is None else in_modules + (beside or 0)
            is_uncounted |= in_modules is not None and beside is None
            counts = count(in_modules), "" if beside is None else count(beside), count(parameters)
            rows.append([name, line.config, Number(modules, ".3g"), *counts, score])
            if parameters is not None and score.value is not None and line.config == shown_config(sweep):
                tip = f"{name}, {line.config}: {score} with {count(parameters)} parameters"
                dot = {
                    "series": line_name(sweep, line) if crowded else name,
                    "x": parameters,
                    "y": score.value,
                }
                dots.append(dot | {"tip": tip} | ({} if crowded else charts.interval(score)))
    if rows:
        notes = ["Means over the runs. Scores are with the task known, unless a router is named."]
        notes += [BESIDE_NOTE, UNCOUNTED_NOTE] if is_uncounted else [BESIDE_NOTE]
        columns = ["Method", "Config", "Modules", "In modules", "Beside them", "Parameters", "Score"]
        yield Table("Stored modules", columns, rows, 2, notes + legend(sweeps, rows))
    for equals in grouped(dots, "x").values():
        series = list(dict.fromkeys(dot["series"] for dot in equals))
        for dot in equals:
            dot["shift"] = MARKER_WIDTH * (series.index(dot["series"]) - (len(series) - 1) / 2)
    if dots:
        room = max(abs(dot["shift"]) for dot in dots) + MARKER_WIDTH
        x = charts.linear("stored parameters", zero=True, padding=room) | {
            "axis": {"format": "~s", "tickCount": 6}
        }
        styles = charts.styles_for(dot["series"] for dot in dots) if crowded else method_styles(sweeps)
        note = "A marker for each variant. " * crowded
        note += "Equal counts are drawn side by side." * any(dot["shift"] for dot in dots)
        figure = charts.scatter(dots, styles, x, charts.linear("test score"))
        yield Chart("Score against stored parameters", figure, note.strip())
