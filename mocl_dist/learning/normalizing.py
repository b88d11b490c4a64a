"""Splits generated text into normalized words, which the text metrics compare."""

import string
import unicodedata
from functools import cache, lru_cache
from typing import Any

import regex

from mocl_dist.data.tokenizing import FULL_WIDTH_TO_ASCII

# Chinese, Japanese, Thai, Lao, Khmer and Burmese put no spaces between words, so each letter counts as one.
_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=Complex_Context}]&&[\p{L}\p{Nl}]]"
_SPACED = rf"[[\p{{L}}\p{{Nd}}]--{_UNSPACED}]"
_MARK = r"[[\p{Mn}\p{Mc}]--\p{Variation_Selector}]"  # accents and vowel signs, but not the parts of an emoji
_WORD = regex.compile(rf"{_UNSPACED}{_MARK}*|(?:{_SPACED}{_MARK}*)+", regex.VERSION1)

_DASHES = "\N{MINUS SIGN}\N{HYPHEN}\N{NON-BREAKING HYPHEN}\N{FIGURE DASH}\N{EN DASH}\N{SMALL HYPHEN-MINUS}"
_NUMBER_SIGNS = str.maketrans(dict.fromkeys(_DASHES, "-") | {"\N{FRACTION SLASH}": "/"})
_INVISIBLE = regex.compile(r"\p{Format}")  # such as the marks of direction around a number in Arabic text
_PUNCTUATION = rf"[\p{{P}}{regex.escape(string.punctuation)}]"
_THOUSANDS = regex.compile(r"(?<!\d[.,]?)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_SPACED_OPERATOR = regex.compile(r"(?<=\d|=|^)\s*([-+*/^])\s*(?=-?\d)")
_LONE_LETTER = r"(?<!\p{L})[a-z\p{Greek}](?!\p{L})"
_QUANTITY = rf"[\p{{Sc}}.(]*(?:[\p{{N}}√∞]|\\[a-z]|{_LONE_LETTER})"  # how 5, $5, .5, (1/2), \frac and x start
_NUMBER_OR_PUNCTUATION = regex.compile(
    rf"""
    (?P<kept>
        (?<=\d) {_PUNCTUATION}+ (?=\d)            # 1.5, 1/2, 3-5 and 10:30
      | (?<![\p{{Cased}}\d-]) - (?={_QUANTITY})   # -5 and -x, but not the hyphen of covid-19
      | (?<=\de) - (?=\d)                         # 1e-5
      | (?<![\p{{Cased}}.]) \. (?=\d)             # .5
      | (?<=\d|{_LONE_LETTER}) / (?={_QUANTITY})  # x/2 and 1/x
      | (?<={_LONE_LETTER}\s*) \+                 # so that x+1 is not x-1
      | [<>] (?=[=\s-]*\d)                        # x < 5
    )
    | {_PUNCTUATION}
    """,
    regex.VERBOSE,
)


def exact_words(text: str) -> list[str]:
    """The words that exact match compares: lower case, and without punctuation except in numbers.

    A text that is only punctuation keeps it.
    """
    text = _INVISIBLE.sub("", _folded(text)).translate(_NUMBER_SIGNS)
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), _SPACED_OPERATOR.sub(r"\1", text))
    return _NUMBER_OR_PUNCTUATION.sub(lambda found: found["kept"] or "", text).split() or text.split()


def rouge_words(text: str) -> list[str]:
    """The words that ROUGE compares, in any script.

    On English they equal the stemmed words of `rouge-score`, which drops all letters outside ASCII.
    """
    return [_stem(word) if word.isascii() else word for word in _WORD.findall(_folded(text))]


def plain_code(text: str) -> str:
    """Replaces the placeholders that CodeXGLUE writes for literals, such as <NUM_LIT> and <STR_LIT:name>."""
    text = text.replace("<NUM_LIT>", "0").replace("<STR_LIT>", "").replace("<CHAR_LIT>", "")
    return regex.sub(r"(?s)<(?:NUM|STR|CHAR)_LIT:(.*?)>", r"\1", text)


def _folded(text: str) -> str:
    """Normalizes case, full-width characters and the encoding of accents."""
    text = text.translate(FULL_WIDTH_TO_ASCII).casefold()
    text = text.replace("i\N{COMBINING DOT ABOVE}", "i")  # what `casefold` makes of the Turkish İ
    return unicodedata.normalize("NFC", text)


@lru_cache(2**16)
def _stem(word: str) -> str:
    (stem,) = _english().tokenize(word)
    return stem


@cache
def _english() -> Any:
    from rouge_score.tokenizers import DefaultTokenizer

    return DefaultTokenizer(use_stemmer=True)
