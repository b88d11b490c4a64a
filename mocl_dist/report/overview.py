"""Charts that show the methods of all the sweeps together."""

from collections.abc import Iterator, Sequence

from mocl_dist.report import charts
from mocl_dist.report.charts import Style
from mocl_dist.report.model import Chart, Row, points
from mocl_dist.report.naming import line_name, variants_named
from mocl_dist.report.wording import BARS_NOTE, average, shown_config
from mocl_dist.results.statistics import Line, NamedSweep

MOST_SERIES = len(charts.PALETTE)
CONFIG_STYLES = {"given": Style(charts.GREY), "tuned": Style(charts.BLUE, "diamond", 75)}
CONFIG_SHIFTS = {"given": -4, "tuned": 4}  # in pixels, so that the two bars of one line do not overlap


def is_crowded(sweeps: Sequence[NamedSweep]) -> bool:
    """Whether the sweeps have more methods in all than one chart has colours, and so need a chart each."""
    return len(sweeps) > 1 and sum(len(sweep.spec.methods) for sweep in sweeps) > MOST_SERIES


def method_styles(sweeps: Sequence[NamedSweep]) -> dict[str, Style]:
    """Give each line the same colour and shape in every chart. Methods' main lines choose first."""
    firsts = [
        (sweep, sweep.first_line(method, sweep.configs_of(method)[0]))
        for sweep in sweeps
        for method in sweep.spec.methods
    ]
    every = [(sweep, line) for sweep in sweeps for line in sweep.lines]
    return charts.styles_for(line_name(sweep, line, sweeps) for sweep, line in firsts + every)


def _curve(sweep: NamedSweep, line: Line, name: str, tasks: int) -> Iterator[Row]:
    for after in range(1, tasks + 1):
        score = points(sweep.average_after(line, after))
        if score.value is not None:
            yield {"series": name, "curve": name, "x": after, "y": score.value, "tip": f"{name}: {score}"}


def as_tasks_arrive(sweeps: Sequence[NamedSweep], note: str = "") -> Iterator[Chart]:
    last = max(len(tasks) for sweep in sweeps for tasks in sweep.orders.values())
    curves: dict[str, list[Row]] = {}
    for sweep in sweeps:
        config = shown_config(sweep)
        for method in sweep.spec.methods:
            line = sweep.first_line(method, config)
            name = line_name(sweep, line, sweeps)
            for point in _curve(sweep, line, name, last):
                curves.setdefault(name, []).append(point)
    if last == 1 or not curves:
        return
    note = f"The mean test score of the tasks learnt so far, over orders and seeds. {note}".strip()
    if any(curve[0]["x"] > 1 for curve in curves.values()):
        note += " A router is scored only at the end."
    # The legend lists the curves by their last score, the highest first.
    styles = method_styles(sweeps)
    styles = {name: styles[name] for name in sorted(curves, key=lambda name: -curves[name][-1]["y"])}
    rows = [row for curve in curves.values() for row in curve]
    x, y = charts.counting("tasks learnt", 1, last), charts.linear("average test score")
    yield Chart("Average as tasks arrive", charts.curves(rows, styles, x, y), note)


def best_as_tasks_arrive(sweeps: Sequence[NamedSweep], best: NamedSweep) -> Iterator[Chart]:
    """Chart all the sweeps together, or only the best one if there are too many for one chart."""
    if not is_crowded(sweeps):
        return as_tasks_arrive(sweeps)
    note = f"This is the best variant, {variants_named([best], sweeps)}; each has its chart under Methods."
    return as_tasks_arrive([best], note)


def averages(sweeps: Sequence[NamedSweep]) -> Iterator[Chart]:
    rows: list[Row] = []
    for sweep in sweeps:
        for line in sweep.lines:
            score = average(sweep, line)
            if score.value is not None:
                shift = CONFIG_SHIFTS[line.config] if len(sweep.configs) > 1 else 0
                row = {"series": line.config, "x": score.value, "y": line_name(sweep, line, sweeps)}
                rows.append(row | {"tip": f"{line.config}: {score}", "shift": shift} | charts.interval(score))
    note = f"{BARS_NOTE} " if charts.has_intervals(rows) else ""
    if any(sweep.is_hindsight("tuned", sweep.orders) for sweep in sweeps):
        note += "Tuned scores include hindsight."
    if rows:
        yield Chart("Average score", charts.intervals(rows, CONFIG_STYLES, charts.linear("test score")), note)
