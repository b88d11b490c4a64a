"""Loads a task's sources as checked tables, and draws its test rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data import overlap, parts, splits
from mocl_dist.data.columns import TEXT
from mocl_dist.data.kinds import kind_of
from mocl_dist.data.rendering import Rendering
from mocl_dist.data.rows import TaskInfo
from mocl_dist.data.sources import EXAMPLES, Split, read_splits
from mocl_dist.data.templates import likely_slips
from mocl_dist.errors import InputError, prefixed
from mocl_dist.spec import DataSpec, TaskSpec

NO_CLASS = ("",)  # the one label of a generative task's rows


@dataclass(frozen=True)
class LoadedTask:
    """A task's checked rows before tokenizing. Each table has the schema `sources.EXAMPLES`."""

    info: TaskInfo  # as yet without the tokens of its labels
    rendering: Rendering
    commonest_class: str | None
    train: pa.Table  # all usable rows of the training source
    duplicate_of: np.ndarray  # for each of them, the first with the same text
    held_out: np.ndarray  # bool: those that are set aside for testing
    validation: pa.Table | None  # None: drawn from `train`, for each seed
    test: pa.Table
    shared_test_rows: int  # how many also have their text in the training or validation source
    available: dict[str, int]  # the rows in the sources: "train", "test" and "all"
    findings: list[str]

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.info.classes

    @property
    def strata(self) -> tuple[str, ...]:
        """The labels by which the sampling of rows is stratified."""
        return self.classes or NO_CLASS

    def rows_to_learn_from(self) -> Iterator[pa.Table]:
        """Yields the rows from which any seed may draw its training and validation rows."""
        yield self.train.filter(~self.held_out) if self.held_out.any() else self.train
        if self.validation is not None:
            yield self.validation


@dataclass(frozen=True)
class _Sources:
    """What is read of a task, or of the whole data set if the task is one part of it."""

    rendering: Rendering
    splits: dict[str, Split]  # their usable rows
    sizes: dict[str, int]  # the numbers of all their rows
    findings: list[str]


def load_task(name: str, spec: TaskSpec, data: DataSpec, *, hold_out_test: bool = True) -> LoadedTask:
    """Reads and checks a task. Without `hold_out_test`, one with no test source gets no test rows."""
    with prefixed(f'task "{name}"'):
        return _load(name, spec, data.of(name), _read(spec, data), hold_out_test)


def load_tasks(
    specs: Mapping[str, TaskSpec], data: DataSpec, held_out: Collection[str] = ()
) -> list[LoadedTask]:
    """Loads a sweep's tasks. The parts of a data set are read once, and the first reports its findings.

    The `held_out` tasks are never trained on, so they need no training rows. They are loaded last, because
    their test rows are checked against what the other tasks learn from.
    """
    loaded: dict[str, LoadedTask] = {}
    last = None
    for name in sorted(specs, key=lambda name: name in held_out):
        spec, is_learnt = specs[name], name not in held_out
        whole = spec.whole_name(name), spec.model_copy(update={"part": None})
        learnt = None if is_learnt else [task for task in loaded.values() if task.name not in held_out]
        with prefixed(f'task "{name}"'):
            if whole != last:
                last, sources = whole, _read(spec, data, is_learnt)
            loaded[name] = _load(name, spec, data.of(name), sources, hold_out_test=True, learnt=learnt)
        sources = replace(sources, findings=[])
    return [loaded[name] for name in specs]


def label_numbers(table: pa.Table, names: tuple[str, ...]) -> np.ndarray:
    return pc.index_in(table["label"], pa.array(names, TEXT)).to_numpy().astype(np.int64)


