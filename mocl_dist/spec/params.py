"""The `params` and `compose` sections of a sweep file."""

from functools import cache
from typing import Any, Literal

from pydantic import ConfigDict, Field

from mocl_dist.registry import BUILT_IN, Parameters, Registry, parameter
from mocl_dist.registry.parameters import labels
from mocl_dist.spec.section import Section

Settings = dict[str, Any]  # some parameters by name, checked by `OwnParams`


class Compose(Section):
    weights: Literal["softmax", "cosine"] = Field(
        default="softmax",
        description="How the cosines between a row and the task keys become the modules' weights. "
        "`softmax` takes `softmax(8 cos)`, and `cosine` takes the plain cosines, as the paper "
        "does.",
    )
    key_init: Literal["uniform", "mean"] = Field(
        default="mean",
        description="How a task key is initialised: at the `mean` of its task's embeddings, or `uniform` "
        "in [0, 1).",
    )


class Params(Parameters):
    """How one task is trained. The fields are the trainer's; further ones are a method's or a kind's own."""

    model_config = ConfigDict(extra="allow")  # so that results open without the plugin that declares them

    module: str = parameter("prefix", "The kind of module: `prefix`, `lora` or a plugin's.")
    prune_threshold: float = parameter(
        0.0,
        "`mocl` keeps a task's module only if its mean weight reaches this.",
        label="Prune threshold",
        ge=0,
        le=1,
    )
    epochs: int = parameter(
        40,
        "The maximum number of epochs.",
        label="Most epochs",
        gt=0,
    )
    patience: int = parameter(
        5,
        "Training stops early after this many epochs without a better validation score.",
        label="Patience",
        gt=0,
    )
    batch_size: int = parameter(8, "The number of training rows in one step.", label="Batch size", gt=0)
    keep: Literal["best", "last"] = parameter(
        "best",
        "Which epoch is kept: the one with the `best` validation score, or the `last`. With `last`, all "
        "the epochs are trained and `patience` is not used.",
        label="Epoch kept",
    )
    schedule: Literal["constant", "linear", "cosine"] = parameter(
        "constant",
        "After the warm-up, the learning rate stays `constant`, or falls along a `linear` or `cosine` "
        "curve that reaches 0 at the end of `epochs`.",
        label="Schedule",
    )
    warmup: float = parameter(
        0.0, "The share of all steps over which the learning rate rises from 0.", label="Warm-up", ge=0, lt=1
    )
    weight_decay: float = parameter(0.0, "AdamW's weight decay.", label="Weight decay", ge=0)
    clip_norm: float | None = parameter(
        None, "Gradients are scaled down so that their joint norm is at most this.", label="Clip norm", gt=0
    )

    def of_method(self, method: str, registry: Registry) -> Settings:
        return self._declared_by(registry.find("method", method).Params)

    def of_router(self, router: str, registry: Registry) -> Settings:
        return self._declared_by(registry.find("router", router).Params)

    def of_module(self, registry: Registry) -> Settings:
        return self._declared_by(registry.find("module", self.module).Params)

    def in_effect(self) -> Settings:
        """The values that apply, with the module kind's defaults and without other kinds' parameters.

        It needs no plugin.
        """
        kinds = built_in_kinds()
        own = kinds.get(self.module)
        read = own.model_fields if own else ("lr", "rank")
        unread = {name for kind in kinds.values() for name in kind.model_fields if name not in read}
        return (self._declared_by(own) if own else {}) | self.model_dump(exclude=unread)

    def _declared_by(self, declared: type[Parameters]) -> Settings:
        return {name: getattr(self, name, default) for name, default in declared()}


class ParamsSpec(Params):
    tasks: dict[str, Settings] = Field(
        default={},
        description="Values for single tasks, as `{task: {parameter: value}}`. They override the shared "
        "values.",
    )
    methods: dict[str, dict[str, Settings]] = Field(
        default={},
        description="Values for one method on single tasks, as `{method: {task: {parameter: value}}}`. "
        "They override `tasks`.",
    )

    def for_all_tasks(self) -> Params:
        return Params(**self.model_dump(exclude={"tasks", "methods"}))

    def of(self, task: str, method: str) -> Params:
        return Params(
            **dict(self.for_all_tasks())
            | self.tasks.get(task, {})
            | self.methods.get(method, {}).get(task, {})
        )


@cache
def built_in_kinds() -> dict[str, type[Parameters]]:
    """The parameters of each built-in kind of module."""
    return {name: Registry().find("module", name).Params for name in BUILT_IN["module"]}


def built_in_labels() -> dict[str, str]:
    """The display labels of the built-in parameters, in the order in which a table shows them."""
    owners: list[type[Parameters]] = [*built_in_kinds().values(), Params]
    return {name: label for each in owners for name, label in labels(each).items()}
