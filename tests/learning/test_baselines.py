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
from tests.backbones.cases import assert_same
from tests.support.inline import Inline, StopsAt

BASELINES = ["inc_lora", "olora", "inflora", "ewc", "replay", "multitask", "lwf", "nlora", "migu", "gainlora"]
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

    def output(self, modules, row, gates=None):
        """Of one row, with h = Wx + s Σ g B A x: its answer's logits, or an encoder's pooled states."""
        weights = {}
        gates = [1] * len(modules) if gates is None else gates
        for projection, names in zip(("query", "value"), self.layers, strict=True):
            for attention, name in enumerate(names):
                pairs = [
                    (each[f"up.{projection}"][attention].T, each[f"down.{projection}"][attention])
                    for each in modules
                ]
                weights[f"{name}.weight"] = self.model.get_submodule(name).weight + 2 * sum(
                    gate * b @ a for gate, (b, a) in zip(gates, pairs, strict=True)
                )
        ids = torch.from_numpy(row.inputs.tokens.padded(row.inputs.tokens.lengths[0], 0)[0])
        if self.t5:
            answer = torch.tensor([row.task.label_tokens[row.labels[0]]])
            return functional_call(self.model, weights, ids, {"labels": answer}).logits[0]
        return functional_call(self.model, weights, ids).last_hidden_state.mean(1)

    def logits(self, modules, head, row, gates=None):
        output = self.output(modules, row, gates)
        return output if self.t5 else output @ head["weight"].T + head["bias"]

    def log_likelihood(self, modules, head, row, gates=None):
        answer = list(row.task.label_tokens[row.labels[0]]) if self.t5 else [row.labels[0]]
        return self.logits(modules, head, row, gates).log_softmax(1)[range(len(answer)), answer].sum()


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
            *(f"mocl_dist.baselines.{base}" for base in BASELINES),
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


def trainer_of(inline, method, monkeypatch):
    """At the third task, without dropout, and with a module that has moved from its start."""
    trainer = Trainer(inline.task(method, 2))
    monkeypatch.setattr(
        inline.runner.backbone, "_set_dropout", lambda _: inline.runner.backbone.network.eval()
    )
    draws = torch.Generator().manual_seed(0)
    for tensor in trainer.weights.module.values():
        tensor.data += 0.1 * torch.randn(tensor.shape, generator=draws)
    return trainer.task, trainer.weights, trainer.task.train.take([0, 1, 2])


def with_gradients(loss, weights):
    return [loss, *torch.autograd.grad(loss, [*weights.module.values(), *weights.head.values()])]


def test_lwfs_loss_and_gradients_follow_its_formula(sweep_file, monkeypatch):
    inline = lora_sweep(sweep_file, "params.tasks.moods={lwf_strength: 0.7, lwf_temperature: 3}")
    (task, weights, batch), oracle = trainer_of(inline, "lwf", monkeypatch), Oracle(inline)
    total = 0
    for row in rows_of(batch):
        total = total - oracle.log_likelihood([weights.module], weights.head, row)
        for head in [None] if oracle.t5 else [stage.head for stage in task.history]:
            p, q = (
                (oracle.logits([each.module], head, row) / 3).softmax(1)
                for each in (task.history[-1], weights)
            )
            total = total + 0.7 * 3**2 * (p * (p / q).log()).sum()
    expected = with_gradients(total / batch.target_lengths.sum(), weights)
    assert_same(with_gradients(task.method.loss(task, weights, batch), weights), expected, 1e-3)


def test_nloras_loss_and_gradients_follow_its_formula(sweep_file, monkeypatch):
    inline = lora_sweep(sweep_file, "params.tasks.moods.nlora_strength=0.01")
    task, weights, batch = trainer_of(inline, "nlora", monkeypatch)
    monkeypatch.setattr("mocl_dist.baselines.nlora.ENTRIES_AT_ONCE", 1)
    size = sum(
        torch.linalg.vector_norm(up.T @ down, 1)
        for name in ("query", "value")
        for down, up in zip(weights.module[f"down.{name}"], weights.module[f"up.{name}"], strict=True)
    )
    expected = with_gradients(task.loss(weights, batch) + 0.01 * size, weights)
    assert_same(with_gradients(task.method.loss(task, weights, batch), weights), expected)


