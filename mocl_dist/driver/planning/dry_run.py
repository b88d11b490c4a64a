"""What a sweep would do, without loading a model or writing a file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

from mocl_dist.driver.output.paths import store_in
from mocl_dist.driver.planning.estimate import Rates, TimeEstimate, count_tokens, estimate
from mocl_dist.driver.planning.width import describe_width, time_in_all
from mocl_dist.driver.planning.workload import SearchWork, Workload, find_workload
from mocl_dist.driver.steps.preparing import Prepared
from mocl_dist.errors import InputError
from mocl_dist.pool.connection import connected, has_cluster
from mocl_dist.pool.hardware import Cluster
from mocl_dist.results.files import read_manifest, read_tables
from mocl_dist.runs.jobs import ScoreJob
from mocl_dist.runs.plan import Plan
from mocl_dist.spec.search import describe_space
from mocl_dist.spec.traits import ALL_CLASSES
from mocl_dist.store import Folder

# An epoch's time does not say how much of it was training. A token costs from about twice as much to train
# as to score (on a CPU) to ten times (on a GPU, whose small batches wait for their kernels to be launched).
TRAINING_COSTS = (2, 10)
UNTIMED = "time: no stage of this model has been timed here; `mocl-dist check` times a few batches"
TimedEpoch = tuple[float, float, float]  # tokens trained, tokens scored, and seconds


def describe_plan(variants: Sequence[Prepared], out: Folder, workers: int | None) -> Iterator[str]:
    joins = has_cluster() and workers != 0
    with connected() if joins else nullcontext():
        cluster = Cluster.of_ray() if joins else Cluster.of_this_machine()
    placed = [variant.with_resources(cluster, workers) for variant in variants]
    folder = out.child(variants[0].spec.name)
    workloads: list[Workload] = []
    for prepared, resources in placed:
        workloads.append(find_workload(prepared, folder, store_in(out), resources.workers, workloads))
    times: list[TimeEstimate | None] = []
    for (prepared, resources), workload in zip(placed, workloads, strict=True):
        spec = prepared.spec
        yield prepared.describe(resources)
        yield f"methods: {', '.join(spec.methods)}; seeds: {', '.join(map(str, spec.seeds))}"
        yield from (f"order {number}: {' > '.join(order)}" for number, order in enumerate(spec.orders, 1))
        yield from describe_workload(workload)
        if not workload.jobs:
            times.append(TimeEstimate())
            continue
        alike = [each for each in workloads if each.prepared.model == prepared.model]
        epochs = [epoch for each in alike for epoch in _stored_epochs(each, resources.device)]
        epochs = epochs or [*_earlier_epochs(prepared, prepared.folder_in(folder), resources.device)]
        times.append(time := _estimate(workload, epochs, resources.workers))
        yield f"{_describe_time(time)}, from {len(epochs)} timed epochs" if time else UNTIMED
    if variants[0].axes:
        yield describe_variants(workloads)
        if all(times) and any(each.jobs for each in workloads):
            yield "in all, " + _describe_time(time_in_all(list(filter(None, times)), placed))
    yield from describe_width(workloads, placed)
    yield f"results: {folder}"


def describe_variants(workloads: Sequence[Workload]) -> str:
    stored = {key for each in workloads for key in each.stored_keys}
    bound = "up to " if any(each.is_searching for each in workloads) else ""
    to_train = sum(each.stages_to_train for each in workloads)
    return f"in all, {len(workloads)} variants: {len(stored)} stages stored, {bound}{to_train} to train"


def describe_workload(workload: Workload) -> Iterator[str]:
    spec = workload.prepared.spec
    runs = len(workload.prepared.plan.trained_methods) * len(spec.orders) * len(spec.seeds)
    yield "final runs: " + " and ".join(f"{runs} {config}" for config in spec.configs)
    for work in workload.searches:
        yield from _describe_search(workload.prepared.plan, work)
    bound = "up to " if workload.is_searching else ""
    yield f"stages: {len(workload.stored_keys)} stored, {bound}{workload.stages_to_train} to train"
    if evaluations := list(_evaluations(workload.prepared.plan)):
        left = sum(isinstance(job, ScoreJob) for job in workload.jobs)
        yield f"also scored: {'; '.join(evaluations)}"
        yield f"scores: {bound}{left} to compute"


def _evaluations(plan: Plan) -> Iterator[str]:
    """Describes what is scored beyond the trained methods' usual scores."""
    spec = plan.spec
    yield from (f"{method}, once" for method in spec.methods if method not in plan.trained_methods)
    routers = {each for method in spec.methods for each in plan.traits(method).routers_among(spec.routers)}
    if spec.evaluate.routers == "every_task" and (routed := sorted(routers - {"known"})):
        yield f"{', '.join(routed)} after every task"
    elif ALL_CLASSES in routers:
        yield f"{ALL_CLASSES} after the last task"
    if spec.evaluate.held_out:
        yield f"the held-out {', '.join(spec.evaluate.held_out)} after every task"
    if spec.evaluate.future_tasks:
        yield "the future tasks after every task"


