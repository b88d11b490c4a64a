"""What a Tune trial does: follow its work on the shared workers, and report the curve.

A trial that owned a GPU would load the backbone anew, and could not share stages with other trials.
"""

from typing import Any

import ray
from ray import tune


class FollowTrial(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.ticket, self.seen = new_config["ticket"], 0
        self.coordinator = ray.get_actor(new_config["coordinator"])
        return True

    def step(self) -> dict[str, Any]:
        result: Any = ray.get(self.coordinator.follow.remote(self.ticket, self.seen))
        self.seen = len(result["curve"])
        return result
