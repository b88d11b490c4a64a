"""Plugins at work: in a sweep, its results and its export."""

import re
import shlex
import shutil

import pytest
import torch
import yaml

from mocl_dist import InputError, Learner, load_results, run_sweep
from mocl_dist.learning.routers import Blend
from mocl_dist.learning.routing import Routing
from tests.support.commands import ROOT, mocl, rows, summary
from tests.support.inline import Inline, StopsAt
from tests.support.tasks import write_task

PAGE = (ROOT / "docs" / "own-method.md").read_text()
STATEFUL = """
import torch
from mocl_dist.plugin import Method, register

@register("gated")
class Gated(Method):
    def begin_task(self, task, weights):
        weights.extra["gate"] = torch.zeros(len(task.history) + 1)
        weights.state["rows"] = torch.zeros(())

    def mixing_weights(self, lineage, inputs):
        return lineage[-1].extra["gate"].softmax(0).expand(len(inputs), -1)

    def loss(self, task, weights, batch):
        weights.state["rows"] += len(batch)
        return task.loss(weights, batch)

@register("peeking")
class Peeking(Method):
    def training_rows(self, task):
        return task.old_train
"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_page_shows_the_example_files():
    source = (ROOT / "examples" / "sparse_mocl.py").read_text()
    assert source.endswith(blocks("python")[0]) and len(source.splitlines()) < 50
    assert (ROOT / "examples" / "sparse_mocl.yaml").read_text().endswith(blocks("yaml")[0])


def test_the_pages_commands_lead_to_a_tuned_comparison(bert_folder, tmp_path, monkeypatch, capsys):
    for folder in ("examples", "sweeps"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    small = [f"backbone.model={bert_folder}", "params.epochs=1", "search.trials=2", "seeds=0", "--workers", 0]
    for line in blocks("sh")[0].splitlines():
        _, command, first, *rest = shlex.split(line)
        mocl(capsys, command, first, *(small if command == "sweep" else []), *rest)
    folder = tmp_path / "results" / "sparse_mocl"
    trials = rows(folder, "trials")
    assert {row["method"] for row in trials} == {"sparse_mocl", "mocl", "per_task"}
    searched = {row["temperature"] for row in trials if row["method"] == "sparse_mocl"}
    assert len(searched) == 3 and 0.1 in searched and None not in searched
    # The first task does not read it, and the demo searches nothing else there.
    assert {row["task"] for row in trials if row["method"] == "sparse_mocl"} == {"chats", "reviews"}
    assert {row["temperature"] for row in trials if row["method"] != "sparse_mocl"} == {None}
    assert "emperature" in (folder / "report.html").read_text()
    assert (tmp_path / "labelled.csv").read_text().count("\n") == 37
    run_sweep(folder / "best.yaml", out="results", workers=0)
    assert summary(folder.with_name("sparse_mocl-best"))["stages_trained"] == 0


def test_the_example_mixes_two_modules_also_under_blend(sparse, tmp_path, monkeypatch):
    inline = Inline(sparse, tmp_path, "params.temperature=0.5")
    stages, inputs = inline.task_weights("sparse_mocl"), inline.test_examples("moods").inputs
    backbone, seen = inline.runner.backbone, []
    choose = backbone.choose
    monkeypatch.setattr(backbone, "choose", lambda *given: seen.append(given[1]) or choose(*given))
    Routing(inline.runner.predictor, Blend(), inline.plan.traits("sparse_mocl"), stages).predict(inputs)
    assert all(((each.mixing_weights > 0).sum(1) == 2).all() for each in seen) and seen
    cosines = torch.stack(
        [torch.cosine_similarity(inputs.embeddings, each.task_key[None]) for each in stages], 1
    )
    expected = (cosines / 0.5).scatter(1, cosines.argmin(1, keepdim=True), -torch.inf).softmax(1)
    torch.testing.assert_close(inline.runner.predictor.compose(stages, inputs).mixing_weights, expected)


def test_an_edit_trains_its_stages_again_and_says_why(sparse, tmp_path, capsys):
    command, plugin = (
        ("sweep", sparse, "--out", tmp_path / "out", "--workers", 0),
        tmp_path / "sparse_mocl.py",
    )
    mocl(capsys, *command)
    plugin.write_text(plugin.read_text() + "# a comment\n")
    assert (
        "edited" not in mocl(capsys, *command) and summary(tmp_path / "out" / "tiny")["stages_trained"] == 0
    )
    plugin.write_text(plugin.read_text().replace("min(2,", "min(1,"))
    assert "sparse_mocl.py was edited" in mocl(capsys, *command)
    assert [summary(tmp_path / "out" / "tiny")[name] for name in ("stages_trained", "stages_reused")] == [
        3,
        3,
    ]


def test_results_and_exports_never_run_a_plugin_that_is_not_named(sparse, tmp_path, capsys):
    tables = run_sweep(
        sparse, {"methods": ["sparse_mocl"], "params.temperature": 0.3}, out=tmp_path, workers=0
    )
    plugin = tmp_path / "sparse_mocl.py"
    trusted = shutil.copy(plugin, tmp_path / "trusted.py")
    plugin.write_text("raise SystemExit('it ran')")
    assert load_results(tmp_path / "tiny")["stages"]["temperature"].to_pylist() == [None, 0.3, 0.3]
    mocl(capsys, "report", tmp_path / "tiny")
    mocl(capsys, "export", tmp_path / "tiny", tmp_path / "model")
    assert not list((tmp_path / "model").glob("*.py"))
    with pytest.raises(InputError, match=r"comes from a plugin \(sparse_mocl.py\)"):
        Learner.load(tmp_path / "model")
    learner = Learner.load(tmp_path / "model", plugins=[trusted])
    texts = [line.split(",")[0] for line in (tmp_path / "moods_test.csv").read_text().splitlines()[1:]]
    stored = [
        row for row in tables["predictions"].to_pylist() if (row["task"], row["router"]) == ("moods", "known")
    ]
    assert learner.predict(texts, "moods")["confidence"].to_pylist() == pytest.approx(
        [row["confidence"] for row in stored]
    )
    more = ["--task", "more", "--train", write_task(tmp_path / "more.csv", "colours", 8), "--label", "label"]
    mocl(
        capsys,
        "learn",
        tmp_path / "model",
        "temperature=2",
        *more,
        "--text",
        "text",
        "--output",
        tmp_path / "next",
        "--plugin",
        trusted,
    )
    assert (
        Learner.load(tmp_path / "next", plugins=[trusted])._stages[-1].config.method_params["temperature"]
        == 2
    )


def test_a_plugin_with_a_later_built_ins_name_is_never_mistaken_for_it(sparse, tmp_path, capsys):
    plugin = tmp_path / "sparse_mocl.py"
    plugin.write_text(plugin.read_text().replace('"sparse_mocl"', '"lwf"'))
    stages = {}
    for name, plugins in [("own", [str(plugin)]), ("built_in", [])]:
        settings = {"name": name, "methods": ["lwf"], "plugins": plugins, "params.epochs": 1}
        stages[name] = run_sweep(sparse, settings, out=tmp_path, workers=0)["stages"]
        mocl(capsys, "export", tmp_path / name, tmp_path / f"{name}_model")
    assert "temperature" in stages["own"].column_names and "lwf_strength" in stages["built_in"].column_names
    assert not {*stages["own"]["stage"].to_pylist()} & {*stages["built_in"]["stage"].to_pylist()}
    own = Learner.load(tmp_path / "own_model", plugins=[plugin])
    assert len(own.predict(["a cat"], router="blend")) == 1  # only the plugin's method has that router
    with pytest.raises(InputError, match=r'"lwf" comes from a plugin \(sparse_mocl.py\)'):
        Learner.load(tmp_path / "own_model")
    with pytest.raises(InputError, match=r'built-in method "lwf", which sparse_mocl.py would replace'):
        Learner.load(tmp_path / "built_in_model", plugins=[plugin])


def test_a_method_keeps_state_trains_further_tensors_and_resumes_with_both(sparse, tmp_path):
    (tmp_path / "sparse_mocl.py").write_text(STATEFUL)
    calm, rough = (
        Inline(sparse, tmp_path / name, "methods=[gated, peeking]", checkpoint_seconds=0) for name in "ab"
    )
    with pytest.raises(KeyboardInterrupt):
        rough.run(rough.job("gated", 1), StopsAt(1, KeyboardInterrupt))
    record = calm.run(calm.job("gated", 1))
    assert rough.run(rough.job("gated", 1)).checksum == record.checksum
    second = calm.task_weights("gated")[1]
    assert second.state["rows"] == 24 * record.facts["best_epoch"] and second.extra["gate"].abs().min() > 0
    with pytest.raises(InputError, match="must set keeps_old_data"):
        calm.result("peeking")


def test_a_file_adds_a_router_a_kind_of_module_and_a_metric(sparse, tmp_path):
    plugin = tmp_path / "parts.py"
    plugin.write_text(blocks("python")[2])
    sweep = yaml.safe_load(sparse.read_text()) | {
        "plugins": ["parts.py"],
        "methods": ["mocl"],
        "routers": ["nearest_mean"],
    }
    sweep["params"] |= {"module": "shift", "epochs": 6}
    sweep["tasks"]["moods"]["metric"] = "worst_recall"
    sparse.write_text(yaml.safe_dump(sweep, sort_keys=False))
    tables = run_sweep(sparse, ["params.tasks.moods.gain=0"], out=tmp_path, workers=0)
    assert tables["stages"].select(["module", "gain"]).to_pylist() == [
        {"module": "shift", "gain": n} for n in (1, 1, 0)
    ]
    routing = rows(tmp_path / "tiny", "scores", router="nearest_mean", metric="routing")
    assert len(routing) == 3 and all(row["value"] >= 0.9 for row in routing)
    answers = rows(tmp_path / "tiny", "predictions", task="moods", router="known")
    recalls = [
        sum(row["label"] == row["prediction"] == name for row in answers) / 10 for name in ("good", "bad")
    ]
    assert [row["value"] for row in rows(tmp_path / "tiny", "scores", task="moods", router="known")] == [
        min(recalls)
    ]
    # With no gain there is no gradient, so training too saw the composition's own field.
    stages = Inline(sparse, tmp_path, "params.tasks.moods.gain=0").task_weights("mocl")
    assert [bool(stage.module["shift"].any()) for stage in stages] == [True, True, False]

    def router_keys():
        inline = Inline(
            sparse, tmp_path, "params.module=prefix", "tasks.moods.metric=accuracy", "params.epochs=1"
        )
        result = inline.result("mocl")
        return result.known[0, 0].key, result.further["nearest_mean", 2, 0].key

    before = router_keys()
    plugin.write_text(plugin.read_text().replace("argmin(1)", "argmax(1)"))
    assert [old == new for old, new in zip(before, router_keys(), strict=True)] == [True, False]


@pytest.mark.slow
def test_it_runs_on_workers_that_do_not_have_the_file(sparse, tmp_path):
    from mocl_dist.driver.steps import preparing

    whole = run_sweep(sparse, out=tmp_path / "here", workers=0)
    with pytest.MonkeyPatch.context() as patch:
        setup = preparing.Prepared.runner_setup

        def without_the_file(*arguments):
            made = setup(*arguments)
            (tmp_path / "sparse_mocl.py").unlink(missing_ok=True)
            return made

        patch.setattr(preparing.Prepared, "runner_setup", without_the_file)
        tables = run_sweep(sparse, out=tmp_path / "there", workers=1)
    assert not (tmp_path / "sparse_mocl.py").exists()
    assert tables["scores"]["value"].to_pylist() == pytest.approx(whole["scores"]["value"].to_pylist())
