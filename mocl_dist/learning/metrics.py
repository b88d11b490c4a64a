"""Scores from 0 to 1, over arrays of label names."""

import numpy as np


def score(metric: str, labels: np.ndarray, predictions: np.ndarray) -> float:
    if metric == "accuracy":
        return float(np.mean(labels == predictions))
    from sklearn.metrics import f1_score

    return float(f1_score(labels, predictions, average="weighted", zero_division=0))


def routed_scores(
    metric: str, labels: np.ndarray, predictions: np.ndarray, home: np.ndarray
) -> dict[str, float]:
    """`home` marks the rows that went to their own task. `strict` counts all others as wrong."""
    return {
        metric: score(metric, labels, predictions),
        "strict": score(metric, labels, np.where(home, predictions, "")),
        "routing": float(home.mean()),
    }
