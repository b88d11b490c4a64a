"""Tables given from Python."""

import pickle

import pandas as pd
import pyarrow as pa
import pytest

from mocl_dist.data.tasks import load_task
from mocl_dist.errors import InputError
from mocl_dist.spec import DataSpec, TaskSpec

FRAME = pd.DataFrame(
    {"text": [f"secret {n}" for n in range(40)], "label": [0, 1] * 20, 7: [object()] * 40},
    index=range(80, 40, -1),
)


def load(spec):
    return load_task("topic", spec, DataSpec(overlap="keep"))


def test_each_kind_of_table_gives_the_rows_of_its_file(tmp_path, offline_datasets):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    expected = load(TaskSpec(train=str(tmp_path / "a.csv")))
    arrow = pa.Table.from_pandas(FRAME[["text", "label"]], preserve_index=False)
    backwards = offline_datasets.Dataset(arrow.take(list(range(39, -1, -1))))
    for table in (FRAME, FRAME.astype({"label": "category"}), arrow, backwards.select(range(39, -1, -1))):
        task = load(TaskSpec(train=table))
        assert task.train.equals(expected.train) and task.test.equals(expected.test)


def test_gaps_and_mixed_types_in_a_data_frame_are_read():
    frame = FRAME.assign(text=[None, 12, *FRAME.text[2:]], label=[*FRAME.label[:-1], float("nan")])
    task = load(TaskSpec(train=frame, test=FRAME))
    assert (len(task.train), task.train["text"][0].as_py()) == (38, "text: 12")
    assert set(task.test["label"].to_pylist()) == set(task.classes)


def test_only_the_description_of_a_table_is_stored_or_sent():
    spec = TaskSpec(train=FRAME)
    assert spec.model_dump(mode="json")["train"] == "<DataFrame of 40 rows in memory>"
    assert b"secret" not in pickle.dumps(spec)
    assert len(load(spec.model_copy(deep=True)).train) == len(load(TaskSpec(**spec.model_dump())).train) == 40
    for stored in (pickle.loads(pickle.dumps(spec)), TaskSpec.model_validate_json(spec.model_dump_json())):
        assert stored == spec
        with pytest.raises(
            InputError, match=r"train: <DataFrame of 40 rows in memory> was given from Python"
        ):
            load(stored)


def test_a_table_that_cannot_be_a_source_is_named():
    with pytest.raises(InputError, match=r'train <DataFrame of 40 rows in memory>: no column "lable"'):
        load(TaskSpec(train=FRAME, label="lable"))
    with pytest.raises(InputError, match="no rows"):
        load(TaskSpec(train=FRAME[:0]))
    with pytest.raises(ValueError, match="expected a file, or from Python a DataFrame"):
        TaskSpec(train=FRAME.text)
