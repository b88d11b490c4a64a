"""A view of each task: how its search went, its learning curves, and samples of what it generates."""

import math
from collections.abc import Iterator, Mapping

from mocl_dist.report import charts
from mocl_dist.report import trials as study
from mocl_dist.report.charts import Style
from mocl_dist.report.model import Cell, Chart, Number, ReportBlock, Row, Table, View, grouped, percent
from mocl_dist.report.naming import line_name
from mocl_dist.report.overview import CONFIG_STYLES
from mocl_dist.report.wording import shown_config
from mocl_dist.results.statistics import NamedSweep

MOST_CURVES = 60  # more curves would be unreadable, and would make the page large
SAMPLES, SAMPLE_CHARACTERS = 3, 300
CUT_NOTE = "A hollow triangle is an epoch whose validation ended early: it scored at most that."


def _curve(series: str, label: str, epochs: list[Row]) -> Iterator[Row]:
    """Yield a point for each epoch of one learning curve.

    Validation stops as soon as an epoch can no longer beat the best score so far. Such an epoch has no score,
    so it is drawn at that best score as an upper bound.
    """
    best = 0.0
    for row in sorted(epochs, key=lambda row: row["epoch"]):
        if row["validation_rows"] == 0:  # the task has none
            continue
        point = {"series": series, "curve": label, "x": row["epoch"]}
        if (score := percent(row["validation"])) is None:
            tip = f"{label}: at most {best:.1f}; ended after {row['validation_rows']:,} rows"
            yield point | {"y": best, "cut": True, "tip": tip}
        else:
            best = max(best, score)
            yield point | {"y": score, "tip": f"{label}: {score:.1f}"}


def _curves(title: str, rows: list[Row], styles: Mapping[str, Style], note: str) -> Iterator[Chart]:
    if rows:
        small = {name: style._replace(size=style.size // 3) for name, style in styles.items()}
        x = charts.counting("epoch", 1, max(row["x"] for row in rows))
        if any(row.get("cut") for row in rows):
            note += f" {CUT_NOTE}"
        yield Chart(title, charts.curves(rows, small, x, charts.linear("validation score")), note.strip())


def _trial_curves(trials: list[Row], epochs: list[Row]) -> Iterator[Chart]:
    stride = math.ceil(len(trials) / MOST_CURVES)
    shown = {row["trial"]: row for place, row in enumerate(trials) if place % stride == 0 or row["winner"]}
    rows = [
        point
        for (number, seed), each in grouped(epochs, "trial", "seed").items()
        if number in shown
        for point in _curve(study.kind_of(shown[number]), f"trial {number}, seed {seed}", each)
    ]
    note = f"Showing {len(shown)} of {len(trials):,} trials, evenly spaced." if stride > 1 else ""
    return _curves("Learning curves of the trials", rows, study.KINDS, note)


def _final_curves(method: str, runs: list[Row], epochs: list[Row]) -> Iterator[Chart]:
    order, stages = min((run["order"] for run in runs), default=1), grouped(epochs, "stage")
    rows: list[Row] = []
    for run in runs:
        if run["order"] == order:
            label = f"{run['config']}, seed {run['seed']}"
            rows += _curve(run["config"], label, stages.get((run["stage"],), []))
    note = f"A line for each seed of {method}, on order {order}."
    return _curves("Learning curves of the final runs", rows, CONFIG_STYLES, note)


def _samples(sweep: NamedSweep, task: str) -> Iterator[Table]:
    """Tabulate a few generated answers. The test rows are evenly spaced, so they are not cherry-picked."""
    order = next(number for number, tasks in sweep.orders.items() if task in tasks)
    seed, config = sweep.spec.seeds[0], shown_config(sweep)
    answers: list[Row] = []
    for line in (sweep.first_line(method, config) for method in sweep.spec.methods):
        if table := sweep.predictions.get((*line, order, seed, task)):
            stride = math.ceil(len(table) / SAMPLES)
            chosen = table.sort_by("row").take(list(range(0, len(table), stride)))
            answers += [row | {"name": line_name(sweep, line)} for row in chosen.to_pylist()]

    def cut(text: str) -> str:
        return text if len(text) <= SAMPLE_CHARACTERS else f"{text[:SAMPLE_CHARACTERS]}..."

    rows: list[list[Cell]] = []
    for (number, reference), each in grouped(answers, "row", "label").items():
        rows.append([str(number), "reference", cut(reference), ""])
        rows += [
            [str(number), row["name"], cut(row["prediction"]), Number(percent(row["score"]))] for row in each
        ]
    if rows:
        notes = [f"The {config} runs on order {order} with seed {seed}. Rows count from 0 in their source."]
        yield Table("Sample outputs", ["Row", "From", "Text", "Score"], rows, 2, notes)


def task_views(sweep: NamedSweep) -> Iterator[View]:
    tables, search = sweep.tables, sweep.spec.search
    studies = grouped(tables["trials"].sort_by("trial").to_pylist(), "method", "task")
    importances = grouped(tables["importances"].to_pylist(), "method", "task")
    runs = grouped(tables["runs"].to_pylist(), "method", "task")
    epochs = grouped(tables["epochs"].to_pylist(), "study", "task")
    methods = sweep.manifest.tuners if search else sweep.spec.methods
    for task in dict.fromkeys(task for order in sweep.spec.orders for task in order):
        for method in methods:
            blocks: list[ReportBlock] = []
            if method == methods[0] and not sweep.manifest.tasks[task].classes:
                blocks += _samples(sweep, task)
            if search and (trials := studies.get((method, task))):
                blocks += study.against_parameters(sweep, trials, search)
                shares = importances.get((method, task), [])
                # A study of a single parameter always gives it an importance of 1, which says nothing.
                if len(shares) > 1 or (shares and search.strategy == "joint"):
                    blocks.append(study.importances(sweep, shares, trials))
                blocks.append(study.history(sweep, trials, search))
                blocks += _trial_curves(trials, epochs.get((trials[0]["study"], task), []))
            blocks += _final_curves(method, runs.get((method, task), []), epochs.get((None, task), []))
            yield View(f"{task} ({method})" if len(methods) > 1 else task, blocks)
