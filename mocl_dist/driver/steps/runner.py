"""The search and the final runs of one sweep."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from mocl_dist.pool.executor import SOLE_OWNER, Executor, Owner
from mocl_dist.results.building import SweepResults
from mocl_dist.runs.plan import Plan
from mocl_dist.runs.run import Run, RunResult
from mocl_dist.runs.walk import walk_run
from mocl_dist.search.campaign import Campaign
from mocl_dist.search.journal import Journal
from mocl_dist.spec import Params
from mocl_dist.store import Folder, Record


class SweepRunner:
    def __init__(
        self, plan: Plan, folder: Folder, workers: int, owner: Owner = SOLE_OWNER, variant: str | None = None
    ) -> None:
        self.plan, self.owner = plan, owner
        self._last_heard: tuple[list[RunResult], set[str]] = ([], set())
        self.campaigns: dict[str, Campaign] = {}
        self._journal: Journal | None = None
        if search := plan.spec.search:
            self._journal, label = Journal(folder), f"{variant}: " if variant else ""
            self.campaigns = {
                method: Campaign(self._journal, plan, search, method, workers, label)
                for method in plan.tuners()
            }
        # The campaigns whose tuned runs are yet to be started.
        self.searching = [campaign for campaign in self.campaigns.values() if campaign.stages_left]
        # Until the winners are known, the given runs say how many stages the tuned ones will have.
        self._tuned_stages = {
            tuner: len(
                {each for run in self.tuned_runs(tuner, plan.given(tuner)) for each in run.chain.plan_ids()}
            )
            for tuner in self.campaigns
        }

    def end_search(self, executor: Executor, campaign: Campaign) -> None:
        if campaign.winners:
            executor.start_runs(self.tuned_runs(campaign.method, campaign.params), self.owner)
        self.searching.remove(campaign)  # only now, or the sweep could pass for ended

    def close(self) -> None:
        if self._journal:
            self._journal.merge_parts()

    def ready_runs(self) -> list[Run]:
        """The given runs, and the tuned ones whose search has ended."""
        won = [campaign for campaign in self.campaigns.values() if campaign.winners]
        given = self.plan.given_runs()
        if "given" not in self.plan.spec.configs:  # a method that trains nothing has no other runs
            given = [run for run in given if not run.chain.traits.trains]
        return given + [run for each in won for run in self.tuned_runs(each.method, each.params)]

    def is_done(self, find: Callable[[str], Record | None]) -> bool:
        """Whether no trial is left, and every stage and score of the final runs is found."""

        def is_stored(run: Run) -> bool:
            result = walk_run(run, lambda job: find(job.key))
            return len(result.records) == run.scores

        if any(campaign.stages_left for campaign in self.campaigns.values()):
            return False
        with ThreadPoolExecutor() as threads:  # a bucket answers slowly
            return all(threads.map(is_stored, self.ready_runs()))

    def tuned_runs(self, tuner: str, params: dict[str, Params]) -> list[Run]:
        """Returns the tuned runs of the methods that use `tuner`'s winners."""
        methods = [method for method, source in self.plan.tuned_by().items() if source == tuner]
        return [
            run
            for method in methods
            for run in self.plan.runs(method, "tuned", self.plan.with_winners(method, params))
        ]

    @property
    def winners(self) -> dict[str, dict[str, Params]] | None:
        """The winning parameters by method and task, or None until every search has succeeded."""
        found = {method: each.winners for method, each in self.campaigns.items() if each.winners}
        if not found or len(found) < len(self.campaigns):
            return None
        return {
            method: self.plan.with_winners(method, found[by]) for method, by in self.plan.tuned_by().items()
        }

    @property
    def stages_unasked(self) -> int:
        """An upper bound on the stages of unfinished searches and of the tuned runs that wait for them."""
        unfinished = [campaign for campaign in self.campaigns.values() if campaign.stages_left]
        return sum(campaign.stages_left + self._tuned_stages[campaign.method] for campaign in unfinished)

    def results(self, executor: Executor | None = None, timeout: float | None = None) -> SweepResults:
        """Gathers the results so far. Without an executor, it uses the runs that were last reported."""

        def place(result: RunResult) -> tuple[bool, int]:
            """The order in which searches end must not show in the tables."""
            return result.run.config == "tuned", self.plan.spec.methods.index(result.run.chain.method)

        studies = [study for campaign in self.campaigns.values() for study in campaign.studies]
        runs, trained = executor.results(self.owner, timeout) if executor else self._last_heard
        self._last_heard = runs, trained
        return SweepResults(
            runs=sorted(runs, key=place),
            registry=self.plan.registry,
            trained=trained,
            trials=[outcome for study in studies for outcome in study.results()],
            importances=[row for study in studies if not study.trials_left for row in study.importances],
            search_failures={method: each.failure for method, each in self.campaigns.items() if each.failure},
        )
