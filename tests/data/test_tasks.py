import json
from collections import Counter

import pyarrow as pa
import pytest

from mocl_dist.data.limits import MAX_CLASSES
from mocl_dist.data.tasks import load_task
from mocl_dist.errors import InputError
from mocl_dist.spec import DataSpec, TaskSpec

ROWS = [(f"row {n}", "ab"[n % 2]) for n in range(40)]
SHOWN = ["row", "text", "label"]


def load(data=None, **fields):
    return load_task("topic", TaskSpec(**fields), data or DataSpec(field_names=False, overlap="keep"))


def test_a_share_of_each_class_is_held_out(write_csv):
    task = load(train=write_csv("a.csv", ROWS))
    assert Counter(task.test["label"].to_pylist()) == {"a": 4, "b": 4}
    assert all((row["text"], row["label"]) == ROWS[row["row"]] for row in task.test.to_pylist())
    assert (task.available, task.findings) == ({"train": 40, "test": 0, "all": 40}, [])


def test_nothing_need_be_held_out(write_csv):
    task = load_task("topic", TaskSpec(train=write_csv("a.csv", ROWS)), DataSpec(), hold_out_test=False)
    assert (len(task.test), task.held_out.any()) == (0, False)


def test_copies_of_a_text_stay_on_one_side(write_csv):
    task = load(train=write_csv("a.csv", ROWS * 2 + [(text, "c") for text, _ in ROWS]))
    assert len(task.test)
    assert not set(task.test["text"].to_pylist()) & set(task.train.filter(~task.held_out)["text"].to_pylist())


def test_a_smaller_test_cap_takes_some_of_the_same_rows(write_csv):
    path = write_csv("a.csv", ROWS)
    few, more = (load(DataSpec(test_rows=cap), train=path) for cap in (3, 6))
    assert (len(few.test), len(more.test)) == (3, 6)
    assert set(few.test["row"].to_pylist()) < set(more.test["row"].to_pylist())
    assert (few.held_out == more.held_out).all()


def test_labels_rename_merge_and_order_the_classes(write_csv):
    path = write_csv("a.csv", [*ROWS, ("other", "B")])
    labels = {"b": "second", "B": "second", "z": "absent", "a": "first"}
    task = load(train=path, labels=labels, label_words={"first": "one"})
    assert (task.classes, task.info.words) == (("second", "first"), ("second", "one"))
    with pytest.raises(InputError, match=r'task "topic": .*a\.csv: row 41: "B" is not in `labels`'):
        load(train=path, labels={"a": "a", "b": "b"})
    with pytest.raises(InputError, match='label_words: "c" is not a class'):
        load(train=path, label_words={"c": "sea"})


def test_every_flaw_is_reported_with_its_rows(write_csv):
    train = write_csv("a.csv", [("", "a"), ("x", " "), *ROWS, ("y", "a "), ("z", "A")])
    test = write_csv("b.csv", [("new", "a"), ("row 1", "b"), ("odd", "c")])
    task = load(train=train, test=test)
    assert task.classes == ("A", "a", "b")
    assert task.available == {"train": 44, "test": 3, "all": 47}
    assert task.findings == [
        "left out 1 row with no label (a.csv, row 2)",
        "left out 1 row with no text (a.csv, row 1)",
        'train labels that look the same are read as one: "a" and "a " (row 43)',
        "labels that differ only in case, spaces or a full stop are separate classes: "
        '"a" and "A" (row 44); merge them with `labels`',
        '1 test row with a label never seen in training will count as wrong: "c" (row 3)',
        "1 of 3 test rows hold a text that is also in the training source (row 2)",
    ]


def test_an_accent_is_one_label_however_it_is_stored(write_csv):
    task = load(train=write_csv("a.csv", [*ROWS, ("x", "caf\u00e9"), ("y", "cafe\u0301"), ("z", "b.")]))
    assert task.classes == ("a", "b", "b.", "café")
    assert ["(row 42)" in task.findings[0], "(row 43)" in task.findings[1]] == [True, True]


