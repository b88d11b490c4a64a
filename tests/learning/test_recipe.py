"""Clipping, weight decay, schedules and the epoch that is kept."""

import json
from itertools import product

import peft
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

from mocl_dist import InputError, Learner, load_results, run_sweep
from mocl_dist.learning.optimizer import rate_factor
from mocl_dist.learning.trainer import Trainer
from mocl_dist.spec import Params, load_sweep
from tests.support.commands import mocl, rows
from tests.support.engines import skip_without
from tests.support.inline import Inline, StopsAt
from tests.support.models import tiny_bert
from tests.support.tasks import write_sweep

RECIPE = {"keep": "last", "schedule": "cosine", "warmup": 0.25, "weight_decay": 0.5, "clip_norm": 0.05}


@pytest.mark.parametrize(("schedule", "warmup"), [*product(["constant", "linear", "cosine"], [0, 0.1, 0.5])])
def test_the_schedules_are_those_of_transformers(schedule, warmup):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    name = "constant_with_warmup" if schedule == "constant" else schedule
    theirs = transformers.get_scheduler(name, optimizer, {0: 0, 0.1: 3, 0.5: 12}[warmup], 23)
    ours = [rate_factor(Params(schedule=schedule, warmup=warmup), step, 23) for step in range(23)]
    assert ours == pytest.approx([theirs.lr_lambdas[0](step) for step in range(23)])


def test_all_five_settings_equal_a_plain_loop_on_transformers_and_peft(tmp_path):
    folder = tiny_bert(tmp_path / "model", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    params = RECIPE | {"module": "lora", "rank": 2, "lr": 0.02, "epochs": 8, "patience": 1, "batch_size": 16}
    file = write_sweep(tmp_path, folder, orders=["moods"], methods=["per_task"], params=params)
    trainer = Trainer(Inline(file, tmp_path).task("per_task", 0))

    model = transformers.AutoModel.from_pretrained(folder)
    peft.inject_adapter_in_model(peft.LoraConfig(r=2, lora_alpha=2, target_modules=["query", "value"]), model)
    head, pairs = torch.nn.Linear(model.config.hidden_size, 2), {}
    head.load_state_dict(trainer.weights.head)
    for (number, layer), name in product(enumerate(model.encoder.layer), ("query", "value")):
        adapted = getattr(layer.attention.self, name)
        adapted.lora_A["default"].weight.data = (
            trainer.weights.module[f"down.{name}"][number].detach().clone()
        )
        pairs[name, number] = adapted.lora_A["default"].weight, adapted.lora_B["default"].weight
    tensors = [*head.parameters(), *(each for pair in pairs.values() for each in pair)]
    optimizer = torch.optim.AdamW(tensors, lr=0.02, weight_decay=0.5)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 2, 8)
    train, losses, norms = trainer.task.train, [], []
    for _ in range(8):  # the 16 rows are one batch, so their order does not matter
        hidden = [model(torch.tensor(ids).long()[None]).last_hidden_state[0] for ids in train.inputs.tokens]
        loss = cross_entropy(head(torch.stack([each.mean(0) for each in hidden])), torch.tensor(train.labels))
        loss.backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(tensors, 0.05)))
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    while not trainer.done:
        trainer.run_epoch()
    trained = trainer.finish()
    assert min(norms) > 0.05 and trained.best_epoch == 8
    assert [epoch.loss for epoch in trainer.epochs] == pytest.approx(losses, rel=1e-4)
    for (name, number), (down, up) in pairs.items():
        ours = [trained.weights.module[f"{side}.{name}"][number] for side in ("down", "up")]
        torch.testing.assert_close(ours, [down.data, up.data.T], rtol=0, atol=5e-4)


@pytest.fixture
def file(bert_folder, tmp_path):
    params = RECIPE | {"prefix_length": 4, "epochs": 4, "batch_size": 5}
    return write_sweep(tmp_path, bert_folder, orders=["moods", "animals"], params=params)


@pytest.mark.parametrize("engine", ["torch", "deepspeed"])
def test_a_scheduled_stage_resumes_to_the_same_bytes(file, tmp_path, engine):
    skip_without(engine)
    calm, rough = (Inline(file, tmp_path / name, engine=engine, checkpoint_seconds=0) for name in "ab")
    job = rough.job("mocl", 0)
    with pytest.raises(KeyboardInterrupt):
        rough.run(job, StopsAt(2, KeyboardInterrupt()))
    watcher = StopsAt(0, None)
    assert rough.run(job, watcher).checksum == calm.run(job).checksum and watcher.seen == [3, 4]


