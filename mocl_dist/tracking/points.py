"""The points that trackers are sent. Each series starts at its first step, and comes in order."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import pyarrow as pa

Row = Mapping[str, Any]
# The columns of the `trials` table that are not parameters.
_NOT_PARAMETERS = {"trial", "value", "winner", "epochs", "seconds"}


@dataclass(frozen=True)
class Point:
    series: str  # under stages/, trials/ or scores/
    step: int
    values: dict[str, float]


def epoch_points(stage: str, task: str, seed: int, lr: float, epochs: Iterable[Row]) -> Iterator[Point]:
    series = f"stages/{_plain(task)}/seed{seed}-lr{lr:.3g}-{stage[:8]}".replace("+", "")
    for step, epoch in enumerate(epochs, 1):
        yield Point(series, step, _numbers({name: epoch[name] for name in ("loss", "validation", "seconds")}))


def table_points(tables: Mapping[str, pa.Table]) -> Iterator[Point]:
    """Yields points for the trials, and for every stage's epochs, even if another sweep trained it."""
    trials = tables["trials"].to_pylist()
    tried = {(row["study"], row["trial"], row["task"]): row["lr"] for row in trials}
    stored = {row["stage"]: row["lr"] for row in tables["stages"].to_pylist()}
    curves: dict[tuple[str, str, int, float], dict[int, Row]] = defaultdict(dict)
    for row in tables["epochs"].to_pylist():
        lr = stored.get(row["stage"]) or tried[row["study"], row["trial"], row["task"]]
        curves[row["stage"], row["task"], row["seed"], lr][row["epoch"]] = row
    for stage, epochs in curves.items():
        yield from epoch_points(*stage, epochs.values())
    yield from _trial_points(trials)


def score_points(headline: Iterable[Row]) -> Iterator[Point]:
    """Yields a point for each line of the headline scores whose runs have all finished."""
    for line in headline:
        if line["mean"] is not None:
            series = "/".join(["scores", *(_plain(line[name]) for name in ("method", "config", "router"))])
            yield Point(
                series, 0, _numbers({name: each for name, each in line.items() if type(each) is float})
            )


def _trial_points(rows: Iterable[Row]) -> Iterator[Point]:
    studies: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
    for row in rows:
        outcome = {"value": row["value"], "complete": row["state"] == "complete"}
        studies[row["study"]].setdefault(row["trial"], outcome).update(
            (f"{_plain(row['task'])}/{name}", row[name]) for name in row.keys() - _NOT_PARAMETERS
        )
    for study, trials in studies.items():
        # Trials go in order, since TensorBoard reads a lower step as a restart, and drops points.
        for number in takewhile(trials.__contains__, count()):
            yield Point(f"trials/{_plain(study)}", number, _numbers(trials[number]))


def _numbers(values: Row) -> dict[str, float]:
    numbers = {name: float(value) for name, value in values.items() if isinstance(value, int | float)}
    return {name: value for name, value in numbers.items() if math.isfinite(value)}


def _plain(name: str) -> str:
    """Makes a name safe for a folder, and short enough for MLflow's limit of 250 characters.

    It keeps the end of the name, where a study's digest is.
    """
    return re.sub(r"[^\w-]+", "_", name)[-60:].strip("_") or "_"
