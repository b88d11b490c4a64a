"""A task whose answer is one of a few classes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data import checks, token_checks
from mocl_dist.data.columns import TEXT
from mocl_dist.data.kinds.base import Answers, Model, TaskKind, without_empty
from mocl_dist.data.labels import LabelNames
from mocl_dist.data.limits import MAX_CLASSES
from mocl_dist.data.prompts import PromptTokenizer
from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.data.sources import EXAMPLES, Split
from mocl_dist.errors import InputError, nearest
from mocl_dist.spec import TaskSpec

MAX_NAME_CHARACTERS = 40  # the longest column name in a row that may be a header


class Classification(TaskKind):
    def usable_rows(
        self, sources: Mapping[str, Split], spec: TaskSpec, found: list[str]
    ) -> dict[str, pa.Table]:
        names = LabelNames(spec.labels)
        return {split: _labelled(source, split, spec, names, found) for split, source in sources.items()}

    def task_info(self, name: str, spec: TaskSpec, train: Split) -> TaskInfo:
        present = set(pc.unique(train.table["label"]).to_pylist())
        names = dict.fromkeys(spec.labels.values() if spec.labels else sorted(present))
        for each in spec.label_words:
            if each not in names:
                raise InputError(f'label_words: "{each}" is not a class; {nearest(each, names)}')
        if len(present) < 2:
            raise InputError(
                f"{train.origin}: every row has the label {checks.quoted(present)}; a task needs two classes"
            )
        classes = tuple(each for each in names if each in present)
        words = tuple(spec.label_words.get(each, each) for each in classes)
        return TaskInfo(name, classes, words, ((),) * len(classes), spec.metric)

    def check(self, task: TaskInfo, train: pa.Table, scored: Mapping[str, Split]) -> Iterator[str]:
        yield from checks.similar_classes(train)
        yield from checks.combined_classes(train, task.classes)
        yield from checks.dominant_class(train, task.metric)
        for split, source in scored.items():
            yield from checks.unseen_labels(source.table, task.classes, split, source.origin)

    def for_backbone(self, task: TaskInfo, prompter: PromptTokenizer) -> TaskInfo:
        if not prompter.answers_in_tokens:
            return task
        label_tokens = tuple((*ids, prompter.end_token) for ids in prompter.answers(task.words))
        token_checks.require_distinct_words(task.classes, label_tokens)
        return replace(task, label_tokens=label_tokens)

    def with_targets(
        self, task: TaskInfo, rows: Rows, table: pa.Table, prompter: PromptTokenizer, found: list[str]
    ) -> Rows:
        return rows

    def target(
        self, task: TaskInfo, rows: Rows, row: int, prompter: PromptTokenizer
    ) -> tuple[list[int], bool]:
        label = rows.labels[row]  # a test row's may be none of the classes, and then has no tokens
        return list(task.label_tokens[label]) if label < len(task.classes) else [], False

    def summary(self, task: TaskInfo) -> str:
        return f"{len(task.classes)} classes"

    def reads_scoring(self) -> bool:
        return True

    def predict(self, task: TaskInfo, model: Model) -> Answers:
        return model.choose_classes(task)

    def right_answers(self, task: TaskInfo, rows: Rows) -> np.ndarray:
        return rows.label_names()

    def given_answers(self, task: TaskInfo, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def errors(self, right: np.ndarray, answers: Answers, scores: np.ndarray | None) -> np.ndarray:
        classes, confidence = answers
        return np.where(right == classes, -1, 1) * confidence


def _labelled(source: Split, split: str, spec: TaskSpec, names: LabelNames, found: list[str]) -> pa.Table:
    """Keeps the rows that have a text and a label, and replaces their labels with class names."""
    table, origin = source.table, source.origin
    labels = _read_labels(table, names, origin)
    blank = pa.array([spelling for spelling, label in labels.items() if not label], TEXT)
    table = without_empty(table, pc.is_in(table["label"], blank), "label", split, origin, found)
    table = without_empty(table, pc.equal(table["text"], ""), "text", split, origin, found)
    if spec.columns and _starts_with_header(table) and not names.knows(labels[table["label"][0].as_py()]):
        file, label = Path(origin).name, table["label"][0]
        found.append(f'left out row 1 of {file} as a header: no other row has its label, "{label}"')
        table = table.slice(1)
    return _with_class_names(table, labels, names, origin, split, found)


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
