"""The section on what `evaluate` asks for: routers after every task, held-out tasks and future tasks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from mocl_dist.report import charts
from mocl_dist.report.model import TRIVIAL, Cell, Chart, Number, ReportBlock, Row, Table, points
from mocl_dist.report.naming import line_cells, line_name
from mocl_dist.report.overview import MOST_SERIES, method_styles
from mocl_dist.report.wording import Lines, average, forgetting, is_trivial, legend, marked, shown_config
from mocl_dist.results.estimates import MeanScore
from mocl_dist.results.evaluations import (
    BACKBONE_ALONE,
    held_out_score,
    incremental_average,
    score_before_learning,
)
from mocl_dist.results.statistics import Line, NamedSweep, difference

CHANGE = f"Against {BACKBONE_ALONE.method}"
UNLEARNT_NOTE = (
    "A named router picks a learnt task's modules for each row; otherwise the latest weights answer. These "
    "scores are in no average and no forgetting."
)


def _lines(sweeps: Sequence[NamedSweep], is_wanted: Callable[[NamedSweep, Line], bool]) -> Lines:
    every = [(sweep, line) for sweep in sweeps for line in sweep.lines_under(shown_config(sweep))]
    return [pair for pair in every if is_wanted(*pair)]


def _shown(sweep: NamedSweep, line: Line, score: MeanScore | None) -> Number:
    return marked(sweep, score.estimate if score else None, line.config, sweep.orders)


def _change(sweep: NamedSweep, line: Line, score_of: Callable[[Line], MeanScore | None]) -> dict[str, Cell]:
    """The cell that compares a line with the backbone alone, paired by row, if that was scored."""
    if BACKBONE_ALONE not in sweep.lines or line == BACKBONE_ALONE:
        return {}
    gap = difference(score_of(line), score_of(BACKBONE_ALONE))
    return {CHANGE: marked(sweep, gap, line.config, sweep.orders, signed=True)}


def _table(
    title: str,
    name: str,
    note: str,
    sweeps: Sequence[NamedSweep],
    lines: Lines,
    cells_of: Callable[[NamedSweep, Line], dict[str, Cell]],
) -> Table:
    """Lay out a row for each line. `cells_of` gives its figures by column, and may leave some out."""
    names = [line_cells(sweep, line, sweeps) for sweep, line in lines]
    figures = [cells_of(sweep, line) for sweep, line in lines]
    keys, columns = (list(dict.fromkeys(key for row in part for key in row)) for part in (names, figures))
    rows: list[list[Cell]] = [
        [*(own.get(key, "") for key in keys), *(cells.get(column, "") for column in columns)]
        for own, cells in zip(names, figures, strict=True)
    ]
    notes = [note]
    if any(len(sweep.spec.seeds) > 1 for sweep, _ in lines):
        notes.append("± is the 95% interval over the seeds and the test rows.")
    if any(line.config == "tuned" for _, line in lines):
        notes.append("Parameters were tuned on the learnt tasks' validation rows.")
    return Table(title, [*keys, *columns], rows, len(keys), notes + legend(sweeps, rows), name=name)


def _chart(
    title: str,
    note: str,
    sweeps: Sequence[NamedSweep],
    lines: Lines,
    score_after: Callable[[NamedSweep, Line, int], Cell],
) -> Iterator[Chart]:
    """Draw each line's score against the number of tasks learnt."""
    last = max(len(tasks) for sweep, _ in lines for tasks in sweep.orders.values())
    rows: list[Row] = []
    for sweep, line in lines[:MOST_SERIES]:
        name = line_name(sweep, line, sweeps)
        for after in range(1, last + 1):
            score = score_after(sweep, line, after)
            if not isinstance(score, str) and score.value is not None:
                point = {"x": after, "y": score.value, "tip": f"{name}: {score}"}
                rows.append({"series": name, "curve": name} | point)
    if len(lines) > MOST_SERIES:
        note += f" Showing the first {MOST_SERIES} of {len(lines)}."
    if rows and last > 1:
        x, y = charts.counting("tasks learnt", 1, last), charts.linear("test score")
        yield Chart(title, charts.curves(rows, method_styles(sweeps), x, y), note)


