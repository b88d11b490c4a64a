"""Tasks that are only scored."""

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
