"""A sweep file as a whole. `docs/sweep-file.md` is the users' reference."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from mocl_dist.spec.backbone import BackboneSpec
from mocl_dist.spec.params import Compose, ParamsSpec
from mocl_dist.spec.search import SearchSpec
from mocl_dist.spec.section import OneOrMore, Section, Seed
from mocl_dist.spec.tasks import DataSpec, TaskSpec
from mocl_dist.spec.workers import MemorySpec, WorkersSpec


class Figure(Section):
    """A published result, in points."""

    method: str
    router: str = "known"
    average: float
    orders: list[float] = []
    forward_transfer: float | None = None


class Published(Section):
    source: str
    preset: str  # the preset whose settings are the publication's
    rows: dict[str, dict[Literal["train", "test"], int]] = {}  # {task: {split: its size there}}
    total_rows: int | None = None  # of all tasks, where only that is published
    figures: list[Figure]


class SweepSpec(Section):
    name: str = Field(pattern=r"^\w[\w .+-]*$", max_length=120)
    description: str = ""
    plugins: Annotated[list[str], OneOrMore] = []  # files, or installed modules
    backbone: BackboneSpec = BackboneSpec()
    engine: Literal["torch", "deepspeed"] = "torch"
    memory: MemorySpec = MemorySpec()
    workers: WorkersSpec = WorkersSpec()
    tasks: dict[str, TaskSpec] = Field(min_length=1, max_length=1000)
    data: DataSpec = DataSpec()
    orders: list[Annotated[list[str], Field(min_length=1)]] = []  # by default, the tasks as listed
    seeds: Annotated[list[Seed], OneOrMore] = Field(default=[0], min_length=1)
    methods: Annotated[list[str], OneOrMore] = Field(default=["mocl"], min_length=1)
    routers: Annotated[list[str], OneOrMore] = ["blend", "key", "gaussian"]
    compose: Compose = Compose()
    scoring: Literal["rank", "likelihood", "generate"] = "rank"
    whole_curves: bool = False  # score every validation row, also in an epoch that can no longer be the best
    params: ParamsSpec = ParamsSpec()
    search: SearchSpec | None = None
    tracking: Annotated[list[Literal["tensorboard", "mlflow", "wandb"]], OneOrMore] = []
    published: Published | None = None

    @field_validator("orders", mode="before")
    @classmethod
    def _allow_one_flat_order(cls, value: Any) -> Any:
        is_flat = isinstance(value, list) and value and all(isinstance(task, str) for task in value)
        return [value] if is_flat else value
