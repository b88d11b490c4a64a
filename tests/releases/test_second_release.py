"""What 874e50b stored, opened by today's code. A failure here needs a migration, not a new fixture."""

import json

import pyarrow.parquet as pq
import pytest

from mocl_dist import Learner, load_results, run_sweep
from mocl_dist.driver.maintenance.garbage import unused_entries
from mocl_dist.store import Folder
from tests.releases.fixtures import as_released, assert_keeps, assert_predicts, assert_same_curves, unpack
from tests.support.commands import mocl, predictions, rows, summary
from tests.support.tasks import write_task

UNCHANGED = [
    *("search", "default_space", "variants", "plugin", "baselines", "pairs", "chat"),
]
# A corrected default changes what these compute. For each, the tasks whose stages are trained again.
CHANGED = {
    "overlap": {"moods"},
    "long_pairs": {"pairs"},
    "templates": {"moods"},
    "generative": {"fruits"},
    "decoder": {"fruits"},
}


# What the changelog says to set, to keep a default of that release.
AS_THEN = {"search": ["search.method=mocl"], "default_space": ["search.space.warm_start=null"]}


@pytest.fixture
def released(tmp_path):
    return unpack("874e50b", tmp_path / "released")


def load(released, export, model):
    plugins = [released / "sparse_mocl.py"] if export.name.startswith("plugin") else []
    return Learner.load(export, backbone=str(released / model), plugins=plugins)


def test_every_table_opens_whole_and_every_report_is_rebuilt(released, capsys):
    folders = [each.parent for each in released.glob("out/*/sweep.json")]
    assert {each.name for each in folders} == {*UNCHANGED, *CHANGED}
    for folder in folders:
        tables = load_results(folder)
        for file in folder.glob("tables/*.parquet"):
            assert_keeps(tables[file.stem].to_pylist(), pq.read_table(file).to_pylist())
        printed = mocl(capsys, "report", folder, "--format", "markdown")
        assert all(f"{100 * score['mean']:.1f}" in printed for score in summary(folder)["scores"])
    assert not unused_entries(Folder.at(released / "out"))


@pytest.mark.parametrize("name", UNCHANGED)
def test_an_unchanged_sweep_trains_nothing_and_gives_the_same_results(released, name):
    folder = released / "out" / name
    before = {
        table: as_released(folder, table, rows(folder, table)) for table in ("runs", "scores", "trials")
    }
    predicted = as_released(folder, "predictions", predictions(folder))
    run_sweep(released / f"{name}.yaml", AS_THEN.get(name, ()), out=released / "out", workers=0)
    assert summary(folder)["stages_trained"] == 0 and not list(folder.rglob("earlier"))
    assert_keeps(predictions(folder), predicted)
    for table, old in before.items():
        assert_keeps(rows(folder, table), old)


@pytest.mark.parametrize(("name", "tasks"), CHANGED.items())
def test_a_changed_sweep_trains_only_what_changed_and_keeps_its_old_results(released, name, tasks):
    folder = released / "out" / name
    before = {table: rows(folder, table) for table in ("runs", "scores", "predictions")}
    run_sweep(released / f"{name}.yaml", out=released / "out", workers=0)
    stored = {row["stage"] for row in before["runs"]}
    assert {row["task"] for row in rows(folder, "runs") if row["stage"] not in stored} == tasks
    assert {table: rows(folder / "earlier" / "1", table) for table in before} == before


def test_a_sweep_that_keeps_its_shared_rows_trains_nothing_and_its_report_counts_them(released, capsys):
    folder = released / "out" / "overlap"
    run_sweep(released / "overlap.yaml", ["data.overlap=keep"], out=released / "out", workers=0)
    assert summary(folder)["stages_trained"] == 0 and not list(folder.rglob("earlier"))
    assert "10 of 22 in moods" in mocl(capsys, "report", folder, "--format", "markdown")


@pytest.mark.parametrize("name", ["variants", "plugin", "baselines", "pairs", "chat"])
def test_every_method_still_follows_its_loss_curve(released, name, tmp_path):
    run_sweep(released / f"{name}.yaml", out=tmp_path / "fresh", search=False, workers=0)
    assert_same_curves(tmp_path / "fresh" / name, released / "out" / name)


