"""SARI (Xu et al., 2016), as Hugging Face's `evaluate` computes it."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

LONGEST_GRAM = 4
Grams = Counter[tuple[str, ...]]

# The tokenizer of the WMT scoring script mteval-v13a, as substitutions that apply in turn.
_WMT_RULES = (
    ("<skipped>|-\n", ""),
    ("&quot;", '"'),
    ("&amp;", "&"),
    ("&lt;", "<"),
    ("&gt;", ">"),
    (r"([!-&(-+/:-@\[-`{-~])", r" \1 "),  # ASCII punctuation, except ' , - and .
    ("([^0-9])([.,])", r"\1 \2 "),  # a point or comma stays inside a number
    ("([.,])([^0-9])", r" \1 \2"),
    ("([0-9])-", r"\1 - "),
)


@lru_cache(2**14)  # `upper_bound` asks again for every row that is already scored
def sari(source: str, output: str, references: tuple[str, ...]) -> float:
    """The mean of the scores for keeping, deleting and adding n-grams, for n from 1 to 4."""
    source_words, output_words, *reference_words = map(wmt_words, (source, output, *references))
    scores = []
    for n in range(1, LONGEST_GRAM + 1):
        # The references' counts are summed, so the other two texts count once for each reference.
        given, written = (_grams([words] * len(references), n) for words in (source_words, output_words))
        wanted = _grams(reference_words, n)
        scores += [score(given, written, wanted) for score in (_keeping, _deleting, _adding)]
    return fmean(scores)


def wmt_words(text: str) -> list[str]:
    text = f" {text.lower()} "
    for pattern, replacement in _WMT_RULES:
        text = re.sub(pattern, replacement, text)
    return text.split()


def _grams(texts: Sequence[list[str]], n: int) -> Grams:
    return Counter(tuple(words[at : at + n]) for words in texts for at in range(len(words) - n + 1))


def _keeping(given: Grams, written: Grams, wanted: Grams) -> float:
    kept = given & written
    right = kept & wanted
    return _f1(_precision(right, kept), _ratio(right.total(), (given & wanted).total()))


def _deleting(given: Grams, written: Grams, wanted: Grams) -> float:
    deleted = given - written
    return _precision(deleted - wanted, deleted)


def _adding(given: Grams, written: Grams, wanted: Grams) -> float:
    added, needed = written.keys() - given.keys(), wanted.keys() - given.keys()
    right = len(added & needed)
    return _f1(_ratio(right, len(added)), _ratio(right, len(needed)))


def _precision(right: Grams, chosen: Grams) -> float:
    return _ratio(sum(right[gram] / count for gram, count in chosen.items()), len(chosen))


def _ratio(part: float, whole: int) -> float:
    return part / whole if whole else 1.0


def _f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
