"""Other systems than this one, through stand-ins for what the package can see of them."""

import json
import platform
import resource
import sys
import tomllib

import pytest
from packaging.specifiers import SpecifierSet

import mocl_dist
from mocl_dist import systems
from mocl_dist.backbones.execution.nvidia import count_nvidia_gpus
from tests.support.commands import ROOT, SWEEP, environment, rows, run, summary

# Each is loaded by every Python process of a command.
WINDOWS = """
import platform, signal, sys

platform.system = lambda: "Windows"
del signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU
sys.modules.update(resource=None, fcntl=None)
"""
MAC = """
import json, os, platform, sys

if hasattr(os, "sched_getaffinity"):
    del os.sched_getaffinity, os.sched_setaffinity
if "mocl_dist.pool.embedded" in sys.orig_argv:  # the process that starts Ray's node
    platform.system, platform.machine = lambda: "Darwin", lambda: "arm64"  # importing Ray looks for GPUs
    from mocl_dist.pool import ray_internals

    sys.platform = "darwin"  # only now, or Ray's dependencies would look for their Mac builds

    def start_and_record(*arguments, start=ray_internals.start_bare_node):
        node = start(*arguments)
        with open(os.environ["NODE_FILE"], "w") as file:
            json.dump(node.get_resource_and_label_spec().to_resource_dict(), file)
        return node

    ray_internals.start_bare_node = start_and_record
"""


def pretend(monkeypatch, system, machine, release):
    for name, value in {"system": system, "machine": machine, "release": release}.items():
        monkeypatch.setattr(platform, name, lambda value=value: value)


@pytest.mark.parametrize(
    "system",
    [
        ("Linux", "x86_64", "5.15.167.4-microsoft-standard-WSL2"),
        ("Linux", "aarch64", "6.8.0"),
        ("Darwin", "arm64", "23.0.0"),
        ("Darwin", "arm64", "25.1.0"),
    ],
)
def test_linux_and_a_recent_mac_are_supported(monkeypatch, system):
    pretend(monkeypatch, *system)
    assert systems.unsupported_system() is None


@pytest.mark.parametrize(
    ("system", "advice"),
    [
        (("Windows", "AMD64", "11"), "inside WSL 2"),
        (("FreeBSD", "amd64", "14.1-RELEASE"), "this system is FreeBSD"),
        (("Darwin", "x86_64", "24.0.0"), "a Python for arm64"),
        (("Darwin", "arm64", "22.6.0"), "this macOS is older"),
    ],
)
@pytest.mark.parametrize("name", ["run_sweep", "Learner", "load_results"])
def test_the_python_api_refuses_any_other_system(monkeypatch, system, advice, name):
    pretend(monkeypatch, *system)
    with pytest.raises(mocl_dist.InputError, match=f"runs on Linux, and on macOS 14.*{advice}"):
        getattr(mocl_dist, name)


@pytest.mark.parametrize("command", [["mocl-dist", "--help"], [*SWEEP, "demo"]])
def test_a_command_on_windows_says_what_to_do(tmp_path, command):
    (tmp_path / "sitecustomize.py").write_text(WINDOWS)
    said = run(command, expect=2, env=environment(PYTHONPATH=f"{tmp_path}:{ROOT}"), cwd=tmp_path)
    assert said.startswith("error: mocl_dist runs on Linux") and "inside WSL 2" in said


@pytest.mark.parametrize("minor", range(9, 17))
def test_make_and_pip_accept_the_same_pythons(monkeypatch, minor):
    allowed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, minor, 1))
        problem = systems.unsupported_system()
    assert (problem is None) == (f"3.{minor}.1" in SpecifierSet(allowed))


@pytest.mark.slow
@pytest.mark.skipif(count_nvidia_gpus() > 0, reason="no Mac has an NVIDIA GPU")
def test_the_demo_runs_on_the_cpu_of_a_mac_whose_gpu_ray_counts(t5_folder, tmp_path):
    def limit_open_files_as_a_mac_does():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    (tmp_path / "sitecustomize.py").write_text(MAC)
    profiler = tmp_path / "system_profiler"
    profiler.write_text("#!/bin/sh\necho 'Chip: Apple M3 Pro'\necho 'Metal Support: Metal 3'\n")
    profiler.chmod(0o755)
    env = environment(PYTHONPATH=f"{tmp_path}:{ROOT}", NODE_FILE=str(tmp_path / "node.json"))
    env["PATH"] = f"{tmp_path}:{env['PATH']}"
    del env["CUDA_VISIBLE_DEVICES"]
    shorter = ["params.epochs=1", "search.trials=2", "orders=[[tickets, reviews]]", "methods=[mocl]"]
    command = [*SWEEP, "demo", f"backbone.model={t5_folder}", *shorter]
    said = run(command, env=env, cwd=tmp_path, preexec_fn=limit_open_files_as_a_mac_does)
    node = json.loads((tmp_path / "node.json").read_text())
    assert node["GPU"] == node["accelerator_type:M3-Pro"] == 1
    assert "the workers use the CPU" in said
    assert summary(tmp_path / "results/demo")["state"] == "finished"
    assert {row["device"] for row in rows(tmp_path / "results/demo", "stages")} == {"cpu"}
