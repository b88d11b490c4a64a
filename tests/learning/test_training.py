from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize
from transformers import AutoModel

from mocl_dist.errors import AbandonedError, DivergedError
from mocl_dist.learning.trainer import Trainer
from mocl_dist.runs.jobs import StageJob
from tests.support.inline import Inline, StopsAt
from tests.support.models import tiny_bert
from tests.support.tasks import write_sweep


def training_of(inline, index=0, **changes):
    task = inline.task("mocl", index)
    return Trainer(replace(task, config=replace(task.config, **changes)))


def test_one_step_of_mocl_follows_the_formula(tmp_path):
    """Adam's first step is lr g / (|g| + 1e-8), and g is that of Transformers' own forward pass."""
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    folder = tiny_bert(tmp_path / "model", **no_dropout)
    inline = Inline(write_sweep(tmp_path, folder), tmp_path, "params.epochs=1", "params.batch_size=24")
    trainer = training_of(inline, 1)
    rows, (old,) = trainer.task.train, trainer.task.history
    start = {name: each.detach().clone().requires_grad_() for name, each in trainer.trained.items()}
    model, losses = AutoModel.from_pretrained(folder).eval(), []
    tokens = rows.inputs.tokens
    for first, length, label in zip(tokens.starts, tokens.lengths, rows.labels, strict=True):
        ids = torch.tensor(tokens.ids[first : first + length]).long()[None]
        x = model(ids).last_hidden_state[0].mean(0).detach()
        cosines = torch.stack([cosine_similarity(x, key, dim=0) for key in (old.task_key, start["key"])])
        w = (8 * cosines).softmax(0)
        prefix = w[0] * old.module["prefix"] + w[1] * start["module.prefix"]
        logits = start["head.weight"] @ bert_with_prefix(model, ids, prefix).mean(0) + start["head.bias"]
        losses.append(torch.stack([-logits.log_softmax(0)[label], 1 - cosines[1]]))
    cross_entropy, key_loss = torch.stack(losses).mean(0)
    (cross_entropy + key_loss).backward()
    assert trainer.run_epoch().loss == pytest.approx(float(cross_entropy.detach()), rel=1e-5)
    for name, tensor in start.items():
        expected = tensor - 0.05 * tensor.grad / (tensor.grad.abs() + 1e-8)
        steep = tensor.grad.abs() > 1e-6  # elsewhere the step is decided by rounding
        assert steep.float().mean() > 0.9
        torch.testing.assert_close(trainer.trained[name][steep], expected[steep], rtol=0, atol=1e-4)


def bert_with_prefix(model, ids, prefix):
    hidden, heads = model.embeddings(ids)[0], model.config.num_attention_heads
    for layer, (keys, values) in zip(model.encoder.layer, prefix, strict=True):
        own = layer.attention.self
        parts = own.query(hidden), torch.cat([keys, own.key(hidden)]), torch.cat([values, own.value(hidden)])
        q, k, v = (each.unflatten(1, (heads, -1)).transpose(0, 1) for each in parts)
        attended = ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(0, 1).flatten(1)
        hidden = layer.feed_forward_chunk(layer.attention.output(attended, hidden))
    return hidden


def test_it_stops_after_its_patience_and_keeps_the_first_best_epoch(inline, monkeypatch):
    trainer, scores, keys = (
        training_of(inline, epochs=40, patience=2),
        iter([0.2, 0.5, 0.4, 0.7, 0.7, 0.1]),
        [],
    )
    monkeypatch.setattr(trainer, "_validate", lambda *_: (next(scores), 18))
    while not trainer.done:
        trainer.run_epoch()
        keys.append(trainer.weights.task_key.detach().clone())
    trained = trainer.finish()
    assert (len(keys), trained.best_epoch, trained.validation) == (6, 4, 0.7)
    assert torch.equal(trained.weights.task_key, keys[3]) and not torch.equal(keys[3], keys[5])


def test_keys_start_uniform_or_towards_the_mean_query(inline):
    uniform, mean = (training_of(inline, key_init=start) for start in ("uniform", "mean"))
    assert uniform.weights.task_key.min() >= 0 and uniform.weights.task_key.max() < 1
    centre = normalize(mean.task.train.inputs.embeddings, dim=-1).mean(0)
    assert cosine_similarity(mean.weights.task_key.detach(), centre, dim=0) == pytest.approx(1)


