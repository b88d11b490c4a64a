"""A decoder-only model, from the sweep file to an export that learns on."""

from functools import cache
from statistics import mean

import pyarrow.csv
import pytest
import torch

from mocl_dist import Learner, load_results
from mocl_dist.backbones.networks.wrapped import WrappedDecoder
from mocl_dist.errors import InputError
from mocl_dist.registry import Registry
from tests.language.sweeps import (
    LORA,
    PREFIX,
    assert_same_predictions,
    assert_the_export_predicts_as_the_sweep,
    exported,
    predicted,
    texts,
)
from tests.language.sweeps import sweep as sweep_of
from tests.support.commands import mocl, rows, summary
from tests.support.engines import skip_without
from tests.support.models import teachable_llama, tiny_model, tiny_t5

ORDER = ["animals", "colours"]
PARAMS = {"lora": LORA, "prefix": PREFIX}
ROUTERS = ["known", "blend", "key", "gaussian"]


def sweep(*arguments, **fields):
    return sweep_of(*arguments, template="{text} answer", **fields)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return teachable_llama(tmp_path_factory.mktemp("llama"))


def methods_for(kind):
    registry = Registry()
    trained = [name for name in registry.names("method") if registry.method(name).traits.trains]
    return [name for name in trained if kind in (registry.method(name).modules or [kind])]


@pytest.fixture(scope="module")
def swept(llama, tmp_path_factory):
    return cache(
        lambda kind: sweep(
            tmp_path_factory.mktemp(kind), llama, ORDER, params=PARAMS[kind], methods=methods_for(kind)
        )
    )


@pytest.mark.parametrize("method", methods_for("lora"))
def test_every_method_learns_its_last_task_with_lora(swept, method):
    router = "gaussian" if method == "epi" else "known"
    (score,) = rows(swept("lora"), "scores", method=method, task="colours", router=router, metric="accuracy")
    assert score["value"] >= 0.6  # of three classes


@pytest.mark.parametrize("method", methods_for("prefix"))
def test_every_method_lowers_its_loss_with_a_prefix(swept, method):
    """Random weights are too poor for a prefix to teach them a keyword."""
    (run,) = rows(swept("prefix"), "runs", method=method, task="colours")
    first, *_, last = (row["loss"] for row in rows(swept("prefix"), "epochs", stage=run["stage"]))
    assert last < 0.75 * first


@pytest.mark.parametrize("kind", PARAMS)
def test_every_router_finds_the_task_and_an_export_repeats_it(swept, kind):
    routing = rows(swept(kind), "scores", method="mocl", metric="routing")
    assert {(row["router"], row["task"]) for row in routing} == {(r, t) for r in ROUTERS[1:] for t in ORDER}
    assert min(row["value"] for row in routing if row["router"] == "gaussian" or kind == "lora") >= 0.8
    assert_the_export_predicts_as_the_sweep(swept(kind), "mocl", "animals", ROUTERS)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *(("lora", name) for name in ("olora", "inflora", "lwf", "nlora", "migu", "gainlora")),
        ("prefix", "progprompt"),
    ],
)
def test_exports_of_other_methods_repeat_the_sweep(swept, kind, method):
    assert_the_export_predicts_as_the_sweep(swept(kind), method, "animals", ["known"])


@pytest.mark.parametrize("kind", PARAMS)
def test_learn_adds_a_task_and_leaves_the_others_as_they_were(swept, kind, tmp_path, capsys):
    results = swept(kind)
    data, model, output = results.parents[1], tmp_path / "model", tmp_path / "labelled.csv"
    task = ["--task", "moods", "--train", data / "moods.csv", "--text", "text", "--label", "label"]
    mocl(capsys, "learn", exported(results, "mocl"), *task, "template='{text} answer'", "--output", model)
    mocl(capsys, "predict", model, data / "moods_test.csv", "--output", output)
    found = pyarrow.csv.read_csv(output).to_pylist()
    assert mean(row["task"] == "moods" for row in found) >= 0.8
    assert kind == "prefix" or mean(row["prediction"] == row["label"] for row in found) >= 0.75
    after = Learner.load(model).predict(texts(results, "animals"), "animals").to_pylist()
    assert_same_predictions(after, predicted(results, "animals", method="mocl"))


