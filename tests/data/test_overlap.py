"""Rows that stand in two splits."""

import pyarrow as pa
import pytest
from transformers import ByT5Tokenizer

from mocl_dist.data.prepare import prepare_task
from mocl_dist.data.tasks import load_task
from mocl_dist.errors import InputError
from mocl_dist.spec import DataSpec, TaskSpec


def rows_of(name, count):
    return [{"text": f"{name} {n}", "label": "ab"[n % 2]} for n in range(count)]


TRAIN, VALIDATION, TEST = rows_of("train", 40), rows_of("validation", 10), rows_of("test", 10)


def prepare(data=None, **sources):
    data = DataSpec(**data or {})
    spec = TaskSpec(**{split: pa.Table.from_pylist(rows) for split, rows in sources.items()})
    return prepare_task(load_task("topic", spec, data), data, {0: None, 1: None}, ByT5Tokenizer(), 64, "t5")


def digests(task):
    return [rows.digest for rows in task.splits]


LEAKED = {"train": TEST[:3] + TRAIN + VALIDATION[:2], "validation": VALIDATION + TEST[2:6], "test": TEST}


@pytest.mark.parametrize("data", [{}, {"test_rows": 4, "train_per_class": 5}])
def test_leaked_sources_give_what_clean_ones_give_and_the_counts_are_said(data):
    task, clean = prepare(data, **LEAKED), prepare(data, train=TRAIN, validation=VALIDATION, test=TEST)
    assert (digests(task), task.shared_test_rows, clean.findings) == (digests(clean), 0, [])
    assert task.findings == [
        "left out 3 of 45 training rows whose text is also in the test source (rows 1, 2, 3)",
        "left out 4 of 14 validation rows whose text is also in the test source (rows 11, 12, 13, ...)",
        "left out 2 of 42 training rows whose text is also in the validation source (rows 44, 45)",
    ]


def test_shared_rows_can_be_kept_and_are_then_counted():
    task = prepare({"overlap": "keep"}, **LEAKED)
    assert ([len(rows) for rows in task.splits], task.shared_test_rows) == ([45, 45, 14, 14, 10], 6)
    assert [finding.partition(" hold")[0] for finding in task.findings] == [
        *("3 of 10 test rows", "4 of 10 test rows", "3 of 14 validation rows")
    ]


def test_a_task_without_shared_rows_is_the_same_either_way():
    for sources in ({"train": TRAIN * 2}, {"train": TRAIN, "validation": VALIDATION, "test": TEST}):
        kept = prepare({"overlap": "keep"}, **sources)
        assert (digests(kept), kept.shared_test_rows) == (digests(prepare(**sources)), 0)


def test_held_out_rows_are_not_in_the_validation_source():
    task = prepare(train=TRAIN + VALIDATION, validation=VALIDATION)
    assert digests(task) == digests(prepare(train=TRAIN, validation=VALIDATION))


def test_a_validation_source_that_is_the_test_source_is_not_used():
    task = prepare(train=TRAIN, validation=TEST, test=TEST)
    assert digests(task) == digests(prepare(train=TRAIN, test=TEST))
    assert task.findings[0].endswith("so validation rows are drawn from the training source")


@pytest.mark.parametrize("split", ["test", "validation"])
def test_a_training_source_with_no_row_of_its_own_is_refused(split):
    with pytest.raises(
        InputError, match=f"40 of 40 training rows are also in the {split} source.*overlap=keep"
    ):
        prepare(train=TRAIN, **{split: TRAIN})


def test_drawn_validation_rows_repeat_no_training_text():
    task = prepare(train=TRAIN + [{"text": "always this", "label": "c"}] * 20, test=TEST)
    for seed in (0, 1):
        assert not set(map(tuple, task.train[seed].tokens)) & set(map(tuple, task.validation[seed].tokens))
    assert task.findings[-1].startswith("left out up to 2 validation rows for each seed")
