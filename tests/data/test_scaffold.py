from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mocl_dist.data.scaffold import scaffold
from mocl_dist.data.tasks import load_task
from mocl_dist.errors import InputError
from mocl_dist.spec import load_sweep

HEADER = ("id", "Subject line", "what: said", "created", "team", "notes")
ROWS = [
    (n, f"Question about order {n}", f"my parcel {n} is still not here", f"2024-01-01 10:{n:02}", n % 3, "")
    for n in range(30)
]


def written(files, path):
    path.parent.mkdir(exist_ok=True)
    path.write_text(scaffold([Path(file) for file in files], path), encoding="utf-8")
    return load_sweep(path)


def test_the_file_loads_and_its_tasks_pass_the_checks(write_csv, tmp_path):
    files = [write_csv(name, ROWS, HEADER) for name in ("data/née #1.csv", "data/null.csv")]
    path = tmp_path / "sweeps" / "my (first).yaml"
    spec = written(files, path)
    assert spec.orders == [["née #1", "null"]]
    assert str(tmp_path) not in path.read_text(encoding="utf-8")
    for name, task in spec.tasks.items():
        assert (list(task.text), task.label) == (["Subject line", "what: said"], "team")
        assert load_task(name, task, spec.data).classes == ("0", "1", "2")


@pytest.mark.parametrize("pattern", ["mood_{}.csv", "{}-mood.csv", "mood/{}.csv", "{}/mood.csv"])
def test_the_splits_of_a_task_are_paired(write_csv, tmp_path, pattern):
    test, train, dev = (write_csv(pattern.format(split), ROWS, HEADER) for split in ("test", "train", "dev"))
    ((name, task),) = written([test, train, dev], tmp_path / "sweep.yaml").tasks.items()
    assert (name, task.train, task.validation, task.test) == ("mood", train, dev, test)


def test_the_label_is_found_in_a_sorted_file_beside_dates(write_csv, tmp_path):
    rows = [(f"note {n}", "ab"[n // 9000], f"2024-01-1{n % 5}") for n in range(10_000)]
    task = written([write_csv("a.csv", rows, ("text", "team", "day"))], tmp_path / "sweep.yaml").tasks["a"]
    assert (list(task.text), task.label) == (["text"], "team")


def test_files_that_cannot_be_guessed_are_refused(write_csv, tmp_path):
    path = tmp_path / "sweep.yaml"
    with pytest.raises(InputError, match="found no label"):
        written([write_csv("a.csv", [row[:3] for row in ROWS], HEADER[:3])], path)
    with pytest.raises(InputError, match="its first row is data"):
        written([write_csv("a.csv", ROWS[3:], header=None)], path)
    with pytest.raises(InputError, match="no training file"):
        written([write_csv(name, ROWS, HEADER) for name in ("a.csv", "b_test.csv")], path)
    with pytest.raises(InputError, match="would both be"):
        written([write_csv(name, ROWS, HEADER) for name in ("a.csv", "old/a.csv")], path)


def test_an_encoding_is_written_for_text_files_only(tmp_path):
    rows = {"text": [f"café number {n} was fine" for n in range(8)], "label": ["bon", "raté"] * 4}
    pq.write_table(pa.table(rows), tmp_path / "b.parquet")
    lines = ["text,label", *map(",".join, zip(*rows.values(), strict=True))]
    (tmp_path / "a.csv").write_text("\n".join(lines), encoding="cp1252")
    files, path = [tmp_path / "a.csv", tmp_path / "b.parquet"], tmp_path / "sweep.yaml"
    with pytest.raises(InputError, match=r"a\.csv: not utf-8.*--encoding"):
        scaffold(files, path)
    path.write_text(scaffold(files, path, "cp1252"), encoding="utf-8")
    assert [task.encoding for task in load_sweep(path).tasks.values()] == ["cp1252", "utf-8"]
