"""What a sweep is, and how to repeat it: its first manifest, and the file of its best parameters."""

import platform
import shlex
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

import numpy as np

from mocl_dist.data.prepare import PreparedTask
from mocl_dist.data.rendering import PROMPT_RULE, inputs_reveal_task
from mocl_dist.driver.console import typed_command
from mocl_dist.driver.steps.preparing import Prepared
from mocl_dist.learning.scoring import Scorer
from mocl_dist.registry import Registry
from mocl_dist.results.manifest import Manifest, TaskFacts
from mocl_dist.spec import Params, Settings
from mocl_dist.spec.published import differences, row_counts_differ
from mocl_dist.store import digest
from mocl_dist.store.folder import without_credentials

PACKAGES = ("mocl-dist", "torch", "transformers", "ray", "optuna", "deepspeed", "pyarrow", "datasets")


def first_manifest(prepared: Prepared, device: str, started: float) -> Manifest:
    spec, seed = prepared.spec, prepared.spec.seeds[0]
    tasks = {
        name: TaskFacts(
            classes=list(task.info.classes),
            metric=task.info.metric,
            train_rows=len(task.train.get(seed, ())),
            validation_rows=len(task.validation.get(seed, ())),
            test_rows=len(task.test),
            labelled_rows=task.labelled_rows,
            digest=digest([rows.digest for rows in task.splits]),
            commonest_score=_commonest_score(task, prepared.plan.registry),
            shared_test_rows=task.shared_test_rows,
            findings=task.findings,
        )
        for name, task in prepared.tasks.items()
    }
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    typed = typed_command.get()
    learnt = {name: prepared.tasks[name] for name in spec.learnt_tasks}
    source_rows = {name: task.available for name, task in learnt.items()}
    return Manifest(
        state="running",
        started=started,
        command=shlex.join(map(without_credentials, typed)) if typed else None,
        spec=spec,
        axes=prepared.axes,
        versions=versions,
        backbone=asdict(prepared.model),
        device=device,
        tasks={name: tasks[name] for name in learnt},
        held_out={name: tasks[name] for name in spec.evaluate.held_out},
        prompt_rule=PROMPT_RULE,
        inputs_reveal_task=inputs_reveal_task(task.rendering for task in learnt.values()),
        differences=differences(spec, source_rows),
        row_counts_differ=row_counts_differ(spec, source_rows),
        methods={method: prepared.plan.traits(method) for method in spec.methods},
        tuned_by=prepared.plan.tuned_by(),
        labels=prepared.plan.labels,
        code=prepared.plan.code,
        plan=prepared.plan.digest(),
    )


def _commonest_score(task: PreparedTask, registry: Registry) -> float | None:
    if task.commonest_class is None:
        return None
    return Scorer(registry, task.info, task.test).score(np.full(len(task.test), task.commonest_class, object))


def best_file(manifest: Manifest, winners: dict[str, dict[str, Params]]) -> dict[str, Any]:
    """Returns the fields of a sweep file that repeats the tuned runs without a search.

    `winners` holds the parameters by method and task.
    """
    spec, fields = manifest.spec, manifest.sweep_file()
    del fields["search"]
    assert spec.search
    first, shared = spec.search.method[0], spec.params.for_all_tasks().in_effect()
    tasks: dict[str, Settings] = {}
    for task, params in winners[first].items():
        searched = spec.search.space.of(task, first)
        # For most fields null only deletes, so one method cannot unset what the file sets for the task.
        unset = {name for each in winners.values() for name, value in each[task] if value is None}
        tasks[task] = {
            name: value
            for name, value in params
            if name not in unset and (value != shared.get(name) or name in searched)
        }

    def own(params: Params, task: str) -> Settings:
        return {name: value for name, value in params if value != (shared | tasks[task]).get(name)}

    methods = {
        method: {task: changes for task, params in by_task.items() if (changes := own(params, task))}
        for method, by_task in winners.items()
    }
    fields["params"] = shared | {"tasks": tasks}
    if any(methods.values()):
        fields["params"]["methods"] = {method: each for method, each in methods.items() if each}
    return fields | {"name": f"{spec.name}-best"}
