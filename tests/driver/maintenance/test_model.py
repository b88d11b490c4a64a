"""Export, predict and learn."""

import inspect
import json
import shutil
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import safetensors.torch

import mocl_dist
from mocl_dist import InputError, Learner, WorkError
from mocl_dist.data.columns import table_of
from mocl_dist.data.rendering import Rendering
from mocl_dist.driver.maintenance.exporting import export_run
from mocl_dist.inference.texts import rendering_for
from mocl_dist.store import Folder, checksum, digest
from tests.support.commands import files_of_at_most, mocl, rows, run
from tests.support.models import tiny_t5
from tests.support.tasks import KEYWORDS, write_task

RUN = {"method": "mocl", "config": "tuned", "order": 1, "seed": 0}


@pytest.fixture(scope="module")
def exported(finished, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "model"
    export_run(Folder.at(finished.folder), folder, None, None, None, None)
    return folder


@pytest.fixture
def model(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "model")


def rows_of(finished, task):
    return pyarrow.csv.read_csv(finished.file.parent / f"{task}_test.csv")


def assert_same(table, stored):
    stored = sorted(stored, key=lambda row: row["row"])
    assert table["prediction"].to_pylist() == [row["prediction"] for row in stored]
    assert table["task"].to_pylist() == [row["routed_task"] for row in stored]
    assert table["confidence"].to_pylist() == pytest.approx([row["confidence"] for row in stored], abs=1e-5)


def test_a_new_process_gives_the_sweeps_predictions_beside_the_files_columns(finished, exported, tmp_path):
    file, output = finished.file.parent / "colours_test.csv", tmp_path / "labelled.parquet"
    run(
        [
            sys.executable,
            "-c",
            "from mocl_dist.cli import main; main()",
            "predict",
            exported,
            file,
            "--output",
            output,
        ]
    )
    table = pq.read_table(output)
    assert table.column_names == ["text", "label", "prediction", "task", "confidence"]
    assert table["text"].to_pylist() == rows_of(finished, "colours")["text"].to_pylist()
    assert_same(table, rows(finished.folder, "predictions", **RUN, task="colours", router="gaussian"))


@pytest.mark.parametrize("method", ["mocl", "per_task", "sequential", "progprompt", "epi"])
def test_every_method_and_router_survives_export(finished, tmp_path, capsys, method):
    mocl(
        capsys,
        "export",
        finished.folder,
        tmp_path / "m",
        "--method",
        method,
        "--config",
        "given",
        "--order",
        2,
    )
    learner = Learner.load(tmp_path / "m")
    assert learner.tasks == ["animals", "moods", "colours"]
    stored = rows(finished.folder, "predictions", method=method, config="given", order=2)
    for task, router in {(row["task"], row["router"]) for row in stored}:
        choice = {"task": task} if router == "known" else {"router": router}
        found = learner.predict(rows_of(finished, task), **choice)
        assert_same(found, [row for row in stored if (row["task"], row["router"]) == (task, router)])


def test_an_export_holds_no_backbone_and_no_training_text(finished, exported):
    assert {path.name for path in exported.iterdir()} == {
        "README.md",
        "model.json",
        *(f"task-{n}.safetensors" for n in (1, 2, 3)),
    }
    content = b"".join(path.read_bytes() for path in exported.iterdir())
    texts = pyarrow.csv.read_csv(finished.file.parent / "animals.csv")["text"].to_pylist()
    assert len(content) < 100_000 and not any(text.encode() in content for text in texts)


def test_learning_a_task_leaves_earlier_predictions_identical(finished, exported, tmp_path, capsys):
    train = write_task(tmp_path / "pets.csv", "animals", 20, seed=3)
    train.write_text(train.read_text().replace("text,label", "note,kind"))
    command = ["learn", exported, "--task", "my pets", "--train", train, "--text", "note", "--label", "kind"]
    mocl(
        capsys,
        *command,
        "--output",
        tmp_path / "more",
        "params.lr=0.05",
        "epochs=10",
        "validation_per_class=6",
    )
    old, new = Learner.load(exported), Learner.load(tmp_path / "more")
    assert (old.tasks, new.tasks) == (list(KEYWORDS), [*KEYWORDS, "my pets"])
    for task in KEYWORDS:
        assert new.predict(rows_of(finished, task), task).equals(old.predict(rows_of(finished, task), task))
    test = rows_of(finished, "animals")
    answers = new.predict(test["text"].to_pylist(), "my pets")["prediction"].to_pylist()
    assert sum(map(str.__eq__, answers, test["label"].to_pylist())) >= 24
    assert "already exists" in mocl(capsys, *command, "--output", tmp_path / "more", expect=2)
    assert 'did you mean "epochs"' in mocl(
        capsys, *command, "--output", tmp_path / "other", "epoch=1", expect=2
    )


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_predict_streams_and_keeps_every_row_and_column(exported, tmp_path, capsys, monkeypatch, ending):
    from mocl_dist.data.readers.files import read_batches

    monkeypatch.setattr("mocl_dist.commands.predicting.CHUNK_ROWS", 2)
    file, output = tmp_path / "in.csv", tmp_path / f"out.{ending}"
    file.write_text("id;A;B;task\n01;cat cat;the;x\n02;;;NA\n03;red red;sun;z\n")
    assert "3 rows" in mocl(
        capsys, "predict", exported, file, "--text", "a", "b", "--task", "animals", "--output", output
    )
    table = pa.Table.from_batches(read_batches(output)).to_pydict()
    assert list(table) == ["id", "A", "B", "input_task", "prediction", "task", "confidence"]
    assert (table["id"], table["input_task"], table["task"]) == (
        ["01", "02", "03"],
        ["x", "NA", "z"],
        ["animals", "" if ending == "csv" else None, "animals"],
    )


def test_predict_takes_a_file_without_a_header_and_escapes_formulas(exported, tmp_path, capsys):
    (tmp_path / "in.tsv").write_text("=1+1\tcat cat\n-2\tred red\n")
    command = ["predict", exported, tmp_path / "in.tsv", "--output", tmp_path / "out.csv"]
    assert "--columns" in mocl(capsys, *command, expect=2)
    for options, first in (([], "'=1+1"), (["--verbatim"], "=1+1")):
        said = mocl(capsys, *command, "--columns", "note", "text", *options)
        assert pyarrow.csv.read_csv(tmp_path / "out.csv")["note"].to_pylist() == [first, "-2"]
        assert ("before 1 cell " in said) == (not options)


def test_a_table_teaches_what_its_file_does_and_its_names_stay_text(exported, tmp_path):
    file, name = write_task(tmp_path / "pets.csv", "animals", 6), "a\x1b[2J|<b>"
    for folder, train in (("file", file), ("table", pd.read_csv(file))):
        Learner.load(exported).learn(name, train, text="text", label="label", epochs=1).save(
            tmp_path / folder
        )
    assert len({path.read_bytes() for path in tmp_path.glob("*/task-4.safetensors")}) == 1
    assert "| a\ufffd\\[2J\\|\\<b\\> |" in (tmp_path / "table/README.md").read_text()


def test_a_full_disk_leaves_no_part_of_an_export_or_a_sweep_file(finished, exported, tmp_path, capsys):
    learner = Learner.load(exported)
    with files_of_at_most(100), pytest.raises(WorkError, match="cannot be written"):
        learner.save(tmp_path / "model")
    with files_of_at_most(100):
        mocl(capsys, "init", finished.file.parent / "moods.csv", "--output", tmp_path / "a.yaml", expect=2)
    assert not list(tmp_path.iterdir())


def test_json_values_keep_their_types_and_an_empty_text_keeps_its_row(exported, tmp_path, capsys):
    own = {"id": 1, "text": "cat cat", "tags": ["a"], "ok": True}
    (tmp_path / "in.jsonl").write_text(json.dumps(own))
    mocl(capsys, "predict", exported, tmp_path / "in.jsonl", "--output", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text()).items() > own.items()
    (tmp_path / "in.csv").write_text('text\ncat, cat\n""\n\nred\n')
    mocl(capsys, "predict", exported, tmp_path / "in.csv", "--output", tmp_path / "out.parquet")
    found = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert [(row["text"], row["confidence"] is None) for row in found] == [
        ("cat, cat", False),
        ("", True),
        ("red", False),
    ]


def test_plain_strings_are_shown_to_a_task_under_its_own_field_name(finished, model):
    def rename(fields):
        for number, task in enumerate(fields["tasks"]):
            task["rendering"]["fields"] = {f"field {number}": f"column {number}"}

    edit_description(model, rename)
    learner, texts = Learner.load(model), rows_of(finished, "moods")["text"].to_pylist()[:6]
    for text, row in zip(texts, learner.predict(texts).to_pylist(), strict=True):
        own = {f"column {learner.tasks.index(row['task'])}": text, "other": 1}
        assert learner.predict([own], row["task"]).to_pylist() == [pytest.approx(row, abs=1e-5)]
    with pytest.raises(InputError, match="put one row in a list"):
        learner.predict({"column 0": texts})


def edit_description(model, change, seal=True):
    fields = json.loads((model / "model.json").read_text())
    change(fields)
    if seal:
        fields["digest"] = digest({name: value for name, value in fields.items() if name != "digest"})
    (model / "model.json").write_text(json.dumps(fields))


def shrink_key(model):
    tensors = safetensors.torch.load_file(model / "task-1.safetensors")
    data = safetensors.torch.save(tensors | {"key": tensors["key"][:3].clone()})
    (model / "task-1.safetensors").write_bytes(data)
    edit_description(model, lambda fields: fields["tasks"][0].update(checksum=checksum(data)))


def link_outside(model):
    (model / "task-1.safetensors").rename(model.parent / "outside")
    (model / "task-1.safetensors").symlink_to(model.parent / "outside")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda model: (model / "task-2.safetensors").write_bytes(b"cut"),
            "task-2.safetensors fails its checksum",
        ),
        (lambda model: (model / "task-3.safetensors").unlink(), "task-3.safetensors is missing"),
        (lambda model: (model / "model.json").write_text("{"), "is damaged"),
        (lambda model: edit_description(model, lambda fields: fields.update(format=3)), "upgrade mocl_dist"),
        (
            lambda model: edit_description(model, lambda fields: fields.update(method="other")),
            'names the method "other"',
        ),
        (
            lambda model: edit_description(
                model, lambda fields: fields["tasks"][1]["recipe"].update(size=99)
            ),
            "does not match",
        ),
        (
            lambda model: edit_description(
                model, lambda fields: fields["tasks"][1]["recipe"].update(kind="x")
            ),
            "does not match",
        ),
        (
            lambda model: edit_description(model, lambda fields: fields["tasks"].pop(), seal=False),
            "model.json fails",
        ),
        (shrink_key, "task-1.safetensors does not match"),
        (link_outside, "leaves the export's folder"),
    ],
)
def test_a_damaged_export_gives_a_clear_error(model, damage, cause):
    damage(model)
    with pytest.raises(InputError, match=cause):
        Learner.load(model)