def _describe_search(plan: Plan, work: SearchWork) -> Iterator[str]:
    search, order = plan.spec.search, plan.spec.orders[0]
    assert search
    methods = " and ".join(each for each in search.method if plan.tuned_by()[each] == work.method)
    for_each = " for each task" if search.strategy == "stream" else ""
    yield (
        f"search: {search.strategy} on {methods}, {search.trials} trials{for_each}; "
        f"{work.finished} already finished, up to {work.stages_left} stages to train"
    )
    yield f"  {describe_space(plan.space(work.method, order, task) for task in order) or 'nothing to search'}"


def _estimate(workload: Workload, epochs: list[TimedEpoch], workers: int) -> TimeEstimate | None:
    if not epochs:
        return None
    trained, scored, seconds = map(sum, zip(*epochs, strict=True))
    rates = [Rates(cost, 1).times(seconds / (cost * trained + scored)) for cost in TRAINING_COSTS]
    return estimate(workload, rates, workers)


def _describe_time(time: TimeEstimate) -> str:
    return f"time: about {time.wall} ({time.device} of device time)"


def _stored_epochs(workload: Workload, device: str) -> Iterator[TimedEpoch]:
    for stage in workload.stored:
        if stage.facts.device == device:
            config = stage.spec.config
            task = workload.prepared.tasks[config.task.name]
            sizes = len(task.train[config.seed]), len(task.validation[config.seed])
            for epoch in stage.facts.epochs:
                yield _timed(workload.prepared, config.task.name, *sizes, asdict(epoch))


def _earlier_epochs(prepared: Prepared, folder: Folder, device: str) -> Iterator[TimedEpoch]:
    """Yields the timed epochs of an earlier form of this sweep, if it had the same model and device."""
    try:
        manifest, epochs = read_manifest(folder), read_tables(folder, ["epochs"])["epochs"].to_pylist()
    except InputError:
        return
    model = asdict(prepared.model)
    same_model = all(manifest.backbone[name] == model[name] for name in ("digest", "max_length", "precision"))
    for epoch in epochs if same_model and manifest.device == device else ():
        if epoch["study"] is None and epoch["task"] in prepared.spec.learnt_tasks:
            facts = manifest.tasks[epoch["task"]]
            yield _timed(prepared, epoch["task"], facts.train_rows, facts.validation_rows, epoch)


def _timed(
    prepared: Prepared, task: str, train_rows: int, validation_rows: int, epoch: Mapping[str, Any]
) -> TimedEpoch:
    """Converts an epoch's rows into tokens, taking them to be as long as the task's rows are now."""
    seed, ready = prepared.spec.seeds[0], prepared.tasks[task]
    train, validation = (
        count_tokens(rows) / max(len(rows), 1) for rows in (ready.train[seed], ready.validation[seed])
    )
    return (
        train_rows * train,
        (epoch.get("validation_rows") or validation_rows) * validation,
        epoch["seconds"],
    )
