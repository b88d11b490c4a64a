"""How releases up to 874e50b showed rows to a model. What they trained must keep getting the same tokens.

Their faults are therefore kept: a template without a cue got one, a row could spell a special token, and
truncation could remove the cue or the end token. Nothing is trained with this code.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from mocl_dist.data.chat import ChatFormat
from mocl_dist.data.prompts import PromptTokenizer
from mocl_dist.data.rendering import PROMPT_RULE, Rendering, field_spans
from mocl_dist.data.tokenizing import Span
from mocl_dist.data.tokens import Tokens
from mocl_dist.errors import InputError
from mocl_dist.migrations.exports import CUTS_THE_TEXT, upgraded_rendering
from mocl_dist.spec import DataSpec, TaskSpec

_CHARACTERS_A_TOKEN = 100
_CUE = "\nAnswer:"


def rendering_as_trained(task: TaskSpec, data: DataSpec, rule: int | None, family: str) -> Rendering:
    """Returns the rendering that a stored sweep's task was trained with. Old releases stored no `rule`."""
    if rule is not None:
        return Rendering.of(task, data)
    stored = {"fields": task.text, "template": task.template, "generative": task.target is not None}
    return Rendering(**upgraded_rendering(stored | data.model_dump(), family))


def tokenize_as_trained(
    table: pa.Table | pa.RecordBatch, rendering: Rendering, tokenizer: Any, max_length: int, family: str
) -> Tokens:
    rows = rendering.layout(table)
    if rendering.rule == PROMPT_RULE:
        return PromptTokenizer(rendering, tokenizer, max_length, family).prompts(rows).tokens
    earlier, texts = _EarlierTokenizer(rendering, tokenizer, max_length, family), rows["text"].to_pylist()
    if rendering.rule == CUTS_THE_TEXT:
        return Tokens.of(earlier.cutting_the_text(texts))
    return Tokens.of(list(map(earlier.cutting_fields, texts, field_spans(rows))))


def prompt_as_trained(text: str, rendering: Rendering, tokenizer: Any, max_length: int, family: str) -> str:
    """The text that the tokenizer was given for a rendered row that needed no truncation."""
    if rendering.rule == PROMPT_RULE:
        return PromptTokenizer(rendering, tokenizer, max_length, family).whole_prompt(text)
    if rendering.rule == CUTS_THE_TEXT:
        return text
    return _EarlierTokenizer(rendering, tokenizer, max_length, family).framed(text, [])[0]


class _EarlierTokenizer:
    def __init__(self, rendering: Rendering, tokenizer: Any, max_length: int, family: str) -> None:
        self._tokenizer, self._max_length, self._continues = tokenizer, max_length, family == "decoder"
        self._adds_special_tokens = not rendering.chat_template
        self._before, self._after = "", ""
        if rendering.chat_template:
            chat = ChatFormat.of(tokenizer, family)
            self._before, self._after = chat.before, chat.after or _CUE
        elif self._continues and not rendering.cue.strip():
            self._after = _CUE

    def cutting_the_text(self, texts: list[str]) -> list[list[int]]:
        texts = [text[: self._max_length * _CHARACTERS_A_TOKEN] for text in texts]
        rows = self._encode(texts, truncation=True, max_length=self._max_length + 1)
        closing = (self._tokenizer.eos_token_id, self._tokenizer.sep_token_id)
        for ids in rows:
            if len(ids) > self._max_length:
                del ids[-2 if ids[-1] in closing else -1]
        return rows

    def cutting_fields(self, text: str, spans: list[Span]) -> list[int]:
        prompt, edges = self.framed(text, spans)
        (ids,) = self._encode([prompt])
        if (excess := len(ids) - self._max_length) <= 0:
            return ids
        bounds = [
            sum(takewhile(bool, map(int.__eq__, beginning, ids)))
            for beginning in self._encode([prompt[:edge] for edge in edges])
        ]
        depth = np.zeros(len(ids), int)
        for start, end in zip(bounds[::2], bounds[1::2], strict=True):
            depth[start:end] = np.arange(end - start)
        if np.count_nonzero(depth) < excess:
            raise InputError(f"the model's max_length of {self._max_length} leaves no room for a row's text")
        return np.delete(ids, np.argsort(depth, kind="stable")[-excess:]).tolist()

    def framed(self, text: str, spans: list[Span]) -> tuple[str, list[int]]:
        """Returns the whole prompt, and where each field starts and ends in it."""
        prompt, edges, done = self._before, [], 0
        for start, end in spans:
            prompt += text[done:start]
            edges.append(len(prompt))
            prompt += text[start : min(end, start + self._max_length * _CHARACTERS_A_TOKEN)]
            edges.append(len(prompt))
            done = end
        prompt += text[done:]
        if self._continues:
            prompt = prompt.rstrip() + self._after if self._after else prompt.rstrip(" ")
        return prompt, edges

    def _encode(self, texts: Sequence[str], **options: Any) -> list[list[int]]:
        special = self._adds_special_tokens
        rows = self._tokenizer(list(texts), add_special_tokens=special, verbose=False, **options)["input_ids"]
        if special and self._continues:
            return [ids[:-1] if ids[-1:] == [self._tokenizer.eos_token_id] else ids for ids in rows]
        return rows
