"""Times a small sample of a sweep: its first stages on a few rows, with the runner that workers use."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mocl_dist.data.rows import Rows, SplitId
from mocl_dist.driver.planning.estimate import Rates, count_tokens
from mocl_dist.learning.config import Epoch
from mocl_dist.learning.steps import Step
from mocl_dist.runs.facts import ScoreFacts, StageFacts
from mocl_dist.runs.jobs import Job, RunnerSetup, ScoreJob, Stage, UnlearntJob
from mocl_dist.runs.run import Run
from mocl_dist.store import Folder, Record, Store

STAGES = 4  # the most stages to time for each method
SECONDS = 60  # no further stage starts after this long
# Training batches, epochs and test rows. A GPU needs more to be busy.
SIZES = {"cpu": (3, 1, 48), "cuda": (16, 2, 2048)}


@dataclass(frozen=True)
class TimingSample:
    runs: list[Run]  # one for each method
    rows: dict[SplitId, Rows]  # keyed by the split that each sample stands for


@dataclass
class Pace:
    rows: int = 0
    tokens: int = 0
    seconds: float = 0

    def add(self, rows: Rows, seconds: float) -> None:
        self.rows += len(rows)
        self.tokens += count_tokens(rows)
        self.seconds += seconds


@dataclass
class Timing:
    loading_seconds: float
    training: Pace = field(default_factory=Pace)
    scoring: Pace = field(default_factory=Pace)
    stages: int = 0
    memory_settings: list[str] = field(default_factory=list)
    peak_memory_bytes: int = 0
    graph_check: str | None = None  # a copy of the backbone's `graph_check`

    @property
    def rates(self) -> Rates:
        # A sweep of the backbone alone trains on no tokens.
        return Rates(*(pace.seconds / max(pace.tokens, 1) for pace in (self.training, self.scoring)))


def take_sample(runs: Sequence[Run], splits: Mapping[SplitId, Rows], device: str) -> TimingSample:
    batches, epochs, test_rows = SIZES[device]
    firsts = [run for run in runs if (run.order, run.seed) == (runs[0].order, runs[0].seed)]
    # With only one validation row, an epoch's time is nearly all training.
    counts = {spec.validation: 1 for run in firsts for spec in run.chain.specs}
    shortened = []
    for run in firsts:
        specs = run.chain.specs[:STAGES]
        counts |= {each.rows: test_rows for each in (*run.tests[:STAGES], *run.held_out)}
        counts |= {spec.train: batches * spec.config.batch_size for spec in specs}
        specs = tuple(
            replace(each, config=replace(each.config, epochs=epochs, patience=epochs)) for each in specs
        )
        shortened.append(replace(run, chain=replace(run.chain, specs=specs)))
    return TimingSample(
        shortened,
        {
            split: _spread(rows, counts[rows.digest])
            for split, rows in splits.items()
            if rows.digest in counts
        },
    )


def time_sample(setup: RunnerSetup, sample: TimingSample) -> Timing:
    from mocl_dist.runs.runner import JobRunner  # PyTorch, which the driver does not need

    with tempfile.TemporaryDirectory() as scratch:
        store, started = Store(Folder.at(scratch)), time.monotonic()
        runner = JobRunner(setup, store, sample.rows.__getitem__)
        timing, deadline = Timing(time.monotonic() - started), time.monotonic() + SECONDS

        def second_run(job: Job) -> Record:
            """Runs a job twice and returns the second record.

            Only the first run embeds the rows and captures a graph for each shape of batch.
            """
            store.remove(runner.run(job, _Unwatched()).key)
            return runner.run(job, _Unwatched())

        def time_score(job: ScoreJob, task: str) -> None:
            timing.scoring.add(sample.rows[task, job.test], ScoreFacts.of(second_run(job)).seconds)

        for run in sample.runs:
            stages: dict[int, Stage] = {}
            for index, spec in enumerate(run.chain.specs):
                if timing.stages and time.monotonic() > deadline:
                    break
                task = spec.config.task.name
                record = second_run(run.chain.job(index, stages))
                stages[index], facts = Stage(spec, record), StageFacts.of(record)
                # Only the method knows how many old rows it read.
                if not (index and run.chain.traits.keeps_old_data):
                    fastest = min(epoch.seconds for epoch in facts.epochs)
                    timing.training.add(sample.rows[task, spec.train], fastest)
                timing.stages += 1
                timing.memory_settings.append(facts.memory_setting)
                timing.peak_memory_bytes = max(timing.peak_memory_bytes, facts.peak_memory_bytes)
                time_score(run.known_jobs(index, stages)[index], task)
        first = sample.runs[0]
        untrained = first.tests[:STAGES] if not timing.stages else ()
        for scored in (*untrained, *first.held_out):
            time_score(UnlearntJob(scored), scored.task.name)
        timing.graph_check = runner.backbone.graph_check
        return timing


def _spread(rows: Rows, count: int) -> Rows:
    """Picks `count` rows that are spread evenly over the lengths, so that they are typical."""
    count = min(count, len(rows))
    chosen = np.argsort(rows.tokens.lengths)[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]
    return replace(
        rows,
        tokens=rows.tokens.take(chosen),
        labels=rows.labels[chosen],
        targets=rows.targets and rows.targets.take(chosen),
        references=rows.references and tuple(rows.references[row] for row in chosen),
    )


class _Unwatched:
    def check(self) -> None:
        pass

    def step(self, step: Step) -> None:
        pass

    def report(self, epochs: Sequence[Epoch]) -> None:
        pass
