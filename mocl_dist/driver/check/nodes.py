"""Puts a probe on every node of the cluster. Each probe reserves the resources that a worker would."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mocl_dist.driver.check.probe import REINSTALL, Probe
from mocl_dist.driver.console import duration
from mocl_dist.errors import WorkError
from mocl_dist.pool.hardware import WorkerResources, capacity

log = logging.getLogger(__name__)

START_SECONDS = 180  # how long a probe may take to start on an existing node
JOIN_SECONDS = 900  # how long the autoscaler may take to add a node


@dataclass
class RemoteNode:
    name: str
    actor: Any
    deadline: float
    if_late: str

    def start(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Starts a call, and returns a function that waits for its result, so that all nodes work at once."""
        host, result = self.actor.host.remote(), getattr(self.actor, method).remote(*arguments)

        def wait() -> Any:
            try:
                found = ray.get(host, timeout=max(self.deadline - time.monotonic(), 10))
                self.name = self.name or found
                return ray.get(result)
            except GetTimeoutError:
                self.name = self.name or "cluster"
                raise WorkError(self.if_late) from None
            except RayError as error:
                raise WorkError(
                    f"its worker was lost: {' '.join(str(error).split())[-500:]} If it could not import, "
                    f"{REINSTALL}. If it was killed, the node may have too little memory for the model"
                ) from None

        return wait


@contextmanager
def probing(probe: Probe, resources: WorkerResources) -> Iterator[list[RemoteNode]]:
    with ExitStack() as stack:

        def place(name: str, probe: Probe, seconds: float, way_out: str, **options: Any) -> RemoteNode:
            options |= resources.actor_options() if probe.takes_workers else {"num_cpus": 0}
            actor: Any = ray.remote(Probe).options(**options).remote(**vars(probe))
            stack.callback(ray.kill, actor)
            late = f"no worker with {resources} started within {duration(seconds)}; {way_out}"
            return RemoteNode(name, actor, time.monotonic() + seconds, late)

        alive = sorted((node for node in ray.nodes() if node["Alive"]), key=_name)
        nodes = [
            place(
                _name(node),
                replace(probe, takes_workers=capacity([node["Resources"]], resources.request) > 0),
                START_SECONDS,
                "other work may hold the node (see `ray status`), so check again when it has ended",
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            )
            for node in alive
        ]
        if not capacity([node["Resources"] for node in alive], resources.request):
            log.info("waiting up to %s for a node with %s to join", duration(JOIN_SECONDS), resources)
            nodes.append(place("", probe, JOIN_SECONDS, "see `ray status` and the cloud's quota"))
        yield nodes


def _name(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
