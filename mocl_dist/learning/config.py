"""What decides a stage, apart from the backbone, the rows and the stages before it."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from mocl_dist.data.rows import TaskInfo
from mocl_dist.spec import Params

ADDED = {
    "added": True
}  # keeps a field out of keys while it has its default, so that stored stages stay valid

Scoring = Literal["rank", "likelihood", "generate"]


@dataclass(frozen=True)
class TrainConfig:
    """The settings that a stage is trained with. The fields' names are part of the stored format."""

    task: TaskInfo
    method: str = field(metadata={"alias": "rule"})  # stored as "rule" in files and keys
    seed: int
    kind: str  # the kind of module
    size: int  # the module's prefix length or rank
    lr: float
    epochs: int
    patience: int
    batch_size: int
    key_init: Literal["uniform", "mean"] = "mean"
    weighting: Literal["softmax", "cosine"] = "softmax"
    prune_threshold: float = 0.0
    scoring: Scoring = "rank"
    method_params: dict[str, Any] = field(default_factory=dict, metadata=ADDED)
    module_params: dict[str, Any] = field(default_factory=dict, metadata=ADDED)
    # identifies each component's code, by role; see `Registry.code`
    code: dict[str, str] = field(default_factory=dict, metadata=ADDED)

    # The trainer's parameters that have no field above, where they differ from their defaults.
    training_params: dict[str, Any] = field(default_factory=dict, metadata=ADDED)

    @property
    def training(self) -> Params:
        """All of the trainer's parameters."""
        named = {name: getattr(self, name) for name in NAMED_PARAMS}
        return Params(module=self.kind, **named, **self.training_params)

    @property
    def components(self) -> dict[Literal["method", "module", "metric"], str]:
        return {"method": self.method, "module": self.kind, "metric": self.task.metric}


NAMED_PARAMS = tuple(each.name for each in fields(TrainConfig) if each.name in Params.model_fields)


@dataclass(frozen=True)
class Epoch:
    loss: float  # the mean training loss, without the task key's loss
    validation: float | None  # None if validation stopped early because the epoch could not be the best
    seconds: float
    last: bool  # whether training ends with this epoch
    validation_rows: int | None = None  # how many rows were scored, if that was recorded
