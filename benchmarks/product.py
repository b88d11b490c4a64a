"""The product's own training loop, with training and validation timed apart."""

import copy
from typing import Any

import torch

from benchmarks.workload import BATCH_SIZE, LABELS, MODULES, PREFIX_LENGTH, RATE, Seconds, Split, clock
from mocl_dist.backbones.base import Backbone
from mocl_dist.backbones.frozen import FrozenBackbone
from mocl_dist.backbones.networks.t5 import T5
from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.learning.config import TrainConfig
from mocl_dist.learning.inputs import Examples, inputs_of
from mocl_dist.learning.predicting import Predictor
from mocl_dist.learning.task import Task
from mocl_dist.learning.trainer import Trainer
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.modules.prefix import Prefix

NAMES = tuple(map(str, range(len(LABELS))))
TASK = TaskInfo("dbpedia", NAMES, NAMES, LABELS, "accuracy")
CONFIG = TrainConfig(
    TASK, "mocl", 0, "prefix", PREFIX_LENGTH, RATE, epochs=40, patience=40, batch_size=BATCH_SIZE
)


class TimedTrainer(Trainer):
    def timed_epoch(self) -> Seconds:
        started = clock(self.device)
        self.run_epoch()
        return Seconds(self._validation_started - started, clock(self.device) - self._validation_started)

    def _validate(self, weights: TaskWeights, to_beat: float | None = None) -> tuple[float | None, int]:
        self._validation_started = clock(self.device)
        return super()._validate(weights, to_beat)


def new_backbone(
    source: Any, device: torch.device, dtype: torch.dtype, engine: str, setting: str
) -> Backbone:
    return FrozenBackbone(T5(copy.deepcopy(source).to(dtype)), device, engine, setting)


def run_epochs(
    backbone: Backbone, train: Split, score: Split, epochs: int, modules: int = MODULES
) -> list[Seconds]:
    """Every epoch scores every row."""
    draws, device = torch.Generator().manual_seed(0), backbone.device
    history = []
    for _ in range(modules - 1):
        module = Prefix().create(backbone.geometry, PREFIX_LENGTH, draws)
        key = torch.rand(backbone.geometry.width, generator=draws).to(device)
        history.append(TaskWeights(CONFIG, {name: each.to(device) for name, each in module.items()}, key, {}))
    task = Task(Predictor(backbone), CONFIG, history, _examples(backbone, train), _examples(backbone, score))
    trainer = TimedTrainer(task, whole_curves=True)
    return [trainer.timed_epoch() for _ in range(epochs)]


def _examples(backbone: Backbone, split: Split) -> Examples:
    rows = Rows(split.tokens, split.labels, NAMES, "")
    return Examples(TASK, rows, inputs_of(backbone, split.tokens, lambda: split.embeddings))
