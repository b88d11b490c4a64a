"""A task's metric, applied to its rows."""

from typing import Any

import numpy as np

from mocl_dist.data.kinds import kind_of
from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.errors import InputError
from mocl_dist.registry import Registry

ROUNDING = 1e-6  # a cosine or a sum of shares may exceed 1 by this much


class Scorer:
    """Applies a task's metric, and checks that every score lies between 0 and 1."""

    def __init__(self, registry: Registry, task: TaskInfo, rows: Rows) -> None:
        self._task, self._metric = task, registry.metric(task.metric)
        self._kind = kind_of(task)
        self.labels = self._kind.right_answers(task, rows)

    def score(self, predictions: np.ndarray) -> float:
        return float(self._checked(self._metric.score(self.labels, self._answers(predictions)), ()))

    def row_scores(self, predictions: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray | None:
        """Scores each of `rows`, by default all. Returns None if the metric is not a mean over rows."""
        labels = self.labels if rows is None else self.labels[rows]
        scores = self._metric.row_scores(labels, self._answers(predictions))
        return None if scores is None else self._checked(scores, labels.shape)

    def upper_bound(self, predictions: np.ndarray, scored: np.ndarray) -> float:
        return self._metric.upper_bound(self.labels, self._answers(predictions), scored)

    def errors(self, predictions: np.ndarray, confidence: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """How wrong each of `rows` is, from -1 (surely right) to 1 (surely wrong)."""
        scores = self.row_scores(predictions, rows)
        return self._kind.errors(self.labels[rows], (predictions, confidence), scores)

    def routed_scores(self, predictions: np.ndarray, home: np.ndarray) -> dict[str, float]:
        """The task's metric, its strict form and the routing accuracy.

        `home` marks the rows that were routed to their own task. The strict score counts all others as wrong.
        """
        scores = self.row_scores(predictions)
        # Blanking an answer is the last resort, since a metric such as SARI gives points to an empty one.
        strict = self.score(np.where(home, predictions, "")) if scores is None else (scores * home).mean()
        return {
            self._task.metric: self.score(predictions),
            "strict": float(strict),
            "routing": float(home.mean()),
        }

    def _answers(self, predictions: np.ndarray) -> np.ndarray:
        return self._kind.given_answers(self._task, predictions)

    def _checked(self, result: Any, shape: tuple[int, ...]) -> np.ndarray:
        try:
            scores = np.asarray(result, float).reshape(shape)
        except (TypeError, ValueError):
            wanted = "a number for each row" if shape else "one number"
            raise self._error(f"{result!r:.60}", wanted) from None
        is_valid = (scores >= -ROUNDING) & (scores <= 1 + ROUNDING)
        if not is_valid.all():
            raise self._error(f"{scores[~is_valid][0]:g}", "a score from 0 to 1")
        return scores

    def _error(self, found: str, wanted: str) -> InputError:
        task = self._task
        return InputError(f'the metric "{task.metric}" gave {found} on "{task.name}"; it must give {wanted}')
