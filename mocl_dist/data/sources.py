"""One split of a task, from files, memory or the hub, as rows of text and answer."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.answers import UNANSWERABLE, read_labels, read_references, unanswerable_rows
from mocl_dist.data.checks import spelt_lists
from mocl_dist.data.columns import TEXT, MissingColumnError, cell_values, is_path
from mocl_dist.data.limits import MAX_FIELD_CHARACTERS, MAX_LABEL_CHARACTERS
from mocl_dist.data.readers.files import has_header_row, read_batches, read_line_file
from mocl_dist.data.readers.memory import table_batches
from mocl_dist.data.readers.placeholders import refuse_placeholders
from mocl_dist.data.readers.text_files import Warn
from mocl_dist.data.rendering import SPANS, Rendering
from mocl_dist.data.where import RowFilter
from mocl_dist.errors import InputError, nearest, prefixed
from mocl_dist.spec import TaskSpec
from mocl_dist.spec.loading import locate
from mocl_dist.spec.tasks import SPLITS, InMemory

REFERENCES = pa.large_list(TEXT)
# `row` is the index in the source, from 0. A generative task's labels are "", and a classification task's
# references are null.
EXAMPLES = pa.schema(
    {"row": pa.int64(), "text": TEXT, "spans": SPANS, "ending": TEXT, "label": TEXT, "references": REFERENCES}
)
_UNANSWERABLE = f'questions have no answer, so their target is "{UNANSWERABLE}"'
_SEVERAL_TURNS = "conversations have several turns; each is one row, whose target is its last answer"


@dataclass(frozen=True)
class Split:
    origin: str  # the file or hub split, for messages
    table: pa.Table  # has the schema EXAMPLES; a missing text or label is ""


def read_splits(
    spec: TaskSpec, rendering: Rendering, warn: Warn, needs_train: bool = True
) -> dict[str, Split]:
    """The splits that the task has. Without `needs_train`, test rows alone will do."""
    wanted = [*spec.text.values(), spec.answer, *spec.where]
    splits = {}
    for split, origin, batches in (_hub_splits if spec.hub else _own_splits)(spec, wanted, warn, needs_train):
        try:
            splits[split] = _examples(origin, batches, spec, rendering, warn, split == "train")
            _require_answers(splits[split], split, spec)
        except MissingColumnError as error:
            if split == "train" or error.column != spec.answer:
                raise
            raise InputError(f"{error} ({_if_withheld(split, spec)})") from None
    return splits


def _require_answers(source: Split, split: str, spec: TaskSpec) -> None:
    """Refuses a validation or test source with no answers, as many benchmarks publish their test rows."""
    if spec.target is None:
        answers = pc.utf8_trim_whitespace(source.table["label"])
    else:
        answers = pc.list_flatten(source.table["references"])
    is_blank = pc.is_in(answers, pa.array(["", UNANSWERABLE] if spec.target else [""], TEXT))
    if split != "train" and pc.all(is_blank, min_count=0).as_py():
        raise InputError(
            f'{source.origin}: no row has an answer in "{spec.answer}" ({_if_withheld(split, spec)})'
        )


def _if_withheld(split: str, spec: TaskSpec) -> str:
    kind = "split" if spec.hub else "file"
    advice = f"if its answers are withheld, give a labelled {kind} as `{split}`"
    if split == "test":
        advice += f", such as the validation {kind}"
    return advice if spec.hub else f"{advice}, or delete `{split}` to hold rows out of the training file"


_Sources = Iterator[tuple[str, str, Iterable[pa.RecordBatch]]]  # split, origin, rows


def _hub_splits(spec: TaskSpec, wanted: list[str], warn: Warn, needs_train: bool) -> _Sources:
    import datasets

    try:
        splits = datasets.load_dataset(spec.hub, spec.hub_config)
    except Exception as error:  # the library raises many kinds, and hides the cause behind its own
        if (clone := Path(str(spec.hub))).is_dir():
            with prefixed(str(clone)):
                refuse_placeholders(clone)
        raise InputError(
            f"{spec.hub}: cannot be loaded from the hub ({error.__cause__ or error}); "
            f"give --data-dir or local files. {spec.download or ''}".strip()
        ) from None
    required = "train" if needs_train or "train" in splits else "test"
    for split in SPLITS:
        name = getattr(spec, split)
        if name is None and split != required and (split != "test" or split not in splits):
            continue
        if (name := str(name or split)) not in splits:
            raise InputError(f'{spec.hub}: no split "{name}"; {nearest(name, splits)}')
        origin = f"{spec.hub} ({name})"
        yield split, origin, table_batches(splits[name], wanted, origin, warn)


def _own_splits(spec: TaskSpec, wanted: list[str], warn: Warn, needs_train: bool) -> _Sources:
    for split in SPLITS:
        source = getattr(spec, split)
        if isinstance(source, InMemory):
            if source.table is None:
                raise InputError(
                    f"{split}: {source} was given from Python, and is not stored; "
                    "give that table again, or a file in its place"
                )
            yield split, f"{split} {source}", table_batches(source.table, wanted, f"{split} {source}", warn)
            continue
        # A saved DatasetDict holds a folder for each split.
        if isinstance(folder := source or spec.train, str) and locate(Path(folder, split, "state.json")):
            source = str(Path(folder, split))
        if source is None:
            if split == "train" and needs_train:
                raise InputError("train: give a file, or `hub`")
            continue
        files = list(source.values()) if isinstance(source, dict) else [source]
        for file in files:
            if locate(file) is None:
                raise InputError(f"{file}: no such file" + (f". {spec.download}" if spec.download else ""))
        if isinstance(source, dict):
            yield split, ", ".join(files), aligned_lines(source, spec.encoding)
        else:
            batches = read_batches(source, wanted, spec.encoding, spec.columns, limited=True, warn=warn)
            yield split, str(locate(source)), batches


def aligned_lines(files: dict[str, str], encoding: str) -> list[pa.RecordBatch]:
    columns = {}
    for name, file in files.items():
        columns[name] = pa.Table.from_batches(read_line_file(file, name, encoding))[name]
    # Editors leave empty lines at the end.
    filled = [np.flatnonzero(pc.match_substring_regex(values, r"\S")) for values in columns.values()]
    rows = max((int(lines[-1]) + 1 for lines in filled if len(lines)), default=0)
    if any(len(values) < rows for values in columns.values()):
        counts = ", ".join(f"{files[name]} has {len(values):,}" for name, values in columns.items())
        raise InputError(f"these files must have a line for each row, but {counts}")
    return pa.table({name: values[:rows] for name, values in columns.items()}).to_batches()


def _examples(
    origin: str,
    batches: Iterable[pa.RecordBatch],
    spec: TaskSpec,
    rendering: Rendering,
    warn: Warn,
    is_training: bool,
) -> Split:
    parts, start, where = [], 0, RowFilter(spec.where)
    conventions: Counter[str] = Counter()
    texts = [*spec.text.values(), *filter(None, [spec.target])]
    for batch in batches:
        with prefixed(origin):
            rows = pa.array(np.arange(start, start + len(batch)))
            part = pa.record_batch(
                [rows, *rendering.layout(batch).columns, *_answers(batch, spec)], schema=EXAMPLES
            )
            keep = where.keeps(batch)
            part = part.filter(keep) if spec.where else part
            conventions += _conventions(batch.filter(keep) if spec.where else batch, spec)
            _require_short(part, "text", MAX_FIELD_CHARACTERS, "shorten it")
            _require_short(
                part,
                "label",
                MAX_LABEL_CHARACTERS,
                "if it is text to generate, name its column as the `target`",
            )
        if start == 0 and has_header_row(Path(origin)):
            for finding in spelt_lists(batch, [name for name in texts if not is_path(batch, name)]):
                warn(f"{Path(origin).name}: {finding}")
        parts.append(part)
        start += len(batch)
    table = pa.Table.from_batches(parts, EXAMPLES)
    if not len(table):
        raise InputError(f"{origin}: no rows" + (f" match `where`, {spec.where}" if start else ""))
    if is_training:  # a test file may well lack a rare value
        for finding in where.unmatched():
            warn(f"{Path(origin).name}: {finding}")
    for convention, count in conventions.items():
        warn(f"{Path(origin).name}: {count:,} of {len(table):,} {convention}")
    return Split(origin, table)


def _answers(batch: pa.RecordBatch, spec: TaskSpec) -> tuple[pa.Array, pa.Array]:
    """The labels and the references."""
    if spec.target is None:
        return read_labels(batch, spec.label, spec.labels or ()), pa.nulls(len(batch), REFERENCES)
    references = pa.array(read_references(batch, spec.target), REFERENCES)
    return pa.repeat(pa.scalar("", TEXT), len(batch)), references


def _conventions(batch: pa.RecordBatch, spec: TaskSpec) -> Counter[str]:
    """Counts the rows whose target follows a convention: unanswerable questions, and multi-turn chats."""
    counts: Counter[str] = Counter()
    if spec.target is not None:
        counts[_UNANSWERABLE] = len(unanswerable_rows(batch, spec.target))
        conversations, _, part = spec.target.rpartition(".")
        if part == "assistant" and is_path(batch, spec.target):
            counts[_SEVERAL_TURNS] = sum(map(bool, cell_values(batch, f"{conversations}.history")))
    return +counts


def _require_short(part: pa.RecordBatch, column: str, limit: int, way_out: str) -> None:
    rows = part["row"].filter(pc.greater(pc.utf8_length(part[column]), limit))
    if len(rows):
        row = rows[0].as_py() + 1
        raise InputError(f"row {row}: the {column} passes the limit of {limit:,} characters; {way_out}")
