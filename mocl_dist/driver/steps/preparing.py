"""All that can be checked and settled before any model loads."""

import importlib.util
import logging
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from mocl_dist.backbones.sources.identity import (
    ModelId,
    identify,
    load_tokenizer,
    require_modules,
    require_room,
    weight_bytes,
)
from mocl_dist.data.checks import quoted
from mocl_dist.data.kinds import kind_of
from mocl_dist.data.prepare import PreparedTask, prepare_task
from mocl_dist.data.rows import Rows, SplitId
from mocl_dist.data.showing import LEGEND, show_rows
from mocl_dist.data.tasks import load_tasks
from mocl_dist.errors import InputError
from mocl_dist.learning.attainable import check_attainable
from mocl_dist.pool.context import SharedFile, WorkerContext, open_job_runner
from mocl_dist.pool.hardware import Cluster, WorkerResources, in_process_resources, worker_resources
from mocl_dist.pool.in_process import InProcess
from mocl_dist.registry import Registry
from mocl_dist.results.variants import variant_folder
from mocl_dist.runs.jobs import RunnerSetup, model_key
from mocl_dist.runs.plan import Plan, TaskDigests
from mocl_dist.spec import SweepSpec
from mocl_dist.spec.tasks import InMemory
from mocl_dist.spec.variants import Variant, variant_name
from mocl_dist.store import Folder, Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    spec: SweepSpec
    model: ModelId
    tasks: dict[str, PreparedTask]
    axes: dict[str, str] = field(default_factory=dict)  # its value on each axis, if it is a variant

    @property
    def title(self) -> str:
        return f"{self.spec.name} ({variant_name(self.axes)})" if self.axes else self.spec.name

    def folder_in(self, sweep: Folder) -> Folder:
        return variant_folder(sweep, variant_name(self.axes))

    @cached_property
    def plan(self) -> Plan:
        tasks = {
            name: TaskDigests(
                task.info,
                {seed: rows.digest for seed, rows in task.train.items()},
                {seed: rows.digest for seed, rows in task.validation.items()},
                task.test.digest,
            )
            for name, task in self.tasks.items()
        }
        return Plan(self.spec, model_key(self.model), tasks)

    def with_resources(self, cluster: Cluster, workers: int | None) -> tuple["Prepared", WorkerResources]:
        """Chooses the workers' resources and the precision. With 0 workers, this process does the work."""
        if workers == 0:
            return self.in_this_process()
        return self._on(worker_resources(cluster, self.spec.workers, workers, weight_bytes(self.model)))

    def in_this_process(self) -> tuple["Prepared", WorkerResources]:
        return self._on(in_process_resources(self.spec.workers))

    def _on(self, resources: WorkerResources) -> tuple["Prepared", WorkerResources]:
        """Settles the precision, which follows from the device and is part of every key."""
        if self.spec.backbone.precision == "auto" and resources.bf16:
            return replace(self, model=replace(self.model, precision="bf16")), resources
        return self, resources

    def runner_setup(self, resources: WorkerResources) -> RunnerSetup:
        return RunnerSetup(
            model=self.model,
            device=resources.device,
            threads=resources.threads,
            engine=self.spec.engine,
            limit_gib=self.spec.memory.limit_gib,
            gpu_share=self.spec.workers.gpu_share,
            checkpoint_seconds=self.spec.workers.checkpoint_seconds,
            whole_curves=self.spec.whole_curves,
            plugins=self.plan.registry.plugins,
        )

    @property
    def splits(self) -> dict[SplitId, Rows]:
        return {(name, rows.digest): rows for name, task in self.tasks.items() for rows in task.splits}

    def describe(self, resources: WorkerResources) -> str:
        threads = f", threads: {resources.threads}" if resources.device == "cpu" else ""
        where = (
            f"workers: {resources.workers} (each {resources}{threads})"
            if resources.request
            else f"in this process ({resources.device}{threads})"
        )
        model = self.model
        return f"{self.title}: {model.model} in {model.precision}, engine {self.spec.engine}; {where}"

    def describe_tasks(self) -> Iterator[str]:
        seed = self.spec.seeds[0]
        for name, task in self.tasks.items():
            kind = kind_of(task.info).summary(task.info)
            if self.spec.tasks[name].part:
                kind += f" ({quoted(task.info.classes)})"
            if name in self.spec.evaluate.held_out:
                yield f"{name}: {kind}; held out, with {len(task.test)} test rows"
                continue
            yield (
                f"{name}: {kind}; {len(task.train[seed])} training, {len(task.validation[seed])} validation "
                f"and {len(task.test)} test rows"
            )


def worker_context(
    variants: Sequence[Prepared], resources: WorkerResources, store: Store, shared_file: SharedFile
) -> WorkerContext:
    """Builds what the workers of these variants are told, and puts the rows into Ray's object store."""
    from mocl_dist.pool.handle import share_rows

    rows = share_rows([each.tasks for each in variants])
    return WorkerContext(variants[0].runner_setup(resources), store, shared_file, rows)


def in_process_executor(variants: Sequence[Prepared], resources: WorkerResources, store: Store) -> InProcess:
    open_runner = partial(open_job_runner, variants[0].runner_setup(resources), store)
    return InProcess(store, open_runner, [each.splits for each in variants])


