"""What is left of a sweep, given its store and its search's journal. Finding out writes nothing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from mocl_dist.driver.steps.preparing import Prepared
from mocl_dist.driver.steps.runner import SweepRunner
from mocl_dist.registry import Range
from mocl_dist.runs.jobs import FitJob, Job, KnownJob, Stage, StageJob, StageSpec
from mocl_dist.runs.run import Run
from mocl_dist.runs.walk import walk_run
from mocl_dist.search.campaign import Campaign
from mocl_dist.search.study import Study
from mocl_dist.store import Folder, Record, Store

Lineage = tuple[StageSpec, ...]  # a stage, after those that come before it


@dataclass(frozen=True)
class StudyWork:
    trials: int  # how many are left
    # A trial's stages for each search seed, with the fewest and with the most epochs that the space allows.
    shortest: list[list[Lineage]]
    longest: list[list[Lineage]]
    looks_back: bool  # each trial is also scored on the earlier tasks' validation rows


@dataclass(frozen=True)
class SearchWork:
    method: str
    finished: int  # the number of finished trials
    concurrency: int
    stages_left: int  # at most
    studies: list[StudyWork]


@dataclass(frozen=True)
class Workload:
    prepared: Prepared
    stored: list[Stage]  # the final runs' stages that are stored
    stored_keys: set[str]  # these include the trials' stages
    stages_to_train: int  # at most, while a search is unfinished
    jobs: list[Job]  # the final runs' remaining jobs; the given parameters stand in for unknown winners
    planned: set[str]  # the keys of the jobs that are not stand-ins
    searches: list[SearchWork]

    @property
    def is_searching(self) -> bool:
        return any(search.studies for search in self.searches)


def find_workload(
    prepared: Prepared, folder: Folder, store: Store, workers: int, earlier: Sequence[Workload] = ()
) -> Workload:
    """Finds the work that a sweep has left, leaving out what the `earlier` variants will have done."""
    runner = SweepRunner(prepared.plan, prepared.folder_in(folder), workers)
    campaigns = runner.campaigns.values()
    searches = [_search_work(campaign) for campaign in campaigns]
    stored, jobs = _look_up(runner.ready_runs(), cache(store.find))
    jobs = [job for job in jobs if not any(job.key in each.planned for each in earlier)]
    planned = {job.key for job in jobs}
    to_train = sum(isinstance(job, StageJob) for job in jobs) + runner.stages_unasked
    for campaign in campaigns:
        if campaign.stages_left:
            jobs += _look_up(runner.tuned_runs(campaign.method, campaign.params), lambda key: None)[1]
    # The journal remembers trials whose stages have since been deleted.
    keys = store.stored(key for key, _ in runner.results().stage_uses())
    keys |= {stage.record.key for stage in stored}
    return Workload(prepared, stored, keys, to_train, jobs, planned, searches)


def _look_up(runs: Iterable[Run], find: Callable[[str], Record | None]) -> tuple[list[Stage], list[Job]]:
    """Returns the distinct stages that are stored, and the distinct jobs that are not."""
    stored: dict[str, Stage] = {}
    missing: dict[str, Job] = {}

    def get(job: Job) -> Record:
        # Skip what builds on a missing stage: it cannot be stored, and a look-up in a bucket is slow.
        record = None if any(stage.record.key in missing for stage in builds_on(job)) else find(job.key)
        if record is None:
            missing[job.key] = job
        elif isinstance(job, StageJob):
            stored[job.key] = Stage(job.spec, record)
        return record or Record(job.key, attempt="", file="", checksum="", facts={})

    for run in runs:
        walk_run(run, get)
    return list(stored.values()), list(missing.values())


def builds_on(job: Job) -> tuple[Stage, ...]:
    if isinstance(job, StageJob):
        return job.history
    if isinstance(job, FitJob):
        return ()
    return job.lineage if isinstance(job, KnownJob) else job.stages


def _search_work(campaign: Campaign) -> SearchWork:
    upcoming = [
        Study(campaign.journal, campaign.plan, campaign.search, campaign.method, order, campaign.params)
        for order in campaign.upcoming
    ]
    studies = [
        StudyWork(study.trials_left, _trial_stages(study, min), _trial_stages(study, max), study.looks_back)
        for study in (campaign.open + upcoming if campaign.stages_left else [])
    ]
    finished = sum(len(study.finished) for study in campaign.studies)
    return SearchWork(campaign.method, finished, campaign.concurrency, campaign.stages_left, studies)


def _trial_stages(study: Study, extreme: Callable[[Iterable[Any]], Any]) -> list[list[Lineage]]:
    params = dict(study.params)
    for axis in study.axes.values():
        if axis.parameter in ("epochs", "patience"):
            values = (axis.values.low, axis.values.high) if isinstance(axis.values, Range) else axis.values
            params[axis.task] = params[axis.task].model_copy(update={axis.parameter: int(extreme(values))})
    return [
        [chain.specs[: index + 1] for index in range(len(chain.specs))][-len(study.tasks) :]
        for chain in study.cluster_trial(params).chains
    ]
