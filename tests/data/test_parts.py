"""`split`, `where` and `data.tasks`, from the sweep file to the rows."""

from collections import Counter

import pytest

from mocl_dist import run_sweep
from mocl_dist.data.tasks import load_task, load_tasks
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.errors import InputError
from mocl_dist.spec import DataSpec, TaskSpec, load_sweep, load_variants

WORDS = ["cat", "dog", "bird", "red", "green", "blue", "happy"]
ROWS = [(f"{word} {n}", word) for n in range(10) for word in WORDS]


@pytest.fixture
def fields(write_csv):
    path = write_csv("words.csv", ROWS)
    return {"name": "parts", "tasks": {"words": {"train": path, "split": 3}, "whole": {"train": path}}}


def loaded(fields, *overrides):
    spec = load_sweep(fields, overrides)
    return {task.name: task for task in load_tasks(spec.tasks, spec.data)}


def test_the_parts_have_every_row_once_and_no_class_in_common(fields):
    parts = loaded(fields, "orders=[words]")
    assert {name: task.classes for name, task in parts.items()} == {
        "words_1": ("bird", "blue", "cat"),
        "words_2": ("dog", "green"),
        "words_3": ("happy", "red"),
    }
    rows = sorted((row["row"], row["label"]) for task in parts.values() for row in task.train.to_pylist())
    assert rows == [(number, label) for number, (_, label) in enumerate(ROWS)]
    for task in parts.values():
        assert Counter(task.test["label"].to_pylist()) == dict.fromkeys(task.classes, 2)


def test_a_part_is_the_task_that_where_would_give(fields):
    part = loaded(fields, "orders=[words_2]", "tasks.words.label_words={dog: hound, cat: kitten}")["words_2"]
    path = fields["tasks"]["words"]["train"]
    source = TaskSpec(train=path, where={"label": ["dog", "green"]}, label_words={"dog": "hound"})
    alone = load_task("words_2", source, DataSpec())
    assert (part.info, part.train, part.test) == (alone.info, alone.train, alone.test)


def test_classes_are_dealt_in_the_order_of_labels_or_by_number(fields, write_csv):
    labels = ", ".join(f"{word}: {word}" for word in WORDS)
    assert loaded(fields, f"tasks.words.labels={{{labels}}}")["words_1"].classes == ("cat", "dog", "bird")
    numbered = write_csv("numbers.csv", [(f"row {n}", n % 12 + 1) for n in range(60)])
    assert loaded(fields, f"tasks.words.train={numbered}")["words_1"].classes == ("1", "2", "3", "4")


def test_what_is_found_in_the_whole_data_set_is_reported_once(fields, write_csv):
    test = write_csv("test.csv", [*((f"new {word}", word) for word in WORDS), ("cat 0", "red"), ("?", "odd")])
    first, *others = loaded(fields, f"tasks.words.test={test}", "orders=[words]").values()
    assert "text: cat 0" not in first.train["text"].to_pylist()  # it is a test row of another part
    assert first.findings == [
        "left out 1 of 70 training rows whose text is also in the test source (row 1)",
        'left out 1 test row with a label never seen in training: "odd" (test.csv, row 9)',
    ]
    assert [task.findings for task in others] == [[], []]


def test_a_value_for_the_data_set_reaches_its_parts_unless_they_have_their_own(fields, caplog):
    fields |= {
        "orders": ["whole", "words"],
        "params": {"tasks": {"words_2": {"epochs": 3}, "words": {"epochs": 2, "patience": 1}}},
        "data": {"test_rows": 5, "tasks": {"words": {"train_rows": 9}, "words_2": {"test_rows": "all"}}},
        "search": {"space": {"tasks": {"words": {"lr": [0.1]}, "words_2": {"prefix_length": [2]}}}},
    }
    spec = load_sweep(fields)
    assert spec.orders == [["whole", "words_1", "words_2", "words_3"]]
    (order,) = spec.orders
    params, sizes = [spec.params.of(task, "mocl") for task in order], map(spec.data.of, order)
    assert [(each.epochs, each.patience) for each in params] == [(40, 5), (2, 1), (3, 1), (2, 1)]
    assert [(each.train_rows, each.test_rows) for each in sizes] == [(None, 5), (9, 5), (9, None), (9, 5)]
    assert spec.search.space.of("words_2", "mocl") == {"lr": [0.1], "prefix_length": [2]}
    assert not caplog.messages
    assert load_sweep(spec.model_dump(mode="json", exclude_none=True)) == spec
    without = load_sweep(fields, ["tasks.words=null", "orders=null", "search=null"])
    assert (without.params.tasks, without.data.tasks) == ({}, {})


