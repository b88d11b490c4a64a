"""Every private name of Ray that this package uses. Check them before allowing a newer Ray."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

from ray._private import ray_constants, services, utils
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._raylet import (  # type: ignore[attr-defined]
    DASHBOARD_AGENT_LISTEN_PORT_NAME,
    AuthenticationTokenLoader,
    persist_port,
)

DASHBOARD_AGENT_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")
UNUSED = -1  # the value for a port that is not used


def start_bare_node(temp_dir: str, labels: dict[str, str]) -> Node:
    """Starts a head node that only runs tasks.

    `ray.init` would add a dashboard and its agent, an autoscaler and a log monitor. They take most of its
    start-up time, and on a busy machine they make it miss its deadlines.
    """
    without: dict[str, Any] = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
    params = RayParams(temp_dir=temp_dir, labels=labels, **without)
    with patch.object(Node, "start_api_server"), _without_dashboard_agent(), not_waiting_for_agents(UNUSED):
        return Node(params, head=True, shutdown_at_exit=False, spawn_reaper=True, ray_init_cluster=True)


def _without_dashboard_agent() -> AbstractContextManager[object]:
    """Replaces the dashboard agent with an idle process that waits for the raylet to end.

    A raylet insists on having an agent, and exits when the agent does.
    """
    start, option = services.start_ray_process, "--dashboard_agent_command="
    waiting = "import os, psutil; psutil.Process(os.getppid()).wait()"
    idle = option + subprocess.list2cmdline([sys.executable, "-c", waiting])  # quoted as Ray quotes its own

    def start_process(command: list[str], *arguments: Any, **options: Any) -> Any:
        return start([idle if word.startswith(option) else word for word in command], *arguments, **options)

    return patch.object(services, "start_ray_process", start_process)


def not_waiting_for_agents(dashboard_agent_port: int | None = None) -> AbstractContextManager[object]:
    """Chooses the agents' ports before the raylet starts.

    Otherwise the raylet aborts unless two Python processes report their ports within 15 s, and no setting
    extends that.
    """
    start = Node.start_raylet

    def start_raylet(node: Any, *arguments: Any, **options: Any) -> None:
        params = node._ray_params
        for name in DASHBOARD_AGENT_PORTS:
            setattr(params, name, dashboard_agent_port or getattr(params, name) or _free_port())
        params.runtime_env_agent_port = params.runtime_env_agent_port or _free_port()
        listening = params.dashboard_agent_listen_port  # the one port that the raylet is not told
        persist_port(node._session_dir, node._node_id, DASHBOARD_AGENT_LISTEN_PORT_NAME, listening)
        start(node, *arguments, **options)

    return patch.object(Node, "start_raylet", start_raylet)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def on_loopback_with_own_token() -> Iterator[None]:
    """Keeps Ray on loopback, and makes it read its authentication token afresh.

    The environment alone cannot do this: Ray reads its loopback setting on import, and caches any token that
    it has seen.
    """
    tokens = AuthenticationTokenLoader.instance()
    tokens.reset_cache()
    try:
        with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            yield
    finally:
        tokens.reset_cache()


def announcing_loopback() -> AbstractContextManager[object]:
    """Lets `ray job submit` in another terminal find a head that listens on loopback only.

    Ray's commands read the head's address from a file, and replace 127.0.0.1 with the machine's outside
    address, where such a head does not listen. They leave the IPv6 spelling of the same address alone.
    """
    write = utils.write_ray_address

    def write_address(address: str, temp_dir: str | None = None) -> None:
        write(address.replace("127.0.0.1:", "[::ffff:127.0.0.1]:"), temp_dir)

    return patch.object(utils, "write_ray_address", write_address)


def on_loopback_if_the_head_is(address: str) -> AbstractContextManager[object]:
    """Stops `ray.init` from replacing 127.0.0.1 when the address means a loopback head on this machine."""
    ports = [each.split(":")[1] for each in services.find_gcs_addresses() if each.startswith("127.0.0.1:")]
    if any(address in ("auto", f"127.0.0.1:{port}", f"localhost:{port}") for port in ports):
        return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)
    return nullcontext()


def without_uv_upload() -> AbstractContextManager[object]:
    """Stops `ray.init` from uploading the current folder, as it would under `uv run`."""
    return patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def local_cpus() -> int:
    """Counts the CPUs as a Ray node on this machine would, within any container's limit."""
    return int(utils.get_num_cpus())


def local_accelerator_type() -> str | None:
    return NvidiaGPUAcceleratorManager.get_current_node_accelerator_type()