def test_aligned_line_files_are_filtered_by_where(tmp_path):
    files = {"text": "a\rb\rc\rd\r", "label": "0\n1\n2\n3", "domain": "x\r\ny\r\nx\r\ny\r\n \r\n"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode())
    source = {name: str(tmp_path / name) for name in files}
    task = load(train=source, test=source, where={"domain": "y"})
    assert task.test.select(SHOWN).to_pydict() == {"row": [1, 3], "text": ["b", "d"], "label": ["1", "3"]}
    with pytest.raises(InputError, match="no rows match `where`"):
        load(train=source, where={"domain": "z"})
    (tmp_path / "label").write_text("0\n1\n")
    with pytest.raises(InputError, match="label has 2"):
        load(train=source)


def test_a_missing_file_says_where_to_get_it(tmp_path):
    with pytest.raises(InputError, match=r"a\.csv: no such file\. Ask the archive"):
        load(train=str(tmp_path / "a.csv"), download="Ask the archive")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no rows"),
        ([("a", ""), ("b", "")], "no row has a label"),
        ([("a", "x"), ("b", "x")], "needs two classes"),
        ([("a", "x"), ("b", "y")], "too few different texts"),
        ([("a", "x" * 501)], "row 1: the label passes the limit"),
        ([("a", n) for n in range(MAX_CLASSES + 1)], "limit of 5,000 classes"),
    ],
)
def test_a_file_that_cannot_be_a_task_is_refused(write_csv, rows, message):
    with pytest.raises(InputError, match=rf"a\.csv: .*{message}"):
        load(train=write_csv("a.csv", rows))


def test_the_label_cannot_be_shown_to_the_model(write_csv):
    with pytest.raises(InputError, match="cannot be in `text`"):
        load(train=write_csv("a.csv", ROWS), text=["text", "label"])


def test_a_saved_dataset_gives_its_splits_and_class_names(tmp_path, offline_datasets):
    datasets = offline_datasets
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"])
    )
    rows = datasets.Dataset.from_dict({"text": list("abc"), "label": [1, 0, -1]}, features)
    datasets.DatasetDict(train=rows, test=rows.select([1])).save_to_disk(tmp_path / "saved")
    task = load(train=str(tmp_path / "saved"))
    assert task.train["label"].to_pylist() == ["yes", "no"]
    assert task.test.select(SHOWN).to_pylist() == [{"row": 0, "text": "b", "label": "no"}]
    assert load(train=str(tmp_path / "saved"), labels={"0": "x", "1": "y"}).classes == ("x", "y")


def test_a_whole_number_is_one_class_with_or_without_its_decimal(write_csv):
    def rows(*labels):
        return [(f"{labels} {n}", labels[n % len(labels)]) for n in range(12)]

    mixed = load(train=write_csv("a.csv", rows("1.0", "0.0", "1", "0", "01", "1.10")))
    assert mixed.classes == ("0", "01", "1", "1.10")
    assert '"1" and "1.0", "0" and "0.0"' in mixed.findings[0]
    train, test = write_csv("b.csv", rows("1.0", "0.0")), write_csv("c.csv", rows("1", "0"))
    task = load(train=train, test=test)
    assert task.classes == ("0.0", "1.0") and task.test["label"].to_pylist() == ["1.0", "0.0"] * 6
    assert task.findings == [
        'test labels that look the same are read as one: "1.0" and "1", "0.0" and "0" (rows 1, 2, 3, ...)'
    ]
    assert load(train=train, test=test, labels={"0": "no", "1": "yes"}).classes == ("no", "yes")
    apart = load(train=write_csv("d.csv", rows("1", "1.0")), labels={"1": "chapter", "1.0": "section"})
    assert (apart.classes, apart.findings) == (("chapter", "section"), [])


@pytest.mark.parametrize("kind", ["csv", "jsonl", "arrow"])
def test_a_list_of_one_is_its_item_and_several_labels_are_named(write_csv, tmp_path, kind):
    def source(last):
        rows = [{"text": text, "label": [label]} for text, label in ROWS] + [{"text": "x", "label": last}]
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        files = {"csv": write_csv("a.csv", map(dict.values, rows)), "jsonl": str(tmp_path / "a.jsonl")}
        return files.get(kind) or pa.Table.from_pylist(rows)

    task = load(train=source([]))
    assert (task.classes, len(task.train)) == (("a", "b"), 40)
    assert task.findings[0].startswith("left out 1 row with no label")
    with pytest.raises(InputError, match="row 41: it has several labels"):
        load(train=source(["a", "b"]))