def test_migu_keeps_the_gradients_of_the_rows_above_the_quantile(lora, monkeypatch):
    (task, weights, batch), oracle = trainer_of(lora, "migu", monkeypatch), Oracle(lora)
    seen = {name: [] for names in oracle.layers for name in names}
    for name, calls in seen.items():
        oracle.model.get_submodule(name).register_forward_hook(
            lambda _, inputs, output, calls=calls: calls.append((inputs[0][0], output[0]))
        )
    for row in rows_of(batch):
        oracle.output([each.module for each in (*task.history, weights)], row)
    task.method.loss(task, weights, batch).backward()
    whole = {name: tensor.grad.clone() for name, tensor in weights.module.items()}
    task.method.before_step(task, weights)
    for projection, names in zip(("query", "value"), oracle.layers, strict=True):
        down, up = f"down.{projection}", f"up.{projection}"
        for block, name in enumerate(names):
            x, h = map(torch.cat, zip(*seen[name], strict=True))
            of_a, of_b = (x @ weights.module[down][block].T).abs().sum(0), h.abs().sum(0)
            kept_of_a, kept_of_b = (each > each.quantile(0.7) for each in (of_a, of_b))
            assert torch.equal(weights.module[down].grad[block], whole[down][block] * kept_of_a[:, None])
            assert torch.equal(weights.module[up].grad[block], whole[up][block] * kept_of_b)
            assert weights.module[up].grad[block].any()


def gate_of(stage, oracle, examples):
    """p_0, p_1, p_2 and g of each row."""
    table = oracle.model.get_input_embeddings().weight.detach().double().numpy()
    first, second, (key,) = (
        stage.extra[f"gate.{name}"].detach().numpy() for name in ("first", "second", "key")
    )
    p = [np.array([table[tokens].mean(0) for tokens in examples.inputs.tokens])]
    for matrix in (first, second):
        p.append(p[-1] @ matrix.T / (1 + np.exp(-p[-1] @ matrix.T)))
    cosines = p[2] @ key / np.linalg.norm(p[2], axis=1) / np.linalg.norm(key)
    return *p, np.abs(2 / (1 + np.exp(-4 * cosines)) - 1)


def test_gainlora_weighs_each_pair_by_its_gate(lora):
    task, stages, oracle = lora.task("gainlora", 2), lora.task_weights("gainlora"), Oracle(lora)
    batch = task.train.take([0, 1, 2])
    gates = np.stack([gate_of(stage, oracle, batch)[-1] for stage in stages], 1).tolist()
    modules = [stage.module for stage in stages]
    expected = [
        oracle.logits(modules, stages[2].head, *pair) for pair in zip(rows_of(batch), gates, strict=True)
    ]
    assert_same([task.logits(stages[2], batch, dropout=False)], [torch.cat(expected)])


def test_gainloras_gate_starts_and_stays_clear_of_the_earlier_tasks(lora):
    (old, new, _), oracle = lora.task_weights("gainlora"), Oracle(lora)
    old_rows, task = lora.task("gainlora", 0).train, lora.task("gainlora", 1)
    start = Trainer(task).weights
    for name, inputs in zip(
        ("gate.first", "gate.second", "gate.key"), gate_of(old, oracle, old_rows), strict=False
    ):
        u, s, _ = np.linalg.svd(inputs.T @ inputs)
        basis = u[:, : 1 + np.argmax(np.cumsum(s**2) >= 0.995 * (s**2).sum())]
        np.testing.assert_allclose(old.state[name] @ old.state[name].T, basis @ basis.T, atol=1e-4)
        change = (new.extra[name] - start.extra[name].detach()).numpy()
        assert np.linalg.norm(change @ basis) < 1e-3 * np.linalg.norm(change)
        assert name == "gate.key" or torch.equal(start.extra[name], old.extra[name])
    p = gate_of(start, oracle, task.train)[2]
    top = np.linalg.svd((np.eye(len(basis)) - basis @ basis.T) @ p.T @ p)[0][:, 0]
    key = start.extra["gate.key"].detach().numpy()[0]
    np.testing.assert_allclose([abs(key @ top), np.linalg.norm(key)], (len(key) / 3) ** 0.5, rtol=1e-3)
    on_old, on_new = (gate_of(new, oracle, rows)[-1].mean() for rows in (old_rows, task.train))
    assert on_old < on_new / 2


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
        ("nlora", "nlora_strength", "inc_lora"),
        ("migu", "migu_threshold", "inc_lora"),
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
