"""What the store's record says about each kind of entry. The fields' names are part of the stored format."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from mocl_dist.learning.config import Epoch, TrainConfig
from mocl_dist.store import Record


class Facts(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True)

    seconds: float = 0  # how long the work took

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls.model_validate(record.facts)

    def stored(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)


class CheckpointFacts(Facts):
    """A stage that is still training."""

    epochs: list[Epoch]


class StageFacts(CheckpointFacts):
    """A finished stage."""

    config: TrainConfig = Field(validation_alias="recipe", serialization_alias="recipe")
    parent: str | None  # the key of the stage before it
    validation: float | None  # the score of the weights that were kept
    best_epoch: int  # counted from 1
    module_weight: float | None  # the new module's mean weight over the training rows
    parameters: int  # the number in the module, or 0 when it was pruned
    sizes: dict[str, int] | None = None  # the size of each group of tensors; a trial's copy may lack this
    statistics: str | None = None  # the key of the entry that holds what the gaussian router reads
    engine: str
    device: str
    memory_setting: str
    peak_memory_bytes: int


class ScoreFacts(Facts):
    """The predictions for one task's rows."""

    rows: int
    scores: dict[str, float]  # by metric
    weights: dict[str, float] | None = None  # with the task known: the mean weight of each task's module
    # With the task unknown: how many rows were routed to each task. Text that is no task's label has None.
    routes: list[tuple[str | None, int]] = []


class FitFacts(Facts):
    """What a router keeps of one task."""

    parameters: int = 0  # the number in its tensors
