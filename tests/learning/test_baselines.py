"""Each baseline against its formula. The oracle is Transformers' model, with LoRA added to its weights."""

import ast
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.func import functional_call
from transformers import AutoModel, T5ForConditionalGeneration

import mocl_dist.baselines
from mocl_dist.learning.trainer import Trainer
from tests.support.inline import Inline, StopsAt

BASELINES = ["inc_lora", "olora", "inflora", "ewc", "replay", "multitask"]
LORA = ["params={module: lora, rank: 2, alpha: 4, lr: 0.02, epochs: 2}", "data.train_per_class=4"]


def lora_sweep(sweep_file, *overrides, out=None, **setup):
    return Inline(sweep_file, out or sweep_file.parent / "out", *LORA, *overrides, **setup)


@pytest.fixture(scope="module")
def lora(sweep_file):
    return lora_sweep(sweep_file)


class Oracle:
    def __init__(self, inline):
        self.t5 = inline.prepared.model.generates
        self.model = (T5ForConditionalGeneration if self.t5 else AutoModel).from_pretrained(
            inline.prepared.model.model
        )
        self.layers = [  # in the order that they run
            [name for name, _ in self.model.named_modules() if name.endswith(endings)]
            for endings in [(".q", ".query"), (".v", ".value")]
        ]

    def log_likelihood(self, modules, head, row):
        """Of one row, with h = Wx + s Σ B A x."""
        weights = {}
        for projection, names in zip(("query", "value"), self.layers, strict=True):
            for attention, name in enumerate(names):
                pairs = [
                    (each[f"up.{projection}"][attention].T, each[f"down.{projection}"][attention])
                    for each in modules
                ]
                weights[f"{name}.weight"] = self.model.get_submodule(name).weight + 2 * sum(
                    b @ a for b, a in pairs
                )
        ids, label = (
            torch.from_numpy(row.inputs.tokens.padded(row.inputs.tokens.lengths[0], 0)[0]),
            row.labels[0],
        )
        if self.t5:
            answer = torch.tensor([row.task.label_tokens[label]])
            return -answer.numel() * functional_call(self.model, weights, ids, {"labels": answer}).loss
        pooled = functional_call(self.model, weights, ids).last_hidden_state[0].mean(0)
        return (head["weight"] @ pooled + head["bias"]).log_softmax(0)[label]


def rows_of(examples):
    return [examples.take([number]) for number in range(len(examples))]


def penalty(task, weights):
    batch = task.train.take([0, 1])
    torch.manual_seed(0)
    whole = task.method.loss(task, weights, batch)
    torch.manual_seed(0)
    return float(whole - task.loss(weights, batch))


def test_they_use_only_what_a_plugin_may():
    for name in BASELINES:
        tree = ast.parse(Path(mocl_dist.baselines.__file__).with_name(f"{name}.py").read_text())
        imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
        assert {each for each in imported if each.startswith("mocl_dist")} <= {
            "mocl_dist.plugin",
            "mocl_dist.baselines.inc_lora",
        }


def test_inc_lora_adds_up_every_pair_so_far(lora):
    task, stages = lora.task("inc_lora", 2), lora.task_weights("inc_lora")
    row = task.train.take([0])
    expected = Oracle(lora).log_likelihood([each.module for each in stages], stages[2].head, row)
    found = -row.target_lengths[0] * task.loss(stages[2], row, dropout=False)
    assert float(found) == pytest.approx(float(expected.detach()), rel=1e-4)


def test_oloras_penalty_follows_its_formula(sweep_file):
    inline = lora_sweep(sweep_file, "params.orthogonality=0.3", "params.norm_penalty=0.02")
    *earlier, own = (
        {
            side: torch.cat([stage.module[f"{side}.query"], stage.module[f"{side}.value"]]).numpy()
            for side in ("down", "up")
        }
        for stage in inline.task_weights("olora")
    )
    overlap = sum(
        np.abs(a @ b.T).sum() for old in earlier for a, b in zip(old["down"], own["down"], strict=True)
    )
    norms = sum(np.linalg.norm(matrix) for name in ("down", "up") for matrix in own[name])
    found = penalty(inline.task("olora", 2), inline.task_weights("olora")[2])
    assert found == pytest.approx(0.3 * overlap + 0.02 * norms, rel=1e-4)


