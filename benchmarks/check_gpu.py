"""Runs all that needs a GPU, and writes the results to one file: `make check-gpu`.

It uses random weights and no network, and ends within ten minutes.
"""

import argparse
import os
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("mocl-dist", "torch", "transformers", "deepspeed", "ray", "optuna")
TOTAL_SECONDS = 570
GRACE_SECONDS = 5  # how long a step has to end its own processes


@dataclass(frozen=True)
class Step:
    name: str
    arguments: tuple[str, ...]  # Python's
    seconds: float  # its own limit, so that a step that hangs leaves time for the others


@dataclass(frozen=True)
class Outcome:
    step: Step
    failure: str | None
    seconds: float = 0.0
    output: str = ""


# Without a usable GPU the tests would skip, and so seem to pass.
FIND_GPU = Step("The GPU", ("-m", "benchmarks.check_gpu", "--describe-gpu"), 60)
PYTEST = ("-m", "pytest", "-q", "-rs", "--tb=short", "-m", "gpu")
SPEED = ("-m", "benchmarks.speed", "--device", "cuda", "--parts")
STEPS = (
    Step("Tests", (*PYTEST, "-n", "4", "tests/backbones/execution/test_gpu.py"), 180),
    Step("A sweep on each engine", (*PYTEST, "-n", "2", "tests/driver/test_gpu_sweeps.py"), 180),
    Step("Speed", (*SPEED, "epoch"), 300),
    Step("Memory", (*SPEED, "memory", "graphs"), 180),
)


def run_step(step: Step, seconds: float) -> Outcome:
    if seconds <= 0:
        return Outcome(step, "not run, for lack of time")
    started = time.monotonic()
    # A file, because a pipe stays open for as long as any process that the step started.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", *step.arguments],
            cwd=ROOT,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            code = process.wait(seconds)
            failure = f"failed with exit code {code}" if code else None
        except subprocess.TimeoutExpired:
            failure = f"stopped after {seconds:.0f} s"
        finally:
            _end_group(process)
        log.seek(0)
        return Outcome(step, failure, time.monotonic() - started, log.read())


def _end_group(process: subprocess.Popen) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def summary(outcome: Outcome) -> str:
    return f"{outcome.step.name}: {outcome.failure or f'passed in {outcome.seconds:.0f} s'}"


def write_report(file: Path, outcomes: Sequence[Outcome]) -> None:
    installed = {each.name.lower(): each.version for each in reversed(list(distributions()))}
    versions = ", ".join(f"{name} {installed.get(name, '(not installed)')}" for name in PACKAGES)
    parts = [
        "# GPU check",
        f"Python {platform.python_version()} on {platform.platform()}, with {versions}.",
        "\n".join(f"- {summary(outcome)}" for outcome in outcomes),
    ]
    for outcome in outcomes:
        lines = [f"$ python {shlex.join(outcome.step.arguments)}", *outcome.output.splitlines()]
        parts += [f"## {outcome.step.name}", "\n".join(f"    {line}".rstrip() for line in lines)]
    file.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def check(file: Path, first: Step, steps: Sequence[Step], seconds: float) -> bool:
    """Runs `first` and, if it passes, every other step, whatever those before it did."""
    deadline, outcomes = time.monotonic() + seconds, []
    for step in (first, *steps):
        outcomes.append(run_step(step, min(step.seconds, deadline - time.monotonic())))
        print(summary(outcomes[-1]), flush=True)
        write_report(file, outcomes)  # after each step, so that Ctrl-C loses nothing
        if outcomes[0].failure:
            print(outcomes[0].output.strip())
            break
    print(f"The results are in {file}")
    return not any(outcome.failure for outcome in outcomes)


def describe_gpu() -> None:
    import torch

    from mocl_dist.backbones.execution.nvidia import cuda_problem

    if problem := cuda_problem():
        sys.exit(problem)
    print(f"CUDA {torch.version.cuda}, {torch.cuda.get_device_properties().name}", flush=True)
    with suppress(FileNotFoundError):  # some containers have the driver without its tools
        query = "--query-gpu=name,driver_version,memory.total,memory.used"
        subprocess.run(["nvidia-smi", query, "--format=csv"], check=False)


def main(command: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.md"), help="the file to write")
    parser.add_argument("--describe-gpu", action="store_true", help="only name the GPU, or what is wrong")
    arguments = parser.parse_args(command)
    if arguments.describe_gpu:
        describe_gpu()
    elif not check(arguments.out, FIND_GPU, STEPS, TOTAL_SECONDS):
        sys.exit(1)


if __name__ == "__main__":
    main()