def _read(spec: TaskSpec, data: DataSpec, needs_train: bool = True) -> _Sources:
    if spec.answer in spec.text.values():
        raise InputError(
            f'column "{spec.answer}" is the `{spec.answer_field}`, so it cannot be in `text` too'
        )
    kind, rendering = kind_of(spec), Rendering.of(spec, data)
    found = list(likely_slips(spec.template or "", spec.text))
    read = read_splits(spec, rendering, found.append, needs_train)
    tables = kind.usable_rows(read, spec, found)
    if data.overlap == "drop":
        tables = overlap.drop_shared(tables, found)
    usable = {split: Split(read[split].origin, table) for split, table in tables.items()}
    if "train" not in usable:  # the test rows then say what the classes are
        usable["train"] = usable["test"]
    if spec.part:
        found += parts.rows_of_no_part(usable, kind.task_info("", spec, usable["train"]).classes)
    return _Sources(rendering, usable, {split: len(each.table) for split, each in read.items()}, found)


def _part(whole: _Sources, spec: TaskSpec) -> _Sources:
    classes = kind_of(spec).task_info("", spec, whole.splits["train"]).classes
    own = parts.rows_of_classes(whole.splits, parts.classes_of_part(classes, spec))
    return replace(whole, splits=own, sizes={split: len(each.table) for split, each in own.items()})


def _load(
    name: str,
    spec: TaskSpec,
    data: DataSpec,
    read: _Sources,
    hold_out_test: bool,
    learnt: Sequence[LoadedTask] | None = None,
) -> LoadedTask:
    """`learnt` is given for a held-out task, and holds the sweep's tasks that are trained on."""
    kind, found = kind_of(spec), list(read.findings)
    if spec.part:
        read = _part(read, spec)
        spec = spec.model_copy(update={"label_words": parts.words_of_part(spec, read.splits["train"])})
    sources, tables = read.splits, {split: each.table for split, each in read.splits.items()}
    train = tables["train"]
    info = kind.task_info(name, spec, sources["train"])
    labels, duplicate_of = label_numbers(train, info.classes or NO_CLASS), _first_duplicates(train["text"])

    held_out = np.zeros(len(train), bool)
    test = tables.get("test", EXAMPLES.empty_table())
    if "test" not in tables and hold_out_test:
        held_out = splits.hold_out(labels, duplicate_of, data.test_share, name)
        test = train.filter(held_out)
        if not len(test):
            origin = sources["train"].origin
            raise InputError(f"{origin}: too few different texts to hold any out; add rows or a `test` file")
    drawn = np.argsort(splits.random_keys(len(test), name, "test"))
    is_unseen = np.ones(len(test), bool)
    if learnt is not None:
        # Here the test rows give way, so that adding a held-out task changes no stage.
        seen = (table for task in learnt for table in task.rows_to_learn_from())
        is_unseen = overlap.unseen_test_rows(test, seen, data.overlap == "drop", found)
        if data.overlap == "drop":
            drawn = drawn[is_unseen[drawn]]
    drawn = np.sort(drawn[: data.test_rows])
    if len(drawn) < len(test):
        test = test.take(drawn)
    if data.test_rows and 0 < len(test) < data.test_rows:
        found.append(f"testing gets {len(test):,} rows, short of the {data.test_rows:,} asked for")

    scored = {
        split: Split(sources[split].origin, test if split == "test" else table)
        for split, table in tables.items()
        if split != "train"
    }
    found += kind.check(info, train, scored)
    shared_test_rows = int((~is_unseen[drawn]).sum())
    if data.overlap == "keep" and learnt is None:
        kept = tables | {"train": train.filter(~held_out) if held_out.any() else train, "test": test}
        found += overlap.describe_shared(kept)
        shared_test_rows = overlap.count_shared_test_rows(kept)
    sizes = {split: read.sizes.get(split, 0) for split in ("train", "test")}
    return LoadedTask(
        info=info,
        rendering=read.rendering,
        commonest_class=info.classes[np.bincount(labels).argmax()] if info.classes else None,
        train=train,
        duplicate_of=duplicate_of,
        held_out=held_out,
        validation=tables.get("validation"),
        test=test,
        shared_test_rows=shared_test_rows,
        available=sizes | {"all": sum(sizes.values())},
        findings=found,
    )


def _first_duplicates(texts: pa.ChunkedArray) -> np.ndarray:
    # Ranking sorts positions, where a hash table would copy every text.
    _, first, groups = np.unique(pc.rank(texts, tiebreaker="dense"), return_index=True, return_inverse=True)
    return first[groups]
