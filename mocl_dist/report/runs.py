"""Details of the final runs: scores after each task, composition weights, routes and kept modules."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product

from mocl_dist.report.model import Cell, Number, ReportBlock, Row, Table, View, count, grouped
from mocl_dist.report.wording import average, legend
from mocl_dist.results.estimates import whole_mean
from mocl_dist.results.statistics import Line, NamedSweep, Tables

RUN = ("method", "config", "order")


def _shaded(shares: Iterable[float | None]) -> Number:
    """Show the mean of the seeds' values as a cell of a heat map."""
    mean = whole_mean(shares)
    return Number(None) if mean is None else Number(100 * mean, shade=min(max(mean, 0), 1))


def _heat_map(
    title: str,
    axes: tuple[str, str],
    note: str,
    tasks: list[str],
    shares: Callable[[str, str], Iterable[float | None]],
    triangle: bool = True,
) -> Table:
    """Make a task-by-task heat map. `shares` gives a cell's value for each seed, and they are averaged.

    With `triangle`, the cells whose column is a later task than their row are left blank.
    """

    def cell(row: str, column: str) -> Number:
        return _shaded(shares(row, column))

    rows: list[list[Cell]] = [
        [row, *("" if triangle and right > down else cell(row, column) for right, column in enumerate(tasks))]
        for down, row in enumerate(tasks)
    ]
    return Table(title, [axes[0], *tasks], rows, notes=[note], heat_map=axes[1])


def _score_matrices(sweep: NamedSweep, line: Line, order: int) -> Iterator[Table]:
    """Make a heat map of a line's scores after each task, unless it was scored only after the last."""
    tasks, evaluate, unlearnt = sweep.orders[order], sweep.spec.evaluate, sweep.scores_unlearnt(line)
    held_out = evaluate.held_out if unlearnt else []
    has_future = unlearnt and evaluate.future_tasks

    def cell(after: int, task: str) -> Cell:
        if task in tasks[:after]:
            is_scored = sweep.is_scored_throughout(line) or after == len(tasks)
            metric = sweep.metric(line.router)
        else:
            is_scored, metric = has_future or task in held_out, "mixed"
        scores = (sweep.score(line, order, seed, after, task, metric) for seed in sweep.spec.seeds)
        return _shaded(scores) if is_scored else ""

    if not (sweep.is_scored_throughout(line) or held_out or has_future):
        return
    setting = "with the task known" if line.task_known else f"under {line.router}"
    note = f"Each column's test score {setting}, after each row's task was learnt."
    if has_future:
        note += " Above the diagonal are the tasks that were still to come."
    rows: list[list[Cell]] = [
        [last, *(cell(after, task) for task in (*tasks, *held_out))] for after, last in enumerate(tasks, 1)
    ]
    title = "Scores after each task" if line.task_known else f"Scores after each task {setting}"
    columns = ["After", *tasks, *(f"{task} (held out)" for task in held_out)]
    yield Table(title, columns, rows, notes=[note], heat_map="Scored on")


def _weights_matrix(rows: list[Row], tasks: list[str], seeds: list[int]) -> Table:
    weights = {(row["seed"], row["task"], row["module"]): row["weight"] for row in rows}
    scored = {(seed, task) for seed, task, _ in weights}

    def shares(task: str, module: str) -> Iterator[float | None]:
        # A pruned module has no row in the table, so its weight counts as 0.
        return (weights.get((seed, task, module), 0.0) if (seed, task) in scored else None for seed in seeds)

    note = "The mean weight, times 100, that each row's test examples give to each column's module."
    return _heat_map("Composition weights", ("Task", "Module"), note, tasks, shares)


def _routes_matrix(router: str, rows: list[Row], tasks: list[str], seeds: list[int]) -> Table:
    sent = {(row["seed"], row["task"], row["routed_task"]): row["rows"] for row in rows}
    totals = {key: sum(row["rows"] for row in each) for key, each in grouped(rows, "seed", "task").items()}

    def shares(task: str, routed: str) -> Iterator[float | None]:
        for seed in seeds:
            total = totals.get((seed, task))
            yield sent.get((seed, task, routed), 0) / total if total else None

    note = "The percentage of each row's test examples that went to each column's task."
    return _heat_map(f"Routes under {router}", ("True task", "Sent to"), note, tasks, shares, triangle=False)


def run_stages(tables: Tables) -> list[Row]:
    """Join each row of the `runs` table to its row of the `stages` table."""
    stages = {row["stage"]: row for row in tables["stages"].to_pylist()}
    return [stages[run["stage"]] | run for run in tables["runs"].to_pylist() if run["stage"] in stages]


def _kept_table(stages: list[Row], tasks: list[str], seeds: list[int]) -> Table:
    by_task = grouped(stages, "task")
    rows: list[list[Cell]] = []
    for task in tasks:
        each = by_task.get((task,), [])
        if len(each) < len(seeds):
            rows.append([task, *[Number(None)] * 4])
            continue
        weight = whole_mean(stage["module_weight"] for stage in each)
        rows.append(
            [
                task,
                count(sum(stage["kept"] for stage in each)),
                "" if weight is None else Number(weight, ".2f"),
                Number(each[0]["prune_threshold"], ".3g"),
                count(whole_mean(stage["parameters"] for stage in each)),
            ]
        )
    columns = ["Task", f"Kept (of {len(seeds)})", "Weight", "Threshold", "Parameters"]
    return Table(
        "Modules kept",
        columns,
        rows,
        notes=["Kept counts seeds. A module is dropped when its weight is under the threshold."],
    )


def _task_scores(sweep: NamedSweep, lines: list[Line], order: int) -> Table:
    columns = [
        f"{line.router} (strict)" if sweep.metric(line.router) == "strict" else line.router for line in lines
    ]
    rows: list[list[Cell]] = [
        [task, *(average(sweep, line, order, task=task) for line in lines)] for task in sweep.orders[order]
    ]
    return Table("Final scores by task and router", ["Task", *columns], rows, notes=legend([sweep], rows))


def run_views(sweep: NamedSweep) -> Iterator[View]:
    """Make a view for each method, config and order that has results, averaged over the seeds."""
    tables, seeds = sweep.tables, sweep.spec.seeds
    started = grouped(tables["scores"].select(RUN).to_pylist(), *RUN)
    weights = grouped(tables["weights"].to_pylist(), *RUN)
    routes = grouped(tables["routes"].to_pylist(), *RUN, "router")
    stages = grouped(run_stages(tables), *RUN)
    for method, config, order in product(sweep.spec.methods, ("given", "tuned"), sweep.orders):
        if (run := (method, config, order)) not in started:
            continue
        tasks, lines = sweep.orders[order], sweep.lines_of(method, config)
        blocks: list[ReportBlock] = [_task_scores(sweep, lines, order)]
        blocks += [matrix for each in lines for matrix in _score_matrices(sweep, each, order)]
        if run in weights:
            blocks.append(_weights_matrix(weights[run], tasks, seeds))
        blocks += [
            _routes_matrix(each.router, routes.get((*run, each.router), []), tasks, seeds)
            for each in lines
            if not each.task_known
        ]
        prunes = any(stage["prune_threshold"] for stage in stages.get(run, []))
        if prunes and sweep.manifest.methods[method].weighs:
            blocks.append(_kept_table(stages[run], tasks, seeds))
        name = f"{method}, {config}, order {order}"
        label = f"{name} (hindsight)" if sweep.is_hindsight(config, [order]) else name
        yield View(label, blocks, name)
