"""The driver's interface to whatever does the jobs. It needs no Ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from mocl_dist.learning.config import Epoch, TrainConfig
from mocl_dist.learning.steps import Step
from mocl_dist.runs.run import Run, RunResult

STEP_SECONDS = 1.0  # the least time between two reports of a step, since each one waits for the device


class Owner(NamedTuple):
    """The variant that work is done for. A sweep without variants is its own only variant."""

    number: int = 0  # its place among the variants that share the executor
    rank: int = 0  # the work of a lower rank goes first


SOLE_OWNER = Owner()


@dataclass(frozen=True)
class Position:
    """How far a stage has got."""

    epoch: int
    loss: float  # the epoch's mean so far
    validation: tuple[int, float] | None  # the latest epoch that was scored on all rows, and its score
    steps: tuple[int, int] | None = None  # done and in all; None once the epoch has ended

    @classmethod
    def after(cls, epochs: Sequence[Epoch]) -> Self:
        return cls(len(epochs), epochs[-1].loss, _latest_validation(epochs))

    @classmethod
    def at(cls, step: Step) -> Self:
        steps = step.number, step.steps_per_epoch
        return cls(len(step.epochs) + 1, step.read_loss(), _latest_validation(step.epochs), steps)


def _latest_validation(epochs: Sequence[Epoch]) -> tuple[int, float] | None:
    scored = [(n, each.validation) for n, each in enumerate(epochs, 1) if each.validation is not None]
    return scored[-1] if scored else None


@dataclass(frozen=True)
class RunningJob:
    owner: Owner
    name: str
    trains: bool
    position: Position | None = None  # None until a stage's first report


class Curve(NamedTuple):
    """The epochs so far of a stage that is training."""

    owner: Owner
    key: str
    config: TrainConfig
    epochs: Sequence[Epoch]


@dataclass(frozen=True)
class Progress:
    trained: int
    reused: int
    stopped: int
    waiting: int  # distinct stages asked for and not finished, the running ones included
    running: Sequence[RunningJob]
    scores_left: int  # counted once for each run that needs them
    training_seconds: float
    seconds_per_score: float  # the mean of those that were computed, for runs or for trials
    curves: Sequence[Curve]  # of the stages that ended an epoch since the last call
    workers: int = 1
    unplaced: int = 0  # workers that wait for a node
    notes: Sequence[tuple[int, str]] = ()  # other processes' log records since the last call

    @property
    def training(self) -> int:
        return sum(job.trains for job in self.running)


@dataclass(frozen=True)
class Load:
    """What the driver needs to know in order to begin and end variants."""

    ended: Sequence[Owner]  # those of the owners asked about whose runs have all ended
    jobs: int  # running, or ready to run
    workers: int  # the most that there may be
    is_halted: bool


class Executor(Protocol):
    def start_runs(self, runs: Sequence[Run], owner: Owner = SOLE_OWNER) -> None: ...

    def finish_runs(self) -> None:
        """Waits for all the runs that were started. Raises the error that halted all work, if any."""

    def results(
        self, owner: Owner = SOLE_OWNER, timeout: float | None = None
    ) -> tuple[list[RunResult], set[str]]:
        """Returns an owner's results so far, and the keys of the stages that were trained for it."""

    def release(self, owner: Owner) -> None:
        """Forgets an owner whose results have been written."""

    def progress(self) -> Progress: ...

    def halt(self, error: Exception) -> None: ...