def test_a_split_finds_its_file_beside_the_sweep_file_and_can_be_an_axis(fields, tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        "tasks: {words: {train: words.csv}}\norders: {random: 2}\nvariants: {tasks.words.split: [2, 3]}"
    )
    for count, variant in enumerate(load_variants(tmp_path / "sweep.yaml"), 2):
        assert [len(order) for order in variant.spec.orders] == [count, count]
        assert {task.train for task in variant.spec.tasks.values()} == {str(tmp_path / "words.csv")}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tasks.words.split=4", "split: 4 tasks need two classes each, and the training source has 7"),
        ("tasks.words.target=label", "`split` divides classes, and a task with a `target` has none"),
        ("tasks.words.part=4", "`part: 4` needs a `split` into at least that many tasks"),
        ("tasks.words_2.metric=macro_f1", 'the `split` of "words" makes a task of this name'),
        ("tasks.words.metric=f1", 'command line: tasks.words.metric: unknown value "f1"'),
        ("tasks.whole.split=999", "a sweep may have at most 1,000 tasks"),
        ("orders=[words, words_1]", '"words_1" is listed twice'),
        ("data.tasks.words_4.test_rows=1", "data.tasks.words_4: unknown task; did you mean"),
        ("data.tasks.words.test_row=1", 'data.tasks.words.test_row: unknown field; did you mean "test_rows"'),
        ("data.tasks.words.test_rows=0", "data.tasks.words.test_rows: expected a whole number above 0, or"),
    ],
)
def test_mistakes_are_named(fields, override, message):
    with pytest.raises(InputError, match=message):
        loaded(fields, override)


def test_a_shared_size_that_misses_a_task_is_pointed_out(fields, caplog):
    load_sweep(fields | {"data": {"tasks": {"whole": {"test_rows": 3}}}}, ["data.test_rows=9"])
    assert caplog.messages == [
        "data.test_rows does not reach whole, set under data.tasks; add data.tasks=null for all"
    ]


def test_sizes_for_one_task_give_it_the_rows_that_shared_sizes_would(fields, bert_folder):
    def digests(*overrides):
        spec = load_sweep(fields, [f"backbone.model={bert_folder}", "backbone.max_length=16", *overrides])
        tasks = prepare(spec, search=False).tasks
        return {name: [rows.digest for rows in task.splits] for name, task in tasks.items()}

    sizes = "{train_per_class: 2, validation_per_class: 3, test_rows: 4, test_share: 0.4}"
    plain, shared, own = digests(), digests(f"data={sizes}"), digests(f"data.tasks.whole={sizes}")
    assert own == plain | {"whole": shared["whole"]} != plain


def test_where_takes_a_class_by_number_or_name_and_warns_of_a_value_that_no_row_has(offline_datasets):
    rows = offline_datasets.Dataset.from_dict({"text": list("abcdefghijkl"), "label": [0, 1, 2] * 4})
    rows = rows.cast_column("label", offline_datasets.ClassLabel(names=WORDS[:3]))
    task = load_task("pets", TaskSpec(train=rows, where={"label": ["0", "bird", "dgo"]}), DataSpec())
    assert task.classes == ("bird", "cat")
    (finding,) = task.findings
    assert finding.endswith('`where` lists "dgo" for the column "label", but no row has that value')


@pytest.mark.parametrize("spelling", ["Cat", "cat.", "c at", "\uff43at"])
def test_where_names_a_value_that_it_leaves_out_only_for_its_spelling(tmp_path, spelling):
    labels = ["cat", "dog", "cow"] * 6 + [spelling]
    (file := tmp_path / "pets.csv").write_text(
        "text,label\n" + "".join(f"row {number},{label}\n" for number, label in enumerate(labels)), "utf-8"
    )
    task = load_task("pets", TaskSpec(train=str(file), where={"label": ["cat", "dog"]}), DataSpec())
    assert len(task.train) == 12
    (finding,) = task.findings
    assert f'`where` leaves out the rows with "{spelling}" in the column "label"' in finding


def test_a_sweep_scores_each_part_on_its_own_rows_and_records_what_it_drew(fields, bert_folder, tmp_path):
    fields |= {
        "backbone": {"model": str(bert_folder), "max_length": 16},
        "orders": {"random": 2},
        "methods": ["per_task"],
        "params": {"epochs": 1, "prefix_length": 2},
        "data": {"tasks": {"words_1": {"test_rows": 3}}},
    }
    tables = run_sweep(fields, {"tasks.whole": None}, out=tmp_path / "out", workers=0)
    assert {(row["task"], row["rows"]) for row in tables["scores"].to_pylist()} == {
        ("words_1", 3),
        ("words_2", 4),
        ("words_3", 4),
    }
    assert all(ROWS[row["row"]][1] == row["label"] for row in tables["predictions"].to_pylist())
    page = (tmp_path / "out" / "parts" / "report.html").read_text("utf-8")
    assert "words_2 has the classes dog, green." in page
    assert all(" → ".join(order) in page for order in load_sweep(fields, {"tasks.whole": None}).orders)
