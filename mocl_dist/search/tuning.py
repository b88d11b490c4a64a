"""Runs campaigns on Ray Tune.

Tune's own Optuna adapter records a stopped trial as complete, cannot resume after a kill, and repeats
its suggestions on an old study. So the journal is the only state, and every start uses a new Tuner.
"""

import os
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.exceptions import RayError
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from mocl_dist.errors import WorkError
from mocl_dist.pool.handle import CoordinatorHandle
from mocl_dist.search.agenda import Agenda
from mocl_dist.search.campaign import Campaign
from mocl_dist.search.study import Attempt
from mocl_dist.search.trainable import FollowTrial

MOST_TRIALS = 1000  # at once; each takes this share of the node's own resource
TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, `fit` returns as if the search had ended
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _DriverOnly:
    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher and scheduler, in order to resume. We never do.


class CampaignSearcher(_DriverOnly, Searcher):
    def __init__(self, agenda: Agenda, handle: CoordinatorHandle) -> None:
        super().__init__()
        self.agenda, self.handle = agenda, handle
        self.attempts: dict[str, tuple[Campaign, Attempt]] = {}
        self.error: Exception | None = None

    def suggest(self, trial_id: str) -> Any:
        if self.error:
            return Searcher.FINISHED
        self.agenda.retire_ended()
        if len(self.attempts) >= self.agenda.most_trials or not (asked := self.agenda.ask()):
            return Searcher.FINISHED if self.agenda.is_done else None
        errand, attempt = asked
        self.attempts[trial_id] = (errand.campaign, attempt)
        # The work starts now, while Tune still finds the trial an actor.
        trial = attempt.study.cluster_trial(attempt.params)
        ray.get(self.handle.coordinator.start_trial.remote(trial_id, trial, errand.owner))
        return {"ticket": trial_id, "coordinator": self.handle.name}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        campaign, attempt = self.attempts.pop(trial_id)
        try:
            # This frees a pruned trial's worker.
            campaign.conclude(attempt, ray.get(self.handle.coordinator.end_trial.remote(trial_id)))
        except (WorkError, RayError) as fatal:  # Tune would print it and start the trial again
            self.error = fatal
            self.handle.halt(fatal)

    def save(self, checkpoint_path: str) -> None:
        pass


class PruningScheduler(_DriverOnly, FIFOScheduler):
    def __init__(self, searcher: CampaignSearcher) -> None:
        super().__init__()
        self.searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        _, attempt = self.searcher.attempts[trial.trial_id]
        attempt.observe(result["curve"])
        return self.STOP if attempt.pruned else self.CONTINUE


def run_campaigns(agenda: Agenda, handle: CoordinatorHandle, scratch: Path) -> None:
    """Runs the agenda's campaigns until it is done. A campaign that fails has its `failure` set."""
    searcher = CampaignSearcher(agenda, handle)
    # Trials ask for a sliver of this node and no CPU, since a head has none and workers may hold them all.
    placement = tune.PlacementGroupFactory([{f"node:{ray.util.get_node_ip_address()}": 1 / MOST_TRIALS}])
    tuner = tune.Tuner(
        tune.with_resources(FollowTrial, placement),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=PruningScheduler(searcher),
            num_samples=-1,
            max_concurrent_trials=MOST_TRIALS,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=handle.name,
            storage_path=str(scratch),
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=2),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    with patch.dict(os.environ, TUNE_SETTINGS):
        tuner.fit()
    if searcher.error:
        raise searcher.error
