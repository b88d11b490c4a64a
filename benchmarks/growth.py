"""Time and memory by stage, over 15 `mocl` tasks of equal size: `python -m benchmarks.growth`."""

import random
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.learning.config import Epoch
from mocl_dist.learning.steps import Step
from mocl_dist.runs.jobs import RunnerSetup, Stage
from mocl_dist.runs.runner import JobRunner
from mocl_dist.spec.checks import validate
from mocl_dist.store import Folder, Store

TASKS, ROWS, LENGTH = 15, 48, 64
WORDS = ["river", "market", "winter", "engine", "garden", "letter", "music", "bridge"]


class Unwatched:
    def check(self) -> None:
        pass

    def step(self, step: Step) -> None:
        pass

    def report(self, epochs: Sequence[Epoch]) -> None:
        pass


def main() -> None:
    draws = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        tasks = {}
        for number in range(TASKS):
            rows = (
                f"{' '.join(draws.choices(WORDS, k=LENGTH))},{('good', 'bad')[n % 2]}" for n in range(ROWS)
            )
            (file := Path(scratch, f"{number}.csv")).write_text("\n".join(["text,label", *rows]))
            tasks[str(number + 1)] = {"train": str(file)}
        fields = {
            "name": "growth",
            "tasks": tasks,
            "backbone": {"model": "google-t5/t5-small", "max_length": LENGTH},
            "data": {"train_per_class": 8, "validation_per_class": 4},
            "params": {"prefix_length": 10, "epochs": 4},
        }
        prepared = prepare(validate(fields), search=False)
        setup = RunnerSetup(
            prepared.model, "cuda" if torch.cuda.is_available() else "cpu", torch.get_num_threads()
        )
        runner = JobRunner(setup, Store(Folder.at(scratch).child("stages")), prepared.splits.__getitem__)
        params, names = prepared.plan.given("mocl"), list(tasks)
        runner.run(prepared.plan.chain("mocl", names[-1:], 0, params).job(0, {}), Unwatched())  # warms up
        chain, stages = prepared.plan.chain("mocl", names, 0, params), dict[int, Stage]()
        for index, spec in enumerate(chain.specs):
            stages[index] = Stage(spec, runner.run(chain.job(index, stages), Unwatched()))
            facts = stages[index].facts
            print(
                f"task {index + 1}: {facts.seconds:.2f} s, {facts.peak_memory_bytes / 2**20:.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    main()
