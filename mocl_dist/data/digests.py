"""Hashes of rows, which represent them in keys. Stored stages depend on every detail here."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mocl_dist.data.prompts import CHUNK_ROWS, Prompts, PromptTokenizer
from mocl_dist.data.rows import Rows

# On these backbones a classification row is hashed by its text, unless its tokens also depend on something
# else, such as a truncated field.
HASHED_BY_TEXT = ("t5", "encoder")


def row_digests(
    table: pa.Table, prompts: Prompts, rows: Rows, prompter: PromptTokenizer, family: str
) -> np.ndarray:
    """Hashes each row, as [rows, 32] bytes. A split's digest hashes these, so no text is read twice."""
    answers = _values(table, "label") if rows.targets is None else _targets(rows, prompter)
    by_text = prompts.is_plain & (family in HASHED_BY_TEXT and rows.targets is None)
    digests = bytearray()
    for text, ids, answer, text_decides in zip(
        _values(table, "text"), rows.tokens, answers, by_text, strict=True
    ):
        prompt = text if text_decides else ids.astype("<i4").tobytes().hex()
        digests += hashlib.sha256(f"{len(answer)}:{answer}{prompt}".encode()).digest()
    return np.frombuffer(digests, np.uint8).reshape(-1, 32)


def _targets(rows: Rows, prompter: PromptTokenizer) -> Iterator[str]:
    for references, ids in zip(rows.references or (), rows.targets or (), strict=True):
        answer = references if prompter.is_plain_answer(references[0]) else [references, ids.tolist()]
        # The tokens do not show the truncated part of a source, which the metric still reads.
        yield json.dumps(answer if references.source is None else {"answer": answer, "of": references.source})


def _values(table: pa.Table, column: str) -> Iterator[Any]:
    return (value for batch in table.to_batches(CHUNK_ROWS) for value in batch[column].to_pylist())
