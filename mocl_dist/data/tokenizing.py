"""Tokenizes text so that a special token's spelling, such as `</s>`, stays plain text in a user's row.

Transformers' `split_special_tokens` cannot do this. It applies to a whole text, template and all, and T5's
and XLM-R's vocabularies still match `</s>` under it. So each such spelling is broken by a character that no
text holds, and that character's tokens are then taken out.
"""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

Span = tuple[int, int]  # the characters at which a part of a text starts and ends

_BREAK = "\U0010fff0"  # a private-use character
# SentencePiece normalizes full-width characters to ASCII, so they too can spell a special token.
FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


def shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items two sequences have in common at their start."""
    return sum(takewhile(bool, map(operator.eq, one, other)))


@dataclass(frozen=True)
class Encoded:
    ids: list[int]  # without the special tokens that the tokenizer puts around every text
    # Returns each token's span, [tokens, 2]. It is lazy because it is slow and few rows need it.
    find_offsets: Callable[[], np.ndarray]
    spells_special_token: bool = False


class TextTokenizer:
    def __init__(self, tokenizer: Any, *, for_targets: bool = False) -> None:
        """With `for_targets` it tokenizes targets, which a translation model treats unlike its inputs."""
        self._tokenizer, self._argument = tokenizer, "text_target" if for_targets else "text"
        added = tokenizer.added_tokens_decoder
        self.special_tokens: dict[int, str] = {
            **{number: token.content for number, token in added.items() if token.special},
            **dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True)),
        }
        spellings = {each.translate(FULL_WIDTH_TO_ASCII) for each in self.special_tokens.values()}
        longest_first = sorted((each for each in spellings if len(each) > 1), key=len, reverse=True)
        self._spelling = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        (bare,), (whole,) = (self._call(["a"], special)["input_ids"] for special in (False, True))
        start = next(place for place in range(len(whole) + 1) if whole[place : place + len(bare)] == bare)
        # The special tokens that the tokenizer puts before and after every text.
        self.opening: list[int] = whole[:start]
        self.closing: list[int] = whole[start + len(bare) :]

    def encode(self, texts: Sequence[str], plain: Sequence[Sequence[Span]]) -> list[Encoded]:
        """Tokenizes texts. `plain` holds the spans of each text in which no special token may be read."""
        breaks = [self._find_breaks(text, spans) for text, spans in zip(texts, plain, strict=True)]
        broken = [
            _BREAK.join(text[start:end] for start, end in pairwise([0, *places, len(text)]))
            for text, places in zip(texts, breaks, strict=True)
        ]
        batch, rows = self._call(broken), []
        for row, (ids, places) in enumerate(zip(batch["input_ids"], breaks, strict=True)):
            find_offsets = partial(self._offsets, batch, row, broken[row], plain[row], places)
            rows.append(self._mended(ids, find_offsets(), places) if places else Encoded(ids, find_offsets))
        return rows

    def spells_special_token(self, text: str) -> bool:
        return bool(self._find_breaks(text, [(0, len(text))]))

    def _find_breaks(self, text: str, plain: Sequence[Span]) -> list[int]:
        """Finds where to break each special token that overlaps a plain span: before its last character."""
        narrow = text if text.isascii() else text.translate(FULL_WIDTH_TO_ASCII)
        return [
            found.end() - 1
            for found in self._spelling.finditer(narrow)
            if any(start < found.end() and found.start() < end for start, end in plain)
        ]

    def _mended(self, ids: list[int], offsets: np.ndarray, breaks: list[int]) -> Encoded:
        """Removes the tokens of the inserted breaks, and maps the offsets back to the original text."""
        places = np.array(breaks) + np.arange(len(breaks))
        starts, ends = offsets.T
        is_break = np.isin(starts, places) & (ends == starts + 1) & np.isin(ids, self._break_ids)
        kept = offsets[~is_break]
        return Encoded(np.array(ids)[~is_break].tolist(), lambda: kept - np.searchsorted(places, kept), True)

    @cached_property
    def _break_ids(self) -> list[int]:
        return self._call([_BREAK])["input_ids"][0]

    def _offsets(
        self, batch: Any, row: int, text: str, plain: Sequence[Span], breaks: list[int]
    ) -> np.ndarray:
        if self._tokenizer.is_fast:
            return np.array(batch.encodings[row].offsets, int).reshape(-1, 2)
        # Tokenizers written in Python, such as ByT5's, give no offsets. At each position that matters, we
        # count the tokens that the text up to there shares with the whole. Tokens in between are spread
        # evenly.
        edges = np.ravel(plain).astype(int)
        places = np.array(breaks, int) + np.arange(len(breaks))
        marks = sorted({0, len(text), *(edges + np.searchsorted(breaks, edges)), *places, *(places + 1)})
        ids, beginnings = batch["input_ids"][row], self._call([text[:mark] for mark in marks])["input_ids"]
        counts = np.maximum.accumulate([shared_length(each, ids) for each in beginnings])
        parts = [np.empty((0, 2))]
        for (start, end), count in zip(pairwise(marks), np.diff(counts), strict=True):
            bounds = np.linspace(start, end, count + 1)
            parts.append(np.stack([np.floor(bounds[:-1]), np.ceil(bounds[1:])], axis=1))
        return np.concatenate(parts).astype(int)

    def _call(self, texts: Sequence[str], add_special_tokens: bool = False) -> Any:
        return self._tokenizer(
            **{self._argument: list(texts)},
            add_special_tokens=add_special_tokens,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )
