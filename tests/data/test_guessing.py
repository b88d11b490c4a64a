"""`init` on the layouts and the file names of published data sets."""

import csv
import json
import logging
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mocl_dist.data.columns import column_paths
from mocl_dist.data.guessing.samples import read_sample
from mocl_dist.data.kinds.generation import find_answer
from mocl_dist.data.scaffold import scaffold
from mocl_dist.data.tasks import load_task
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.errors import InputError
from mocl_dist.inference.texts import as_table
from mocl_dist.spec import TaskSpec, load_sweep
from tests.data.layouts import LAYOUTS, NLI, ask, chat, fact, german, options, story


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".superni":
        path, rows = path.with_suffix(".json"), {"Definition": ["Say where it is."], "Instances": rows}
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    elif path.suffix == ".jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        lines = [rows[0], *(row.values() for row in rows)] if isinstance(rows[0], dict) else rows
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(lines)
    return path


@pytest.fixture
def init(tmp_path, caplog, monkeypatch):
    """Gives the sweep that `init` writes and what it prints, once each of its tasks has been loaded."""
    monkeypatch.setattr(logging.getLogger("mocl_dist"), "propagate", True)

    def run(*files):
        caplog.clear()
        with caplog.at_level(logging.INFO):
            (path := tmp_path / "sweep.yaml").write_text(scaffold(files, path), encoding="utf-8")
        printed = "\n".join(dict.fromkeys(caplog.messages))
        spec = load_sweep(path)
        for name, task in spec.tasks.items():
            load_task(name, task, spec.data)
        return spec, printed

    return run


def moods(start, stop, label=lambda n: n % 2):
    return [{"sentence": fact(n), "label": label(n)} for n in range(start, stop)]


def files_of(task):
    return [source and Path(source).name for source in (task.train, task.validation, task.test)]


@pytest.mark.parametrize("rows", [24, 300])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_published_layout_gives_the_right_task(init, tmp_path, name, rows):
    layout = LAYOUTS[name]
    file = save(tmp_path / f"task.{layout.ending}", [layout.row(n) for n in range(rows)])
    spec, printed = init(file)
    task = spec.tasks["task"]
    fields = [each.replace("~", " ").split("=") for each in layout.text.split()]
    assert task.text == {each[0]: each[-1] for each in fields}
    assert f"{task.metric if task.target else 'label'} {task.answer}" == layout.answer
    assert task.answer_pattern == ("#### (.+)" if name == "gsm8k" else None)
    doubts = "".join(line for line in printed.splitlines() if line.startswith("  check:"))
    assert layout.unsure in doubts if layout.unsure else not doubts
    left_out = "".join(line for line in printed.splitlines() if line.startswith("  left out"))
    for column in column_paths(read_sample(file, "utf-8", task.columns)):
        is_used = any(f"{each}.".startswith(f"{column}.") for each in (*task.text.values(), task.answer))
        assert is_used or column in left_out


@pytest.mark.parametrize(
    ("names", "task", "splits"),
    [
        ("rooms/eval.json rooms/test.json rooms/train.json", "rooms", (2, 0, 1)),
        ("rooms/train.json rooms/eval.json rooms/dev.json", "rooms", (0, 2, 1)),
        ("unit_test_train.csv unit_test_evaluation.csv", "unit_test", (0, 1, None)),
        ("squad/dev-v1.1.json squad/train-v1.1.json", "squad_v1.1", (1, 0, None)),
        ("nq_train_v2.csv nq_dev_v2.csv", "nq_v2", (0, 1, None)),
        ("qa/trainset.csv qa/test_data.csv", "qa", (0, None, 1)),
        (
            "imdb/data/test-00000-of-00001.parquet imdb/data/train-00000-of-00001.parquet",
            "imdb",
            (1, None, 0),
        ),
        ("MNLI/dev_mismatched.tsv MNLI/dev_matched.tsv MNLI/train.tsv", "MNLI", (2, 1, None)),
        ("mnli_1.0_train.jsonl mnli_1.0_dev_matched.jsonl", "mnli_1.0", (0, 1, None)),
        ("c4/train-00000-of-00002.json c4/train-00001-of-00002.json", "c4", (0, None, None)),
        ("qa/train_split.csv qa/test_split_hidden.csv qa/dev_split.csv", "split", (0, 2, 1)),
        ("wino/train_xl.jsonl wino/dev.jsonl", "xl", (0, 1, None)),
        ("train/am_train.tsv test/am_test_gold_label.tsv", "am", (0, None, 1)),
        ("news/train/train.csv news/test/test.csv", "news", (0, None, 1)),
        ("flores/train.csv flores/devtest.csv flores/dev.csv", "flores", (0, 2, 1)),
        ("qa/train2017.csv qa/val2017.csv", "qa_2017", (0, 1, None)),
        ("qa/train.csv qa/test1.csv qa/test2.csv", "qa", (0, None, 1)),
        ("blood_test_results.csv", "blood_test_results", (0, None, None)),
        ("course_eval.csv", "course_eval", (0, None, None)),
    ],
)
def test_published_file_names_give_one_task(init, tmp_path, names, task, splits):
    files = [save(tmp_path / name, moods(30 * n, 30 * n + 30)) for n, name in enumerate(names.split())]
    spec, printed = init(*files)
    assert list(spec.tasks) == [task]
    assert files_of(spec.tasks[task]) == [None if n is None else files[n].name for n in splits]
    assert all(f"left out {file.name}" in printed for n, file in enumerate(files) if n not in splits)


@pytest.mark.parametrize("names", ["train_r1 train_r2 dev", "train_r1 dev_r12"])
def test_a_file_that_fits_no_single_training_file_is_refused(init, tmp_path, names):
    with pytest.raises(InputError, match="no training file goes with it"):
        init(*(save(tmp_path / f"{name}.csv", moods(0, 30)) for name in names.split()))


@pytest.mark.parametrize("result", ["-5", r"\frac{1}{\sqrt{2}}"])
def test_a_boxed_result_is_the_answer_of_a_worked_solution(init, tmp_path, result):
    solution = rf"So it is $\boxed{{{result}}}$ \text{{cm}}."
    rows = [{"problem": ask(n), "solution": f"{fact(n)} {solution}"} for n in range(20)]
    task = init(save(tmp_path / "a.jsonl", rows))[0].tasks["a"]
    assert (task.metric, find_answer(solution, task.answer_pattern)) == ("exact_match", result)


def test_each_folder_keeps_its_own_eval_file(init, tmp_path):
    splits = ("train", "eval", "test")
    files = [
        save(tmp_path / task / f"{split}.json", moods(30 * n, 30 * n + 30))
        for task in "ba"
        for n, split in enumerate(splits)
    ]
    spec, _ = init(*files)
    assert spec.orders == [["b", "a"]]
    assert [task.validation for task in spec.tasks.values()] == [str(files[1]), str(files[4])]


@pytest.mark.parametrize(
    "withheld",
    [[{"index": n, "sentence": fact(n)} for n in range(12)]]
    + [moods(60, 72, lambda _, mark=mark: mark) for mark in ("", -1, "hidden", 0)],
)
def test_a_test_file_without_answers_is_left_out(init, tmp_path, withheld):
    rows = {"train": moods(0, 40), "dev": moods(40, 60), "test": withheld}
    spec, printed = init(*(save(tmp_path / "mood" / f"{split}.tsv", rows[split]) for split in rows))
    assert files_of(spec.tasks["mood"]) == ["train.tsv", "dev.tsv", None]
    assert "left out test.tsv" in printed


def test_reasoning_in_the_training_answers_alone_is_pointed_out(init, tmp_path):
    train = save(
        tmp_path / "a_train.json", [{"prompt": ask(n), "answer": f"{fact(n)} So B"} for n in range(20)]
    )
    test = save(tmp_path / "a_test.json", [{"prompt": ask(n), "answer": "AB"[n % 2]} for n in range(20, 30)])
    assert "the answers in a_test.json differ in length" in init(train, test)[1]


def test_only_the_test_file_of_cola_has_a_header(init, tmp_path):
    train = save(tmp_path / "cola/train.tsv", [LAYOUTS["cola"].row(n) for n in range(40)])
    dev = save(tmp_path / "cola/dev.tsv", [LAYOUTS["cola"].row(n) for n in range(40, 60)])
    test = save(tmp_path / "cola/test.tsv", [{"index": n, "sentence": fact(n)} for n in range(9)])
    assert files_of(init(train, dev, test)[0].tasks["cola"]) == ["train.tsv", "dev.tsv", None]


def test_a_saved_data_set_names_its_classes_and_loses_its_unlabelled_split(init, tmp_path, offline_datasets):
    def split(numbers, label):
        rows = [{"question": ask(n), "choices": options(n), "answer": label(n)} for n in numbers]
        names = offline_datasets.ClassLabel(names=list("ABCD"))
        return offline_datasets.Dataset.from_list(rows).cast_column("answer", names)

    splits = {"train": split(range(40), lambda n: n % 4), "validation": split(range(40, 60), lambda n: n % 4)}
    offline_datasets.DatasetDict(splits | {"test": split(range(9), lambda _: -1)}).save_to_disk(
        tmp_path / "quiz"
    )
    task = init(tmp_path / "quiz")[0].tasks["quiz"]
    assert (files_of(task), list(task.text)) == (["train", "validation", None], ["question", *"ABCD"])


