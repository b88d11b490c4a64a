"""Scores from 0 to 1, over arrays of labels and predictions."""

from abc import ABC, abstractmethod
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from mocl_dist.learning.normalizing import exact_words, rouge_words
from mocl_dist.registry import Component, register


class Metric(Component, ABC):
    """Higher is better. It chooses the epoch and the trial too."""

    role = "metric"
    generative: ClassVar[bool] = False  # for tasks with a `target`; each label is then a tuple of references

    @abstractmethod
    def score(self, labels: np.ndarray, predictions: np.ndarray) -> float:
        """Both hold one class name or text for each row."""

    def upper_bound(self, labels: np.ndarray, predictions: np.ndarray, scored: np.ndarray) -> float:
        """The most that the score can be, when only the rows marked in `scored` have their prediction.

        A metric that knows it lets a lost validation end early.
        """
        return float("inf")

    def row_scores(self, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray | None:
        """Where the score is their mean."""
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

        classes = sorted(set(labels))  # text that is no label of these rows is wrong, and not a class more
        return float(f1_score(labels, predictions, labels=classes, average=self.average, zero_division=0))

    def upper_bound(self, labels: np.ndarray, predictions: np.ndarray, scored: np.ndarray) -> float:
        return self.score(labels, np.where(scored, predictions, labels))  # a right row lowers no class's F1


@register("macro_f1")
class MacroF1(WeightedF1):
    average = "macro"


class TextMetric(RowMetric):
    """A row scores as its best reference does."""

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
    """Whatever the case, the spaces and the punctuation, but a number keeps its sign, point and slash."""

    version = 2

    def compare(self, reference: str, prediction: str) -> float:
        return float(exact_words(reference) == exact_words(prediction))


@lru_cache(2**14)  # `upper_bound` asks again for every row that is already scored
def _rouge_l(reference: str, prediction: str) -> float:
    if reference == prediction:  # as in the check of a perfect model; the table of subsequences is slow
        return float(bool(rouge_words(reference)))
    return _rouge_scorer().score(reference, prediction)["rougeL"].fmeasure


@cache
def _rouge_scorer() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=rouge_words))
