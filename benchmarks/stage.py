"""Whole stages of `mtl5_t5` on real rows and weights, against `stock`: `python -m benchmarks.stage`.

The product learns the first order's tasks with `mocl`. Without early ending every epoch costs the same, so
one epoch of `stock`, and one whole validation of the product, stand for those of all epochs.
"""

import argparse
from collections import defaultdict
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.baselines import Baseline
from benchmarks.product import TimedTrainer
from benchmarks.tables import header, row
from benchmarks.workload import Seconds, Split, describe, fastest_dtype, timed
from mocl_dist.backbones.loading import DTYPES, load_backbone
from mocl_dist.backbones.sources.identity import fetch_files
from mocl_dist.backbones.sources.pretrained import load_model
from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.driver.steps.preparing import Prepared, prepare
from mocl_dist.learning.config import Epoch, TrainConfig
from mocl_dist.learning.inputs import Examples, inputs_of
from mocl_dist.learning.predicting import Predictor
from mocl_dist.learning.task import Task
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.spec import load_sweep

STOCK_BATCHES = {"cpu": (16, 32, 64), "cuda": (128, 256)}  # stock scores with the fastest of these


@dataclass(frozen=True)
class Cost:
    """A stage's seconds, with those for its rows' queries."""

    training: float
    validation: float


class Stages:
    def __init__(self, prepared: Prepared, device: str) -> None:
        self.predictor = Predictor(load_backbone(prepared.model, device))
        self.device, self.dtype = self.predictor.backbone.device, DTYPES[prepared.model.precision]
        self.source = load_model(fetch_files(prepared.model), self.dtype, pooled=False).requires_grad_(False)
        self.history: list[TaskWeights] = []
        self.stock_batches: tuple[int, ...] = STOCK_BATCHES[device]

    def learn(
        self, config: TrainConfig, *splits: Rows, validation_rows: int | None
    ) -> tuple[dict[str, Cost], list[Epoch]]:
        train, validation = map(partial(self._examples, config.task), splits, (None, validation_rows))
        queries = [timed(lambda: train.inputs.embeddings, self.device), 0.0]
        if self.history:  # a first stage mixes nothing
            queries[1] = timed(lambda: validation.inputs.embeddings, self.device)
        trainer = TimedTrainer(Task(self.predictor, config, list(self.history), train, validation))
        epochs: list[Seconds] = []
        while not trainer.done:
            epochs.append(trainer.timed_epoch())
        stock = self._stock(config, train, validation, len(epochs))
        self.history.append(trainer.finish().weights)
        training = queries[0] + sum(each.training for each in epochs)
        return {
            "stock": stock,
            "whole": Cost(training, queries[1] + len(epochs) * epochs[0].scoring),
            "early": Cost(training, queries[1] + sum(each.scoring for each in epochs)),
        }, trainer.epochs

    def _examples(self, task: TaskInfo, rows: Rows, limit: int | None) -> Examples:
        chosen = np.random.default_rng(0).permutation(len(rows))[:limit]
        rows = replace(rows, tokens=rows.tokens.take(chosen), labels=rows.labels[chosen])
        return Examples(task, rows, inputs_of(self.predictor.backbone, rows.tokens))

    def _stock(self, config: TrainConfig, train: Examples, validation: Examples, epochs: int) -> Cost:
        stock = Baseline(
            self.source,
            self.device,
            self.dtype,
            False,
            config.task.label_tokens,
            len(self.history) + 1,
            config.size,
        )
        train_queries, training = self._split(stock, train, True)
        validation_queries, scoring = self._split(stock, validation, bool(self.history))
        scorings = {
            size: timed(partial(stock.score, scoring, size), self.device) for size in self.stock_batches
        }
        if self.device.type == "cpu":  # the first task's choice serves the others; trying takes long here
            self.stock_batches = (min(scorings, key=scorings.__getitem__),)
        # A GPU's first steps set its libraries up.
        trainings = [
            timed(partial(stock.train, training), self.device)
            for _ in range(1 if self.device.type == "cpu" else 2)
        ]
        return Cost(
            train_queries + epochs * min(trainings), validation_queries + epochs * min(scorings.values())
        )

    def _split(self, stock: Baseline, examples: Examples, needs_queries: bool) -> tuple[float, Split]:
        """With the seconds that its queries take."""
        split = Split(
            examples.rows.tokens, examples.labels, torch.ones(len(examples), self.source.config.d_model)
        )
        if not needs_queries:
            return 0.0, split
        return timed(partial(stock.embed, split, self.stock_batches[0]), self.device), split


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="of mtl5_t5's fields, such as params.epochs=8")
    parser.add_argument("--data-dir", type=Path, help="as for a sweep; without it, rows come from the hub")
    parser.add_argument("--validation-rows", type=int, help="a random sample of each task's")
    options = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    small = ["backbone.model=google-t5/t5-small"] if device == "cpu" else []
    precision = "bf16" if fastest_dtype(device) == torch.bfloat16 else "fp32"
    overrides = ["seeds=[0]", "engine=torch", f"backbone.precision={precision}", *small, *options.overrides]
    shipped, spec = (load_sweep("mtl5_t5", each, options.data_dir) for each in ([], overrides))
    prepared = prepare(spec, search=False)
    stages = Stages(prepared, device)
    print(f"{describe(stages.device)}\n{prepared.model.model} in {precision}")

    header("Task", "Epochs", "Best score", "Rows scored", "stock s", "Whole curves s", "Ending early s")
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))  # for each contender
    for stage in prepared.plan.runs("mocl", "given", prepared.plan.given("mocl"))[0].chain.specs:
        config, task = stage.config, prepared.tasks[stage.config.task.name]
        train, validation = task.train[config.seed], task.validation[config.seed]
        costs, epochs = stages.learn(config, train, validation, validation_rows=options.validation_rows)
        scored = [each.validation_rows or 0 for each in epochs]
        best = max(each.validation or 0.0 for each in epochs)
        cells = (f"{cost.training:.1f} + {cost.validation:.1f}" for cost in costs.values())
        row(config.task.name, len(epochs), best, f"{np.mean(scored) / scored[0]:.0%}", *cells)

        assert shipped.data.train_per_class and shipped.data.validation_per_class
        seconds = np.array([astuple(cost) for cost in costs.values()])
        per_class = [shipped.data.train_per_class / len(train), shipped.data.validation_per_class / scored[0]]
        totals["Training"] += seconds[:, 0]
        totals["Validation"] += seconds[:, 1]
        totals["The stages"] += seconds.sum(1)
        totals["The stages, scaled to all of mtl5_t5's rows"] += (
            seconds @ per_class * len(config.task.classes)
        )

    header("Against stock", "Whole curves", "Ending early")
    for name, (stock, *ours) in totals.items():
        row(name, *(f"{stock / each:.2f}x" for each in ours))


if __name__ == "__main__":
    main()
