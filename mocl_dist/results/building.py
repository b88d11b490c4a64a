"""Builds the tables and the cost from the records of runs and trials."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from mocl_dist.learning.config import Epoch
from mocl_dist.migrations.stages import upgraded_predictions
from mocl_dist.registry import Registry
from mocl_dist.results.schemas import KEPT_BESIDE, SCHEMAS
from mocl_dist.results.spending import Spending, TrialTime
from mocl_dist.results.statistics import peak
from mocl_dist.runs.facts import Facts, FitFacts, ScoreFacts, StageFacts
from mocl_dist.runs.run import RunResult, Score
from mocl_dist.runs.stored import params_of
from mocl_dist.store import Record, Store

Row = dict[str, Any]


class TrialStage(BaseModel):
    """A stage that a trial was judged on. One that pruning stopped has only its epochs, and no `facts`."""

    key: str
    task: str
    seed: int
    epochs: list[Epoch]
    facts: StageFacts | None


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

    def stage_uses(self) -> Iterator[tuple[str, StageFacts]]:
        """The key and facts of a stored stage, once for each run or trial that uses it."""
        for result in self.runs:
            yield from ((stage.record.key, stage.facts) for stage in result.stages.values())
        for trial in self.trials:
            yield from ((stage.key, stage.facts) for stage in trial.stages if stage.facts)

    def score_records(self) -> dict[str, Record]:
        """The records of all the runs' jobs that train nothing."""
        return {record.key: record for result in self.runs for record in result.records}

    def entries(self) -> set[str]:
        tried = {key for trial in self.trials for key in trial.entries}
        stages = {each for key, facts in self.stage_uses() for each in (key, facts.statistics) if each}
        return stages | set(self.score_records()) | tried

    def causes(self) -> list[str]:
        """Lists the distinct causes of the failures."""
        runs = (f"{task}: {cause}" for result in self.runs for task, cause in result.failures.items())
        return list(dict.fromkeys([*self.search_failures.values(), *runs]))

    def tables(self) -> dict[str, pa.Table]:
        """Builds the tables. Those of predictions are left empty, and `prediction_tables` builds them."""
        rows: dict[str, list[Row]] = {name: [] for name in SCHEMAS}
        for result in self.runs:
            for name, row in _run_rows(result):
                rows[name].append(_run_columns(result) | row)
        for trial in self.trials:
            for name, row in _trial_rows(trial):
                rows[name].append({"study": trial.study, "method": trial.method, "trial": trial.number} | row)
        final = {row["stage"] for row in rows["runs"]}
        stages = dict(self.stage_uses())
        params = {key: params_of(facts.config, self.registry) for key, facts in stages.items()}
        for key, facts in stages.items():
            stage = {"stage": key, "task": facts.config.task.name, "seed": facts.config.seed}
            rows["stages"].append(stage | _param_columns(params[key]) | _stage_columns(facts))
            if key in final:
                rows["epochs"] += [stage | epoch for epoch in _numbered(facts.epochs)]
        rows["importances"] += self.importances
        rows["failures"] += [
            {"method": method, "config": "tuned", "cause": cause}
            for method, cause in self.search_failures.items()
        ]
        own = _own_columns(
            [*params.values(), *(each for trial in self.trials for each in trial.params.values())]
        )
        schemas = SCHEMAS | {name: pa.schema([*SCHEMAS[name], *own]) for name in ("trials", "stages")}
        return {name: pa.Table.from_pylist(rows[name], schema) for name, schema in schemas.items()}

    def spending(self) -> Spending:
        def seconds(stages: Sequence[TrialStage]) -> float:
            return sum(epoch.seconds for stage in stages for epoch in stage.epochs)

        uses = [(key, facts.seconds) for key, facts in self.stage_uses()]
        tried = (stage for trial in self.trials for stage in trial.stages)
        return Spending(
            stages=dict(uses),
            stopped={stage.key: seconds([stage]) for stage in tried if not stage.facts},
            scores={key: Facts.of(record).seconds for key, record in self.score_records().items()},
            uses=Counter(key for key, _ in uses),
            trials={
                (each.study, each.number): TrialTime(each.state, seconds(each.stages)) for each in self.trials
            },
        )


def prediction_tables(
    results: Sequence[RunResult], store: Store, truth: Mapping[str, Mapping[str, Any]]
) -> dict[str, pa.Table]:
    """Builds the tables of predictions. `truth` holds the `row` and `label` of each task's test rows."""
    parts = {name: [SCHEMAS[name].empty_table()] for name in ("predictions", "earlier_predictions")}
    loaded: dict[str, pa.Table] = {}
    for result in results:
        for score, record in _kept_predictions(result):
            if record.key not in loaded:
                loaded[record.key] = pq.read_table(pa.BufferReader(store.read(record)))
            task = result.run.tasks[score.task].task
            stored = upgraded_predictions(loaded[record.key], task.metric, truth[task.name]["label"])
            constants = _run_columns(result) | _score_columns(result, score)
            columns = {name: pa.repeat(value, len(stored)) for name, value in constants.items()}
            columns |= dict(truth[task.name]) | {name: stored[name] for name in stored.column_names}
            table = "predictions" if score.stage + 1 == len(result.run.tests) else "earlier_predictions"
            blank = {each.name: pa.nulls(len(stored), each.type) for each in SCHEMAS[table]}
            parts[table].append(pa.table(blank | columns, schema=SCHEMAS[table]))
    return {name: pa.concat_tables(each) for name, each in parts.items()}


