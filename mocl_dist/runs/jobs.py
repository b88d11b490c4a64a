"""The jobs that a worker does: training and scoring. Each result is keyed by all that decides it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from mocl_dist.backbones.sources.identity import ModelId
from mocl_dist.learning.config import Epoch, TrainConfig
from mocl_dist.learning.steps import Step
from mocl_dist.registry import Plugin
from mocl_dist.runs.facts import StageFacts
from mocl_dist.spec.traits import MethodTraits
from mocl_dist.store import Record, digest
from mocl_dist.store.entries import SCORES


def model_key(model: ModelId) -> str:
    """Hashes the backbone. Its name and location are left out, because they change no result."""
    return digest([model.digest, model.max_length, model.precision, model.pooling])


@dataclass(frozen=True)
class StageSpec:
    """Everything that decides a stage's result, except its parent stage."""

    model: str
    config: TrainConfig
    train: str  # this and `validation` are the digests of the splits' rows
    validation: str

    def stored(self) -> dict[str, Any]:
        """Returns the fields that a key is made from. Their names are part of the stored format."""
        return {
            "model": self.model,
            "recipe": self.config,
            "train": self.train,
            "validation": self.validation,
        }

    @property
    def statistics_key(self) -> str:
        """The key of the gaussian router's statistics, which depend only on the backbone and the rows."""
        return f"{SCORES}/" + digest(["statistics", self.model, self.train])


@dataclass(frozen=True)
class Stage:
    spec: StageSpec
    record: Record

    @property
    def facts(self) -> StageFacts:
        return StageFacts.of(self.record)

    @property
    def identity(self) -> tuple[str, str]:
        # A GPU does not retrain to the same bytes, so the key alone would not do.
        return self.record.key, self.record.checksum


@dataclass(frozen=True)
class StageJob:
    spec: StageSpec
    history: tuple[Stage, ...]

    @cached_property
    def key(self) -> str:
        return digest([self.spec.stored(), self.history[-1].identity if self.history else None])

    def __str__(self) -> str:
        config = self.spec.config
        return f"{config.task.name} (seed {config.seed}, lr {config.lr:.3g}, size {config.size})"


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
        return f"scoring {self.owner.spec.config.task.name}"


@dataclass(frozen=True)
class RoutedJob:
    """Scores the test rows of one task of a finished run, as if their task were unknown."""

    test: str
    task: int
    router: str
    traits: MethodTraits
    stages: tuple[Stage, ...]
    known: Record  # the known-task score, whose predictions are reused for rows that are routed correctly
    code: str = ""  # identifies the router's code; the stages' keys cover the method's and the metric's

    @cached_property
    def key(self) -> str:
        stages = [stage.identity for stage in self.stages]
        return f"{SCORES}/" + digest([self.test, self.task, self.router, stages, *filter(None, [self.code])])

    def __str__(self) -> str:
        return f"scoring {self.stages[self.task].spec.config.task.name} with router {self.router}"


Job = StageJob | KnownJob | RoutedJob
Listener = Callable[[Sequence[Epoch]], None]  # is told a stage's epochs so far


class Watcher(Protocol):
    """Follows a running job. `check` and `report` raise AbandonedError once nobody waits for the job."""

    def check(self) -> None: ...

    def step(self, step: Step) -> None: ...

    def report(self, epochs: Sequence[Epoch]) -> None: ...


@dataclass(frozen=True)
class RunnerSetup:
    """How jobs are done. Only `model` and `plugins` change their results beyond rounding."""

    model: ModelId
    device: str = "cpu"
    threads: int = 1
    engine: str = "torch"
    limit_gib: float | None = None
    gpu_share: float = 1.0
    checkpoint_seconds: float = 30
    whole_curves: bool = False
    plugins: tuple[Plugin, ...] = ()
