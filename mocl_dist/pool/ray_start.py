"""`python -m mocl_dist.pool.ray_start ...` is `ray start ...`, for nodes on which Python may start slowly."""

import sys

from ray.scripts.scripts import main

from mocl_dist.pool.ray_internals import announcing_loopback, not_waiting_for_agents

if __name__ == "__main__":
    sys.argv.insert(1, "start")
    with not_waiting_for_agents(), announcing_loopback():
        main()
