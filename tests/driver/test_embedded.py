import resource
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from mocl_dist.errors import WorkError
from mocl_dist.pool.embedded import EmbeddedRay
from tests.support.commands import ROOT, alive, environment, run, wait_for
from tests.support.isolation import UNSHARE, is_isolated

# Loaded by every Python process of the embedded Ray. It refuses what it records.
AUDIT = """
import os, sys

def audit(event, arguments):
    address = arguments[1] if event in ("socket.connect", "socket.sendto") else None
    address = arguments if event == "socket.getaddrinfo" else address
    here = ("127.0.0.1", "localhost", "::1", None, os.uname().nodename)
    if isinstance(address, tuple) and address[0] not in here:
        with open(os.environ["AUDIT_LOG"], "a") as file:
            print("contacted", address, file=file)
        raise OSError("refused by the test")

sys.addaudithook(audit)
with open(os.environ["AUDIT_LOG"], "a") as file:
    print("watching", *sys.orig_argv[1:3], file=file)
"""
DRIVER = """
import os, time, psutil, ray
from mocl_dist.pool.connection import connected

before = dict(os.environ)
with connected():
    assert ray.get(ray.remote(lambda: open(os.path.expanduser("~/credentials")).read()).remote()) == "kept"
    time.sleep(3)
    started = psutil.Process().children(recursive=True)
    listeners = {each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"}
assert listeners and listeners <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, listeners
assert not [each for each in started if each.is_running() and each.status() != "zombie"]
assert dict(os.environ) == before
"""


@pytest.mark.skipif(not is_isolated(), reason="needs a network namespace")
def test_the_embedded_ray_listens_on_loopback_contacts_nothing_and_leaves_nothing(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "credentials").write_text("kept")
    (tmp_path / "sitecustomize.py").write_text(AUDIT)
    env = environment(HOME=str(home), PYTHONPATH=f"{tmp_path}:{ROOT}", AUDIT_LOG=str(tmp_path / "audit"))
    # A namespace of its own, with a second address that Ray would prefer to loopback.
    second = 'ip address add 192.0.2.1/32 dev lo && ip route add default dev lo src 192.0.2.1 && exec "$@"'
    run([*UNSHARE, "sh", "-c", second, "-", sys.executable, "-c", DRIVER], env=env)
    audit = (tmp_path / "audit").read_text()
    assert "runtime_env/agent/main.py" in audit and "contacted" not in audit, audit
    assert "dashboard" not in audit, "its agent would fail on its unused ports, and take the node with it"
    assert [path.name for path in home.iterdir()] == ["credentials"]


def test_it_works_however_late_rays_agents_are(tmp_path):
    stall = "import sys, time\nif 'agent' in ' '.join(sys.orig_argv[1:3]): time.sleep(300)"
    (tmp_path / "sitecustomize.py").write_text(stall)
    (tmp_path / "driver.py").write_text(
        "import ray\nfrom mocl_dist.pool.connection import connected\n"
        "with connected(): print(ray.get(ray.remote(lambda: 'done').remote()))"
    )
    env = environment(PYTHONPATH=f"{tmp_path}:{ROOT}")
    assert run([sys.executable, tmp_path / "driver.py"], env=env) == "done\n"


def test_a_start_that_is_not_needed_after_all_leaves_nothing(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        monkeypatch.setenv("RAY_TMPDIR", short)
        before, embedded = set(psutil.Process().children(recursive=True)), EmbeddedRay()
        wait_for(lambda: len(set(psutil.Process().children(recursive=True)) - before) > 1, "its first server")
        started = set(psutil.Process().children(recursive=True)) - before
        embedded.close()
        assert not alive(started) and not list(Path(short).iterdir())


def test_a_start_that_fails_gives_the_cause_and_advice(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / "absent"))
    embedded = EmbeddedRay()
    with pytest.raises(WorkError, match=r"No such file.*--workers 0 needs no Ray") as failure:
        embedded.address()
    embedded.close()
    assert "Traceback" not in str(failure.value)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells another process's limits")
def test_rays_servers_may_open_more_files_than_the_shell_allows():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    before = set(psutil.Process().children(recursive=True))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        embedded = EmbeddedRay()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    with closing(embedded):
        embedded.address()
        started = set(psutil.Process().children(recursive=True)) - before
        servers = [each for each in started if each.name() in ("raylet", "gcs_server")]
        assert [each.rlimit(resource.RLIMIT_NOFILE)[0] for each in servers] == 2 * [min(hard, 65_536)]
