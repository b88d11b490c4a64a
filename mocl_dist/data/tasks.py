"""A task's sources to checked tables, with the test rows drawn."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data import checks, overlap, splits
from mocl_dist.data.columns import TEXT
from mocl_dist.data.labels import LabelNames
from mocl_dist.data.limits import MAX_CLASSES
from mocl_dist.data.rendering import Rendering
from mocl_dist.data.sources import EXAMPLES, Split, read_splits
from mocl_dist.errors import InputError, nearest
from mocl_dist.spec import DataSpec, TaskSpec

NO_CLASS = ("",)  # the one label of a generative task's rows
MAX_NAME_CHARACTERS = 40  # of a column, in a row that may be a header


@dataclass(frozen=True)
class Task:
    """Each table is of `sources.EXAMPLES`."""

    name: str
    rendering: Rendering
    metric: str
    classes: tuple[str, ...]  # none for a generative task
    words: tuple[str, ...]  # for each class, what a generating model should say
    commonest_class: str | None
    max_new_tokens: int  # 0 for classification
    train: pa.Table  # all usable rows of the training source
    duplicate_of: np.ndarray  # for each of them, the first with the same text
    held_out: np.ndarray  # bool: those that are set aside for testing
    validation: pa.Table | None  # None: drawn from `train`, for each seed
    test: pa.Table
    shared_test_rows: int  # those whose text is also in the training or validation source
    available: dict[str, int]  # the rows in the sources: "train", "test" and "all"
    findings: list[str]

    @property
    def strata(self) -> tuple[str, ...]:
        """The labels that rows are drawn by."""
        return self.classes or NO_CLASS


def load_task(name: str, spec: TaskSpec, data: DataSpec, *, hold_out_test: bool = True) -> Task:
    """Without `hold_out_test`, a task that has no test source gets no test rows."""
    try:
        return _load(name, spec, data, hold_out_test)
    except InputError as error:
        raise InputError(f'task "{name}": {error}') from None


def label_numbers(table: pa.Table, names: tuple[str, ...]) -> np.ndarray:
    return pc.index_in(table["label"], pa.array(names, TEXT)).to_numpy().astype(np.int64)


def _load(name: str, spec: TaskSpec, data: DataSpec, hold_out_test: bool) -> Task:
    if spec.answer in spec.text.values():
        field = "label" if spec.target is None else "target"
        raise InputError(f'column "{spec.answer}" is the `{field}`, so it cannot be in `text` too')
    rendering = Rendering.of(spec, data)
    found: list[str] = []
    sources = read_splits(spec, rendering, found.append)
    names = LabelNames(spec.labels)
    tables = {split: _usable(source, split, spec, names, found) for split, source in sources.items()}
    if data.overlap == "drop":
        tables = overlap.drop_shared(tables, found)
    train = tables["train"]
    classes = () if rendering.generative else _classes(train, sources["train"].origin, spec)
    labels, duplicate_of = label_numbers(train, classes or NO_CLASS), _first_duplicates(train["text"])

    held_out = np.zeros(len(train), bool)
    test = tables.get("test", EXAMPLES.empty_table())
    if "test" not in tables and hold_out_test:
        held_out = splits.hold_out(labels, duplicate_of, data.test_share, name)
        test = train.filter(held_out)
        if not len(test):
            origin = sources["train"].origin
            raise InputError(f"{origin}: too few different texts to hold any out; add rows or a `test` file")
    if data.test_rows and len(test) > data.test_rows:
        test = test.take(np.sort(np.argsort(splits.random_keys(len(test), name, "test"))[: data.test_rows]))
    elif data.test_rows and 0 < len(test) < data.test_rows:
        found.append(f"testing gets {len(test):,} rows, short of the {data.test_rows:,} asked for")

    counts = np.bincount(labels)
    if classes:
        found += checks.similar_classes(train)
        found += checks.combined_classes(train, classes)
        found += checks.dominant_class(classes, counts, spec.metric)
    for split, table in (tables | {"test": test}).items():
        if split != "train" and split in tables:
            found += checks.unseen_labels(table, classes or NO_CLASS, split, sources[split].origin)
    shared_test_rows = 0
    if data.overlap == "keep":
        kept = tables | {"train": train.filter(~held_out) if held_out.any() else train, "test": test}
        found += overlap.describe_shared(kept)
        shared_test_rows = overlap.count_shared_test_rows(kept)
    if spec.metric == "rouge_l" and rendering.generative:
        found += checks.unscored_references(test if len(test) else train)
    sizes = {split: len(sources[split].table) if split in sources else 0 for split in ("train", "test")}
    return Task(
        name=name,
        rendering=rendering,
        metric=spec.metric,
        classes=classes,
        words=tuple(spec.label_words.get(each, each) for each in classes),
        commonest_class=classes[counts.argmax()] if classes else None,
        max_new_tokens=spec.max_new_tokens if rendering.generative else 0,
        train=train,
        duplicate_of=duplicate_of,
        held_out=held_out,
        validation=tables.get("validation"),
        test=test,
        shared_test_rows=shared_test_rows,
        available=sizes | {"all": sum(sizes.values())},
        findings=found,
    )


def _usable(source: Split, split: str, spec: TaskSpec, names: LabelNames, found: list[str]) -> pa.Table:
    """The rows that have a text and an answer, with class names for labels. Adds to `found`."""

    def without(table: pa.Table, is_empty: pa.ChunkedArray, field: str) -> pa.Table:
        empty = table.filter(is_empty)
        if len(empty) == len(table):
            raise InputError(f"{source.origin}: no row has a {field}; check `{split}` and `{field}`")
        if not len(empty):
            return table
        found.append(
            f"left out {checks.counted(len(empty), 'row')} with no {field} "
            f"({Path(source.origin).name}, {checks.first_rows(empty)})"
        )
        return table.filter(pc.invert(is_empty))

    table = source.table
    if spec.target is not None:
        table = without(table, pc.equal(pc.list_value_length(table["references"]), 0), "target")
        return without(table, pc.equal(table["text"], ""), "text")
    labels = _read_labels(table, names, source.origin)
    blank = pa.array([spelling for spelling, label in labels.items() if not label], TEXT)
    table = without(table, pc.is_in(table["label"], blank), "label")
    table = without(table, pc.equal(table["text"], ""), "text")
    if spec.columns and _starts_with_header(table) and not names.knows(labels[table["label"][0].as_py()]):
        file, label = Path(source.origin).name, table["label"][0]
        found.append(f'left out row 1 of {file} as a header: no other row has its label, "{label}"')
        table = table.slice(1)
    return _with_class_names(table, labels, names, source.origin, split, found)


def _read_labels(table: pa.Table, names: LabelNames, origin: str) -> dict[str, str]:
    """The label that each of the table's spellings stands for."""
    spellings = pc.unique(table["label"])
    if len(spellings) > MAX_CLASSES:
        raise InputError(
            f"{origin}: {len(spellings):,} different labels pass the limit of {MAX_CLASSES:,} classes; "
            "check that `label` names the right column, or name it as the `target` if it is text to generate"
        )
    labels = {}
    for spelling in spellings.to_pylist():
        try:
            labels[spelling] = names.read(spelling)
        except InputError as error:
            raise InputError(f"{origin}: {checks.rows_labelled(table, [spelling])}: {error}") from None
    return labels


