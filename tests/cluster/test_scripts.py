"""local.sh and slurm.sh, with stand-ins for Ray's and Slurm's commands that record their calls."""

import os
import resource
import subprocess
from pathlib import Path
from unittest.mock import patch

import pytest
from requests.utils import get_environ_proxies

ROOT = Path(__file__).parents[2]

RAY = """
case $1 in
  get-auth-token) printf secret ;;
  list) cat "$CALLS/nodes" ;;
  job)
    echo "$*" >>"$CALLS/job"
    env >"$CALLS/$2"
    if [[ $2 == submit && -n ${OUT_OF_TIME:-} ]]; then
      until grep -q stop "$CALLS/job"; do sleep; [[ -n ${sent:-} ]] || kill -USR1 $PPID; sent=1; done
    fi
    exit "${JOB_STATUS:-0}" ;;
  start)
    [[ ${NODE:-} != broken ]] || exit 1
    { env; echo "ARGS=$*"; echo "PID=$$"; echo "FILES=$(ulimit -n)"; } >"$CALLS/${NODE:-local}"
    echo 'state: ALIVE' >>"$CALLS/nodes"
    [[ -z ${NODE:-} ]] || exec /bin/sleep 60 ;;
esac
"""
SRUN = """
while [[ $1 == --* ]]; do
  [[ $1 != --nodelist=* ]] || export NODE=${1#*=}
  shift
done
exec "$@"
"""
SUBMISSION = "job submit --submission-id=slurm-7 -- python -m mocl_dist.sweep mtl5_t5\n"
STAND_INS = {
    "ray": RAY,
    "python": '[[ $2 == mocl_dist.pool.ray_start ]] && exec ray start "${@:3}"',
    "mocl-dist": "",
    "scontrol": 'tr , "\\n" <<<"$3"',
    "srun": SRUN,
    "sleep": "exec /bin/sleep 0.05",
}


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "home/.aws").mkdir(parents=True)
    for name, body in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    base = dict.fromkeys(["CALLS", "TMPDIR", "MOCL_DIST_VENV"], str(tmp_path))
    base |= {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path / "home"), "SLURM_SUBMIT_DIR": str(ROOT)}
    base |= {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n1,n2,n3", "SLURMD_NODENAME": "n1"}

    def run(script, *arguments, **environment):
        command = ["bash", "-c", 'ulimit -Sn 1024; exec "$@"', "-", ROOT / "cluster" / script, *arguments]
        return subprocess.run(
            command, env=base | environment, cwd=tmp_path, capture_output=True, text=True, timeout=30
        )

    return run


def started(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


@pytest.mark.parametrize(("script", "node"), [("local.sh", "local"), ("slurm.sh", "n1")])
def test_the_head_is_private_and_knows_where_results_go(launch, tmp_path, script, node):
    result = launch(script)
    head = started(tmp_path / node)
    assert result.returncode == 0
    assert {"--head", "--block", "--dashboard-host=127.0.0.1"} <= set(head["ARGS"].split())
    assert (head["RAY_AUTH_MODE"], head["RAY_AUTH_TOKEN"]) == ("token", "secret")
    assert "secret" not in result.stdout + result.stderr + head["ARGS"]
    assert head["MOCL_DIST_OUT"] == str(ROOT / "results")
    assert head["HF_HOME"] == str(tmp_path / "home/.cache/huggingface")


def test_one_machine_stays_on_loopback_unless_asked_and_slurm_does_not(launch, tmp_path):
    joinable = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    launch("slurm.sh")
    assert joinable not in started(tmp_path / "n1")
    launch("local.sh")
    assert started(tmp_path / "local")[joinable] == "0"
    launch("local.sh", **{joinable: "1"})
    assert started(tmp_path / "local")[joinable] == "1"


@pytest.mark.parametrize(("script", "node"), [("local.sh", "local"), ("slurm.sh", "n2")])
def test_a_node_may_open_many_files_and_starts_no_process_for_each_core(launch, tmp_path, script, node):
    launch(script)
    found = started(tmp_path / node)
    assert int(found["FILES"]) == min(65536, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    assert found["RAY_enable_worker_prestart"] == found["RAY_prestart_worker_first_driver"] == "0"


@pytest.mark.parametrize("index", ["", "https://wheels.invalid/cu126"])
def test_the_install_takes_pytorch_from_another_index_only_when_asked(launch, tmp_path, index):
    (tmp_path / "bin/mocl-dist").rename(tmp_path / "bin/pip")
    with (tmp_path / "bin/pip").open("a") as pip:
        pip.write('echo "$*" >"$CALLS/installed"')
    assert launch("local.sh", PYTHON="true", MOCL_DIST_TORCH_INDEX=index).returncode == 0
    extra = f" --extra-index-url={index}" if index else ""
    assert (tmp_path / "installed").read_text() == f"install -q -c {ROOT}/constraints.txt -e {ROOT}{extra}\n"


def test_the_head_asks_no_cloud_and_keeps_the_users_credentials(launch, tmp_path):
    launch("local.sh")
    head = started(tmp_path / "local")
    assert Path(head["HOME"], "ray_bootstrap_config.yaml").is_file()
    assert head["RAY_USAGE_STATS_REPORT_URL"] == ""
    assert Path(head["HOME"], ".aws").samefile(tmp_path / "home/.aws")
    assert [path.name for path in (tmp_path / "home").iterdir()] == [".aws"]


@pytest.mark.parametrize(("given", "used"), [("out", "{}/out"), ("/a b", "/a b"), ("s3://b/k", "s3://b/k")])
def test_the_output_location_never_depends_on_where_a_job_runs(launch, tmp_path, given, used):
    launch("local.sh", MOCL_DIST_OUT=given)
    assert started(tmp_path / "local")["MOCL_DIST_OUT"] == used.format(tmp_path)


def test_slurm_runs_the_main_job_and_ends_with_its_status_and_no_process_left(launch, tmp_path):
    assert launch("slurm.sh", JOB_STATUS="1").returncode == 1
    assert (tmp_path / "job").read_text() == SUBMISSION
    for node in ("n2", "n3"):
        assert started(tmp_path / node)["ARGS"] == "start --block --address=n1:6379"
    for node in ("n1", "n2", "n3"):
        with pytest.raises(ProcessLookupError):
            os.kill(int(started(tmp_path / node)["PID"]), 0)


def test_slurm_starts_the_head_on_the_scripts_own_node_wherever_that_is_listed(launch, tmp_path):
    assert launch("slurm.sh", SLURMD_NODENAME="n2").returncode == 0
    assert "--head" in started(tmp_path / "n2")["ARGS"].split()
    for node in ("n1", "n3"):
        assert started(tmp_path / node)["ARGS"] == "start --block --address=n2:6379"


def test_slurm_shows_the_jobs_output_as_it_comes(launch, tmp_path):
    launch("slurm.sh")
    assert started(tmp_path / "submit")["PYTHONUNBUFFERED"] == "1"


@pytest.mark.parametrize("own", [{}, {"no_proxy": ".lab"}, {"NO_PROXY": ".lab"}, {"no_proxy": "*"}])
def test_slurm_reaches_the_dashboard_past_a_sites_proxy_and_leaves_the_rest_as_it_was(launch, tmp_path, own):
    def proxied(environment, *urls):
        with patch.dict(os.environ, environment, clear=True):
            return [bool(get_environ_proxies(url)) for url in urls]

    site, others = {"http_proxy": "http://proxy.invalid"} | own, ("http://store.lab", "http://hub.invalid")
    launch("slurm.sh", **site)
    found = started(tmp_path / "submit")
    assert proxied(found, found["RAY_API_SERVER_ADDRESS"], *others) == [False, *proxied(site, *others)]


def test_slurm_stops_the_job_near_the_time_limit_and_does_not_call_that_success(launch, tmp_path):
    result = launch("slurm.sh", OUT_OF_TIME="1")
    assert result.returncode == 124 and "submit it again" in result.stderr
    assert (tmp_path / "job").read_text() == f"{SUBMISSION}job stop slurm-7\n"


def test_slurm_submits_nothing_when_a_node_fails_to_start(launch, tmp_path):
    result = launch("slurm.sh", SLURM_JOB_NODELIST="n1,broken")
    assert result.returncode == 1
    assert "Ray failed to start on a node" in result.stderr
    assert not (tmp_path / "job").exists()
