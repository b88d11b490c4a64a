"""Tasks with a `target`, beside classification."""

import json

import peft
import pytest
import torch
import transformers
import yaml
from rouge_score.rouge_scorer import RougeScorer
from safetensors.torch import load_file

from mocl_dist import Learner
from mocl_dist.inference.exports import read_export
from mocl_dist.store import digest
from tests.language.sweeps import (
    LORA,
    assert_same_predictions,
    assert_the_export_predicts_as_the_sweep,
    exported,
    predicted,
    sweep,
    texts,
)
from tests.support.commands import mocl, rows
from tests.support.models import tiny_flan

ORDER = ["animals", "fruits", "moods"]
CAPS = {"train_rows": 24, "validation_per_class": 6}
PARAMS = LORA | {"epochs": 4, "tasks": {"fruits": {"epochs": 16, "patience": 16}}}


@pytest.fixture(scope="module", params=[pytest.param("llama", marks=pytest.mark.slow), "t5"])
def mixed(request, llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    model = llama if request.param == "llama" else tiny_flan(folder / "model", dropout_rate=0.0)
    search = {"trials": 2, "prune": False, "space": {"lr": [0.01, 0.02]}}
    return sweep(folder, model, ORDER, data=CAPS, params=PARAMS, search=search)


def test_scores_are_those_of_rouge_score_with_the_best_reference(mixed):
    lines = (mixed.parents[1] / "fruits_test.jsonl").read_text().splitlines()
    scorer, found = RougeScorer(["rougeL"], use_stemmer=True), predicted(mixed, "fruits", config="tuned")
    expected = [
        scorer.score_multi(json.loads(line)["answer"], row["prediction"])["rougeL"].fmeasure
        for line, row in zip(lines, found, strict=True)
    ]
    assert [row["score"] for row in found] == expected
    (score,) = rows(mixed, "scores", config="tuned", task="fruits", router="known", after=3)
    assert (score["metric"], score["value"]) == ("rouge_l", pytest.approx(sum(expected) / len(expected)))
    assert score["value"] > 0.5


def test_the_search_tunes_it_by_its_own_metric(mixed):
    trials = rows(mixed, "trials", task="fruits")
    (winner,) = (trial for trial in trials if trial["winner"])
    assert len(trials) == 2 and winner["value"] == max(trial["value"] for trial in trials) > 0.5


@pytest.mark.parametrize("task", ["animals", "fruits"])
def test_routers_send_rows_to_either_kind_of_task_and_an_export_repeats_them(mixed, task):
    (routing,) = rows(mixed, "scores", config="tuned", task=task, router="gaussian", metric="routing")
    assert routing["value"] >= 0.8
    routers = ["known", "gaussian", "key", "blend"]
    assert_the_export_predicts_as_the_sweep(mixed, "mocl", task, routers, config="tuned")


def test_the_report_shows_sample_outputs(mixed):
    page = (mixed / "report.html").read_text()
    assert page.count("Sample outputs") == 1
    samples = page.partition("Sample outputs")[2].partition("</table>")[0]
    first = predicted(mixed, "fruits", config="tuned")[0]
    assert f">{first['label']}<" in samples and f">{first['prediction']}<" in samples


def test_predict_writes_the_answers(mixed, tmp_path, capsys):
    file, output = mixed.parents[1] / "fruits_test.jsonl", tmp_path / "answers.jsonl"
    mocl(capsys, "predict", exported(mixed, "mocl"), file, "--task", "fruits", "--output", output)
    written = [json.loads(line) for line in output.read_text().splitlines()]
    assert [row["prediction"] for row in written] == [
        row["prediction"] for row in predicted(mixed, "fruits", config="tuned")
    ]
    assert [row["answer"] for row in written] == [
        json.loads(x)["answer"] for x in file.read_text().splitlines()
    ]


def test_learn_takes_a_target(llama, tmp_path, capsys):
    results = sweep(tmp_path, llama, ["animals"], params=LORA | {"epochs": 1})
    task = ["--task", "fruits", "--train", tmp_path / "fruits.jsonl", "--text", "text", "--target", "answer"]
    settings = ["epochs=10", "patience=10", "max_new_tokens=6", "metric=exact_match"]
    mocl(capsys, "learn", exported(results), *task, *settings, "--output", tmp_path / "more")
    found = Learner.load(tmp_path / "more").predict(
        ["food price market apple apple", "goal card goal cherry cherry"]
    )
    assert found.select(["prediction", "task"]).to_pydict() == {
        "prediction": ["red apple", "cherry"],
        "task": ["fruits", "fruits"],
    }


def test_learn_scores_labels_as_the_sweep_asked_though_it_had_none(llama, tmp_path):
    results = sweep(tmp_path, llama, ["fruits"], params=LORA | {"epochs": 1}, scoring="likelihood")
    learner = Learner.load(exported(results))
    learner.learn("moods", tmp_path / "moods.csv", text=["text"], label="label").save(tmp_path / "more")
    export, _ = read_export(tmp_path / "more")
    assert export.tasks[-1].config.scoring == "likelihood"


def test_an_export_without_scoring_takes_it_from_its_first_labelled_task(llama, tmp_path):
    results = sweep(tmp_path, llama, ["fruits", "moods"], params=LORA | {"epochs": 1}, scoring="likelihood")
    description = exported(results) / "model.json"
    older = json.loads(description.read_text()) | {"format": 1}
    del older["scoring"], older["digest"]
    description.write_text(json.dumps(older | {"digest": digest(older)}))
    learner = Learner.load(description.parent)
    learner.learn("again", tmp_path / "moods.csv", text=["text"], label="label").save(tmp_path / "more")
    assert read_export(tmp_path / "more")[0].tasks[-1].config.scoring == "likelihood"


def test_init_recognises_the_file_and_its_sweep_runs(llama, tmp_path, capsys):
    file = tmp_path / "first.yaml"
    lines = (json.dumps({"text": f"the price of {n} apples", "summary": f"{n} apples"}) for n in range(20))
    (tmp_path / "fruits.jsonl").write_text("\n".join(lines))
    mocl(capsys, "init", tmp_path / "fruits.jsonl", "--output", file)
    task = yaml.safe_load(file.read_text())["tasks"]["fruits"]
    assert (task["target"], "label" in task) == ("summary", False)
    smaller = [f"backbone.model={llama}", "params.epochs=1", "tasks.fruits.max_new_tokens=6", "routers=key"]
    mocl(capsys, "sweep", file, *smaller, "--no-search", "--workers", 0, "--out", tmp_path)
    assert [row["metric"] for row in rows(tmp_path / "first", "scores", router="known")] == ["rouge_l"]


@pytest.mark.parametrize("method", ["multitask", "replay", "ewc", "inflora", "lwf"])
def test_methods_that_read_rows_themselves_take_both_kinds_of_task(llama, tmp_path, method):
    results = sweep(tmp_path, llama, ORDER, data=CAPS, params=LORA | {"epochs": 2}, methods=[method])
    scores = rows(results, "scores", after=3)
    assert {row["task"]: row["metric"] for row in scores} == dict(
        zip(ORDER, ["accuracy", "rouge_l", "accuracy"], strict=True)
    )
    for task in ORDER:
        first, last = (row["loss"] for row in rows(results, "epochs", task=task))
        assert last < first


@pytest.mark.parametrize("chat", [False, True])
def test_answers_are_those_of_transformers_and_peft_with_the_exported_module(llama, tmp_path, chat):
    data, params = CAPS | {"chat_template": chat}, LORA | {"alpha": 16}
    results = sweep(tmp_path, llama, ["fruits"], data=data, params=params, methods=["per_task"])
    weights = load_file(exported(results, "per_task") / "task-1.safetensors")
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"])
    model = peft.inject_adapter_in_model(config, transformers.AutoModelForCausalLM.from_pretrained(llama))
    for number, layer in enumerate(model.model.layers):
        for name, linear in [("query", layer.self_attn.q_proj), ("value", layer.self_attn.v_proj)]:
            linear.lora_A["default"].weight.data = weights[f"module.down.{name}"][number]
            linear.lora_B["default"].weight.data = weights[f"module.up.{name}"][number].T

    def answer(text):
        turn = [{"role": "user", "content": f"text: {text}"}]
        prompt = (
            tokenizer.apply_chat_template(turn, add_generation_prompt=True)
            if chat
            else tokenizer(f"text: {text}\nAnswer:")
        )
        ids = torch.tensor([prompt["input_ids"]])
        output = model.generate(ids, max_new_tokens=6, do_sample=False, pad_token_id=1)
        return tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True).strip()

    expected = list(map(answer, texts(results, "fruits")))
    assert len(set(expected)) > 1
    assert [row["prediction"] for row in predicted(results, "fruits")] == expected
    assert_the_export_predicts_as_the_sweep(results, "per_task", "fruits", ["known"])


def test_a_later_generative_task_leaves_an_earlier_ones_labels_scored_as_asked(llama, tmp_path):
    params = LORA | {"epochs": 1, "lr": 1e-12}  # the weights stay, so only the way of scoring could differ
    fields = {"data": CAPS, "params": params, "scoring": "likelihood", "methods": ["sequential"]}
    found = []
    for order in (["moods"], ["moods", "fruits"]):
        (folder := tmp_path / order[-1]).mkdir()
        results = sweep(folder, llama, order, **fields)
        found.append(predicted(results, "moods"))
    assert_same_predictions(*found)


def test_a_long_row_is_cut_as_the_task_that_it_is_routed_to_cuts(tmp_path):
    model, params = tiny_flan(tmp_path / "model"), LORA | {"epochs": 1}
    results = sweep(tmp_path, model, ["moods", "fruits"], template="{text} answer", data=CAPS, params=params)
    learner = Learner.load(exported(results))
    long = [" ".join([text] * 20) for text in texts(results, "fruits")]
    assert_same_predictions(learner.predict(long).to_pylist(), learner.predict(long, "fruits").to_pylist())
