"""What a sweep costs besides its training: the wall time of a tiny one, fresh and then repeated.

    python -m benchmarks.startup [OTHER_CHECKOUT] [--rounds N]

Another checkout runs the same sweep file, with this environment's libraries, on a private Ray with one
worker.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from mocl_dist.backbones.sources.identity import fetch_files, identify
from mocl_dist.spec.backbone import BackboneSpec

MODEL = "google/bert_uncased_L-2_H-128_A-2"
HERE = Path(__file__).parents[1]


def timed_sweep(checkout: Path, arguments: list[str]) -> float:
    environment = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "mocl_dist.sweep", *arguments]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{checkout}: {done.stderr}")
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", nargs="?", type=Path, help="an earlier version's source, to compare with")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    other = arguments.other and arguments.other.resolve()
    model = fetch_files(identify(BackboneSpec(model=MODEL), bf16_device=False)).folder
    sweep = [str((other or HERE) / "sweeps/demo.yaml"), f"backbone.model={model}", "params.epochs=2"]
    cases = {"this": (HERE, 1), "--workers 0": (HERE, 0)} | ({"other": (other, 1)} if other else {})
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(arguments.rounds):  # in turn, so that a change in the machine's load meets them all
        for name, (checkout, workers) in cases.items():
            with tempfile.TemporaryDirectory() as out:
                for kind in ("fresh", "repeated") if workers else ("fresh",):
                    options = ["--out", out, "--workers", str(workers)]
                    seconds[name, kind].append(timed_sweep(checkout, sweep + options))
    for (name, kind), times in seconds.items():
        share = f", {median(times) / median(seconds['other', kind]):.2f} of the other's" if other else ""
        print(f"{name}, {kind}: {median(times):.1f} s ({min(times):.1f} to {max(times):.1f}){share}")


if __name__ == "__main__":
    main()
