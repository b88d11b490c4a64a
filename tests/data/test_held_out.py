"""Tasks that are only scored."""

import pandas as pd
import pytest

from mocl_dist.data.tasks import load_tasks
from mocl_dist.errors import InputError
from mocl_dist.spec import DataSpec, TaskSpec
from tests.support.tasks import write_task


@pytest.mark.parametrize("overlap", ["drop", "keep"])
def test_a_held_out_task_gets_the_test_rows_that_it_would_get_if_learnt(tmp_path, overlap):
    train, test = (str(write_task(tmp_path / f"{n}.csv", "animals", 10, seed=n)) for n in (0, 1))
    data = DataSpec(test_rows=5, overlap=overlap)

    def load(held_out, **files):
        (task,) = load_tasks({"pets": TaskSpec(**files)}, data, held_out)
        return task.info, task.test, task.shared_test_rows

    assert load(["pets"], test=test) == load([], train=train, test=test)
    assert load(["pets"], train=train) == load([], train=train)


def test_a_held_out_task_on_the_hub_needs_no_training_split(tmp_path, offline_datasets):
    write_task(tmp_path / "test.csv", "moods", 4)
    specs = {"moods": TaskSpec(hub=str(tmp_path))}
    (task,) = load_tasks(specs, DataSpec(), ["moods"])
    assert (task.classes, len(task.test)) == (("bad", "good"), 8)
    with pytest.raises(InputError, match='no split "train"'):
        load_tasks(specs, DataSpec())


@pytest.fixture
def load_beside(tmp_path):
    """Loads a held-out task whose first six test rows a learnt task has too, but spells otherwise."""

    def write(name, numbers, column="text", start="row "):
        rows = {column: [f"{start}{n}" for n in numbers], "label": [("even", "odd")[n % 2] for n in numbers]}
        pd.DataFrame(rows).to_csv(tmp_path / name, index=False)
        return str(tmp_path / name)

    learnt = TaskSpec(
        train=write("train.csv", range(4)),
        validation=write("validation.csv", [4, 5]),
        test=write("test.csv", [6, 7]),
    )

    def load(numbers, **data):
        held_out = TaskSpec(test=write("held.csv", numbers, "review", "Row\xa0"), text=["review"])
        held, beside = load_tasks({"held": held_out, "learnt": learnt}, DataSpec(**data), ["held"])
        assert beside.train == load_tasks({"learnt": learnt}, DataSpec(**data))[0].train
        return held

    return load


def test_a_held_out_row_that_a_learnt_task_trains_or_validates_on_is_left_out(load_beside):
    task = load_beside(range(12))
    assert (task.test["row"].to_pylist(), task.shared_test_rows) == (list(range(6, 12)), 0)
    assert task.findings[0].startswith("left out 6 of 12 test rows whose text is also in the training or")
    capped = load_beside(range(12), test_rows=5).test["row"].to_pylist()
    assert len(capped) == 5 and min(capped) >= 6
    with pytest.raises(InputError, match=r'task "held": every test row is also in .* data.overlap=keep'):
        load_beside(range(6))


def test_shared_rows_that_are_kept_are_counted(load_beside):
    task = load_beside(range(12), overlap="keep")
    assert (len(task.test), task.shared_test_rows) == (12, 6)