def test_a_nested_value_is_neither_text_nor_label(tmp_path, write_csv):
    for row, message in (
        ({"text": {"body": "x"}, "label": "a"}, 'column "text" holds nested values'),
        ({"text": ["x", "y"], "label": "a"}, 'column "text" holds lists'),
        ({"text": "x", "label": {"name": "a"}}, "row 1: the label is nested"),
    ):
        (tmp_path / "a.jsonl").write_text(json.dumps(row))
        with pytest.raises(InputError, match=message):
            load(train=str(tmp_path / "a.jsonl"))
    task = load(train=write_csv("a.csv", [*ROWS, ('["x", "y"]', "[deleted]"), ("{}", "[...]")]))
    assert (task.train["text"][-2].as_py(), task.classes[:2]) == ('["x", "y"]', ("[...]", "[deleted]"))


def test_lists_that_a_csv_holds_as_text_are_reported(write_csv, tmp_path):
    path = write_csv("a.csv", [(*row, [row[0], "other"]) for row in ROWS], ("text", "label", "several"))
    for fields in ({"text": "several"}, {"target": "several"}):
        (finding,) = load(train=path, **fields).findings
        assert """a.csv: column "several" seems to hold lists or objects, such as ['row 0',""" in finding
    assert load(train=path).findings == []
    (tmp_path / "a.json").write_text(json.dumps([{"text": str([text]), "label": y} for text, y in ROWS]))
    assert load(train=str(tmp_path / "a.json")).findings == []  # JSON says that they are text


def test_the_rows_of_the_rarer_spelling_are_named(write_csv):
    (finding,) = load(train=write_csv("a.csv", [("first", "A"), *ROWS])).findings
    assert '"a" and "A" (row 1)' in finding


def test_cells_that_join_labels_are_reported(write_csv):
    (finding,) = load(train=write_csv("a.csv", [*ROWS, ("x", "a,late"), ("y", "Arts, crafts")])).findings
    assert 'several labels, and each combination is a class: "a,late" (row 41)' in finding


def test_a_dominant_class_is_reported(write_csv):
    path = write_csv("a.csv", [(f"row {n}", "rare" if n < 5 else "usual") for n in range(100)])
    task = load(train=path)
    assert task.commonest_class == "usual"
    assert "95% of the training source" in task.findings[0] and "macro_f1" in task.findings[0]
    assert load(train=path, metric="macro_f1").findings == []


@pytest.mark.parametrize("split", ["test", "validation"])
def test_a_split_in_which_no_row_can_be_right_is_refused(write_csv, split):
    with pytest.raises(InputError, match=rf'b\.csv: no {split} row can be right: its labels are "-1"'):
        load(train=write_csv("a.csv", ROWS), **{split: write_csv("b.csv", [("x", -1), ("y", -1)])})


def test_test_rows_that_are_also_validation_rows_are_reported(write_csv):
    same = write_csv("b.csv", [(f"other {text}", label) for text, label in ROWS[:20]])
    (finding,) = load(train=write_csv("a.csv", ROWS), validation=same, test=same).findings
    assert finding.startswith("20 of 20 test rows hold a text that is also in the validation source")


@pytest.mark.parametrize("header", [("Text", "label", ""), ("review", "mood", "note"), None])
def test_a_header_under_columns_is_not_a_row(write_csv, header):
    path = write_csv("a.csv", [(*row, "") for row in ROWS], header)
    task = load(train=path, test=path, columns=["text", "label", "other"])
    assert (task.classes, len(task.train), len(task.test)) == (("a", "b"), 40, 40)


def test_rows_that_spill_into_unnamed_columns_are_read_and_reported(write_csv):
    rows = [("ab"[n % 2], f"row {n}", *(("more", "end") if n == 230 else ("", "")), "") for n in range(240)]
    task = load(train=write_csv("a.csv", rows, ("v1", "v2", "", "", "")), text="v2", label="v1")
    assert (len(task.train), task.classes) == (240, ("a", "b"))
    assert task.findings[0].startswith("a.csv: 1 of its rows spill into unnamed columns (first at line 232)")
