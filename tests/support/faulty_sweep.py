"""The sweep command, with real workers that log their epochs, and stall or crash where a test says.

$FAULT is JSON: {"folder": ..., "crash": TASK} or {"folder": ..., "stall": [TASK, SEED, EPOCH]}.
A stalled worker writes its process id to FOLDER/stalled, and waits for FOLDER/go. It stalls only once.
"""

import json
import os
import time
from functools import partial
from pathlib import Path

from mocl_dist.pool.worker import Briefing, open_workshop
from mocl_dist.runs.jobs import StageJob


class FaultyDoer:
    def __init__(self, fault, *arguments):
        self.fault, self.folder, self.workshop = fault, Path(fault["folder"]), open_workshop(*arguments)

    def do(self, job, watcher):
        self.job, self.watcher = job, watcher
        if isinstance(job, StageJob) and job.step.recipe.task.name == self.fault.get("crash"):
            self._log("crashes", job.key)
            os._exit(1)
        record = self.workshop.do(job, self)
        if isinstance(job, StageJob):
            self._log("finished", job.key)
        return record

    def check(self):
        self.watcher.check()

    def report(self, epochs):
        self._log("epochs", f"{self.job.key} {len(epochs)}")
        self.watcher.report(epochs)
        recipe, marker = self.job.step.recipe, self.folder / "stalled"
        if [recipe.task.name, recipe.seed, len(epochs)] == self.fault.get("stall") and not marker.exists():
            marker.write_text(f"{os.getpid()} {self.job.key}")
            while not (self.folder / "go").exists():
                time.sleep(0.1)

    def _log(self, name, line):
        with (self.folder / name).open("a") as file:
            print(line, file=file)


if __name__ == "__main__":
    from mocl_dist import cli
    from mocl_dist.driver import preparing
    from tests.support.faulty_sweep import FaultyDoer as ImportableDoer

    preparing.Briefing = partial(Briefing, open_doer=partial(ImportableDoer, json.loads(os.environ["FAULT"])))
    cli.sweep_main()