def _kept_predictions(result: RunResult) -> Iterator[tuple[Score, Record]]:
    """Yields the scores whose rows are kept.

    Keeping every earlier score's rows would take space that grows with the square of the number of tasks. So
    only those are kept that forgetting rests on, and those that `evaluate` asked for.
    """
    run, last = result.run, len(result.run.tests) - 1
    if not result.has_reached(last):
        return
    scores = _scores(result)
    kept = {each for each in scores if each.stage == last}
    # The backbone alone gives an unlearnt task the same answers after every task.
    kept |= {each for each in result.further if run.chain.traits.trains or each.is_learnt}
    for task in range(last) if run.chain.traits.forgets and "known" in run.routers else ():
        values = {
            stage: ScoreFacts.of(result.known[stage, task]).scores[run.tests[task].task.metric]
            for stage in range(task, last)
            if (stage, task) in result.known
        }
        if task in values:
            kept |= {Score("known", stage, task) for stage in (task, peak(values))}
    for score in sorted(kept & scores.keys()):
        yield score, scores[score]


def _own_columns(settings: Sequence[Row]) -> list[pa.Field]:
    """A column for each parameter that the schemas do not name."""
    values: dict[str, list[Any]] = {}
    for params in settings:
        for name, value in _param_columns(params).items():
            values.setdefault(name, []).append(value)
    own = sorted(values.keys() - set(SCHEMAS["stages"].names))
    return [pa.field(name, pa.infer_type(values[name])) for name in own]


def _run_columns(result: RunResult) -> Row:
    run = result.run
    return {"method": run.chain.method, "config": run.config, "order": run.order, "seed": run.seed}


def _scores(result: RunResult) -> dict[Score, Record]:
    """All of a run's finished scores. One that frozen modules cannot change is repeated after each task."""
    stages = filter(result.has_reached, range(len(result.run.tests))) if "known" in result.run.routers else ()
    known = {
        Score("known", stage, task): record
        for stage in stages
        for task in range(stage + 1)
        if (record := result.known_at(stage, task))
    }
    return known | dict(sorted(result.further.items()))


def _score_columns(result: RunResult, score: Score) -> Row:
    unlearnt = "future" if score.task < len(result.run.tests) else "held_out"
    return {
        "after": score.stage + 1,
        "task": result.run.tasks[score.task].task.name,
        "router": score.router,
        "evaluation": "learnt" if score.is_learnt else unlearnt,
    }


def _run_rows(result: RunResult) -> Iterator[tuple[str, Row]]:
    names = [each.task.name for each in result.run.tests]
    for index, stage in sorted(result.stages.items()):
        used = {"stage": stage.record.key, "checksum": stage.record.checksum}
        yield "runs", {"after": index + 1, "task": names[index]} | used
        if result.run.chain.traits.weighs and (record := result.known.get((index, index))):
            # A first task has nothing to weigh.
            for module, weight in (ScoreFacts.of(record).weights or {names[index]: 1.0}).items():
                yield "weights", {"task": names[index], "module": module, "weight": weight}
    for score, record in _scores(result).items():
        facts, columns = ScoreFacts.of(record), _score_columns(result, score)
        for metric, value in facts.scores.items():
            yield "scores", columns | {"metric": metric, "value": value, "rows": facts.rows}
        for routed_task, rows in facts.routes if score.stage == len(names) - 1 else ():
            yield "routes", columns | {"routed_task": routed_task, "rows": rows}
    for (router, task), record in sorted(result.fits.items()):
        kept = {"entry": record.key, "parameters": FitFacts.of(record).parameters}
        yield "fits", {"router": router, "task": names[task], "code": result.run.routers[router].code} | kept
    for name, cause in result.failures.items():
        yield "failures", {"task": name, "cause": cause}


def _trial_rows(trial: TrialResult) -> Iterator[tuple[str, Row]]:
    for task, params in trial.params.items():
        stages = [stage for stage in trial.stages if stage.task == task]
        scores = [
            (stage.facts.validation or 0)
            if stage.facts
            else max(epoch.validation or 0 for epoch in stage.epochs)
            for stage in stages
        ]
        outcome = {
            "task": task,
            "value": trial.value,
            "task_value": sum(scores) / len(scores) if scores else None,
            "state": trial.state,
            "winner": trial.winner,
            "epochs": sum(len(stage.epochs) for stage in stages),
            "seconds": sum(epoch.seconds for stage in stages for epoch in stage.epochs),
            "cause": trial.cause,
        }
        yield "trials", _param_columns(params) | outcome
        for stage in stages:
            for epoch in _numbered(stage.epochs):
                yield "epochs", {"stage": stage.key, "task": task, "seed": stage.seed} | epoch


def _stage_columns(facts: StageFacts) -> Row:
    columns = facts.model_dump(exclude={"config", "epochs"})
    columns |= {"epochs": len(facts.epochs), "kept": facts.parameters > 0}
    if facts.sizes is None:
        return columns
    sizes = Counter(facts.sizes)
    if facts.statistics:  # each class's mean and count, and the scatter
        classes, width = len(facts.config.task.classes) or 1, sizes["key"]
        sizes["statistics"] = classes * (width + 1) + width**2
    return columns | {f"{group}_parameters": sizes[group] for group in KEPT_BESIDE}


def _param_columns(params: Row) -> Row:
    cells = {name: ", ".join(each) if isinstance(each, list) else each for name, each in params.items()}
    return cells | {"max_epochs": params["epochs"]}


def _numbered(epochs: Sequence[Epoch]) -> list[Row]:
    return [asdict(epoch) | {"epoch": number} for number, epoch in enumerate(epochs, 1)]
