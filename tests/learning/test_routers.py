from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.covariance import oas

from mocl_dist.data.tokens import Tokens
from mocl_dist.learning.gaussian import class_statistics, nearest_task, shared_covariance
from mocl_dist.learning.inputs import inputs_of
from mocl_dist.learning.routing import Routing
from mocl_dist.runs.run import Score
from tests.support.inline import Inline
from tests.support.models import tiny_flan
from tests.support.tasks import write_sweep


def mixed_rows(inline):
    tests = [task.test.tokens for task in inline.prepared.tasks.values()]
    rows = [
        t.ids[start : start + length]
        for t in tests
        for start, length in zip(t.starts[:6], t.lengths, strict=False)
    ]
    return Tokens.of([rows[each] for each in np.random.default_rng(0).permutation(len(rows))])


def routed(inline, router, stages, tokens):
    inputs = inputs_of(inline.runner.backbone, tokens)
    predictor = inline.runner.predictor
    return Routing(predictor, predictor.registry.router(router), inline.plan.traits("mocl"), stages).predict(
        inputs
    )


@pytest.mark.parametrize("router", ["blend", "key", "gaussian"])
def test_a_prediction_does_not_depend_on_its_companions(inline, router):
    stages, tokens = inline.task_weights("mocl"), mixed_rows(inline)
    together = routed(inline, router, stages, tokens)
    assert len(set(together.tasks)) == 3
    for row in range(len(tokens)):
        alone = routed(inline, router, stages, tokens.take(np.array([row])))
        assert (alone.labels[0], alone.tasks[0]) == (together.labels[row], together.tasks[row])
        assert alone.confidence[0] == pytest.approx(together.confidence[row], abs=1e-4)


@pytest.mark.parametrize("router", ["blend", "key", "gaussian"])
def test_stored_scores_equal_those_of_a_router_that_is_never_told_the_task(inline, router):
    result, stages = inline.result("mocl"), inline.task_weights("mocl")
    for index, (name, task) in enumerate(inline.prepared.tasks.items()):
        blind = routed(inline, router, stages, task.test.tokens)
        right, home = blind.labels == task.test.label_names(), blind.tasks == name
        expected = {"accuracy": right.mean(), "strict": (right & home).mean(), "routing": home.mean()}
        assert result.further[Score(router, 2, index)].facts["scores"] == pytest.approx(expected)
        assert home.mean() >= 0.9


def test_blend_gives_a_word_that_tasks_share_to_the_best_key(inline):
    first = inline.task_weights("mocl")[0]
    task = replace(first.config.task, name="twin", classes=("A", "B", "C"))
    twin = replace(first, config=replace(first.config, task=task, method="mocl"), task_key=-first.task_key)
    tokens = inline.prepared.tasks["animals"].test.tokens
    for stages in ([first, twin], [twin, first]):
        found = routed(inline, "blend", stages, tokens)
        assert set(found.tasks) == {"animals"} and set(found.labels) <= {"cat", "dog", "bird"}


def test_blend_scales_lora_as_the_best_keys_task_was_trained(sweep_file):
    lora = ("params={module: lora, rank: 2, alpha: 2, lr: 0.02, epochs: 1}", "data.train_per_class=4")
    inline = Inline(sweep_file, sweep_file.parent / "out", *lora, "orders=[[animals, colours]]")
    first, last = inline.task_weights("mocl")
    louder = replace(last, config=replace(last.config, module_params={"alpha": 64.0}))
    tokens = mixed_rows(inline)
    before, after = (routed(inline, "blend", [first, each], tokens) for each in (last, louder))
    owners = routed(inline, "key", [first, last], tokens).tasks
    assert set(owners) == {"animals", "colours"}
    assert list(before.confidence == after.confidence) == list(owners == "animals")


def test_gaussian_is_the_nearest_mean_under_scikit_learns_oas():
    draws = np.random.default_rng(0)
    mixing, labels = draws.normal(size=(40, 40)), np.repeat(np.arange(3), 4)
    tasks = [draws.normal(size=(12, 40)) @ mixing + draws.normal(size=(3, 40))[labels] for _ in range(3)]
    statistics = [class_statistics(torch.tensor(rows).float(), torch.tensor(labels)) for rows in tasks]
    means = [np.stack([rows[labels == each].mean(0) for each in range(3)]) for rows in tasks]
    residuals = np.concatenate([rows - own[labels] for rows, own in zip(tasks, means, strict=True)])
    covariance, _ = oas(residuals, assume_centered=True)
    np.testing.assert_allclose(shared_covariance(statistics), covariance, rtol=1e-4, atol=1e-4)
    embeddings = draws.normal(size=(200, 40)) @ mixing
    distances = cdist(embeddings, np.concatenate(means), "mahalanobis", VI=np.linalg.inv(covariance))
    assert nearest_task(torch.tensor(embeddings).float(), statistics).tolist() == list(
        distances.argmin(1) // 3
    )


def test_gaussian_works_with_one_row_in_each_class():
    statistics = [class_statistics(rows, torch.arange(2)) for rows in torch.eye(4).split(2)]
    assert nearest_task(torch.eye(4) + 0.1, statistics).tolist() == [0, 0, 1, 1]


def test_generating_matches_label_words_and_counts_other_text_as_wrong(tmp_path):
    file, words = (
        write_sweep(tmp_path, tiny_flan(tmp_path / "model")),
        "tasks.animals.label_words={cat: fish}",
    )
    trained = Inline(
        file,
        tmp_path,
        "scoring=generate",
        words,
        "params.module=lora",
        "params.epochs=12",
        "params.lr=0.02",
        "params.patience=12",
    )
    result = trained.result("mocl")
    assert result.known[0, 0].facts["scores"]["accuracy"] >= 0.8
    assert result.further[Score("blend", 2, 0)].facts["scores"]["accuracy"] >= 0.7
    untrained = Inline(file, tmp_path, "scoring=generate", "params.lr=1e-9", "params.epochs=1")
    found = routed(untrained, "blend", untrained.task_weights("mocl"), mixed_rows(untrained))
    assert all(label.startswith("<") for label in found.labels)