def test_the_backbone_may_move_but_not_change(exported, t5_folder, tmp_path):
    assert Learner.load(exported, backbone=str(shutil.copytree(t5_folder, tmp_path / "moved"))).tasks
    with pytest.raises(InputError, match="wrong backbone"):
        Learner.load(exported, backbone=str(tiny_t5(tmp_path / "other", seed=1)))


def test_a_row_is_shown_as_the_task_with_its_columns_showed_it():
    def having(*columns):
        return table_of((name, ["a"]) for name in columns)

    tasks = {"a": Rendering({"title": "Subject", "content": "Body"}), "b": Rendering({"body": "body"})}
    assert rendering_for(tasks, None, having("id", "subject", "body"), None) == tasks["a"]
    assert rendering_for(tasks, None, having("id", "body"), None) == tasks["b"]
    assert rendering_for(tasks, "a", having("x", "y"), ["x", "y"]) == Rendering(
        {"title": "x", "content": "y"}
    )
    assert rendering_for(tasks, None, having("x"), ["x"]) == Rendering({"x": "x"})
    with pytest.raises(InputError, match="those of no task"):
        rendering_for(tasks, None, having("x"), None)
    with pytest.raises(InputError, match="fit several tasks"):
        rendering_for(tasks | {"c": Rendering({"body": "body"}, "Is {body}?")}, None, having("body"), None)


def test_the_public_signatures_stay_as_released():
    def shape(function):
        parameters = inspect.signature(function).parameters.values()
        return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))

    assert mocl_dist.__all__ == ["InputError", "Learner", "WorkError", "load_results", "run_sweep"]
    assert (
        shape(mocl_dist.run_sweep)
        == "(sweep, overrides=(), *, data_dir=None, out=None, search=True, workers=None)"
    )
    assert shape(mocl_dist.load_results) == "(path)"
    assert [name for name in vars(Learner) if name[0] != "_"] == ["load", "tasks", "predict", "learn", "save"]
    assert shape(Learner.load) == "(path, *, device=None, backbone=None, plugins=())"
    assert shape(Learner.predict) == "(self, texts, task=None, *, text=None, router='gaussian')"
    assert shape(Learner.learn) == "(self, task, train, *, text, label=None, **settings)"
    assert shape(Learner.save) == "(self, path)"
