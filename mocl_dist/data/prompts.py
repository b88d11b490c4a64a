"""Tokenizes rendered rows into the prompts that a model reads, and answers into its targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mocl_dist.data.chat import ChatFormat
from mocl_dist.data.progress import with_progress
from mocl_dist.data.rendering import Rendering, field_spans
from mocl_dist.data.tokenizing import Span, TextTokenizer
from mocl_dist.data.tokens import Tokens
from mocl_dist.data.truncation import Prompt, Truncator
from mocl_dist.errors import InputError

CHUNK_ROWS = 1024
DEFAULT_CUE = "\nAnswer:"
UNCUT = -1


@dataclass(frozen=True)
class Prompts:
    tokens: Tokens
    # [rows, shown fields]: how many of the row's tokens precede the field's truncation, or UNCUT
    cuts: np.ndarray
    # For each row, whether calling the tokenizer on its text with `truncation=True` gives the same tokens.
    is_plain: np.ndarray


def decode_answer(tokenizer: Any, ids: Sequence[int]) -> str:
    """Decodes generated tokens to the text that a metric scores."""
    return tokenizer.decode(list(ids), skip_special_tokens=True).strip()


class PromptTokenizer:
    def __init__(
        self, rendering: Rendering, tokenizer: Any, max_length: int, family: str, rows_end_lines: bool = False
    ) -> None:
        """`rows_end_lines` says that most rows have an `ending`, so that an answer starts a line."""
        self.tokenizer, self._rendering, self._family = tokenizer, rendering, family
        self.answers_in_tokens = family != "encoder"
        self.answer_continues = family == "decoder"  # The answer follows the prompt in one sequence.
        self.end_token: int = tokenizer.eos_token_id
        self._texts = TextTokenizer(tokenizer)
        self._targets = TextTokenizer(tokenizer, for_targets=True) if family == "seq2seq" else self._texts
        self.special_tokens = self._texts.special_tokens

        self._chat = ChatFormat.of(tokenizer, family) if rendering.chat_template else None
        self._opening, self._closing = self._texts.opening, self._texts.closing
        if (
            self.answer_continues
        ):  # a few decoders' tokenizers append an end token, but the answer is yet to come
            self._closing = self._unclosed(self._closing)
        self._before, self._after = "", ""
        if self._chat:
            self._opening, self._closing = [], []  # the chat format has its own special tokens
            self._before, self._after = self._chat.before, self._chat.after or DEFAULT_CUE
        elif self.answer_continues and rendering.template is None:
            self._after = DEFAULT_CUE
        self._repeated_start, self._repeated_end = self._find_repeated_tokens()
        self._room = max_length - len(self._opening) - len(self._closing)
        self._truncator = Truncator(self._texts, rendering.truncate, max_length, self._room)

        # Answers are tokenized after the prompt's fixed ending. If it ends in a field, any punctuation will
        # do.
        self._ending = self._after or rendering.cue.rstrip(" ") or ":"
        self._plain_lead = "" if self._ending[-1].isspace() else " "
        self._lead = self._find_lead()
        self._reads_endings = self.answer_continues and not self._chat
        if self._reads_endings and rows_end_lines:
            self._ending, self._lead = "\n", ""

    def prompts(self, table: pa.Table | pa.RecordBatch) -> Prompts:
        """Tokenizes rows that have the columns of `Rendering.layout`."""
        cuts = np.full((len(table), len(self._rendering.shown)), UNCUT, np.int32)
        is_plain, parts = np.zeros(len(table), bool), []
        adds_nothing = not (self._before or self._after or self._repeated_start or self._repeated_end)
        starts = range(0, len(table), CHUNK_ROWS)
        chunks = with_progress(
            (table.slice(n, CHUNK_ROWS) for n in starts), f"{len(table):,} rows", "tokenized", len
        )
        for start, chunk in zip(starts, chunks, strict=True):
            rows = []
            for row, (ids, places, spells_special_token) in enumerate(self._fitted(chunk), start):
                rows.append([*self._opening, *ids, *self._closing])
                for number, place in places.items():
                    cuts[row, number] = len(self._opening) + place
                loses_only_its_end = all(place == self._room for place in places.values())
                is_plain[row] = adds_nothing and loses_only_its_end and not spells_special_token
            parts.append(Tokens.of(rows))
        return Prompts(Tokens.join(parts), cuts, is_plain)

    def whole_prompt(self, text: str) -> str:
        """A rendered row in its chat format or with its cue, as it is tokenized when nothing is truncated."""
        return self._framed(text, [], "").text

    def answers(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenizes answers without the end token. For a decoder, they are tokenized after the prompt."""
        if self._family == "seq2seq":  # BART's answers open with a token of their own
            opening, closing = self._targets.opening, self._unclosed(self._targets.closing)
            return [[*opening, *ids, *closing] for ids in self._encode_after("", texts)]
        if not self.answer_continues:
            return self._encode_after("", texts)
        texts = [self._lead + text for text in texts]
        cue, *joined = self._encode_after(self._ending, ["", *texts])
        return [
            ids[len(cue) :] if ids[: len(cue)] == cue else self._encode_after("", [text])[0]
            for ids, text in zip(joined, texts, strict=True)
        ]

    def is_plain_answer(self, text: str) -> bool:
        """Whether the answer's tokens depend only on its text, the prompt and the tokenizer."""
        return self._lead == self._plain_lead and not self._targets.spells_special_token(text)

    def _fitted(self, chunk: pa.Table | pa.RecordBatch) -> Iterator[tuple[list[int], dict[int, int], bool]]:
        texts, endings = chunk["text"].to_pylist(), chunk["ending"].to_pylist()
        prompts = list(map(self._framed, texts, field_spans(chunk), endings))
        rows = self._texts.encode([each.text for each in prompts], [each.spans for each in prompts])
        for prompt, encoded in zip(prompts, rows, strict=True):
            yield *self._truncator.fit(prompt, encoded), encoded.spells_special_token

    def _framed(self, text: str, spans: list[Span], ending: str) -> Prompt:
        text = text.removeprefix(self._repeated_start).removesuffix(self._repeated_end)
        if self.answer_continues:  # a space belongs to the word after it
            text = text.rstrip() if self._after else text.rstrip(" ")

        def moved(place: int) -> int:
            return len(self._before) + min(max(place - len(self._repeated_start), 0), len(text))

        after = self._after + ending if self._reads_endings else self._after
        prompt = Prompt(self._before + text + after, [(moved(start), moved(end)) for start, end in spans])
        self._truncator.drop_the_unreachable(prompt)
        return prompt

    def _find_repeated_tokens(self) -> tuple[str, str]:
        """Finds special tokens at the template's start and end that every prompt gets anyway."""
        start, end = self._rendering.fixed_texts[0], self._rendering.cue
        opening = [self.special_tokens.get(number, "") for number in self._opening]
        if self._chat:
            opening = [each for each in [self.tokenizer.bos_token] if each and self._before.startswith(each)]
        for spelling in filter(None, opening):
            if start.lstrip().startswith(spelling):
                start = start.lstrip().removeprefix(spelling)
        for spelling in filter(None, map(self.special_tokens.get, reversed(self._closing))):
            if end.rstrip().endswith(spelling):
                end = end.rstrip().removesuffix(spelling)
        for spelling in self.special_tokens.values() if self._chat else ():
            if spelling in self._before + self._after and (spelling in start or spelling in end):
                raise InputError(
                    f"template: it spells {spelling}, which data.chat_template adds too; "
                    "delete the chat format from the template, or set data.chat_template=false"
                )
        return self._rendering.fixed_texts[0].removesuffix(start), self._rendering.cue.removeprefix(end)

    def _find_lead(self) -> str:
        """The white space between a decoder-only model's prompt and its answer."""
        if self._chat:
            return self._plain_lead if self._chat.answer_lead is None else self._chat.answer_lead
        if self.answer_continues and self._rendering.cue.endswith(tuple(self.special_tokens.values())):
            return ""
        return self._plain_lead

    def _encode_after(self, ending: str, texts: Sequence[str]) -> list[list[int]]:
        spans = [[(len(ending), len(ending) + len(text))] for text in texts]
        return [each.ids for each in self._targets.encode([ending + text for text in texts], spans)]

    def _unclosed(self, ids: list[int]) -> list[int]:
        return ids[:-1] if ids[-1:] == [self.end_token] else ids
