import logging
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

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


def test_a_file_without_a_header_gets_columns_and_keeps_its_first_row(tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"{row[0]}\t{row[4]}\t{row[2]}\n" for row in ROWS))
    spec = written([tmp_path / "a.tsv"], tmp_path / "sweep.yaml")
    assert spec.tasks["a"].columns == ["column1", "label", "text"]
    assert len(load_task("a", spec.tasks["a"], spec.data).train) == 30


def test_a_header_may_name_a_column_after_one_of_its_labels(write_csv, tmp_path):
    file = write_csv("a.csv", [(row[2], ["spam", "ham"][row[0] % 2]) for row in ROWS], ("text", "spam"))
    spec = written([file], tmp_path / "sweep.yaml")
    assert (spec.tasks["a"].columns, spec.tasks["a"].label) == (None, "spam")
    assert len(load_task("a", spec.tasks["a"], spec.data).train) == 30


def test_names_guide_the_guess_and_other_labels_are_named(write_csv, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mocl_dist"), "propagate", True)
    passage = "a long passage that several questions share, so that its values repeat "
    rows = [
        (n, "ab"[n % 2], passage + "xyz"[n % 3], f"why {n}", f"这个水壶很好{n}" * 3, "NSEW"[n % 4])
        for n in range(40)
    ]
    header = ("review_id", "shopSentiment", "story", "user_question", "中文", "user_timezone")
    with caplog.at_level(logging.INFO):
        task = written([write_csv("a.csv", rows, header)], tmp_path / "sweep.yaml").tasks["a"]
    assert (task.label, list(task.text)) == ("shopSentiment", ["story", "user_question", "中文"])
    assert "the label could also be one of [user_timezone]" in caplog.text


@pytest.mark.parametrize(
    ("header", "label", "target"),
    [
        (("article", "summary", "id"), "label", "summary"),
        (("source", "target", "id"), "label", "target"),
        (("prompt", "response", "team"), "label", "response"),
        (("review", "summary", "team"), "team", None),
    ],
)
def test_a_file_of_texts_to_generate_is_recognised(write_csv, tmp_path, header, label, target):
    rows = [(row[2], row[1], row[4] if "team" in header else row[0]) for row in ROWS]
    task = written([write_csv("a.csv", rows, header)], tmp_path / "sweep.yaml").tasks["a"]
    assert (task.label, task.target, task.metric) == (label, target, "rouge_l" if target else "accuracy")
    assert list(task.text) == list(header[: 1 if target else 2])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"train": [["a", "x"]], "test": [["b", "y"]]}', r"several lists \(train, test\)"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "day,label\n" + "2024-01-02,a\n2024-01-03,b\n" * 4, "found no text"),
        ("a.txt", "__label__good it works\n__label__bad it broke\n", "no comma, semicolon, tab or bar"),
    ],
)
def test_advice_fits_a_layout_that_is_not_read(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        written([tmp_path / name], tmp_path / "sweep.yaml")


def test_the_file_states_no_value_that_suits_one_kind_of_module(write_csv, tmp_path):
    fields = yaml.safe_load(scaffold([Path(write_csv("a.csv", ROWS, HEADER))], tmp_path / "sweep.yaml"))
    assert (set(fields["params"]), set(fields["search"])) == (
        {"epochs", "patience", "batch_size"},
        {"trials"},
    )
