"""The jobs of a worker: training, fitting and scoring. Each result is keyed by all that decides it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from mocl_dist.backbones.sources.identity import ModelId
from mocl_dist.data.rows import TaskInfo
from mocl_dist.learning.config import Epoch, Scoring, TrainConfig
from mocl_dist.learning.steps import Step
from mocl_dist.registry import Plugin
from mocl_dist.runs.facts import StageFacts
from mocl_dist.spec.traits import ALL_AT_ONCE, MethodTraits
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
        """The key of the routers' default fit, which depends only on the backbone and the rows."""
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
class RouterSpec:
    """A router, with all that decides what it does."""

    name: str
    code: str = ""  # identifies its code; see `Registry.code`
    params: dict[str, Any] = field(default_factory=dict)
    has_own_fit: bool = False  # if not, it reads the class statistics that are stored with every stage

    @property
    def settings(self) -> list[Any]:
        """What it adds to a key besides its name. A built-in router adds nothing."""
        return [each for each in (self.code, self.params) if each]


@dataclass(frozen=True)
class FitJob:
    """Fits a router to a stage's training rows. It reads no weights, so all methods and orders share it."""

    spec: StageSpec
    router: RouterSpec

    @cached_property
    def key(self) -> str:
        spec, router = self.spec, self.router
        if not router.has_own_fit:
            return spec.statistics_key
        rows = [spec.model, spec.config.task, spec.train]
        return f"{SCORES}/" + digest(["fit", *rows, router.name, *router.settings])

    def __str__(self) -> str:
        return f"fitting router {self.router.name} to {self.spec.config.task.name}"


@dataclass(frozen=True)
class RoutedJob:
    """Scores the test rows of one of the tasks that `stages` have learnt, as if their task were unknown."""

    test: str
    task: int
    router: RouterSpec
    traits: MethodTraits
    stages: tuple[Stage, ...]
    known: Record  # the known-task score, whose predictions are reused for rows that are routed correctly

    @cached_property
    def key(self) -> str:
        stages, router = [stage.identity for stage in self.stages], self.router
        return f"{SCORES}/" + digest([self.test, self.task, router.name, stages, *router.settings])

    @property
    def reuses_known(self) -> bool:
        """Whether only the rows that are sent astray have to be predicted again."""
        return self.router.name not in ALL_AT_ONCE

    def __str__(self) -> str:
        return f"scoring {self.stages[self.task].spec.config.task.name} with router {self.router.name}"


@dataclass(frozen=True)
class ScoredTask:
    """A task's test rows, with all that decides their score where no stage of that task does."""

    task: TaskInfo
    rows: str  # their digest
    model: str
    scoring: Scoring = "rank"
    metric_code: str = ""


@dataclass(frozen=True)
class UnlearntJob:
    """Scores a task that none of `stages` has learnt. The task supplies its prompt and its labels.

    Without stages, the backbone answers alone. Without a router, the last stage's composition does.
    """

    scored: ScoredTask
    stages: tuple[Stage, ...] = ()
    router: RouterSpec | None = None
    traits: MethodTraits = field(default_factory=MethodTraits)
    classes_of: tuple[TaskInfo, ...] = ()  # if given, the backbone chooses among all these tasks' classes

    @property
    def test(self) -> str:
        return self.scored.rows

    @cached_property
    def key(self) -> str:
        stages = [stage.identity for stage in self.stages]
        return f"{SCORES}/" + digest(["unlearnt", self.scored, stages, self.router, self.classes_of])

    def __str__(self) -> str:
        after = f"after {self.stages[-1].spec.config.task.name}" if self.stages else "with no module"
        return f"scoring {self.scored.task.name} {after}"


ScoreJob = KnownJob | RoutedJob | UnlearntJob
Job = StageJob | FitJob | ScoreJob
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