@pytest.mark.parametrize("method", ["lwf", "gainlora"])
def test_learn_goes_on_from_what_an_export_holds_of_earlier_stages(swept, method):
    """`lwf` runs the last stage's model, and `gainlora` reads its gates and bases."""
    results = swept("lora")
    data, learner = results.parents[1], Learner.load(exported(results, method))
    learner = learner.learn(
        "moods", data / "moods.csv", text=["text"], label="label", template="{text} answer"
    )
    test = pyarrow.csv.read_csv(data / "moods_test.csv").to_pydict()
    found = learner.predict(test["text"], "moods")["prediction"].to_pylist()
    assert mean(ours == right for ours, right in zip(found, test["label"], strict=True)) >= 0.75


@pytest.mark.parametrize(
    ("kind", "engine", "setting"),
    [("lora", "torch", "recompute"), ("prefix", "deepspeed", "resident"), ("lora", "deepspeed", "offload")],
)
def test_engines_and_the_memory_ladder_change_no_result(llama, tmp_path, monkeypatch, kind, engine, setting):
    skip_without(engine)

    def run(name, **fields):
        (tmp_path / name).mkdir()
        return sweep(tmp_path / name, llama, order, params=PARAMS[kind] | {"epochs": 1}, **fields)

    def loss(network, *arguments, plain=WrappedDecoder.loss):
        offloaded = hasattr(next(network.parameters()), "ds_tensor")
        if not {"resident": True, "recompute": network.recompute, "offload": offloaded}[setting]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return plain(network, *arguments)

    order = ["animals", "fruits"]
    plain = run("plain", routers=["blend"])
    monkeypatch.setattr(WrappedDecoder, "loss", loss)
    other = run("other", routers=["blend"], engine=engine)
    assert {(row["engine"], row["memory_setting"]) for row in rows(other, "stages")} == {(engine, setting)}
    for task in order:
        assert_same_predictions(predicted(other, task, "blend"), predicted(plain, task, "blend"))


@pytest.mark.parametrize("scoring", ["likelihood", "generate"])
def test_other_ways_to_score_agree_on_rows_that_were_learnt(llama, tmp_path, scoring):
    results = sweep(
        tmp_path, llama, ["animals"], scoring=scoring, params=LORA | {"epochs": 12, "patience": 12}
    )
    assert rows(results, "scores", router="known")[0]["value"] >= 0.6
    assert_the_export_predicts_as_the_sweep(results, "mocl", "animals", ["known", "blend"])


def test_a_repeat_after_gc_trains_nothing_and_still_exports(llama, tmp_path, capsys):
    def run():
        return sweep(tmp_path, llama, ORDER, params=LORA | {"epochs": 1}, routers=["gaussian"])

    first = load_results(run())["predictions"]
    mocl(capsys, "gc", tmp_path / "out", "--delete")
    assert_the_export_predicts_as_the_sweep(tmp_path / "out" / "tiny", "mocl", "colours", ["gaussian"])
    assert (load_results(results := run())["predictions"], summary(results)["stages_reused"]) == (first, 2)


@pytest.mark.parametrize(("family", "kind"), [("llama", "lora"), ("llama", "prefix"), ("t5", "lora")])
def test_a_stage_at_width_4096_is_under_twice_its_module(tmp_path, family, kind):
    if family == "t5":
        model = tiny_t5(tmp_path / "wide", teachable=False, d_model=4096, num_layers=1, d_ff=4)
    else:
        shape = {"hidden_size": 4096, "num_attention_heads": 32, "head_dim": 4, "num_key_value_heads": 32}
        model = tiny_model(tmp_path / "wide", num_hidden_layers=1, intermediate_size=4, **shape)
    params = PARAMS[kind] | {"epochs": 1, "rank": 4, "prefix_length": 50}
    small = ["data={train_per_class: 2, validation_per_class: 1, test_rows: 3}"]
    (stage,) = rows(sweep(tmp_path, model, ["animals"], small, params=params, methods=["per_task"]), "stages")
    files = [path for path in (tmp_path / "out" / "stages").rglob("*") if stage["stage"] in str(path)]
    stored, module = sum(path.stat().st_size for path in files if path.is_file()), 4 * stage["parameters"]
    assert module < stored < 2 * module


def test_learn_refuses_answers_that_pass_the_positions(swept):
    results = swept("lora")
    train = results.parents[1] / "fruits.jsonl"
    with pytest.raises(InputError, match="2048 positions, too few for rows of 64 tokens and answers of 2000"):
        Learner.load(exported(results, "mocl")).learn(
            "fruits", train, text="text", target="answer", max_new_tokens=2000
        )
