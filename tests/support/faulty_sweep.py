"""The sweep command, with real workers that log their epochs, and stall or crash where a test says.

$FAULT is JSON: {"folder": ..., "crash": TASK} or {"folder": ..., "stall": [TASK, SEED, EPOCH]}.
A stalled worker writes its process id to FOLDER/stalled, and waits for FOLDER/go. It stalls only once.
"""

import json
import os
import time
from functools import partial
from pathlib import Path

from mocl_dist.pool.context import WorkerContext, open_job_runner
from mocl_dist.runs.jobs import StageJob


class FaultyRunner:
    def __init__(self, fault, *arguments):
        self.fault, self.folder, self.runner = fault, Path(fault["folder"]), open_job_runner(*arguments)

    def run(self, job, watcher):
        self.job, self.watcher = job, watcher
        if isinstance(job, StageJob) and job.spec.config.task.name == self.fault.get("crash"):
            self._log("crashes", job.key)
            os._exit(1)
        record = self.runner.run(job, self)
        if isinstance(job, StageJob):
            self._log("finished", job.key)
        return record

    def check(self):
        self.watcher.check()

    def step(self, step):
        self.watcher.step(step)

    def report(self, epochs):
        self._log("epochs", f"{self.job.key} {len(epochs)}")
        self.watcher.report(epochs)
        config, marker = self.job.spec.config, self.folder / "stalled"
        if [config.task.name, config.seed, len(epochs)] == self.fault.get("stall") and not marker.exists():
            marker.write_text(f"{os.getpid()} {self.job.key}")
            while not (self.folder / "go").exists():
                time.sleep(0.1)

    def _log(self, name, line):
        with (self.folder / name).open("a") as file:
            print(line, file=file)


if __name__ == "__main__":
    from mocl_dist import cli
    from mocl_dist.driver.steps import preparing
    from tests.support.faulty_sweep import FaultyRunner as ImportableRunner

    preparing.WorkerContext = partial(
        WorkerContext, open_runner=partial(ImportableRunner, json.loads(os.environ["FAULT"]))
    )
    cli.sweep_main()
