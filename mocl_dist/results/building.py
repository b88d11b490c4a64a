"""From the records of runs and trials to the tables and the cost."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mocl_dist.registry import Registry
from mocl_dist.results.manifest import Cost
from mocl_dist.results.schemas import KEPT_BESIDE, SCHEMAS
from mocl_dist.runs.plan import RunResult
from mocl_dist.runs.stored import params_of
from mocl_dist.store import Record, Store

Row = dict[str, Any]


@dataclass(frozen=True)
class TrialStage:
    """A stage that a trial was about. One that pruning stopped has only its epochs, and no `facts`."""

    key: str
    task: str
    seed: int
    epochs: list[Row]
    facts: Row | None


@dataclass(frozen=True)
class TrialResult:
    study: str
    method: str
    number: int
    state: str
    value: float | None
    winner: bool
    params: dict[str, Row]  # by task, as `params_of` gives them
    stages: list[TrialStage]
    entries: list[str]  # the keys of those stages, and of the ones that they build on
    cause: str | None


@dataclass
class SweepResults:
    """All that a sweep has found so far."""

    runs: Sequence[RunResult] = ()
    trained: Collection[str] = ()  # the keys of the stages that this invocation trained
    trials: Sequence[TrialResult] = ()
    importances: Sequence[Row] = ()
    search_failures: Mapping[str, str] = field(default_factory=dict)  # by method
    registry: Registry = field(default_factory=Registry)  # knows the stages' kinds of module

    def stage_uses(self) -> Iterator[tuple[str, Row]]:
        """The key and facts of a stored stage, once for each run or trial that uses it."""
        for result in self.runs:
            yield from ((stage.record.key, stage.record.facts) for stage in result.stages.values())
        for trial in self.trials:
            yield from ((stage.key, stage.facts) for stage in trial.stages if stage.facts)

    def score_records(self) -> dict[str, Record]:
        groups = (records for result in self.runs for records in (result.known, result.routed))
        return {record.key: record for records in groups for record in records.values()}

    def entries(self) -> set[str]:
        tried = {key for trial in self.trials for key in trial.entries}
        stages = {each for key, facts in self.stage_uses() for each in (key, facts.get("statistics")) if each}
        return stages | set(self.score_records()) | tried

    def causes(self) -> list[str]:
        """Of the failures, each once."""
        runs = (f"{task}: {cause}" for result in self.runs for task, cause in result.failures.items())
        return list(dict.fromkeys([*self.search_failures.values(), *runs]))

    def tables(self) -> dict[str, pa.Table]:
        """`predictions` is left empty here: see `predictions_table`."""
        rows: dict[str, list[Row]] = {name: [] for name in SCHEMAS}
        for result in self.runs:
            for name, row in _run_rows(result):
                rows[name].append(_run_columns(result) | row)
        for trial in self.trials:
            for name, row in _trial_rows(trial):
                rows[name].append({"study": trial.study, "method": trial.method, "trial": trial.number} | row)
        final = {row["stage"] for row in rows["runs"]}
        for key, facts in dict(self.stage_uses()).items():
            config = facts["recipe"]
            stage = {"stage": key, "task": config["task"]["name"], "seed": config["seed"]}
            sizes = {"epochs": len(facts["epochs"]), "kept": facts["parameters"] > 0} | _kept_beside(facts)
            rows["stages"].append(facts | stage | _param_columns(params_of(config, self.registry)) | sizes)
            if key in final:
                rows["epochs"] += [stage | epoch for epoch in _numbered(facts["epochs"])]
        rows["importances"] += self.importances
        rows["failures"] += [
            {"method": method, "config": "tuned", "cause": cause}
            for method, cause in self.search_failures.items()
        ]
        own = self._own_columns()
        schemas = SCHEMAS | {name: pa.schema([*SCHEMAS[name], *own]) for name in ("trials", "stages")}
        return {name: pa.Table.from_pylist(rows[name], schema) for name, schema in schemas.items()}

    def _own_columns(self) -> list[pa.Field]:
        """For the parameters that the first columns do not name."""
        stages = (params_of(facts["recipe"], self.registry) for facts in dict(self.stage_uses()).values())
        trials = (params for trial in self.trials for params in trial.params.values())
        values: dict[str, list[Any]] = {}
        for params in (*stages, *trials):
            for name, value in _param_columns(params).items():
                values.setdefault(name, []).append(value)
        own = sorted(values.keys() - set(SCHEMAS["stages"].names))
        return [pa.field(name, pa.infer_type(values[name])) for name in own]

    def cost(self) -> Cost:
        uses = Counter(key for key, _ in self.stage_uses())
        seconds = {key: facts["seconds"] for key, facts in self.stage_uses()}
        stopped = {
            each.key: each for trial in self.trials for each in trial.stages if each.key not in seconds
        }
        return Cost(
            training=sum(seconds.values()),
            pruned=sum(epoch["seconds"] for stage in stopped.values() for epoch in stage.epochs),
            scoring=sum(record.facts["seconds"] for record in self.score_records().values()),
            saved_by_sharing=sum(seconds[key] * (count - 1) for key, count in uses.items()),
            saved_by_pruning=_saved_by_pruning(self.trials),
        )


def predictions_table(
    results: Sequence[RunResult], store: Store, truth: Mapping[str, Mapping[str, Any]]
) -> pa.Table:
    """`truth` holds the `row` and `label` columns of each task's test rows."""
    schema, parts = SCHEMAS["predictions"], []
    loaded: dict[str, pa.Table] = {}
    for result in results:
        last = len(result.run.tests) - 1
        final = {("known", task): _known_at(result, last, task) for task in range(last + 1)} | result.routed
        for (router, index), record in sorted(final.items()):
            if record is None or router not in result.run.routers or last not in result.stages:
                continue
            if record.key not in loaded:
                loaded[record.key] = pq.read_table(pa.BufferReader(store.read(record)))
            stored, task = loaded[record.key], _task_names(result)[index]
            constants = _run_columns(result) | {"task": task, "router": router}
            columns = {name: pa.repeat(value, len(stored)) for name, value in constants.items()}
            columns |= dict(truth[task]) | {name: stored[name] for name in stored.column_names}
            if "score" not in columns and _metric_of(result, index) == "accuracy":  # the first release's
                columns["score"] = pc.equal(columns["label"], columns["prediction"]).cast(pa.float64())
            blank = {each.name: pa.nulls(len(stored), each.type) for each in schema}
            parts.append(pa.table(blank | columns, schema=schema))
    return pa.concat_tables([schema.empty_table(), *parts])


