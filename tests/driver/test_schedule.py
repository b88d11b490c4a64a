"""The order in which variants get the workers, on a simulated clock."""

from dataclasses import replace

import pytest

from benchmarks.simulated_time import simulated_busy_share
from benchmarks.simulation import Pace, simulated_plan
from mocl_dist.driver.steps.schedule import ranks


def test_twelve_variants_of_three_chains_fill_24_workers():
    plan = simulated_plan(["abcd"], seeds=3, methods=["progprompt"], epochs=4)
    plans = [replace(plan, model=str(number)) for number in range(12)]
    assert simulated_busy_share(plans, 24, Pace(dict.fromkeys("abcd", 10), dict.fromkeys("abcd", 5))) > 0.95


@pytest.mark.parametrize(("workers", "expected"), [(24, [0, 0, 0, 0]), (3, [0, 1, 2, 2]), (1, [0, 1, 2, 3])])
def test_the_last_variants_share_a_rank_if_one_alone_would_leave_workers_idle(workers, expected):
    assert ranks([3] * 4, workers) == expected