def _starts_with_header(table: pa.Table) -> bool:
    """Whether the first row has short fields, and the only label that is not repeated."""
    (first,) = table.slice(0, 1).to_pylist()
    counts = pc.value_counts(table["label"]).field("counts").to_numpy()  # in the order of appearance
    is_short = (np.diff(first["spans"])[::2] <= MAX_NAME_CHARACTERS).all()
    is_word = any(map(str.isalpha, first["label"]))
    return (
        first["row"] == 0 and is_short and is_word and len(counts) > 2 and counts[0] == 1 < counts[1:].min()
    )


def _with_class_names(
    table: pa.Table, labels: dict[str, str], names: LabelNames, origin: str, split: str, found: list[str]
) -> pa.Table:
    spellings = pc.unique(table["label"])
    labels = {spelling: labels[spelling] for spelling in spellings.to_pylist()}
    if names.renames is None:
        names.learn(labels.values())
    for spelling, label in labels.items():
        if not names.knows(label):
            raise InputError(
                f'{origin}: {checks.rows_labelled(table, [spelling])}: "{label}" is not in `labels` '
                f"({checks.quoted(names.renames or ())}); add it there, or mend it"
            )
    merged = {spelling: names.merge(label) for spelling, label in labels.items()}
    found += checks.merged_labels(table, labels, merged, split)
    classes = [names.renames[label] if names.renames else label for label in merged.values()]
    column = pa.array(classes, TEXT).take(pc.index_in(table["label"], spellings))
    return table.set_column(EXAMPLES.get_field_index("label"), "label", column)


def _classes(train: pa.Table, origin: str, spec: TaskSpec) -> tuple[str, ...]:
    present = set(pc.unique(train["label"]).to_pylist())
    names = dict.fromkeys(spec.labels.values() if spec.labels else sorted(present))
    for name in spec.label_words:
        if name not in names:
            raise InputError(f'label_words: "{name}" is not a class; {nearest(name, names)}')
    if len(present) < 2:
        raise InputError(
            f"{origin}: every row has the label {checks.quoted(present)}; a task needs two classes"
        )
    return tuple(name for name in names if name in present)


def _first_duplicates(texts: pa.ChunkedArray) -> np.ndarray:
    # Ranking sorts positions, where a hash table would copy every text.
    _, first, groups = np.unique(pc.rank(texts, tiebreaker="dense"), return_index=True, return_inverse=True)
    return first[groups]
