"""A sweep file as a whole. `docs/sweep-file.md` is the users' reference."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from mocl_dist.spec.backbone import BackboneSpec
from mocl_dist.spec.data import DataSpec
from mocl_dist.spec.evaluate import EvaluateSpec
from mocl_dist.spec.params import Compose, ParamsSpec
from mocl_dist.spec.search import SearchSpec
from mocl_dist.spec.section import OneOrMore, Section, Seed
from mocl_dist.spec.tasks import MAX_TASKS, TaskSpec
from mocl_dist.spec.workers import MemorySpec, WorkersSpec


class Figure(Section):
    """A published result, in points."""

    method: str = Field(description="The method that was scored.")
    router: str = Field(
        default="known", description="The router that it was scored under, or `known` if the task was given."
    )
    average: float = Field(description="The average score.")
    orders: list[float] = Field(default=[], description="The score of each order.")
    forward_transfer: float | None = Field(default=None, description="The forward transfer.")


class Published(Section):
    source: str = Field(description="The citation.")
    preset: str = Field(description="The preset whose settings are those of the publication.")
    rows: dict[str, dict[Literal["train", "test"], int]] = Field(
        default={},
        description="The published sizes of the data, as `{task: {train or test: size}}`. A smaller "
        "source departs from the publication, and so does a larger one unless `data` limits "
        "its rows.",
    )
    total_rows: int | None = Field(
        default=None, description="The number of rows in all tasks together, where only that is published."
    )
    figures: list[Figure] = Field(description="A list of the published results.")


class SweepSpec(Section):
    name: str = Field(
        pattern=r"^\w[\w .+-]*$",
        max_length=120,
        description="The name of the sweep's folder of results. By default it is the file's name, and it "
        "is never inherited.",
    )
    description: str = Field(
        default="",
        description="One line for `mocl-dist list` and the report. It is dropped when an override, or a "
        "file that extends this one, changes the experiment.",
    )
    plugins: Annotated[list[str], OneOrMore] = Field(
        default=[],
        description="Python files or installed modules that add methods, routers, kinds of module or "
        "metrics. See [Your own method](own-method.md).",
    )
    backbone: BackboneSpec = Field(
        default=BackboneSpec(), description="The frozen pretrained model. See [backbone](#backbone)."
    )
    engine: Literal["torch", "deepspeed"] = Field(
        default="torch", description="What runs the backbone: `torch` or `deepspeed`."
    )
    memory: MemorySpec = Field(
        default=MemorySpec(), description="The limit on GPU memory. See [memory](#memory)."
    )
    workers: WorkersSpec = Field(
        default=WorkersSpec(), description="The devices, retries and checkpoints. See [workers](#workers)."
    )
    tasks: dict[str, TaskSpec] = Field(
        min_length=1, max_length=MAX_TASKS, description="The tasks by name. See [tasks](#tasks)."
    )
    data: DataSpec = Field(
        default=DataSpec(),
        description="How many rows are used, and how they are shown to the model. See [data](#data).",
    )
    orders: list[Annotated[list[str], Field(min_length=1)]] = Field(
        default=[],
        description="The orders in which the tasks are learnt, each a list of task names. A flat list is "
        "one order, and `{random: 5}` [draws five](#random-orders). By default, the tasks are learnt as "
        "they are listed.",
    )
    seeds: Annotated[list[Seed], OneOrMore] = Field(
        default=[0],
        min_length=1,
        description="Each seed decides which rows are drawn, the initial weights, the order of the "
        "batches and dropout.",
    )
    methods: Annotated[list[str], OneOrMore] = Field(
        default=["mocl"],
        min_length=1,
        description="The methods to compare, from the [built-in ones](methods.md) and those of `plugins`.",
    )
    routers: Annotated[list[str], OneOrMore] = Field(
        default=["blend", "key", "gaussian"],
        description="The [routers](methods.md#routers) under which methods are scored with the task unknown. "
        "Each method takes those that suit it.",
    )
    evaluate: EvaluateSpec = Field(
        default=EvaluateSpec(), description="What else is scored. See [evaluate](#evaluate)."
    )
    compose: Compose = Field(
        default=Compose(), description="How MoCL weighs its modules. See [compose](#compose)."
    )
    scoring: Literal["rank", "likelihood", "generate"] = Field(
        default="rank",
        description="How a model that answers in tokens picks a class: `rank`, `likelihood` or "
        "`generate`. See [scoring](#scoring).",
    )
    whole_curves: bool = Field(
        default=False,
        description="Score every validation row in every epoch, even once the epoch [can no longer be the "
        "best](methods.md#validation-can-stop-early). Stages that are already stored keep "
        "the curves that they have.",
    )
    params: ParamsSpec = Field(
        default=ParamsSpec(), description="The hyperparameters. See [params](#params)."
    )
    search: SearchSpec | None = Field(
        default=None, description="The hyperparameter search. See [search](#search)."
    )
    tracking: Annotated[list[Literal["tensorboard", "mlflow", "wandb"]], OneOrMore] = Field(
        default=[],
        description="Where to send [live curves](tracking.md): any of `tensorboard`, `mlflow` and `wandb`.",
    )
    published: Published | None = Field(
        default=None,
        description="A paper's figures, to show beside the sweep's own. See [published](#published).",
    )

    @property
    def learnt_tasks(self) -> dict[str, TaskSpec]:
        """The tasks without the held-out ones. Only these enter a run's average."""
        return {name: task for name, task in self.tasks.items() if name not in self.evaluate.held_out}

    @property
    def configs(self) -> list[str]:
        """The sets of parameters with which a trained method gets its final runs."""
        if self.search is None:
            return ["given"]
        return ["given", "tuned"] if self.search.given_runs else ["tuned"]

    @field_validator("orders", mode="before")
    @classmethod
    def _allow_one_flat_order(cls, value: Any) -> Any:
        is_flat = isinstance(value, list) and value and all(isinstance(task, str) for task in value)
        return [value] if is_flat else value
