import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.data.tokens import Tokens
from mocl_dist.errors import InputError
from mocl_dist.learning.metrics import Accuracy
from mocl_dist.learning.scoring import Scorer
from mocl_dist.registry import Registry

metric = Registry().metric


def texts(*values):
    return np.fromiter(values, object, len(values))


def scorer_of(name, labels):
    names, numbers = np.unique(labels, return_inverse=True)
    rows = Rows(Tokens.of([[1]] * len(labels)), numbers, tuple(names), "")
    return Scorer(Registry(), TaskInfo("topic", rows.names, rows.names, (), name), rows)


@pytest.mark.parametrize("value", [87.5, -0.2, float("nan"), float("inf"), None, "high"])
def test_a_value_outside_0_to_1_is_an_error_that_names_the_metric(monkeypatch, value):
    labels = texts(*"ab")
    monkeypatch.setattr(Accuracy, "score", lambda *_: value)
    monkeypatch.setattr(Accuracy, "row_scores", lambda *_: [0.5, value])
    scorer = scorer_of("accuracy", labels)
    for score in (scorer.score, scorer.row_scores):
        with pytest.raises(InputError, match=r'the metric "accuracy" gave .* on "topic"; it must give'):
            score(labels)


def test_classification_metrics_match_values_worked_out_by_hand():
    labels, predicted = texts(*"aaabbc"), texts(*"aabbxc")
    home = np.array([True, False, True, True, False, True])
    expected = {  # F1 is 4/5, 1/2 and 1 for a, b and c; in strict, a has 1/2
        "accuracy": (4 / 6, 3 / 6),
        "weighted_f1": ((3 * 0.8 + 2 * 0.5 + 1) / 6, (3 * 0.5 + 2 * 0.5 + 1) / 6),
        "macro_f1": ((0.8 + 0.5 + 1) / 3, (0.5 + 0.5 + 1) / 3),
    }
    for name, (score, strict) in expected.items():
        found = scorer_of(name, labels).routed_scores(predicted, home)
        assert found == pytest.approx({name: score, "strict": strict, "routing": 4 / 6})


def test_rouge_l_is_rouge_scores_with_stemming_and_the_best_reference():
    references = texts(("the cats were running home", "a dog"), ("rain",), ("no overlap", "Sun, at last!"))
    predicted = texts("a cat runs home", "", "at last the sun")
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    pairs = zip(references, predicted, strict=True)
    expected = [scorer.score_multi(each, text)["rougeL"].fmeasure for each, text in pairs]
    assert expected[0] == pytest.approx(2 * 3 / (5 + 4))
    assert metric("rouge_l").row_scores(references, predicted).tolist() == expected
    assert metric("rouge_l").score(references, predicted) == pytest.approx(np.mean(expected))


def test_exact_match_overlooks_only_case_spaces_and_punctuation():
    references = texts(("New York", "NYC"), ("好",), ("a b",), ("?",), ("好",))
    predicted = texts(" nyc.", "好", "a c", "", "坏")
    assert metric("exact_match").row_scores(references, predicted).tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("name", ["accuracy", "weighted_f1", "macro_f1"])
def test_no_outcome_of_the_unscored_rows_beats_the_upper_bound(name):
    draws = np.random.default_rng(0)
    for _ in range(25):
        labels, predicted = (texts(*draws.choice(list(each), 9)) for each in ("abc", "abcx"))
        scored = draws.random(9) < 0.7
        bound = metric(name).upper_bound(labels, np.where(scored, predicted, None), scored)
        assert metric(name).score(labels, predicted) <= bound
        assert metric(name).score(labels, np.where(scored, predicted, labels)) == bound
