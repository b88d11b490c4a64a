"""Scores from 0 to 1, over arrays of labels and predictions."""

from abc import ABC, abstractmethod
from difflib import SequenceMatcher
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from mocl_dist.learning.normalizing import exact_words, plain_code, rouge_words
from mocl_dist.learning.sari import sari
from mocl_dist.registry import Component, register


class Metric(Component, ABC):
    """Scores a task's predictions from 0 to 1, and higher is better.

    The same metric gives the test scores, and chooses the best epoch and the best trial.

    Attributes:
        generative: Whether it scores generated text. Each label is then a tuple of reference texts.
        reads_source: Whether a generative metric also needs the text that the model was given. Each label
            then has the attribute `source`, with the row's fields before truncation, joined by spaces.
    """

    role = "metric"
    generative: ClassVar[bool] = False
    reads_source: ClassVar[bool] = False

    @abstractmethod
    def score(self, labels: np.ndarray, predictions: np.ndarray) -> float:
        """Scores the predictions for some rows.

        Args:
            labels: An array of [rows] with each row's true class name, or its references.
            predictions: An array of [rows] with each row's predicted class name, or its generated text.

        Returns:
            A number from 0 to 1. Anything else is an error.
        """

    def upper_bound(self, labels: np.ndarray, predictions: np.ndarray, scored: np.ndarray) -> float:
        """The highest score that is still possible when only some rows have been predicted.

        If a metric defines this, validation stops as soon as the epoch can no longer beat the best one.

        Args:
            labels: The labels of all the rows, as in `score`.
            predictions: An array of [rows], in which only the rows marked in `scored` are filled in.
            scored: A boolean array of [rows], which is true for the rows that have been predicted.

        Returns:
            A number that the final score cannot exceed. The default is infinity, which never stops early.
        """
        return float("inf")

    def row_scores(self, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray | None:
        """Scores each row by itself, for a metric that is a mean over rows.

        The report uses these scores for the sampling error of the test rows.

        Args:
            labels: The labels, as in `score`.
            predictions: The predictions, as in `score`.

        Returns:
            An array of [rows] whose mean is `score`. The default is None, for a metric that is no such mean.
        """
        return None


class RowMetric(Metric):
    @abstractmethod
    def row_scores(self, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray: ...

    def score(self, labels: np.ndarray, predictions: np.ndarray) -> float:
        return float(self.row_scores(labels, predictions).mean())

    def upper_bound(self, labels: np.ndarray, predictions: np.ndarray, scored: np.ndarray) -> float:
        scores = np.ones(len(labels))
        scores[scored] = self.row_scores(labels[scored], predictions[scored])
        return float(scores.mean())


@register("accuracy")
class Accuracy(RowMetric):
    def row_scores(self, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.equal(labels, predictions).astype(float)


@register("weighted_f1")
class WeightedF1(Metric):
    average = "weighted"

    def score(self, labels: np.ndarray, predictions: np.ndarray) -> float:
        from sklearn.metrics import f1_score

        # Average over the true classes only. Any other prediction is wrong, and does not add a class.
        classes = sorted(set(labels))
        return float(f1_score(labels, predictions, labels=classes, average=self.average, zero_division=0))

    def upper_bound(self, labels: np.ndarray, predictions: np.ndarray, scored: np.ndarray) -> float:
        # Assume that the unscored rows are right, which cannot lower any class's F1.
        return self.score(labels, np.where(scored, predictions, labels))


@register("macro_f1")
class MacroF1(WeightedF1):
    average = "macro"


class TextMetric(RowMetric):
    """A metric for generated text, which scores each row by its best-matching reference."""

    generative = True

    @abstractmethod
    def compare(self, reference: str, prediction: str) -> float: ...

    def row_scores(self, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        pairs = zip(labels, predictions, strict=True)
        return np.array(
            [max(self.compare(each, text) for each in references) for references, text in pairs], float
        )


@register("rouge_l")
class RougeL(TextMetric):
    """The F1 of the longest common subsequence of words (Lin, 2004), in any script."""

    version = 2

    def compare(self, reference: str, prediction: str) -> float:
        return _rouge_l(reference, prediction)


@register("exact_match")
class ExactMatch(TextMetric):
    """Exact match, ignoring case, spacing and punctuation. A number keeps its sign, point and slash."""

    version = 2

    def compare(self, reference: str, prediction: str) -> float:
        return float(exact_words(reference) == exact_words(prediction))


@register("edit_similarity")
class EditSimilarity(TextMetric):
    """The share of characters that match, in whole percent, as CodeXGLUE and TRACE score a line of code."""

    def compare(self, reference: str, prediction: str) -> float:
        if not prediction:
            return 0.0
        return round(100 * SequenceMatcher(None, plain_code(prediction), plain_code(reference)).ratio()) / 100


@register("sari")
class Sari(RowMetric):
    """How well a simplification keeps, deletes and adds words, judged by all of its references together."""

    generative = True
    reads_source = True

    def row_scores(self, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        pairs = zip(labels, predictions, strict=True)
        return np.array([sari(references.source, text, tuple(references)) for references, text in pairs])


@lru_cache(2**14)  # `upper_bound` asks again for every row that is already scored
def _rouge_l(reference: str, prediction: str) -> float:
    if reference == prediction:  # a shortcut for `check_attainable`, since the full computation is slow
        return float(bool(rouge_words(reference)))
    return _rouge_scorer().score(reference, prediction)["rougeL"].fmeasure


@cache
def _rouge_scorer() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=rouge_words))
