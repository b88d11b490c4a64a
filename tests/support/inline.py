"""A sweep's jobs in this process, for tests that look inside a stage."""

from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.runs.jobs import RunnerSetup
from mocl_dist.runs.runner import JobRunner
from mocl_dist.runs.walk import stage_requests, walk, walk_run
from mocl_dist.spec import load_sweep
from mocl_dist.store import Folder, Store


class Unwatched:
    def check(self):
        pass

    def step(self, step):
        pass

    def report(self, epochs):
        pass


class Inline:
    def __init__(self, file, out, *overrides, **setup):
        self.prepared = prepare(load_sweep(file, overrides), search=True)
        self.plan, self.store = self.prepared.plan, Store(Folder.at(out).child("stages"))
        setup = RunnerSetup(self.prepared.model, plugins=self.plan.registry.plugins, **setup)
        self.runner = JobRunner(setup, self.store, self.prepared.splits.__getitem__)

    def run(self, job, watcher=None):
        return self.runner.run(job, watcher or Unwatched())

    def train(self, chain, length=None):
        stages, indices = {}, range(len(chain.specs))[:length]
        walk(stage_requests(chain, stages, indices), lambda request: self.run(request.job))
        return stages

    def run_of(self, method, order=1):
        return self.plan.runs(method, "given", self.plan.given(method))[order - 1]

    def result(self, method, order=1):
        return walk_run(self.run_of(method, order), self.run)

    def job(self, method, index):
        """With the stages before it trained."""
        chain = self.run_of(method).chain
        return chain.job(index, self.train(chain, index))

    def task(self, method, index):
        return self.runner.task_of(self.job(method, index))

    def task_weights(self, method):
        return self.runner._load(list(self.train(self.run_of(method).chain).values()))

    def test_examples(self, task):
        ready = self.prepared.tasks[task]
        return self.runner._examples(ready.info, ready.test.digest)


class StopsAt(Unwatched):
    def __init__(self, epoch, error):
        self.epoch, self.error, self.seen = epoch, error, []

    def report(self, epochs):
        self.seen.append(len(epochs))
        if len(epochs) == self.epoch:
            raise self.error
