"""The two kinds of work that a worker does. Each is stored under a key of all that decides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from mocl_dist.backbones.identity import ModelId
from mocl_dist.learning.recipe import Epoch, Recipe
from mocl_dist.store import Record, digest
from mocl_dist.store.entries import SCORES


def model_key(model: ModelId) -> str:
    """Leaves out the model's name and place, which change no result."""
    return digest([model.digest, model.max_length, model.precision, model.pooling])


@dataclass(frozen=True)
class Step:
    """A stage, less its parent."""

    model: str
    recipe: Recipe
    train: str  # digests of rows
    validation: str


@dataclass(frozen=True)
class Stage:
    step: Step
    record: Record

    @property
    def identity(self) -> tuple[str, str]:
        # A GPU does not retrain to the same bytes, so the key alone would not do.
        return self.record.key, self.record.checksum


@dataclass(frozen=True)
class StageJob:
    step: Step
    history: tuple[Stage, ...]

    @cached_property
    def key(self) -> str:
        return digest([self.step, self.history[-1].identity if self.history else None])

    def __str__(self) -> str:
        recipe = self.step.recipe
        return f"{recipe.task.name} (seed {recipe.seed}, lr {recipe.lr:.3g}, size {recipe.size})"


@dataclass(frozen=True)
class KnownJob:
    """Scores `owner`'s test rows with the module of the lineage's last stage."""

    test: str
    owner: Stage
    lineage: tuple[Stage, ...]

    @cached_property
    def key(self) -> str:
        return f"{SCORES}/" + digest([self.test, self.owner.identity, self.lineage[-1].identity])

    def __str__(self) -> str:
        return f"scoring {self.owner.step.recipe.task.name}"


@dataclass(frozen=True)
class RoutedJob:
    """Scores the test rows of the task at an index of a whole run, as if that task were unknown."""

    test: str
    task: int
    router: str
    method: str
    stages: tuple[Stage, ...]
    known: Record  # the rows that are sent home already have their prediction

    @cached_property
    def key(self) -> str:
        stages = [stage.identity for stage in self.stages]
        return f"{SCORES}/" + digest([self.test, self.task, self.router, stages])

    def __str__(self) -> str:
        return f"scoring {self.stages[self.task].step.recipe.task.name} with router {self.router}"


Job = StageJob | KnownJob | RoutedJob


class Watcher(Protocol):
    """Whoever waits for a job. Either call raises AbandonedError once nobody does."""

    def check(self) -> None: ...

    def report(self, epochs: Sequence[Epoch]) -> None: ...


@dataclass(frozen=True)
class WorkshopSetup:
    """How jobs are done. Only `model` changes their results beyond rounding."""

    model: ModelId
    device: str = "cpu"
    threads: int = 1
    engine: str = "torch"
    limit_gib: float | None = None
    gpu_share: float = 1.0
    checkpoint_seconds: float = 30
