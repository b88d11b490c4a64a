"""Routers with a `fit` and `Params` of their own, by the example of the guide."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

from mocl_dist import InputError, Learner, WorkError, run_sweep
from mocl_dist.report.document import labelled
from mocl_dist.report.reading import read_sweeps
from mocl_dist.spec import load_sweep
from mocl_dist.store import Folder
from tests.language.sweeps import assert_same_predictions, exported, predicted
from tests.support.commands import ROOT, mocl, rows, summary
from tests.support.inline import Inline
from tests.support.tasks import write_sweep

EXAMPLE = ROOT / "examples" / "ridge_router.py"
PAGE = (ROOT / "docs" / "routers.md").read_text("utf-8")
TASKS = ["animals", "colours", "moods"]
WIDTH, PENALTY = 3, 30.0  # with so few features, rows are misrouted, and every detail of the fit shows


@pytest.fixture(scope="module")
def file(bert_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ridge")
    shutil.copy(EXAMPLE, folder)
    params = {"lr": 0.05, "prefix_length": 4, "epochs": 1, "ridge_width": WIDTH, "ridge_penalty": PENALTY}
    fields = {"plugins": [EXAMPLE.name], "methods": ["epi"], "routers": ["ridge"], "params": params}
    return write_sweep(folder, bert_folder, **fields)


@pytest.fixture(scope="module")
def results(file):
    run_sweep(file, out=file.parent / "out", workers=0)
    return file.parent / "out" / "tiny"


@pytest.fixture
def out(results, tmp_path):
    return shutil.copytree(results.parent, tmp_path / "out")


def test_the_ridge_router_is_the_regression_on_all_the_tasks_rows(file, results):
    inline = Inline(file, results.parent)
    tasks = inline.prepared.tasks.values()

    def features(splits):
        embeddings = torch.cat([inline.runner.backbone.embed(each.tokens) for each in splits])
        projection = torch.randn(embeddings.shape[1], WIDTH, generator=torch.Generator().manual_seed(0))
        return np.maximum(embeddings.double().numpy() @ projection.double().numpy(), 0)

    one_hot = np.repeat(np.eye(3), [len(task.train[0]) for task in tasks], 0)
    train, test = features(task.train[0] for task in tasks), features(task.test for task in tasks)
    routed = [row["routed_task"] for task in TASKS for row in predicted(results, task, "ridge")]
    for penalty in (PENALTY, 100.0):  # the sweep's value, and the default
        expected = Ridge(penalty, fit_intercept=False).fit(train, one_hot).predict(test).argmax(1)
        assert (routed == [TASKS[each] for each in expected]) == (penalty == PENALTY)


def test_changing_a_router_or_its_parameters_fits_again_and_trains_nothing(file, results, out, tmp_path):
    def entries(*overrides):
        tables = run_sweep(file, overrides, out=out, workers=0)
        assert summary(out / "tiny")["stages_trained"] == 0
        return set(tables["fits"]["entry"].to_pylist())

    first = {row["entry"] for row in rows(results, "fits")}
    assert len(first) == 3 and entries("orders=[moods, animals, colours]") == first
    edited = tmp_path / "edited.py"
    edited.write_text(EXAMPLE.read_text().replace(".relu()", ""))
    assert len(first | entries("params.ridge_width=5") | entries(f"plugins={edited}")) == 9


def test_the_report_counts_what_the_router_keeps(results):
    (table,) = (each for each in labelled(read_sweeps([Folder.at(results)])) if each.name == "stored-modules")
    others = sum(row["head_parameters"] + row["key_parameters"] for row in rows(results, "stages"))
    assert table.rows[0][table.columns.index("Beside them")].value == others + 3 * (WIDTH**2 + WIDTH)


def test_an_export_outlives_gc_and_learns_a_task_as_the_sweep_does(file, results, out, tmp_path, capsys):
    run_sweep(file, ["orders=[animals, colours]", "name=two"], out=out, workers=0)
    shutil.rmtree(out / "tiny")
    mocl(capsys, "gc", out, "--delete")
    folder = exported(out / "two")
    moods = {"train": file.with_name("moods.csv"), "text": ["text"], "label": "label"}
    with pytest.raises(InputError, match='the router "ridge" must be fitted to the new task'):
        Learner.load(folder).learn("moods", **moods)
    with pytest.raises(InputError, match="comes from a plugin"):
        Learner.load(folder).predict(["cat"], router="ridge")
    learner = Learner.load(folder, plugins=[EXAMPLE])
    learner.learn("moods", **moods, train_per_class=8, validation_per_class=6).save(tmp_path / "three")
    for model in (learner, Learner.load(tmp_path / "three", plugins=[EXAMPLE])):
        for task in TASKS:
            ours = model.predict(pd.read_csv(file.with_name(f"{task}_test.csv")), router="ridge").to_pylist()
            expected = predicted(results, task, "ridge")
            assert [row["task"] for row in ours] == [row["routed_task"] for row in expected]
            assert_same_predictions(ours, expected)


def test_an_export_refuses_a_router_that_it_was_not_fitted_for(file, out):
    run_sweep(file, ["routers=gaussian"], out=out, workers=0)
    with pytest.raises(InputError, match='"ridge" was not fitted'):
        Learner.load(exported(out / "tiny"), plugins=[EXAMPLE]).predict(["cat"], router="ridge")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.tasks.moods.ridge_width=4", "one value for all tasks"),
        ("search.space.ridge_penalty=[1, 10]", "is not searched"),
        ("params.ridge_width=0", "greater than 0"),
        ("params.ridge_widht=4", "ridge_width"),
    ],
)
def test_a_misplaced_parameter_is_refused(file, override, message):
    with pytest.raises(InputError, match=message):
        load_sweep(file, [override])


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("features.sum(0)}", "features.sum(0).numpy()}", "must return tensors by name"),
        (".argmax(1)", ".argmax(0)", "must `pick` one index from 0 to 2 for each of the 30 rows"),
    ],
)
def test_a_slip_in_a_router_is_named(file, out, tmp_path, right, wrong, message):
    (tmp_path / "slip.py").write_text(EXAMPLE.read_text().replace(right, wrong))
    with pytest.raises(WorkError, match=message):
        run_sweep(file, [f"plugins={tmp_path / 'slip.py'}"], out=out, workers=0)


@pytest.mark.slow
def test_the_guide_shows_the_example_and_its_commands_run(bert_folder, tmp_path, monkeypatch, capsys):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.S))
    assert EXAMPLE.read_text().endswith(blocks["python"])
    assert EXAMPLE.with_suffix(".yaml").read_text().endswith(blocks["yaml"])
    for folder in ("examples", "sweeps"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MOCL_DIST_OUT", raising=False)
    tiny = [f"backbone={{model: {bert_folder}, revision: null}}", "params.epochs=1", "params.ridge_width=20"]
    tiny += ["seeds=0", "data.train_per_class=4"]
    for command in blocks["sh"].splitlines():
        arguments = shlex.split(command)[1:]
        mocl(capsys, *arguments, *(tiny if arguments[0] == "sweep" else []))
    assert summary(tmp_path / "results" / "ridge_router")["stages_trained"] == 0
    assert pd.read_csv("labelled.csv").prediction.notna().all()
