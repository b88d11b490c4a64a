import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import DefaultTokenizer

from mocl_dist.data.rows import References, Rows, TaskInfo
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


@pytest.mark.parametrize(
    ("reference", "prediction", "is_right"),
    [
        *(("-5", "5", False), ("1.5", "15", False), ("1/2", "12", False), (".5", "5", False)),
        *(("x = -3", "x = 3", False), ("-$5", "$5", False), ("-.5", ".5", False), ("1,5", "15", False)),
        *(("10:30", "1030", False), ("1e-5", "1e5", False), ("3-5", "35", False), ("是-5", "是5", False)),
        *(("(-2)", "2", False), ("0,125", "0125", False), ("1 / 2", "1 2", False), ("2^3", "23", False)),
        *(("-5", "-5.", True), ("1,000", "1000", True), ("$1,200.50", "1200.50", True), ("+5", "5", True)),
        *(("COVID-19", "covid19", True), ("1 / 2", "1/2", True), ("好。", "好", True)),
        *((f"-{each}", each, False) for each in (r"\frac{1}{2}", "(1/2)", "√2", "π", "∞", "½", "x", " 5")),
        *(("2 + 3", "2 - 3", False), ("2x+1", "2x-1", False), ("x < 5", "x > 5", False)),
        *(("π/2", "π2", False), ("1/x", "1x", False), ("x <= -5", "x >= -5", False)),
        *(("3 - 5", "3-5", True), ("x = - 3", "x = -3", True), ("- a cat", "a cat", True)),
        *(("F-16", "f16", True), ("and/or", "andor", True), ("İzmir", "izmir", True)),
        ("\N{MINUS SIGN}5", "-5", True),
        ("\N{NON-BREAKING HYPHEN}5", "-5", True),
        ("\N{LEFT-TO-RIGHT MARK}-5", "-5", True),
        ("cafe\N{COMBINING ACUTE ACCENT}", "Café", True),
    ],
)
def test_exact_match_keeps_a_numbers_sign_point_and_slash(reference, prediction, is_right):
    assert metric("exact_match").compare(reference, prediction) == is_right


@pytest.mark.parametrize(
    ("reference", "prediction", "score"),
    [
        ("bà bán cá trong buổi sáng", "bố bán cà trong buổi sáng", 4 / 6),
        ("Кошка спит дома", "кошка ест дома", 2 / 3),
        ("किताब नई है", "किताब पुरानी है", 2 / 3),  # its vowels are marks
        ("今天天气很好。", "今天天气不好", 5 / 6),
        ("GPT4は猫です", "gpt4は犬です", 4 / 5),
        ("แมวกินปลา", "แมวกินนม", 2 * 5 / (8 + 7)),
        ("コピー2枚", "コピー3枚", 4 / 5),
        ("İki kedi", "iki köpek", 1 / 2),
        ("고양이가 잔다", "고양이가 먹는다", 1 / 2),
        ("gro\N{LATIN SMALL LETTER SHARP S}e Ba\N{COMBINING DIAERESIS}ume", "GROSSE Bäume", 1),
    ],
)
def test_rouge_l_keeps_the_letters_of_every_script(reference, prediction, score):
    assert metric("rouge_l").compare(reference, prediction) == pytest.approx(score)
    assert metric("rouge_l").compare(reference, reference) == 1


WORDS = ["running", "runs", "Cats", "cat", "the", "was", "it's", "3.5", "1990s", "a_b", " ", " ", " ", "\n"]
MARKS = [*string.punctuation, *"\N{EM DASH}\N{RIGHT SINGLE QUOTATION MARK}£°…½²™🙂\ufe0f\u20e3"]
english = st.lists(st.sampled_from(WORDS) | st.sampled_from(MARKS), max_size=20).map("".join)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(english, english)
def test_rouge_l_equals_rouge_score_on_any_english(reference, prediction):
    oracle = RougeScorer(["rougeL"], tokenizer=DefaultTokenizer(use_stemmer=True))
    for text in (prediction, reference):
        assert metric("rouge_l").compare(reference, text) == oracle.score(reference, text)["rougeL"].fmeasure


@pytest.mark.parametrize(
    ("pattern", "reference", "prediction", "score"),
    [
        ("#### (.+)", "2 and 3 make 5\n#### 5", "it is 4 + 1\n#### 5\nDone", 1),
        ("#### (.+)", "2 and 3 make 5\n#### 5", "2 and 3 make 5\n#### -5", 0),
        ("#### (.+)", "#### 5", "it may be 5", 0),
        ("answer is (.)", "B", "if the answer is A, it fails, so the answer is B", 1),
        (r"-?\d+", "7 less 9 is -2", "1 less 3 is -2.", 1),
        ("is (.)|^(.):", "it is B", "B: because", 1),
        ("(.*)", "yes", "so\nyes", 1),
    ],
)
def test_answer_pattern_takes_the_answer_out_of_the_output_and_the_reference(
    pattern, reference, prediction, score
):
    rows = Rows(Tokens.of([[1]] * 2), np.zeros(2, int), ("",), "", references=(References([reference]),) * 2)
    scorer = Scorer(Registry(), TaskInfo("sums", (), (), (), "exact_match", 9, pattern), rows)
    assert scorer.score(texts(prediction, prediction)) == score
    assert scorer.upper_bound(texts(prediction, None), np.array([True, False])) == (score + 1) / 2


@pytest.mark.parametrize("name", ["accuracy", "weighted_f1", "macro_f1"])
def test_no_outcome_of_the_unscored_rows_beats_the_upper_bound(name):
    draws = np.random.default_rng(0)
    for _ in range(25):
        labels, predicted = (texts(*draws.choice(list(each), 9)) for each in ("abc", "abcx"))
        scored = draws.random(9) < 0.7
        bound = metric(name).upper_bound(labels, np.where(scored, predicted, None), scored)
        assert metric(name).score(labels, predicted) <= bound
        assert metric(name).score(labels, np.where(scored, predicted, labels)) == bound
