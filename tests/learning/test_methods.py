from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cosine_similarity

from mocl_dist.errors import InputError
from mocl_dist.learning.predicting import Predictor
from mocl_dist.runs.jobs import Stage, StageJob
from tests.support.inline import Inline


def layer_zero(lineage, inputs):
    """[rows or 1, 2, length, inner]"""
    return Predictor(None).compose(lineage, inputs).prefix(0).summed().terms


@pytest.mark.parametrize("weighting", ["softmax", "cosine"])
def test_mocl_gives_each_row_its_own_weighted_sum_at_the_tasks_length(inline, sweep_file, weighting):
    if weighting == "cosine":
        lengths = "params.tasks={colours: {prefix_length: 6}, moods: {prefix_length: 5}}"
        inline = Inline(
            sweep_file, sweep_file.parent / "out", lengths, "compose.weights=cosine", "params.epochs=1"
        )
    stages, inputs = inline.task_weights("mocl"), inline.test_examples("moods").inputs
    short, long, own = (stage.module["prefix"][0] for stage in stages)
    prefixes = [torch.cat([short, torch.zeros_like(short[:, :1])], 1), long[:, :5], own]
    for query, composed in zip(inputs.embeddings, layer_zero(stages, inputs), strict=True):
        weights = torch.stack([cosine_similarity(query, stage.task_key, dim=0) for stage in stages])
        if weighting == "softmax":
            weights = (8 * weights).exp() / (8 * weights).exp().sum()
        torch.testing.assert_close(composed, sum(w * each for w, each in zip(weights, prefixes, strict=True)))


def test_progprompt_joins_prefixes_at_their_own_lengths(inline):
    stages = inline.task_weights("progprompt")
    joined = layer_zero(stages, inline.test_examples("moods").inputs)[0]
    assert torch.equal(joined, torch.cat([stage.module["prefix"][0] for stage in stages], 1))
    assert joined.shape[1] == 15


def test_sequential_carries_on_its_first_prefix(sweep_file, tmp_path):
    frozen = "params.tasks.colours={lr: 1e-12, prefix_length: 9}"
    first, second, third = Inline(sweep_file, tmp_path, frozen, "params.epochs=1").task_weights("sequential")
    torch.testing.assert_close(second.module["prefix"], first.module["prefix"])
    assert not torch.allclose(third.module["prefix"], second.module["prefix"])


@pytest.mark.parametrize("method", ["mocl", "per_task", "progprompt"])
def test_it_learns_and_later_tasks_leave_earlier_predictions_unchanged(inline, method):
    stages, predictor = inline.task_weights(method), inline.runner.predictor
    for index, task in enumerate(inline.plan.tasks):
        test = inline.test_examples(task)
        then = predictor.known(inline.plan.traits(method), stages[: index + 1], index, test.inputs)
        now = predictor.known(inline.plan.traits(method), stages, index, test.inputs)
        assert (then.labels == now.labels).all() and (then.confidence == now.confidence).all()
        assert (now.labels == test.rows.label_names()).mean() >= 0.8


def test_sequential_scores_earlier_tasks_with_the_latest_prefix(inline):
    result = inline.result("sequential")
    assert sorted(result.known) == [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1), (2, 2)]
    assert len({result.known[stage, 0].checksum for stage in range(3)}) == 3


def test_methods_share_the_stages_that_they_train_alike(inline):
    keys = {
        method: [stage.record.key for stage in inline.train(inline.run_of(method).chain).values()]
        for method in ("mocl", "per_task", "sequential", "progprompt", "epi")
    }
    assert keys["epi"] == keys["per_task"]
    assert len({each[0] for each in keys.values()}) == 1
    assert len({key for each in keys.values() for key in each}) == 1 + 4 * 2


def test_mocls_first_stage_is_what_its_own_rule_would_have_trained(inline):
    """This is what allows sharing it with per_task."""
    spec = inline.run_of("mocl").chain.specs[0]
    literal = replace(spec, config=replace(spec.config, method="mocl"))
    assert spec.config.method == "per_task"
    own, shared = inline.runner._load(
        [Stage(each, inline.run(StageJob(each, ()))) for each in (literal, spec)]
    )
    torch.testing.assert_close(own.trainable(), shared.trainable(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["mocl", "per_task", "sequential", "epi"])
def test_lora_learns_under_every_method_with_a_rank_for_each_task(sweep_file, method):
    settings = ("params.module=lora", "params.lr=0.02", "params.epochs=6", "params.tasks.colours.rank=3")
    result = Inline(sweep_file, sweep_file.parent / "out", *settings).result(method)
    assert all(result.known[task, task].facts["scores"]["accuracy"] >= 0.8 for task in range(3))
    assert len(result.further) == {"mocl": 9, "epi": 3}.get(method, 0)
    first, second, _ = (stage.record.facts["parameters"] for stage in result.stages.values())
    assert second / first == (1 if method == "sequential" else 3 / 8)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (["methods=[progprompt]", "params.module=lora"], "progprompt works with prefix, not lora"),
        (["methods=[olora]"], "olora works with lora, not prefix; set params.module=lora"),
        (["params.module=lora", "params.tasks.moods.projections=key"], 'those of "moods" with other ones'),
        (["params.tasks.moods.module=lora"], 'cannot combine the lora of "moods" with the prefix'),
    ],
)
def test_pairings_without_meaning_are_refused(sweep_file, tmp_path, settings, reason):
    with pytest.raises(InputError, match=reason):
        Inline(sweep_file, tmp_path, *settings)


def test_a_module_below_the_threshold_is_dropped_and_its_task_uses_the_earlier_ones(sweep_file, tmp_path):
    whole = Inline(sweep_file, tmp_path)
    kept = whole.result("mocl").stages[1].record.facts
    examples = whole.task("mocl", 1).train
    cosines = [
        cosine_similarity(examples.inputs.embeddings, each.task_key[None])
        for each in whole.task_weights("mocl")[:2]
    ]
    assert kept["module_weight"] == pytest.approx(float(torch.sigmoid(8 * (cosines[1] - cosines[0])).mean()))

    def with_threshold(shift):
        return Inline(
            sweep_file, tmp_path, f"params.tasks.colours.prune_threshold={kept['module_weight'] + shift}"
        )

    assert with_threshold(-1e-6).result("mocl").stages[1].record.facts["parameters"] == kept["parameters"]
    pruning = with_threshold(1e-6)
    result, stages = pruning.result("mocl"), pruning.task_weights("mocl")
    assert result.stages[1].record.facts["parameters"] == 0
    assert result.known[1, 1].facts["weights"] == {"animals": 1.0}
    assert set(result.known[2, 2].facts["weights"]) == {"animals", "moods"}
    composed = layer_zero(stages[:2], pruning.test_examples("colours").inputs)
    torch.testing.assert_close(composed[0], stages[0].module["prefix"][0])


def test_a_first_module_is_never_dropped(sweep_file, tmp_path):
    settings = ("params.prune_threshold=1", "compose.weights=cosine", "params.epochs=1")
    assert [bool(stage.module) for stage in Inline(sweep_file, tmp_path, *settings).task_weights("mocl")] == [
        True,
        False,
        False,
    ]