def test_ewcs_fisher_is_from_single_rows_and_its_penalty_follows_its_formula(lora):
    stages, oracle = lora.task_weights("ewc"), Oracle(lora)
    fisher = {name: torch.zeros_like(tensor) for name, tensor in stages[0].module.items()}
    for index, stage in enumerate(stages[:2]):
        rows = rows_of(lora.task("ewc", index).train)
        for row in rows:
            module = {name: tensor.clone().requires_grad_() for name, tensor in stage.module.items()}
            oracle.log_likelihood([module], stage.head, row).backward()
            for name, tensor in module.items():
                fisher[name] += tensor.grad**2 / len(rows)
        for name, expected in fisher.items():
            torch.testing.assert_close(
                stage.state[name], expected, rtol=2e-3, atol=1e-5 * float(expected.max())
            )
    drift = sum(
        (fisher[name] * (stages[2].module[name] - stages[1].module[name]) ** 2).sum() for name in fisher
    )
    assert penalty(lora.task("ewc", 2), stages[2]) == pytest.approx(100 / 2 * float(drift), rel=5e-3)


@pytest.mark.parametrize("energy", [0, 0.999])
def test_infloras_a_is_fixed_at_the_top_directions_outside_the_old_basis(sweep_file, energy):
    """With no energy asked for, the basis stays empty: that is `inc_lora` with each A fixed beforehand."""
    inline = lora_sweep(sweep_file, f"params.energy={energy}")
    stages, oracle, seen = inline.task_weights("inflora"), Oracle(inline), []
    attention = len(oracle.layers[1]) - 1  # the last value projection, whose inputs the earlier pairs change
    layer = oracle.model.get_submodule(oracle.layers[1][attention])
    layer.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0][0].detach().double().numpy()))
    basis = np.zeros((layer.in_features, 0))
    for index, stage in enumerate(stages[:2]):
        seen.clear()
        for row in rows_of(inline.task("inflora", index).train):
            oracle.log_likelihood(
                [each.module for each in stages[:index]]
                or [{name: 0 * each for name, each in stage.module.items()}],
                stage.head,
                row,
            )
        x = np.concatenate(seen)
        c = x.T @ x / len(x)
        r = c - basis @ basis.T @ c
        u, s, _ = np.linalg.svd(r)
        a = stage.module["down.value"][attention].numpy()
        np.testing.assert_allclose(np.abs(a @ u[:, :2]), np.eye(2) / 3**0.5, atol=1e-3)
        np.testing.assert_allclose(a @ basis, 0, atol=1e-4)
        held = ((c**2).sum() - (r**2).sum() + np.cumsum([0, *s**2])) / (c**2).sum()
        added = stage.state[f"value.{attention}"]
        assert added.shape[1] == np.argmax(held >= energy) and bool(added.shape[1]) == bool(energy)
        basis = np.concatenate([basis, u[:, : added.shape[1]]], 1)
        assert stage.module["up.value"].any()


def test_olora_and_inflora_constrain_the_feed_forward_pairs_too(sweep_file):
    inline = lora_sweep(sweep_file, "params.projections=feed_forward", "orders=[[animals, moods]]")
    names = ["feed_forward_in", "feed_forward_out"]
    first, second = (stage.module for stage in inline.task_weights("olora"))
    overlap = sum((first[f"down.{name}"] @ second[f"down.{name}"].mT).abs().sum() for name in names)
    found = penalty(inline.task("olora", 1), inline.task_weights("olora")[1])
    assert found == pytest.approx(0.5 * float(overlap), rel=1e-3)

    first, second = inline.task_weights("inflora")
    for name in names:
        assert second.module[f"up.{name}"].any()
        for block, down in enumerate(second.module[f"down.{name}"]):
            basis = first.state[f"{name}.{block}"]
            assert basis.numel() and down.any()
            np.testing.assert_allclose(down @ basis, 0, atol=1e-4)


