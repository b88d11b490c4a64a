"""Scoring an epoch, and stopping as soon as it cannot beat the best one."""

from collections.abc import Sequence

import numpy as np

from mocl_dist.learning.inputs import Examples
from mocl_dist.learning.predicting import Predictions, Predictor
from mocl_dist.learning.scoring import Scorer
from mocl_dist.learning.weights import TaskWeights

CHUNKS = 16
LEAST_CHUNK_ROWS = 48
LEAST_ROWS = 4 * LEAST_CHUNK_ROWS  # with fewer, the smaller batches cost more than stopping early saves


class Validator:
    """Computes the mean validation score over `parts`, each of which holds one task's rows.

    Stopping early is exact: rows are skipped only if the epoch would lose even with all of them right.
    """

    def __init__(self, predictor: Predictor, parts: Sequence[Examples]) -> None:
        self.predictor, self.parts = predictor, parts
        self._scorers = [Scorer(predictor.registry, part.task, part.rows) for part in parts]
        self._part_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        self._row_of = np.concatenate([np.arange(len(part)) for part in parts])
        # This is above 0 for rows that were recently wrong. They are scored first, because errors are what
        # lets validation stop early.
        self.difficulty = np.zeros(len(self._row_of))

    def score(self, lineage: Sequence[TaskWeights], to_beat: float | None = None) -> tuple[float | None, int]:
        """Returns the validation score and the number of rows that were scored.

        The score is None if validation stopped because it could not exceed `to_beat`, or if a task has no
        validation rows. It is NaN if training diverged.
        """
        if not all(map(len, self.parts)):
            return None, 0
        found = [Predictions.blank(len(part)) for part in self.parts]
        scored = [np.zeros(len(part), bool) for part in self.parts]
        rows = 0
        for chunk in self._chunks(to_beat is not None):
            if to_beat is not None and rows and self._upper_bound(found, scored) <= to_beat:
                return None, rows
            for number in np.unique(self._part_of[chunk]):
                places = chunk[self._part_of[chunk] == number]
                part, own = self.parts[number], self._row_of[places]
                predictions = self.predictor.with_lineage(lineage, part.task, part.inputs.take(own))
                if not np.isfinite(predictions.confidence).all():
                    return float("nan"), rows
                found[number].put(own, predictions)
                scored[number][own] = True
                errors = self._scorers[number].errors(predictions.labels, predictions.confidence, own)
                self.difficulty[places] = (self.difficulty[places] + errors) / 2
            rows += len(chunk)
        parts = zip(self._scorers, found, strict=True)
        return float(np.mean([scorer.score(each.labels) for scorer, each in parts])), rows

    def _chunks(self, may_end_early: bool) -> list[np.ndarray]:
        rows = len(self.difficulty)
        if not may_end_early or rows < LEAST_ROWS:
            return [np.arange(rows)]
        return np.array_split(
            np.argsort(-self.difficulty, kind="stable"), min(CHUNKS, rows // LEAST_CHUNK_ROWS)
        )

    def _upper_bound(self, found: list[Predictions], scored: list[np.ndarray]) -> float:
        parts = zip(self._scorers, found, scored, strict=True)
        return float(np.mean([scorer.upper_bound(each.labels, done) for scorer, each, done in parts]))
