"""What many variants cost the driver and the report, in CPU time and memory.

    python -m benchmarks.driver [--variants 25 256] [KEY=VALUE ...]

Each variant has four tasks of 5,000 test rows and five seeds, which makes 100,000 predictions. The jobs only
make up their answers, and their own CPU time is left out. Everything else is the real sweep.
"""

import argparse
import io
import multiprocessing
import random
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.simulation import Pace, Sleeper
from mocl_dist.commands.report import report
from mocl_dist.data.rows import Rows, SplitId
from mocl_dist.driver.sweeping import write_sweep
from mocl_dist.runs.facts import ScoreFacts
from mocl_dist.runs.jobs import Job, KnownJob, RunnerSetup, Watcher
from mocl_dist.store import Record, Store

TASKS, TEST_ROWS, SEEDS = "abcd", 5000, 5
CLASSES = ["business", "science", "sports", "world"]
WORDS = ["river", "market", "winter", "engine", "garden", "letter", "music", "bridge"]


class Guesser:
    """Trains nothing, and answers four rows in five correctly."""

    seconds = 0.0  # of CPU time, in all

    def __init__(self, setup: RunnerSetup, store: Store, find_rows: Callable[[SplitId], Rows]) -> None:
        self.store, self.find_rows = store, find_rows

    def run(self, job: Job, watcher: Watcher) -> Record:
        started = time.thread_time()
        record = (
            self._guess(job) if isinstance(job, KnownJob) else Sleeper(Pace(), self.store).run(job, watcher)
        )
        Guesser.seconds += time.thread_time() - started
        return record

    def _guess(self, job: KnownJob) -> Record:
        task = job.owner.spec.config.task.name
        labels = self.find_rows((task, job.test)).label_names()
        draws = np.random.default_rng(list(job.key.encode()))
        answers = np.where(draws.random(len(labels)) < 0.73, labels, draws.choice(CLASSES, len(labels)))
        right = (answers == labels).astype(float)
        columns = {"prediction": pa.array(answers, pa.string()), "confidence": draws.random(len(labels))}
        file = io.BytesIO()
        pq.write_table(
            pa.table(columns | {"routed_task": pa.repeat(task, len(labels)), "score": right}), file
        )
        facts = ScoreFacts(rows=len(labels), scores={"accuracy": right.mean()})
        return self.store.put(job.key, "predictions.parquet", file.getvalue(), facts.stored())


def write_tasks(folder: Path) -> dict[str, Any]:
    draws, tasks = random.Random(0), dict[str, Any]()
    for task in TASKS:
        tasks[task] = {}
        for split, rows in (("train", 200), ("test", TEST_ROWS)):
            texts = (f"{split} {row} {' '.join(draws.choices(WORDS, k=8))}" for row in range(rows))
            lines = (f"{text},{CLASSES[row % len(CLASSES)]}" for row, text in enumerate(texts))
            (file := folder / f"{task}-{split}.csv").write_text("\n".join(["text,label", *lines]))
            tasks[task][split] = str(file)
    return tasks


def sweep(out: Path, variants: int, overrides: Sequence[str]) -> None:
    fields = {
        "name": "many",
        "backbone": {"model": "google-t5/t5-small"},
        "tasks": write_tasks(out),
        "seeds": list(range(SEEDS)),
        "routers": [],
        "params": {"epochs": 5},
        "variants": {"params.lr": [(number + 1) / 1000 for number in range(variants)]},
    }
    with patch("mocl_dist.driver.steps.preparing.open_job_runner", Guesser):
        write_sweep(fields, overrides, data_dir=None, out=out, search=True, workers=0)


def measured(work: Callable[..., object], *arguments: object) -> str:
    started = time.process_time()
    with redirect_stdout(io.StringIO()):
        work(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts it in KiB
    return f"{time.process_time() - started - Guesser.seconds:.1f} CPU s and {peak / 1e9:.2f} GB"


def in_new_process(work: Callable[..., object], *arguments: object) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measured, work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--variants", type=int, nargs="+", default=[25, 256])
    arguments = parser.parse_intermixed_args()
    for variants in arguments.variants:
        with tempfile.TemporaryDirectory() as out:
            driver = in_new_process(sweep, Path(out), variants, arguments.overrides)
            page = in_new_process(report, [f"{out}/many"])
        print(f"{variants} variants: the driver takes {driver}, and `mocl-dist report` {page}", flush=True)


if __name__ == "__main__":
    main()
