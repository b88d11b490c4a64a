"""Rendered rows to the tokens that a model reads, and answers to the tokens that it should say."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from mocl_dist.data.progress import with_progress
from mocl_dist.data.rendering import Rendering
from mocl_dist.data.tokens import Tokens
from mocl_dist.errors import InputError

CHUNK_ROWS = 1024
MAX_CHARACTERS_A_TOKEN = 100  # so that a book is not tokenized for the sake of its first page
DEFAULT_CUE = "\nAnswer:"
# Some chat templates print today's date, which would change every prompt, and so every key, overnight.
FIXED_DATE = "{% macro strftime_now(format) %}26 Jul 2024{% endmacro %}"

Span = tuple[int, int]


@dataclass
class Cuts:
    """What `max_length` removed."""

    rows: int
    lost_fields: Counter[str]  # for each field, the rows that kept none of it


def keeps_cue(rendering: Rendering, family: str) -> bool:
    """Classification on T5 and the encoders cuts at the end, as it did when their stages were stored."""
    return rendering.generative or family not in ("t5", "encoder")


class PromptTokenizer:
    def __init__(self, rendering: Rendering, tokenizer: Any, max_length: int, family: str) -> None:
        self._rendering, self._tokenizer, self._max_length = rendering, tokenizer, max_length
        self._family = family
        self._continues = family == "decoder"  # its answer follows the prompt, in one sequence
        self.answers_in_tokens = family != "encoder"
        self.end_token, self.unknown_token = tokenizer.eos_token_id, tokenizer.unk_token_id
        self.keeps_cue = keeps_cue(rendering, family)
        self._before, self._after = "", ""
        if rendering.chat_template:
            self._before, self._after = _chat_frame(tokenizer, self._continues)
        elif self._continues and not rendering.cue.strip():
            self._after = DEFAULT_CUE
        self._ending = self._after or rendering.cue.rstrip(" ")
        usual = "" if self._ending[-1:].isspace() else " "
        self._lead = _chat_lead(tokenizer, self._after, usual) if rendering.chat_template else usual
        self.unusual_lead = None if self._lead == usual else self._lead

    def prompts(self, table: pa.Table | pa.RecordBatch) -> tuple[Tokens, Cuts]:
        """Of rows with the `text` and `spans` of `Rendering.layout`."""
        cuts, parts = Cuts(0, Counter()), []
        encode = self._cutting_fields if self.keeps_cue else self._cutting_the_end
        chunks = (table.slice(start, CHUNK_ROWS) for start in range(0, len(table), CHUNK_ROWS))
        for chunk in with_progress(chunks, f"{len(table):,} rows", "tokenized", len):
            spans = [list(zip(each[::2], each[1::2], strict=True)) for each in chunk["spans"].to_pylist()]
            parts.append(Tokens.of(encode(chunk["text"].to_pylist(), spans, cuts)))
        return Tokens.join(parts), cuts

    def answers(self, texts: Sequence[str]) -> list[list[int]]:
        """Without the end token. For a decoder-only model, as they are spelt after the prompt."""
        if self._family == "seq2seq":  # BART's answers open with a token of their own
            return self._unclosed(self._tokenizer(text_target=list(texts), verbose=False)["input_ids"])
        if not self._continues:
            return self._encode(texts, special=False)
        ending, texts = self._ending, [self._lead + text for text in texts]
        cue, *joined = self._encode([ending, *(ending + text for text in texts)], special=False)
        return [
            ids[len(cue) :] if ids[: len(cue)] == cue else self._encode([text], special=False)[0]
            for ids, text in zip(joined, texts, strict=True)
        ]

    def _cutting_the_end(self, texts: list[str], spans: list[list[Span]], cuts: Cuts) -> list[list[int]]:
        texts = [text[: self._max_length * MAX_CHARACTERS_A_TOKEN] for text in texts]
        # One token too many shows which texts are cut. The last token before the closing one then goes.
        rows = self._encode(texts, truncation=True, max_length=self._max_length + 1)
        closing = (self._tokenizer.eos_token_id, self._tokenizer.sep_token_id)
        for ids, text, places in zip(rows, texts, spans, strict=True):
            if len(ids) > self._max_length:
                is_closed = ids[-1] in closing
                del ids[-1 - is_closed]
                cuts.rows += 1
                starts = self._count_tokens_before([start for start, _ in places], text, ids)
                shown = zip(self._rendering.shown, places, starts, strict=True)
                lost = {name for name, (a, b), start in shown if a < b and start >= len(ids) - is_closed}
                cuts.lost_fields.update(lost)
        return rows

    def _cutting_fields(self, texts: list[str], spans: list[list[Span]], cuts: Cuts) -> list[list[int]]:
        prompts = [self._framed(text, places) for text, places in zip(texts, spans, strict=True)]
        rows = self._encode([prompt for prompt, _ in prompts])
        for number, (prompt, edges) in enumerate(prompts):
            ids = rows[number]
            if (excess := len(ids) - self._max_length) > 0:
                # The tokens that lie deepest in their field go, so the longest field is cut first.
                depth = np.zeros(len(ids), int)
                bounds = self._count_tokens_before(edges, prompt, ids)
                for start, end in zip(bounds[::2], bounds[1::2], strict=True):
                    depth[start:end] = np.arange(end - start)
                if np.count_nonzero(depth) < excess:
                    raise InputError(
                        f"max_length {self._max_length} leaves no room for the text beside the template "
                        "and field names; raise backbone.max_length, or shorten them"
                    )
                rows[number] = np.delete(ids, np.argsort(depth, kind="stable")[-excess:]).tolist()
                cuts.rows += 1
        return rows

    def _framed(self, text: str, spans: list[Span]) -> tuple[str, list[int]]:
        """The whole prompt, and where each field starts and ends in it."""
        prompt, edges, done = self._before, [], 0
        for start, end in spans:
            prompt += text[done:start]
            edges.append(len(prompt))
            prompt += text[start : min(end, start + self._max_length * MAX_CHARACTERS_A_TOKEN)]
            edges.append(len(prompt))
            done = end
        prompt += text[done:]
        if self._continues:  # a space belongs to the word after it
            prompt = prompt.rstrip() + self._after if self._after else prompt.rstrip(" ")
        return prompt, edges

    def _count_tokens_before(self, places: list[int], text: str, ids: list[int]) -> list[int]:
        """By the tokens that each beginning shares with the whole, since not all tokenizers give offsets."""
        return [
            sum(takewhile(bool, map(int.__eq__, beginning, ids)))
            for beginning in self._encode([text[:place] for place in places])
        ]

    def _encode(self, texts: Sequence[str], special: bool = True, **options: Any) -> list[list[int]]:
        special = special and not self._rendering.chat_template  # which spells its own
        rows = self._tokenizer(
            list(texts),
            add_special_tokens=special,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
            **options,
        )["input_ids"]
        # A few decoders' tokenizers close every text, but the answer is yet to come.
        return self._unclosed(rows) if special and self._continues else rows

    def _unclosed(self, rows: list[list[int]]) -> list[list[int]]:
        return [ids[:-1] if ids[-1:] == [self._tokenizer.eos_token_id] else ids for ids in rows]


def _chat_frame(tokenizer: Any, is_decoder: bool) -> tuple[str, str]:
    """What the chat template puts before and after a user's turn."""
    if not is_decoder or not tokenizer.chat_template:
        raise InputError(
            "data.chat_template: the backbone is not a decoder-only model with a chat template; "
            "choose an instruction-tuned one, or give the task a `template`"
        )
    marker = "MOCL_DIST_ROW"
    try:
        before, after = tokenizer.apply_chat_template(
            [{"role": "user", "content": marker}],
            chat_template=FIXED_DATE + tokenizer.get_chat_template(),
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        ).split(marker)
    except Exception as error:  # a template may raise anything
        raise InputError(
            f"data.chat_template: the backbone's template cannot show one user's turn ({error}); "
            "give the task a `template` in its place"
        ) from None
    return before, after or DEFAULT_CUE


def _chat_lead(tokenizer: Any, after: str, usual: str) -> str:
    """The spaces that the chat template puts before an assistant's answer: one in Llama 2, none in Phi-4."""
    turns = [
        {"role": "user", "content": "MOCL_DIST_ROW"},
        {"role": "assistant", "content": "MOCL_DIST_ANSWER"},
    ]
    try:
        whole = tokenizer.apply_chat_template(
            turns,
            chat_template=FIXED_DATE + tokenizer.get_chat_template(),
            tokenize=False,
            enable_thinking=False,
        )
    except Exception:  # a template may raise anything
        return usual
    found = re.search(rf"MOCL_DIST_ROW{re.escape(after)}(\s*)MOCL_DIST_ANSWER", whole)
    return found[1] if found else usual