def test_the_cross_entropy_reaches_the_new_key_and_nothing_reaches_the_past(inline):
    before = [stage.to_bytes() for stage in inline.task_weights("mocl")]
    composed, alone = training_of(inline, 1), training_of(inline, 1, method="per_task")
    for trainer in (composed, alone):
        trainer.run_epoch()
    assert not torch.allclose(composed.weights.task_key, alone.weights.task_key)
    assert [stage.to_bytes() for stage in composed.task.history] == before[:1]


def test_a_stage_has_the_same_bytes_whatever_ran_before_it(sweep_file, tmp_path):
    first, second = (Inline(sweep_file, tmp_path / name, "params.epochs=2") for name in "ab")
    second.result("progprompt")
    torch.rand(7)
    checksums = [
        [s.record.checksum for s in each.train(each.run_of("mocl").chain).values()]
        for each in (first, second)
    ]
    assert checksums[0] == checksums[1]


def test_an_interrupted_stage_resumes_from_its_last_epoch_to_the_same_bytes(sweep_file, tmp_path):
    calm, rough = (Inline(sweep_file, tmp_path / name, checkpoint_seconds=0) for name in "ab")
    job = StageJob(calm.run_of("mocl").chain.specs[0], ())
    with pytest.raises(KeyboardInterrupt):
        rough.run(job, StopsAt(2, KeyboardInterrupt))
    assert rough.store.find(job.key) is None
    watcher = StopsAt(None, None)
    resumed, undisturbed = rough.run(job, watcher), calm.run(job)
    assert watcher.seen == [3, 4]
    assert resumed.checksum == undisturbed.checksum
    assert [e["loss"] for e in resumed.facts["epochs"]] == [e["loss"] for e in undisturbed.facts["epochs"]]
    assert set(rough.store.usage()) == {job.key, job.spec.statistics_key}


def test_an_abandoned_stage_leaves_nothing(sweep_file, tmp_path):
    inline = Inline(sweep_file, tmp_path, checkpoint_seconds=0)
    with pytest.raises(AbandonedError):
        inline.run(StageJob(inline.run_of("mocl").chain.specs[0], ()), StopsAt(2, AbandonedError))
    assert not inline.store.usage()


def test_memory_that_runs_out_outside_the_backbone_steps_down_for_stages_of_that_shape(
    sweep_file, tmp_path, monkeypatch
):
    calm, tight = (Inline(sweep_file, tmp_path / name, "params.epochs=1") for name in "ab")
    step, real = Trainer._backward, tight.runner.backbone

    def hungry(self, batch):
        if (
            self.task.predictor.backbone is real
            and self.config.task.name == "colours"
            and real.memory_setting != "recompute"
        ):
            raise torch.OutOfMemoryError
        return step(self, batch)

    monkeypatch.setattr(Trainer, "_backward", hungry)
    expected, stages = (each.train(each.run_of("mocl").chain).values() for each in (calm, tight))
    assert [stage.record.facts["memory_setting"] for stage in stages] == ["resident", "recompute", "resident"]
    assert [stage.record.checksum for stage in stages] == [stage.record.checksum for stage in expected]


def test_a_head_is_fitted_again_once_its_module_is_pruned(bert_folder, tmp_path):
    inline = Inline(write_sweep(tmp_path, bert_folder), tmp_path)
    whole, pruned = training_of(inline, 1), training_of(inline, 1, prune_threshold=1)
    for trainer in (whole, pruned):
        while not trainer.done:
            trainer.run_epoch()
    kept, refitted = whole.finish(), pruned.finish()
    assert not refitted.weights.module and refitted.validation >= 0.8
    assert not any(map(torch.equal, kept.weights.head.values(), refitted.weights.head.values()))


def test_divergence_is_an_error_and_is_not_stored(sweep_file, tmp_path):
    inline = Inline(sweep_file, tmp_path, "params.lr=1e38")
    with pytest.raises(DivergedError, match="lower the rate"):
        inline.result("mocl")
    assert not inline.store.usage()