def _incremental(sweeps: Sequence[NamedSweep]) -> Iterator[Table | Chart]:
    def cells(sweep: NamedSweep, line: Line) -> dict[str, Cell]:
        return {
            "Incremental": _shown(sweep, line, incremental_average(sweep, line)),
            "Final": average(sweep, line),
            "Forgetting": forgetting(sweep, line),
        }

    def score_after(sweep: NamedSweep, line: Line, after: int) -> Cell:
        return points(sweep.average_after(line, after))

    lines = _lines(sweeps, lambda sweep, line: not line.task_known and sweep.is_scored_throughout(line))
    if not lines:
        return
    note = (
        "Incremental: the mean score of the tasks learnt so far, averaged over all the steps. Final: that "
        "mean after the last task. Forgetting: a task's best earlier score, less its final score."
    )
    if any(sweep.strict for sweep, _ in lines):
        note += " Scores are strict: task and label must both be right."
    yield _table("Task unknown, after every task", "incremental", note, sweeps, lines, cells)
    note = "The mean test score of the tasks learnt so far, over orders and seeds."
    yield from _chart("Task unknown, as tasks arrive", note, sweeps, lines, score_after)


def _held_out(sweeps: Sequence[NamedSweep]) -> Iterator[Table | Chart]:
    def cells(sweep: NamedSweep, line: Line) -> dict[str, Cell]:
        tasks = sweep.spec.evaluate.held_out
        groups = {task: [task] for task in tasks} | ({"Their mean": tasks} if len(tasks) > 1 else {})
        scores = {name: final(sweep, line, each) for name, each in groups.items()}
        return scores | _change(sweep, line, lambda each: held_out_score(sweep, each, tasks))

    def final(sweep: NamedSweep, line: Line, tasks: list[str]) -> Cell:
        score = held_out_score(sweep, line, tasks)
        cell = _shown(sweep, line, score)
        if score and len(tasks) == 1 and is_trivial(sweep, score.estimate, sweep.orders, tasks[0]):
            return replace(cell, marks=cell.marks + TRIVIAL)
        return cell

    def score_after(sweep: NamedSweep, line: Line, after: int) -> Cell:
        return _shown(sweep, line, held_out_score(sweep, line, sweep.spec.evaluate.held_out, after))

    lines = _lines(sweeps, lambda sweep, line: bool(sweep.manifest.held_out) and sweep.scores_unlearnt(line))
    if not lines:
        return
    note = f"Test scores after the last task, on tasks that are never learnt. {UNLEARNT_NOTE}"
    if any(len(sweep.manifest.held_out) > 1 and BACKBONE_ALONE in sweep.lines for sweep, _ in lines):
        note += f" {CHANGE}: the difference in their mean."
    yield _table("Held-out tasks", "held-out", note, sweeps, lines, cells)
    note = "The mean test score of the held-out tasks, over orders and seeds."
    yield from _chart("Held-out tasks as tasks arrive", note, sweeps, lines, score_after)


def _future(sweeps: Sequence[NamedSweep]) -> Iterator[Table]:
    def cells(sweep: NamedSweep, line: Line) -> dict[str, Cell]:
        score = {"Before learning": _shown(sweep, line, score_before_learning(sweep, line))}
        return score | _change(sweep, line, lambda each: score_before_learning(sweep, each))

    def is_wanted(sweep: NamedSweep, line: Line) -> bool:
        return (
            sweep.spec.evaluate.future_tasks and bool(sweep.transfer_orders) and sweep.scores_unlearnt(line)
        )

    if lines := _lines(sweeps, is_wanted):
        note = f"A task's test score just before it is learnt, from the second task on. {UNLEARNT_NOTE}"
        yield _table("Future tasks", "future", note, sweeps, lines, cells)


def evaluations(sweeps: Sequence[NamedSweep]) -> Iterator[ReportBlock]:
    yield from _incremental(sweeps)
    yield from _held_out(sweeps)
    yield from _future(sweeps)
