"""How far each test row moves a score.

This gives the error that a bootstrap over the rows would find, without any resampling.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SCORED_BY = ("method", "config", "router", "order", "seed", "task")


def by_score(predictions: pa.Table, *further: str) -> dict[tuple[Any, ...], pa.Table]:
    """Split the predictions into the rows behind each score, keyed by `SCORED_BY` and any further columns.

    A score's rows are written next to each other, so slicing finds them without sorting millions of rows.
    """
    if not len(predictions):
        return {}
    keys = predictions.select([*SCORED_BY, *further])
    changes = [pc.indices_nonzero(pc.not_equal(column[1:], column[:-1])) for column in keys.columns]
    ends = sorted({0, len(keys), *(place + 1 for each in changes for place in each.to_pylist())})
    parts: dict[tuple[Any, ...], list[pa.Table]] = {}
    for start, end in pairwise(ends):
        key = tuple(column[start].as_py() for column in keys.columns)
        parts.setdefault(key, []).append(predictions[start:end])
    return {key: pa.concat_tables(each) for key, each in parts.items()}


def influence(rows: pa.Table, metric: str, own_metric: str) -> np.ndarray:
    """Return how far each row moves the score. The squares sum to the score's variance.

    `metric` is "strict", "routing", or the same as `own_metric`, which is the task's own.
    """
    # Under the strict and routing metrics, only a row that was routed to its own task earns anything.
    eligible = np.ones(len(rows), bool)
    if metric != own_metric:
        eligible = _equal(rows["routed_task"], rows["task"])
    if metric == "routing":
        values = eligible.astype(float)
    elif "score" in rows.column_names and not rows["score"].null_count:
        values = np.where(eligible, rows["score"].to_numpy(), 0.0)
    elif own_metric in ("macro_f1", "weighted_f1"):
        values = _f1_influence(rows, eligible, weighted=own_metric == "weighted_f1")
    else:  # This is exact for accuracy. It approximates a plugin's metric that has no score for each row.
        values = (_equal(rows["label"], rows["prediction"]) & eligible).astype(float)
    return (values - values.mean()) / math.sqrt(max(1, len(rows) * (len(rows) - 1)))


def _equal(one: pa.ChunkedArray, other: pa.ChunkedArray) -> np.ndarray:
    return pc.equal(one, other).fill_null(False).to_numpy()


def _f1_influence(rows: pa.Table, eligible: np.ndarray, weighted: bool) -> np.ndarray:
    """Differentiate the mean F1 by each row's weight, where F1 = 2 hits / (labelled + predicted)."""
    classes = pc.unique(rows["label"])
    none = len(classes)  # the index for a prediction that matches none of the labels
    labels = pc.index_in(rows["label"], classes).to_numpy()
    predicted = pc.index_in(rows["prediction"], classes).fill_null(none).to_numpy()
    predicted = np.where(eligible, predicted, none)
    right = labels == predicted

    def share(indices: np.ndarray) -> np.ndarray:
        return np.bincount(indices, minlength=none + 1) / len(rows)

    total = np.maximum(share(labels) + share(predicted), 1e-12)
    f1 = 2 * share(labels[right]) / total
    slope = (share(labels) if weighted else np.full(none + 1, 1 / none)) / total
    values = slope[labels] * (np.where(right, 2, 0) - f1[labels]) - slope[predicted] * f1[predicted]
    # In weighted F1, a row also adds to the weight of its own class.
    return values + f1[labels] if weighted else values
