"""Warnings about what a task's rows lose to the tokenizer and to `max_length`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.checks import alike, groups_of, quoted
from mocl_dist.data.prompts import UNCUT
from mocl_dist.data.rendering import Rendering
from mocl_dist.data.tokens import Tokens
from mocl_dist.errors import InputError

NOTABLE_UNKNOWN_SHARE = 0.05


def share(count: int, total: int, things: str) -> str:
    return f"{count:,} of the {total:,} {things} used ({count / total:.1%})"


def cut_texts(cuts: np.ndarray, rendering: Rendering, max_length: int) -> Iterator[str]:
    is_cut = cuts != UNCUT
    if rows := int(is_cut.any(axis=1).sum()):
        fields = dict.fromkeys(
            name for name, each in zip(rendering.shown, is_cut.T, strict=True) if each.any()
        )
        yield (
            f"max_length {max_length} cuts {share(rows, len(cuts), 'texts')}, "
            f"at the {rendering.truncate} of {quoted(fields)}"
        )


def unknown_tokens(tokens: Tokens, rendering: Rendering, tokenizer: Any) -> Iterator[str]:
    unknown = tokenizer.unk_token_id
    # A byte-level tokenizer, such as GPT-2's, knows every character. Its "unknown" token is really another
    # one.
    if unknown in (None, tokenizer.bos_token_id, tokenizer.eos_token_id):
        return

    def count(text: str) -> int:
        return tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"].count(unknown)

    fixed = " ".join(rendering.fixed_texts)
    if lacking := [each for each in dict.fromkeys(fixed) if not each.isspace() and count(each)]:
        yield f"template: the tokenizer has no token for {quoted(lacking)}, so the model cannot read them"
    in_rows = np.count_nonzero(tokens.ids == unknown) - count(fixed) * len(tokens)
    if (part := in_rows / len(tokens.ids)) > NOTABLE_UNKNOWN_SHARE:
        yield (
            f"{part:.0%} of the tokens are unknown to the tokenizer, and each may hide many characters; "
            "try a multilingual backbone"
        )


def identical_texts(table: pa.Table, tokens: Tokens) -> Iterator[str]:
    """Warns about different texts that get identical tokens, but only if their answers differ too."""
    hashes = np.fromiter((hash(ids.tobytes()) for ids in tokens), np.int64, len(tokens))
    _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    is_shared = sizes[groups] > 1
    shared = table.filter(is_shared)
    answers = pc.coalesce(pc.list_element(shared["references"], 0), shared["label"])
    found = (
        pa.table({"group": groups[is_shared], "text": shared["text"], "answer": answers})
        .group_by("group")
        .aggregate([("text", "count_distinct"), ("answer", "count_distinct"), ("text", "count")])
        .filter((pc.field("text_count_distinct") > 1) & (pc.field("answer_count_distinct") > 1))
    )
    if count := pc.sum(found["text_count"]).as_py():
        yield (
            f"the model cannot tell {share(count, len(table), 'texts')} from a text with another answer: "
            "they differ, but their tokens are identical; check max_length and the backbone's languages"
        )


def require_distinct_words(classes: Sequence[str], tokens: Sequence[tuple[int, ...]]) -> None:
    if groups := alike(classes, dict(zip(classes, tokens, strict=True)).__getitem__):
        raise InputError(
            f"the tokenizer cannot tell these labels apart: {groups_of(groups)}; give them `label_words`"
        )