def test_replay_keeps_a_fixed_share_with_every_class(sweep_file):
    def kept(share, index):
        task = lora_sweep(sweep_file, f"params.replay_share={share}").task("replay", index)
        return {rows.task.name: rows for rows in task.method.training_rows(task)}

    second, third = kept(0.5, 1), kept(0.5, 2)
    assert {name: len(rows) for name, rows in third.items()} == {"moods": 8, "animals": 6, "colours": 6}
    assert (second["animals"].inputs.tokens.starts == third["animals"].inputs.tokens.starts).all()
    assert sorted(kept(0.02, 1)["animals"].labels) == [0, 1, 2]


def test_multitasks_loss_is_the_mean_over_the_rows_of_all_tasks_with_a_fresh_module(sweep_file, monkeypatch):
    inline = lora_sweep(sweep_file, "params.tasks.moods.batch_size=32", "data.field_names=false")
    trainer, oracle = Trainer(inline.task("multitask", 2)), Oracle(inline)
    task, weights, loss = trainer.task, trainer.weights, inline.runner.backbone.loss
    monkeypatch.setattr(inline.runner.backbone, "loss", lambda *given: loss(*given[:4], False))
    heads = [*(weights.old_heads or [{}, {}]), weights.head]
    with torch.no_grad():
        expected = sum(
            len(rows)
            * -sum(oracle.log_likelihood([weights.module], head, row) for row in rows_of(rows))
            / rows.target_lengths.sum()
            for rows, head in zip([*task.old_train, task.train], heads, strict=True)
        )
    assert not weights.module["up.query"].any() and not weights.module["up.value"].any()
    epoch = trainer.run_epoch()
    assert epoch.loss == pytest.approx(float(expected) / 32, rel=1e-4)
    assert epoch.validation_rows == 6 * (3 + 3 + 2)


@pytest.mark.parametrize("method", ["replay", "multitask"])
def test_old_data_keeps_old_tasks(sweep_file, method):
    settings = ("params={replay_share: 1, rank: 4, epochs: 12, patience: 12}", "orders=[[animals, colours]]")
    result = lora_sweep(sweep_file, *settings, "data.train_per_class=10").result(method)
    assert all(result.known[1, task].facts["scores"]["accuracy"] >= 0.8 for task in range(2))


@pytest.mark.parametrize(
    ("method", "strength", "under"),
    [
        ("olora", "orthogonality", "inc_lora"),
        ("ewc", "ewc_strength", "sequential"),
        ("replay", "replay_share", "sequential"),
    ],
)
def test_at_zero_strength_it_is_the_method_under_it(lora, sweep_file, method, strength, under):
    plain = lora.task_weights(under)[-1].module
    zero = lora_sweep(sweep_file, f"params.{strength}=0").task_weights(method)[-1].module
    torch.testing.assert_close(zero, plain, rtol=0, atol=0)
    assert not torch.equal(lora.task_weights(method)[-1].module["up.value"], plain["up.value"])


@pytest.mark.parametrize("method", BASELINES)
def test_it_resumes_bit_for_bit(sweep_file, tmp_path, method):
    settings = (
        "params.dropout=0.1",
        "params.projections=[key, output, feed_forward]",
        "params.tasks.animals.epochs=1",
    )
    calm, rough = (
        lora_sweep(sweep_file, *settings, out=tmp_path / name, checkpoint_seconds=0) for name in "ab"
    )
    job = rough.job(method, 1)
    with pytest.raises(KeyboardInterrupt):
        rough.run(job, StopsAt(1, KeyboardInterrupt))
    resumed, undisturbed = rough.run(job, watcher := StopsAt(None, None)), calm.run(calm.job(method, 1))
    assert watcher.seen == [2] and resumed.checksum == undisturbed.checksum
    assert resumed.facts["epochs"][-1]["loss"] == undisturbed.facts["epochs"][-1]["loss"]
