"""Runs campaigns in this process, one trial at a time."""

from collections.abc import Callable, Sequence
from functools import partial

from mocl_dist.pool.in_process import InProcess
from mocl_dist.pool.trials import Trial
from mocl_dist.search.campaign import Campaign
from mocl_dist.search.study import Attempt


def run_in_turn(
    campaigns: Sequence[Campaign], executor: InProcess, on_end: Callable[[Campaign], None]
) -> None:
    def is_pruned(attempt: Attempt, trial: Trial) -> bool:
        attempt.observe(trial.curve())
        return attempt.pruned

    for campaign in campaigns:
        while attempt := campaign.ask():
            trial = attempt.study.cluster_trial(attempt.params)
            executor.run_trial(trial, partial(is_pruned, attempt, trial))
            campaign.conclude(attempt, trial)
        on_end(campaign)