def test_a_search_of_the_first_method_alone_is_kept_when_the_others_are_tuned(released):
    folder = released / "out" / "search"
    before = {table: rows(folder, table) for table in ("runs", "trials")}
    run_sweep(released / "search.yaml", out=released / "out", workers=0)
    assert_keeps(rows(folder, "trials", method="mocl"), before["trials"])
    assert rows(folder, "runs", method="mocl") == [row for row in before["runs"] if row["method"] == "mocl"]
    assert len(rows(folder, "trials", method="per_task")) == len(before["trials"])
    assert {table: rows(folder / "earlier" / "1", table) for table in before} == before


def test_its_grid_goes_on_to_the_points_that_are_left(released):
    run_sweep(released / "plugin.yaml", ["search.trials=5"], out=released / "out", workers=0)
    trials = rows(released / "out" / "plugin", "trials", task="moods")
    points = [(row["lr"], row["temperature"]) for row in trials]
    assert points == [(0.05, 0.125), (0.01, 0.1), (0.01, 1), (0.1, 0.1), (0.1, 1)]


def test_its_tracker_is_sent_no_point_twice(released):
    def sent():
        files = (released / "out" / "search" / "tracking").rglob("events.*")
        return {file: file.read_bytes() for file in files}

    before = sent()
    run_sweep(released / "search.yaml", ["search.method=mocl"], out=released / "out", workers=0)
    assert sent() == before != {}


def test_its_exports_predict_the_same_and_so_do_new_exports_of_its_sweeps(released, capsys, tmp_path):
    stored = json.loads((released / "predictions.json").read_text())
    assert len(stored["exports"]) == 13
    for name, export in stored["exports"].items():
        sweep, method = name.split("-")
        variant = ["--variant", export["variant"]] if export["variant"] else []
        mocl(capsys, "export", released / "out" / sweep, tmp_path / name, "--method", method, *variant)
        for folder in (released / "exports" / name, tmp_path / name):
            learner = load(released, folder, export["model"])
            for task, expected in export["predictions"].items():
                assert_predicts(learner.predict(stored["rows"], task or None), expected)


def test_a_task_that_its_export_learns_is_cut_by_todays_rule_and_saved_so(released, tmp_path):
    learner = load(released, released / "exports" / "long_pairs-mocl", "t5")
    file = write_task(tmp_path / "new.csv", "colours", 6)
    learner.learn("new", file, text=["text"], label="label", truncate="start", epochs=1).save(
        tmp_path / "more"
    )
    texts = [start + " sun" * 60 + end for start, end in [("cat", " red"), ("dog", " red"), ("cat", " blue")]]
    found = load(released, tmp_path / "more", "t5").predict(texts, "new")["confidence"].to_pylist()
    assert found[0] == pytest.approx(found[1], 1e-6) != found[2]


@pytest.mark.parametrize(
    "name", ["variants-mocl", "plugin-sparse_mocl", "long_pairs-mocl", "decoder-mocl", "templates-mocl"]
)
def test_its_exports_learn_another_task_and_predict_the_old_ones_as_before(released, name, tmp_path):
    stored = json.loads((released / "predictions.json").read_text())
    export = stored["exports"][name]
    learner = load(released, released / "exports" / name, export["model"])
    file = write_task(tmp_path / "new.csv", "colours", 6)
    learner.learn("new", file, text=["text"], label="label", epochs=1).save(tmp_path / name)
    more = load(released, tmp_path / name, export["model"])
    assert set(more.predict(stored["rows"], "new")["prediction"].to_pylist()) <= {"red", "green", "blue"}
    for task in more.tasks[:-1]:
        assert_predicts(more.predict(stored["rows"], task), export["predictions"][task])


def test_a_stored_run_is_written_as_an_adapter_with_the_prompt_that_trained_it(released, capsys):
    options = ["--peft", "--task", "animals", "--backbone", released / "llama"]
    mocl(capsys, "export", released / "out" / "decoder", released / "adapter", *options)
    assert "prompt = 'text: {text}\\nAnswer:'" in (released / "adapter" / "README.md").read_text()