def sharing_workers(placed: Sequence[tuple[Prepared, WorkerResources]]) -> list[list[int]]:
    """Groups the indices of the variants that the same workers can serve, and that so run side by side."""
    groups: dict[Hashable, list[int]] = {}
    for index, (prepared, resources) in enumerate(placed):
        spec = prepared.spec
        # A search with a time limit would get fewer trials if it had to share its workers.
        is_timed = spec.search and spec.search.seconds
        needs = prepared.runner_setup(resources), repr(resources), spec.workers.model_dump_json()
        groups.setdefault(index if is_timed else needs, []).append(index)
    return list(groups.values())


def prepare_variants(variants: Sequence[Variant], search: bool) -> list[Prepared]:
    """Prepares all the variants, so that a fault in the last shows before the first has trained."""
    prepared, said, shared = [], set(), _Shared()
    for variant in variants:
        try:
            prepared.append(replace(prepare(variant.spec, search, shared), axes=variant.axes))
        except InputError as error:
            if not variant.axes:
                raise
            raise InputError(f"variant {variant_name(variant.axes)}: {error}") from None
        for line in prepared[-1].describe_tasks():
            if line not in said:
                said.add(line)
                log.info("%s", line)
    return prepared


def show_variants(variants: Sequence[Prepared], rows: int) -> Iterator[str]:
    """Shows each task's first rows. A later variant shows only the tasks whose rows differ."""
    yield LEGEND
    shown = set()
    for prepared in variants:
        for task in prepared.tasks.values():
            lines = tuple(show_rows(task, prepared.spec.seeds[0], rows))
            if lines not in shown:
                shown.add(lines)
                yield f"\n{prepared.title}" if prepared.axes else ""
                yield from lines


@dataclass
class _Shared:
    """What variants have in common is prepared once, so that neither time nor memory grows with them."""

    models: dict[str, ModelId] = field(default_factory=dict)  # by the `backbone` section
    tokenizers: dict[ModelId, Any] = field(default_factory=dict)
    tasks: dict[str, dict[str, PreparedTask]] = field(default_factory=dict)  # by `_all_that_decides_rows`


def _all_that_decides_rows(spec: SweepSpec, seeds: dict[int, int | None]) -> str:
    # Tables in memory are shown only by their size.
    tables = [
        id(each.table) for task in spec.tasks.values() for _, each in task if isinstance(each, InMemory)
    ]
    return repr([spec.tasks, tables, spec.data, spec.evaluate.held_out, spec.backbone, spec.plugins, seeds])


def prepare(spec: SweepSpec, search: bool, shared: _Shared | None = None) -> Prepared:
    shared = shared or _Shared()
    if not search:
        spec = spec.model_copy(update={"search": None})
    if spec.engine == "deepspeed" and not importlib.util.find_spec("deepspeed"):
        raise InputError("engine: DeepSpeed is not installed (it is on Linux only); add engine=torch")
    seeds: dict[int, int | None] = dict.fromkeys(spec.seeds)
    if spec.search:
        seeds |= dict.fromkeys(spec.search.seeds, spec.search.validation_per_class)
    tasks = shared.tasks.setdefault(_all_that_decides_rows(spec, seeds), {})
    loaded = [] if tasks else load_tasks(spec.tasks, spec.data, spec.evaluate.held_out)
    if repr(spec.backbone) not in shared.models:
        shared.models[repr(spec.backbone)] = identify(spec.backbone, bf16_device=False)
    model = shared.models[repr(spec.backbone)]
    if spec.scoring == "generate" and not model.generates:
        raise InputError(f'scoring: "generate" needs a decoder, and {model.model} has none; use "rank"')
    registry = Registry.of(spec.plugins)
    trained = [method for method in spec.methods if registry.method(method).traits.trains]
    if not model.generates:
        _refuse_unlearnt_tasks(spec, trained, model)
    require_modules(model, [spec.params.of(task, method) for task in spec.learnt_tasks for method in trained])
    if model not in shared.tokenizers:
        shared.tokenizers[model] = load_tokenizer(model)
    tokenizer = shared.tokenizers[model]
    for task in loaded:
        own_seeds = {} if task.name in spec.evaluate.held_out else seeds
        ready = prepare_task(task, spec.data, own_seeds, tokenizer, model.max_length, model.family, registry)
        require_room(model, ready.info.longest_answer)
        ready.findings.extend(check_attainable(registry, ready))
        tasks[task.name] = ready
        for finding in ready.findings:
            log.warning("%s: %s", task.name, finding)
    for name, ready in tasks.items():
        if spec.search or any(spec.params.of(name, method).keep == "best" for method in trained):
            ready.require_validation_rows()
    prepared = Prepared(spec, model, tasks)
    prepared.plan.given_runs()  # refuses a method and a kind of module that do not go together
    return prepared


def _refuse_unlearnt_tasks(spec: SweepSpec, trained: Sequence[str], encoder: ModelId) -> None:
    asked = [f"methods: {method}" for method in spec.methods if method not in trained]
    asked += [f"evaluate.{name}" for name in ("held_out", "future_tasks") if getattr(spec.evaluate, name)]
    if asked:
        raise InputError(
            f"{asked[0]}: {encoder.model} is an encoder, which has no head for a task that it has not "
            "learnt; leave this out, or choose T5 or a decoder-only backbone"
        )
