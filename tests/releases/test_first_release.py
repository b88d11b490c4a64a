"""What 0.1.0 stored, opened by today's code. A failure here needs a migration, not a new fixture."""

import json

import pytest

from mocl_dist import Learner, run_sweep
from tests.releases.fixtures import as_released, assert_keeps, assert_predicts, assert_same_curves, unpack
from tests.support.commands import mocl, predictions, rows, summary
from tests.support.tasks import write_task

SWEEPS = ["t5_prefix", "t5_lora", "bert_prefix", "bert_lora"]
AS_THEN = {"t5_prefix": ["search.method=mocl"]}  # it tuned only the first method


@pytest.fixture
def released(tmp_path):
    return unpack("0.1.0", tmp_path / "released")


@pytest.mark.parametrize("name", SWEEPS)
def test_its_sweep_files_train_nothing_and_give_the_same_results(released, name):
    folder = released / "out" / name
    before = {
        table: as_released(folder, table, rows(folder, table)) for table in ("runs", "scores", "trials")
    }
    predicted = as_released(folder, "predictions", predictions(folder))
    run_sweep(released / f"{name}.yaml", AS_THEN.get(name, ()), out=released / "out", workers=0)
    assert summary(folder)["stages_trained"] == 0
    assert_keeps(predictions(folder), predicted)
    assert all(row["score"] == (row["label"] == row["prediction"]) for row in predictions(folder))
    for table, old in before.items():
        assert_keeps(rows(folder, table), old)


def test_its_study_continues(released):
    folder = released / "out" / "t5_prefix"
    before = rows(folder, "trials", task="animals")
    run_sweep(released / "t5_prefix.yaml", ["search.trials=4"], out=released / "out", workers=0)
    after = rows(folder, "trials", task="animals", method="mocl")
    assert [row["trial"] for row in after] == [0, 1, 2, 3]
    kept = ("study", "lr", "prefix_length", "value", "seconds")
    assert_keeps(after[:3], [{name: row[name] for name in kept} for row in before])


@pytest.mark.parametrize("name", SWEEPS)
def test_its_report_is_rebuilt(released, name, capsys):
    folder = released / "out" / name
    mocl(capsys, "report", folder)
    page, printed = (
        (folder / "report.html").read_text(),
        mocl(capsys, "report", folder, "--format", "markdown"),
    )
    for score in summary(folder)["scores"]:
        assert f"{100 * score['mean']:.1f}" in page and f"{100 * score['mean']:.1f}" in printed


def test_its_exports_predict_the_same_and_so_do_new_exports_of_its_sweeps(released, capsys, tmp_path):
    stored = json.loads((released / "predictions.json").read_text())
    assert len(stored["exports"]) == 18
    for export, by_task in stored["exports"].items():
        model, module, method = export.split("_", 2)
        mocl(capsys, "export", released / "out" / f"{model}_{module}", tmp_path / export, "--method", method)
        for folder in (released / "exports" / export, tmp_path / export):
            learner = Learner.load(folder, backbone=str(released / model))
            for task, expected in by_task.items():
                assert_predicts(learner.predict(stored["texts"], task or None), expected)


@pytest.mark.parametrize("export", ["t5_prefix_mocl", "t5_lora_sequential", "bert_prefix_progprompt"])
def test_its_exports_learn_another_task(released, export, tmp_path):
    texts, backbone = ["cat cat the", "red sun"], str(released / export.split("_")[0])
    learner = Learner.load(released / "exports" / export, backbone=backbone)
    first, before = learner.tasks[0], learner.predict(texts, learner.tasks[0])
    file = write_task(tmp_path / "new.csv", "colours", 6)
    learner.learn("new", file, text=["text"], label="label", epochs=1).save(tmp_path / "more")
    more = Learner.load(tmp_path / "more", backbone=backbone)
    assert set(more.predict(texts, "new")["prediction"].to_pylist()) <= {"red", "green", "blue"}
    assert more.predict(texts, first).equals(before) == ("sequential" not in export)


@pytest.mark.parametrize("name", SWEEPS)
def test_every_method_still_follows_its_loss_curve(released, name, tmp_path):
    run_sweep(released / f"{name}.yaml", out=tmp_path / "fresh", search=False, workers=0)
    assert_same_curves(tmp_path / "fresh" / name, released / "out" / name)