def test_text_that_is_stored_as_views_is_read_as_any_other(init, tmp_path):
    view = pa.string_view()
    turns = pa.large_list(pa.struct({"role": view, "content": view}))
    schema = pa.schema({"id": pa.binary_view(), "text": view, "label": view, "chat": turns})
    rows = [{"id": str(n), "text": fact(n), "label": NLI[n % 3], "chat": chat(n)} for n in range(40)]
    table = pa.Table.from_pylist(rows, schema)
    pq.write_table(table.drop_columns("chat"), file := tmp_path / "a.parquet")  # Arrow writes no nested views
    spec, _ = init(file)
    assert spec.tasks["a"].text == {"text": "text"}
    for source in (str(file), table):
        task = load_task("a", TaskSpec(train=source, where={"label": list(NLI[1:])}), spec.data)
        assert task.train["text"][0].as_py() == f"text: {fact(1)}"
    assert as_table(table, None)[0].take([1])["chat"].to_pylist() == [chat(1)]


def test_aligned_files_of_sentences_are_a_task(init, tmp_path):
    files = []
    for split, numbers in (("train", range(30)), ("valid", range(30, 40))):
        for language, sentence in (("de", german), ("en", fact)):
            files.append(tmp_path / f"iwslt.{split}.{language}")
            files[-1].write_text("".join(f"{sentence(n)}\n" for n in numbers))
    spec, printed = init(*files)
    task = spec.tasks["iwslt"]
    assert (task.text, task.target) == ({"de": "de"}, "en")
    assert task.validation == {"de": str(files[2]), "en": str(files[3])}
    assert "the direction is a guess" in printed


@pytest.mark.parametrize(
    ("classes", "mark", "is_class"), [(NLI, "-", False), ("012", "-1", False), ("01", "-1", True)]
)
def test_the_mark_for_no_agreed_label_is_not_a_class(init, tmp_path, classes, mark, is_class):
    rows = moods(0, 90, lambda n: classes[n % len(classes)] if n % 20 else mark)
    spec, _ = init(save(tmp_path / "a.jsonl", rows))
    assert (mark in load_task("a", spec.tasks["a"], spec.data).classes) == is_class


def test_options_with_numbers_for_keys_join_those_with_letters(init, tmp_path):
    rows = [LAYOUTS["arc"].row(n) | ({} if n % 9 else {"answerKey": "1234"[n % 4]}) for n in range(60)]
    spec, _ = init(save(tmp_path / "a.jsonl", rows))
    assert load_task("a", spec.tasks["a"], spec.data).classes == tuple("ABCD")


def test_sorted_keys_do_not_decide_the_order_of_a_prompt(init, tmp_path):
    rows = [
        {"answer": "AB"[n % 2], "choices": options(n, 2), "input": fact(n), "instruction": "Choose."}
        for n in range(20)
    ]
    assert list(init(save(tmp_path / "a.json", rows))[0].tasks["a"].text) == [
        "instruction",
        "input",
        "A",
        "B",
    ]


def test_long_rows_get_room(init, tmp_path):
    spec, _ = init(
        save(tmp_path / "a.csv", [{"article": story(n) * 20, "summary": story(n) * 2} for n in range(20)])
    )
    assert (spec.backbone.max_length, spec.tasks["a"].max_new_tokens) == (512, 128)


def test_labels_that_alternate_are_all_sampled(tmp_path):
    file = save(tmp_path / "a.csv", moods(0, 8192, lambda n: n % 9))
    assert len(set(read_sample(file, "utf-8")["label"].to_pylist())) == 9


def test_several_labels_for_a_row_are_refused(init, tmp_path):
    rows = [{"text": fact(n), "labels": [n % 3, 3]} for n in range(20)]
    with pytest.raises(InputError, match='"labels" holds several labels for a row'):
        init(save(tmp_path / "a.jsonl", rows))


def test_a_name_cannot_break_out_of_a_comment(init, tmp_path):
    rows = [row | {"x\nseeds: [7] #\u2028": "ab"[n // 10]} for n, row in enumerate(moods(0, 20))]
    assert init(save(tmp_path / "a.jsonl", rows))[0].seeds == [0]


@pytest.mark.parametrize(("count", "validation"), [(40, 8), (400, 16)])
def test_a_small_file_keeps_enough_rows_for_validation(init, tmp_path, bert_folder, count, validation):
    rows = [{"text": f"a film with {n} scenes", "label": ("good", "bad")[n % 2]} for n in range(count)]
    init(save(tmp_path / "films.csv", rows))
    spec = load_sweep(tmp_path / "sweep.yaml", [f"backbone.model={bert_folder}"])
    assert len(prepare(spec, search=False).tasks["films"].validation[0]) == validation
