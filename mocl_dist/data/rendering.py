"""Renders a row's fields as the one text that the model reads."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.columns import TEXT, text_column
from mocl_dist.data.templates import Template
from mocl_dist.errors import InputError
from mocl_dist.spec import DataSpec, TaskSpec
from mocl_dist.spec.tasks import Truncate

SPANS = pa.list_(pa.int32())
# The version of the rules that turn fields into tokens. Raise it when the same fields get other tokens, and
# keep the previous rule for the models that it trained.
PROMPT_RULE = 3
_LAST_LINE_BREAKS = r"(?P<breaks>\n{1,4})[ \t]*$"  # a few at most, since they are never cut


@dataclass(frozen=True)
class Rendering:
    fields: dict[str, str]  # {name shown to the model: column}
    template: str | None = None
    field_names: bool = True
    chat_template: bool = field(default=False, metadata={"added": True})
    # These affect only a row's tokens and not its text, so they are left out of comparisons.
    truncate: Truncate = field(default="end", compare=False)
    rule: int = field(default=PROMPT_RULE, compare=False)  # lower for a model that an earlier release trained

    @classmethod
    def of(cls, task: TaskSpec, data: DataSpec) -> Self:
        return cls(dict(task.text), task.template, data.field_names, data.chat_template, task.truncate)

    def __post_init__(self) -> None:
        if not self.fields:
            raise InputError("text: name at least one column")
        _ = self._parts  # a template that cannot be read is refused at once

    @cached_property
    def _parts(self) -> Template:
        if self.template is None:
            return Template(("",) * (len(self.fields) + 1), tuple(self.fields))
        return Template.parse(self.template, self.fields)

    @property
    def shown(self) -> tuple[str, ...]:
        """The fields' names, in the order that the model reads them."""
        return self._parts.names

    @property
    def fixed_texts(self) -> tuple[str, ...]:
        """What the template puts before each field, and after the last."""
        return self._parts.texts

    @property
    def cue(self) -> str:
        """What the template puts after the last field."""
        return self._parts.texts[-1]

    @property
    def keeps_endings(self) -> bool:
        """Whether the template is a single field. It passes on prompts, whose last line breaks matter."""
        return self.template is not None and self.fixed_texts == ("", "")

    def render(self, table: pa.Table | pa.RecordBatch) -> pa.Array:
        """One string for each row; it is empty when all of the row's fields are."""
        return self.layout(table)["text"]

    def layout(self, table: pa.Table | pa.RecordBatch) -> pa.RecordBatch:
        """Each row's `text`, its `spans` and its `ending`.

        The spans are the characters at which each shown field starts and ends.
        """
        values = {name: _tidy(text_column(table, column)) for name, column in self.fields.items()}
        is_filled = {name: pc.not_equal(value, "") for name, value in values.items()}
        leads: list[pa.Array | str] = []  # what comes before each field
        has_text = pa.repeat(False, len(table))
        for number, name in enumerate(self.shown):
            if self.template is not None:
                leads.append(self._parts.texts[number])
            else:
                lead = f"{name}: " if self.field_names else ""
                leads.append(pc.if_else(is_filled[name], pc.if_else(has_text, f" {lead}", lead), ""))
            has_text = pc.or_(has_text, is_filled[name])
        pieces = [
            piece for lead, name in zip(leads, self.shown, strict=True) for piece in (lead, values[name])
        ]
        # the last is the join's separator
        pieces = [pc.cast(piece, TEXT) for piece in (*pieces, self.cue, "")]
        lengths = [pc.if_else(has_text, pc.utf8_length(piece), 0).to_numpy() for piece in pieces[:-2]]
        edges = np.stack(lengths, axis=1).cumsum(axis=1, dtype=np.int32)
        spans = pa.FixedSizeListArray.from_arrays(edges.ravel(), len(lengths)).cast(SPANS)
        text = pc.if_else(has_text, pc.binary_join_element_wise(*pieces), "")
        return pa.record_batch({"text": text, "spans": spans, "ending": self._endings(table)})

    def _endings(self, table: pa.Table | pa.RecordBatch) -> pa.Array:
        """Each row's trailing line breaks, if they are kept."""
        if not self.keeps_endings:
            return pa.repeat(pa.scalar("", TEXT), len(table))
        prompts = _unix_lines(text_column(table, self.fields[self.shown[0]]))
        return pc.struct_field(pc.extract_regex(prompts, _LAST_LINE_BREAKS), 0).fill_null("")


def field_spans(rows: pa.Table | pa.RecordBatch) -> list[list[tuple[int, int]]]:
    """The `spans` of `Rendering.layout`, as a start and an end for each field."""
    return [list(zip(edges[::2], edges[1::2], strict=True)) for edges in rows["spans"].to_pylist()]


def field_texts(rows: pa.Table) -> list[str]:
    """Each row's non-empty fields, joined by spaces, without their names or the template's own text."""
    return [
        " ".join(text[start:end] for start, end in spans if end > start)
        for text, spans in zip(rows["text"].to_pylist(), field_spans(rows), strict=True)
    ]


def inputs_reveal_task(renderings: Iterable[Rendering]) -> bool:
    """Whether a router could tell tasks apart by their templates or field names alone."""
    shapes = {each.template or (tuple(each.fields) if each.field_names else ()) for each in renderings}
    return len(shapes) > 1


def _tidy(values: pa.Array) -> pa.Array:
    """Normalizes line ends and strips outer spaces, which depend on the program that saved the file."""
    return _unix_lines(pc.utf8_trim_whitespace(values))


def _unix_lines(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(values, "\r\n?", "\n")
