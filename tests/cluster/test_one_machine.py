"""local.sh with the real Ray, on a machine that has an address besides loopback and no route out."""

import ipaddress
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.commands import ROOT, SWEEP, environment, run, summary, wait_for
from tests.support.isolation import is_isolated
from tests.support.tasks import write_sweep

pytestmark = pytest.mark.slow

ADDRESS = "10.78.0.1"
# With no route, Ray takes the address that the host's name stands for.
NETWORK = f"""
ip link set lo up && hostname {ADDRESS}
ip link add near type veth peer name far && ip address add {ADDRESS}/24 dev near
ip link set near up && ip link set far up
exec "$@"
"""
# In a namespace of processes too, so that Ray finds no other cluster and all of this one ends with it.
MACHINE = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.fixture
def terminal(tmp_path):
    """Starts local.sh, and gives a function that runs a command as a second terminal would."""
    if not is_isolated():
        pytest.skip("starts a Ray cluster, which needs the network namespace of `make test`")
    log = tmp_path / "cluster.log"
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # short, for Ray's socket paths
        env = environment(HOME=home, TMPDIR=home, PYTHONUNBUFFERED="1")
        script = [ROOT / "cluster/local.sh", "--num-cpus=1", "--object-store-memory=100000000"]
        with log.open("w") as file:
            cluster = subprocess.Popen(
                [*MACHINE, "sh", "-ec", NETWORK, "-", *script],
                env=env | {"MOCL_DIST_VENV": sys.prefix, "MOCL_DIST_OUT": str(tmp_path / "out")},
                stdout=file,
                stderr=file,
            )
        try:
            wait_for(lambda: "runtime started" in log.read_text() or cluster.poll() is not None, "Ray", 400)
            assert cluster.poll() is None, log.read_text()
            head = Path(f"/proc/{cluster.pid}/task/{cluster.pid}/children").read_text().strip()
            enter = ["nsenter", "--target", head, "--net", "--uts", "--pid", "--mount"]
            yield lambda *command, **variables: run([*enter, *command], env=env | variables)
        finally:
            cluster.kill()
            cluster.wait()


def test_every_port_is_on_loopback_and_a_plain_terminal_can_run_sweeps(terminal, bert_folder, tmp_path):
    assert ADDRESS in terminal("python", "-c", "import ray; print(ray.util.get_node_ip_address())")
    params = {"lr": 0.01, "prefix_length": 4, "epochs": 1}
    file = write_sweep(tmp_path, bert_folder, orders=[["animals"]], params=params)
    listening = tmp_path / "listening"
    # The ports are listed all through the job, because its driver and workers open their own.
    watching = f'while ss -Hltun >>"{listening}"; do sleep 0.5; done & "$@"; status=$?; kill $!; exit $status'
    job = ["ray", "job", "submit", "--", "python", "-m", "mocl_dist.sweep", file]
    assert "succeeded" in terminal("sh", "-c", watching, "-", *job)
    assert summary(tmp_path / "out/tiny")["stages_trained"] == 1

    terminal("sh", "-c", watching, "-", *SWEEP, file, "--out", tmp_path / "joined", RAY_ADDRESS="auto")
    assert summary(tmp_path / "joined/tiny")["stages_trained"] == 1

    sockets = {tuple(line.split()[4].rsplit(":", 1)) for line in listening.read_text().splitlines()}
    assert {"6379", "8265"} <= {port for _, port in sockets}
    hosts = {host.removeprefix("[::ffff:").strip("[]") for host, _ in sockets}
    assert "*" not in hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), sockets