def test_clipping_a_module_that_was_read_from_a_file_repeats_to_the_bit(file, tmp_path):
    """The joint norm's rounding depends on the tensors' order, and safetensors loads them in a random one."""
    inline = Inline(file, tmp_path, "params={module: lora, clip_norm: 1e-4, epochs: 1, batch_size: 2}")
    trainers = [Trainer(inline.task("sequential", 1)) for _ in range(4)]
    for trainer in trainers:
        assert list(trainer.weights.module) == ["down.query", "down.value", "up.query", "up.value"]
        trainer.run_epoch()
    assert len({trainer.weights.to_bytes() for trainer in trainers}) == 1


def test_each_setting_changes_the_key_and_an_unread_patience_does_not(file, tmp_path):
    def key(*overrides):
        return next(Inline(file, tmp_path, *overrides).run_of("mocl").chain.plan_ids())

    assert len({key(), *(key(f"params.{name}=null") for name in RECIPE)}) == 6
    assert key("params.patience=1") == key()


def test_the_settings_can_be_searched_and_are_in_the_tables(file, tmp_path):
    space = {"schedule": ["linear"], "keep": ["best"], "clip_norm": [2.0], "patience": [1]}
    overrides = {"search": {"trials": 2, "sampler": "grid", "space": space}, "params.epochs": 1}
    run_sweep(file, overrides, out=tmp_path, workers=0)
    trials = rows(tmp_path / "tiny", "trials", task="moods")
    found = [(row["schedule"], row["keep"], row["clip_norm"], row["warmup"]) for row in trials]
    assert found == [("cosine", "last", 0.05, 0.25), ("linear", "best", 2.0, 0.25)]


@pytest.mark.parametrize("place", ["tasks.moods", "methods.mocl.moods"])
def test_one_task_can_go_unclipped_while_the_others_are_clipped(file, place):
    """`best.yaml` says this of a task whose winner is not clipped."""
    params = load_sweep(file, [f"params.{place}.clip_norm=null"]).params
    assert [params.of(task, "mocl").clip_norm for task in ("moods", "animals")] == [None, 0.05]


def test_keeping_the_last_epoch_needs_no_validation_rows_unless_a_search_does(file, tmp_path, capsys):
    unvalidated = ["data=null", "data.validation_share=0", "methods=[mocl, multitask]", "params.epochs=2"]
    stages = run_sweep(file, unvalidated, out=tmp_path, workers=0)["stages"].to_pylist()
    assert {(row["validation"], row["best_epoch"]) for row in stages} == {(None, 2)}
    facts = json.loads((tmp_path / "tiny" / "sweep.json").read_text())["tasks"]["moods"]
    assert (facts["train_rows"], facts["validation_rows"]) == (32, 0)
    for command in (["sweep", file, "--dry-run"], ["check", file]):
        assert "time: " in mocl(capsys, *command, *unvalidated, "seeds=1", "--out", tmp_path, "--workers", 0)
    mocl(capsys, "export", tmp_path / "tiny", tmp_path / "model")
    source = {"train": tmp_path / "colours.csv", "text": ["text"], "label": "label", "validation_share": 0}
    assert Learner.load(tmp_path / "model").learn("colours", **source).tasks[-1] == "colours"
    for needing in ("search.trials=2", "params.tasks.animals.keep=best"):
        with pytest.raises(InputError, match="no row is left to validate on"):
            run_sweep(file, [*unvalidated, needing], out=tmp_path, workers=0)


def test_a_plugins_parameter_of_the_same_name_is_refused_and_its_old_results_open(file, tmp_path):
    run_sweep(file, ["params.epochs=1"], out=tmp_path, workers=0)
    manifest = json.loads((path := tmp_path / "tiny" / "sweep.json").read_text())
    params = {name: value for name, value in manifest["spec"]["params"].items() if name not in RECIPE}
    manifest["spec"]["params"] = params | {"warmup": 100, "tasks": {"moods": {"keep": 0.5}}}
    path.write_text(json.dumps(manifest))
    assert len(load_results(tmp_path / "tiny")["scores"])
    (tmp_path / "own.py").write_text(
        "from mocl_dist.plugin import Method, Parameters, register\n"
        "@register('own')\nclass Own(Method):\n    class Params(Parameters):\n        warmup: int = 100\n"
    )
    with pytest.raises(InputError, match="the parameter warmup of own has the name of a built-in parameter"):
        load_sweep(file, [f"plugins={tmp_path / 'own.py'}", "methods=own"])
