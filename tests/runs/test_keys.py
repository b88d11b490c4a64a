import shutil
from dataclasses import replace

import pytest

from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.runs.jobs import KnownJob, Stage, StageJob
from mocl_dist.spec import load_sweep
from mocl_dist.store import Record
from tests.support.models import tiny_t5
from tests.support.tasks import write_sweep, write_task


@pytest.fixture(scope="module")
def file(t5_folder, tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("keys"), t5_folder)


def run_of(file, *overrides):
    return prepare(load_sweep(file, overrides), search=False).plan.given_runs()[0]


def changed(file, *overrides, base=()):
    pairs = zip(
        run_of(file, *base).chain.plan_ids(), run_of(file, *base, *overrides).chain.plan_ids(), strict=False
    )
    return [before != after for before, after in pairs]


@pytest.mark.parametrize(
    "override",
    [
        "params.tasks.colours.lr=0.01",
        "params.tasks.colours.prefix_length=5",
        "params.tasks.colours.epochs=5",
        "params.tasks.colours.patience=1",
        "params.tasks.colours.batch_size=3",
        "params.tasks.colours.prune_threshold=0.2",
        "tasks.colours.template='Is it {text}?'",
        "tasks.colours.label_words={red: rain}",
        "tasks.colours.metric=weighted_f1",
    ],
)
def test_a_change_to_one_task_reaches_only_its_stage_and_those_after_it(file, override):
    assert changed(file, override) == [False, True, True]


@pytest.mark.parametrize(
    "override",
    [
        "seeds=[1]",
        "backbone.max_length=12",
        "backbone.precision=bf16",
        "compose.weights=cosine",
        "compose.key_init=uniform",
        "scoring=generate",
        "scoring=likelihood",
        "data.train_per_class=7",
        "data.validation_per_class=5",
        "params.module=lora",
    ],
)
def test_what_all_training_reads_reaches_every_stage(file, override):
    assert changed(file, override) == [True] * 3


@pytest.mark.parametrize(
    "override",
    [
        "name=other",
        "engine=deepspeed",
        "params.rank=3",
        "params.alpha=3",
        "params.orthogonality=3",
        "whole_curves=true",
        "data.test_rows=9",
        "workers.retries=9",
        "orders=[[animals, colours]]",
    ],
)
def test_what_no_training_reads_reaches_no_stage(file, override):
    assert not any(changed(file, override))


def test_per_task_stages_stand_alone(file):
    settings = ("params.tasks.animals.lr=0.01", "params.prune_threshold=0.5", "compose.weights=cosine")
    assert changed(file, *settings, base=["methods=[per_task]"]) == [True, False, False]


def test_keys_follow_contents_and_not_paths(file, t5_folder, tmp_path):
    copy = write_sweep(tmp_path, shutil.copytree(t5_folder, tmp_path / "model"))
    assert run_of(copy).chain == run_of(file).chain
    assert all(changed(file, f"backbone.model={tiny_t5(tmp_path / 'other', seed=1)}"))
    assert changed(file, f"tasks.moods.train={write_task(tmp_path / 'new.csv', 'moods', 16, 5)}") == [
        False,
        False,
        True,
    ]


def test_a_parent_with_other_bytes_has_other_children_and_scores(file):
    run = run_of(file)
    parent = Stage(run.chain.specs[0], Record("key", "attempt", "file", "checksum", {}))
    retrained = replace(parent, record=replace(parent.record, checksum="other"))
    assert StageJob(run.chain.specs[1], (parent,)).key != StageJob(run.chain.specs[1], (retrained,)).key
    assert KnownJob("rows", parent, (parent,)).key != KnownJob("rows", retrained, (retrained,)).key
    assert KnownJob("rows", parent, (parent,)).key != KnownJob("other rows", parent, (parent,)).key
