"""Estimates a workload's time from its tokens. It is a range, because the number of epochs is unknown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from mocl_dist.data.rows import Rows
from mocl_dist.driver.console import duration
from mocl_dist.driver.planning.workload import SearchWork, Workload, builds_on
from mocl_dist.runs.jobs import FitJob, Job, RoutedJob, StageJob, StageSpec

MARGIN = 1.25  # for rates that come from a few batches, on a machine that others may share
# The least share of rows scored, since an epoch that cannot be the best stops validating.
LEAST_VALIDATED = 0.6
LEAST_SEARCHED = 0.5  # the least share of the trials' work that is left after pruning


@dataclass(frozen=True)
class Rates:
    """A worker's seconds for one token."""

    training: float
    scoring: float

    def times(self, factor: float) -> "Rates":
        return Rates(self.training * factor, self.scoring * factor)


@dataclass(frozen=True)
class TimeRange:
    """The least and the most seconds that something may take."""

    low: float
    high: float

    def __add__(self, other: "TimeRange") -> "TimeRange":
        return TimeRange(self.low + other.low, self.high + other.high)

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(map(duration, (self.low, self.high))))


@dataclass(frozen=True)
class TimeEstimate:
    device: TimeRange = TimeRange(0, 0)
    wall: TimeRange = TimeRange(0, 0)  # once the workers have started
    work: TimeRange = TimeRange(0, 0)  # of all workers, which is more than `device` if they share a GPU
    path: TimeRange = TimeRange(0, 0)  # of the longest sequence of jobs that must follow one another

    def __add__(self, other: "TimeEstimate") -> "TimeEstimate":
        return TimeEstimate(**{name: own + getattr(other, name) for name, own in vars(self).items()})


def count_tokens(rows: Rows) -> int:
    """Counts the tokens of the prompts and their answers. A label counts as one token."""
    answers = len(rows) if rows.targets is None else rows.targets.lengths.sum()
    return int(rows.tokens.lengths.sum() + answers)


def estimate(workload: Workload, rates: Sequence[Rates], workers: int) -> TimeEstimate:
    """Estimates a range, from the best case at the fastest of `rates` to the worst case at the slowest."""
    best = [_Case(workload, each.times(1 / MARGIN), workers, worst=False).seconds() for each in rates]
    worst = [_Case(workload, each.times(MARGIN), workers, worst=True).seconds() for each in rates]
    work = TimeRange(min(total for total, _ in best), max(total for total, _ in worst))
    path = TimeRange(min(serial for _, serial in best), max(serial for _, serial in worst))
    return TimeEstimate(work, wall_time(work, path, workers), work, path)


def wall_time(work: TimeRange, path: TimeRange, workers: int) -> TimeRange:
    """The bounds of any schedule that leaves no worker idle while a job waits (Graham, 1969)."""
    return TimeRange(max(work.low / workers, path.low), (work.high - path.high) / workers + path.high)


def work_and_path(workload: Workload, rates: Rates) -> tuple[float, float]:
    """The seconds of all the work, and of its critical path, if every stage takes all its epochs."""
    return _Case(workload, rates, workers=1, worst=True).seconds()


class _Case:
    """The best or the worst case of a workload.

    At worst, every stage takes all its epochs. At best, no epoch beats the first, so it stops early.
    """

    def __init__(self, workload: Workload, rates: Rates, workers: int, worst: bool) -> None:
        self.workload, self.rates, self.workers, self.worst = workload, rates, workers, worst
        self._traits = cache(workload.prepared.plan.traits)
        tasks = workload.prepared.tasks.values()
        self.tokens = {rows.digest: count_tokens(rows) for task in tasks for rows in task.splits}

    def seconds(self) -> tuple[float, float]:
        """Returns the seconds of all the work, and those of its critical path."""
        jobs = self.workload.jobs
        own = {job.key: self._job(job) for job in jobs}
        chains = (own[job.key] + sum(own.get(each.record.key, 0) for each in builds_on(job)) for job in jobs)
        searches = [self._search(search) for search in self.workload.searches]
        total = sum(map(self._job, jobs)) + self._embeddings() + sum(total for total, _ in searches)
        return total, max(chains, default=0) + max((serial for _, serial in searches), default=0)

    def _stage(self, lineage: Sequence[StageSpec]) -> float:
        """Estimates the seconds of the lineage's last stage.

        A method that keeps old data may read all of the earlier stages' rows, or none.
        """
        config = lineage[-1].config
        read = lineage if self.worst and self._traits(config.method).keeps_old_data else lineage[-1:]
        trains_all = self.worst or config.training.keep == "last"
        epochs = config.epochs if trains_all else min(config.epochs, config.patience + 1)
        validations = epochs if trains_all else 1 + (epochs - 1) * LEAST_VALIDATED
        trained = epochs * sum(self.tokens[spec.train] for spec in read)
        scored = validations * sum(self.tokens[spec.validation] for spec in read)
        return trained * self.rates.training + scored * self.rates.scoring

    def _look_back(self, lineage: Sequence[StageSpec]) -> float:
        return sum(self.tokens[spec.validation] for spec in lineage) * self.rates.scoring

    def _job(self, job: Job) -> float:
        if isinstance(job, StageJob):
            return self._stage([*(stage.spec for stage in job.history), job.spec])
        if isinstance(job, FitJob):  # it costs its rows' embeddings, which are counted apart
            return 0
        reused = isinstance(job, RoutedJob) and job.reuses_known and not self.worst
        return 0 if reused else self.tokens[job.test] * self.rates.scoring

    def _embeddings(self) -> float:
        """Estimates the seconds spent on embeddings.

        Each worker embeds a split at most once, and only some methods need more than the training split.
        """
        uses: Counter[str] = Counter()
        for job in self.workload.jobs:
            if isinstance(job, StageJob):
                uses.update([job.spec.train, job.spec.validation] if self.worst else [job.spec.train])
            elif isinstance(job, FitJob):
                uses[job.spec.train] += 1
            elif self.worst:
                uses[job.test] += 1
        most = self.workers if self.worst else 1
        return self.rates.scoring * sum(self.tokens[rows] * min(count, most) for rows, count in uses.items())

    def _search(self, work: SearchWork) -> tuple[float, float]:
        search = self.workload.prepared.spec.search
        assert search
        total = serial = 0.0
        for study in work.studies:
            seeds = [
                sum(map(self._stage, each)) + (self._look_back(each[-1]) if study.looks_back else 0)
                for each in (study.longest if self.worst else study.shortest)
            ]
            is_pruned = search.prune and not study.looks_back and not self.worst
            trials = study.trials * (LEAST_SEARCHED if is_pruned else 1)
            side_by_side = min(work.concurrency, study.trials)
            if search.seconds:
                trials = min(trials, side_by_side * (1 + search.seconds / max(seeds)))
            total += trials * sum(seeds)
            serial += trials / side_by_side * max(seeds)
        return total, serial
