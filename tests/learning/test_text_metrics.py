"""`edit_similarity` and `sari`, against published values and plain statements of their formulas."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mocl_dist.data.rows import References
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.learning.sari import wmt_words
from mocl_dist.learning.scoring import Scorer
from mocl_dist.registry import Registry
from mocl_dist.spec import load_sweep

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
similarity = Registry().metric("edit_similarity").compare


def sari(source, output, *references):
    labels = np.fromiter([References(references, source)], object)
    return Registry().metric("sari").score(labels, np.array([output], object))


@pytest.mark.parametrize(
    ("reference", "output", "score"),
    [
        ("this is a test!", "this is a test", 0.97),  # this and the next are in fuzzywuzzy's README
        ("wuzzy fuzzy was a bear", "fuzzy wuzzy was a bear", 0.91),
        ("diet", "tide", 0.25),  # difflib's manual gives this pair in both directions
        ("tide", "diet", 0.5),
        ("x = 1", "X=1", 0.5),
        ('f ( <NUM_LIT> , "<STR_LIT>" , <NUM_LIT:7> )', 'f ( 0 , "" , 7 )', 1),
        ("a = '<STR_LIT:b>' + '<CHAR_LIT>'", "a = '<CHAR_LIT:b>' + ''", 1),
        ("<STR_LIT>", "", 0),
    ],
)
def test_edit_similarity_has_the_known_values(reference, output, score):
    assert similarity(reference, output) == score


def matching_characters(one, other):
    """Ratcliff and Obershelp's rule: the first longest common run, then the same on each side of it."""
    for length in range(len(one), 0, -1):
        for start in range(len(one) - length + 1):
            if (at := other.find(one[start : start + length])) >= 0:
                after = matching_characters(one[start + length :], other[at + length :])
                return matching_characters(one[:start], other[:at]) + length + after
    return 0


@seeded
@given(st.text("ab (é", min_size=1, max_size=12), st.text("ab (é", min_size=1, max_size=12))
def test_edit_similarity_is_the_share_of_matching_characters(reference, output):
    share = 2 * matching_characters(output, reference) / len(output + reference)
    assert similarity(reference, output) == pytest.approx(share, abs=0.00501)


def test_sari_has_the_values_that_hugging_face_publishes():
    source, output = "About 95 species are currently accepted.", "About 95 you now get in."
    known = "About 95 species are currently known."
    others = "About 95 species are now accepted.", "95 species are now accepted."
    assert sari(source, output, known, *others) == pytest.approx(0.26953601953601954)  # the card of `sari`
    assert sari(source, output, known) == pytest.approx(0.21805555555555557)  # that of `wiki_split`
    assert sari(source, source, source) == 1


def test_sari_splits_words_as_the_wmt_script_does():
    text = 'Über 1,000.5 Euro (3-4 E-Mails), "it\'s" A&amp;B. Ge-\nteilt\n«so» im Jahr 2015.'
    words = 'über 1,000.5 euro ( 3 - 4 e-mails ) , " it\'s " a & b . geteilt «so» im jahr 2015 .'
    assert " ".join(wmt_words(text)) == words


def sari_by_counting(source, output, reference):
    def mean(values):
        return np.mean(values) if values else 1

    def f1(precision, recall):
        return 2 * precision * recall / ((precision + recall) or 1)

    terms = []
    for n in (1, 2, 3, 4):
        texts = [
            [each[at : at + n] for at in range(len(each) - n + 1)] for each in (source, output, reference)
        ]
        counts = [[text.count(gram) for text in texts] for gram in set().union(*texts)]
        to_keep = sum(min(s, r) for s, _, r in counts)
        recall = sum(map(min, counts)) / to_keep if to_keep else 1
        terms.append(f1(mean([min(s, o, r) / min(s, o) for s, o, r in counts if s and o]), recall))
        terms.append(mean([max(s - o - r, 0) / (s - o) for s, o, r in counts if s > o]))
        new = [(o > 0, r > 0) for s, o, r in counts if not s]
        terms.append(f1(mean([r for o, r in new if o]), mean([o for o, r in new if r])))
    return np.mean(terms)


@seeded
@given(st.text("abc", max_size=9), st.text("abcd", max_size=9), st.text("abcd", max_size=9))
def test_sari_follows_its_formula(source, output, reference):
    """Each letter is a word."""
    found = sari(*map(" ".join, (source, output, reference)))
    assert found == pytest.approx(sari_by_counting(source, output, reference))


def test_sari_reads_a_rows_whole_fields_and_they_decide_its_digest(t5_folder, tmp_path):
    def prepared(ending):
        lines = [f"{'the cat ' * 9}{n},{ending},the cat" for n in range(10)]
        (tmp_path / "rows.csv").write_text("\n".join(["long,more,short", *lines]))
        task = {"train": tmp_path / "rows.csv", "text": ["long", "more"], "target": "short", "metric": "sari"}
        task["template"] = "a {long} an {more} was"
        fields = {"backbone": {"model": t5_folder, "max_length": 10}, "tasks": {"simpler": task}}
        return prepare(load_sweep(fields), search=False).tasks["simpler"]

    task, other = prepared("dog " * 9 + "red"), prepared("dog " * 9 + "blue")
    assert list(map(list, task.test.tokens)) == list(map(list, other.test.tokens))
    assert task.test.digest != other.test.digest
    assert not [each for each in task.findings if "never be right" in each or "perfect" in each]

    scorer = Scorer(Registry(), task.info, pickle.loads(pickle.dumps(task.test)))  # as a worker gets them
    one, two = (sari(f"{'the cat ' * 9}{n} {'dog ' * 9}red", "cat", "the cat") for n in task.test_source_rows)
    assert scorer.routed_scores(np.array(["cat", "cat"], object), np.array([True, False])) == pytest.approx(
        {"sari": (one + two) / 2, "strict": one / 2, "routing": 0.5}
    )