def _metric_of(result: RunResult, task: int) -> str:
    return result.run.chain.specs[task].config.task.metric


def _task_names(result: RunResult) -> list[str]:
    return [spec.config.task.name for spec in result.run.chain.specs]


def _run_columns(result: RunResult) -> Row:
    run = result.run
    return {"method": run.chain.method, "config": run.config, "order": run.order, "seed": run.seed}


def _known_at(result: RunResult, stage: int, task: int) -> Record | None:
    """Frozen modules do not change, so only a method that forgets is scored again after each task."""
    return result.known.get((stage if result.run.chain.traits.forgets else task, task))


def _run_rows(result: RunResult) -> Iterator[tuple[str, Row]]:
    names = _task_names(result)

    def scores(record: Record, after: int, task: int, router: str) -> Iterator[tuple[str, Row]]:
        row = {"after": after, "task": names[task], "router": router, "rows": record.facts["rows"]}
        for metric, value in record.facts["scores"].items():
            yield "scores", row | {"metric": metric, "value": value}

    for index, stage in sorted(result.stages.items()):
        yield (
            "runs",
            {
                "after": index + 1,
                "task": names[index],
                "stage": stage.record.key,
                "checksum": stage.record.checksum,
            },
        )
        for task in range(index + 1) if "known" in result.run.routers else ():
            if record := _known_at(result, index, task):
                yield from scores(record, index + 1, task, "known")
        if result.run.chain.traits.weighs and (record := result.known.get((index, index))):
            # A first task has nothing to weigh.
            for module, weight in (record.facts["weights"] or {names[index]: 1.0}).items():
                yield "weights", {"task": names[index], "module": module, "weight": weight}
    for (router, task), record in sorted(result.routed.items()):
        yield from scores(record, len(names), task, router)
        for routed_task, rows in record.facts["routes"]:
            yield "routes", {"router": router, "task": names[task], "routed_task": routed_task, "rows": rows}
    for name, cause in result.failures.items():
        yield "failures", {"task": name, "cause": cause}


def _trial_rows(trial: TrialResult) -> Iterator[tuple[str, Row]]:
    for task, params in trial.params.items():
        stages = [stage for stage in trial.stages if stage.task == task]
        scores = [
            stage.facts["validation"]
            if stage.facts
            else max(epoch["validation"] or 0 for epoch in stage.epochs)
            for stage in stages
        ]
        outcome = {
            "task": task,
            "value": trial.value,
            "task_value": sum(scores) / len(scores) if scores else None,
            "state": trial.state,
            "winner": trial.winner,
            "epochs": sum(len(stage.epochs) for stage in stages),
            "seconds": sum(epoch["seconds"] for stage in stages for epoch in stage.epochs),
            "cause": trial.cause,
        }
        yield "trials", _param_columns(params) | outcome
        for stage in stages:
            for epoch in _numbered(stage.epochs):
                yield "epochs", {"stage": stage.key, "task": task, "seed": stage.seed} | epoch


def _kept_beside(facts: Row) -> Row:
    """Empty for a trial's stage that an earlier release's journal describes."""
    if "sizes" not in facts:
        return {}
    sizes = Counter[str](facts["sizes"])
    if "statistics" in facts:  # in an entry of their own: each class's mean and count, and the scatter
        classes, width = len(facts["recipe"]["task"]["classes"]) or 1, sizes["key"]
        sizes["statistics"] = classes * (width + 1) + width**2
    return {f"{group}_parameters": sizes[group] for group in KEPT_BESIDE}


def _param_columns(params: Row) -> Row:
    cells = {name: ", ".join(each) if isinstance(each, list) else each for name, each in params.items()}
    return cells | {"max_epochs": params["epochs"]}


def _numbered(epochs: Sequence[Row]) -> list[Row]:
    return [epoch | {"epoch": number} for number, epoch in enumerate(epochs, 1)]


def _saved_by_pruning(trials: Sequence[TrialResult]) -> float:
    """An estimate: a pruned trial would have taken as long as its study's complete ones did, on average."""

    def seconds(trial: TrialResult) -> float:
        return sum(epoch["seconds"] for stage in trial.stages for epoch in stage.epochs)

    complete: dict[str, list[float]] = {}
    for trial in trials:
        if trial.state == "complete":
            complete.setdefault(trial.study, []).append(seconds(trial))
    usual = {study: sum(times) / len(times) for study, times in complete.items()}
    return sum(
        max(0, usual.get(trial.study, 0) - seconds(trial)) for trial in trials if trial.state == "pruned"
    )
