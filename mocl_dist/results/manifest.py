"""`sweep.json`, which records what a sweep was. Its results are in the tables."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from mocl_dist.spec import SweepSpec
from mocl_dist.spec.params import built_in_labels
from mocl_dist.spec.traits import MethodTraits
from mocl_dist.spec.variants import variant_name

FORMAT = 1  # the version of sweep.json, summary.json and the tables
_NO_BEARING_ON_RESULTS: dict[str, Any] = {
    **dict.fromkeys(
        ["description", "published", "tracking", "engine", "memory", "workers", "whole_curves", "plugins"],
        True,
    ),
    "backbone": {"model", "revision", "precision"},
    "data": {"overlap"},  # the rows' digests show whether it made a difference
    "tasks": {"__all__": {"hub", "hub_config", "train", "validation", "test", "local", "download"}},
}


class TaskFacts(BaseModel):
    classes: list[str]
    metric: str
    train_rows: int  # for each seed
    validation_rows: int
    test_rows: int
    labelled_rows: int  # distinct training and validation rows over all seeds, the search's too
    digest: str  # a hash of the rows that were used
    commonest_score: float | None = None  # the test score of always answering training's commonest class
    shared_test_rows: int = 0  # test rows whose text is also in the training or validation source
    findings: list[str] = []  # what the checks of the data noticed


class Cost(BaseModel):
    """Device time in seconds, summed over all the invocations of the sweep."""

    training: float = 0  # spent on the distinct stored stages
    pruned: float = 0  # spent on the stages that pruning stopped
    scoring: float = 0
    saved_by_sharing: float = 0  # a stage's time, for every use after its first
    saved_by_pruning: float = 0  # an estimate, from the mean time of each study's complete trials


class Manifest(BaseModel):
    format: int = FORMAT
    state: Literal["running", "interrupted", "failed", "finished"]
    started: float  # seconds since 1970
    command: str | None = None  # as it was typed, without credentials; None if run from Python
    seconds: float | None = None  # wall time, over all the invocations that it took to finish
    spec: SweepSpec  # resolved; `search` is None under --no-search
    versions: dict[str, str]
    backbone: dict[str, Any]  # the fields of `ModelId`
    device: str
    tasks: dict[str, TaskFacts]  # those that are learnt
    held_out: dict[str, TaskFacts] = {}
    inputs_reveal_task: bool  # the tasks' field names or templates differ
    prompt_rule: int | None = None  # the `rule` of `Rendering`, if it was recorded
    methods: dict[str, MethodTraits]
    # How it differs from the settings of `spec.published`; any difference rules out a comparison.
    differences: list[str] = []
    row_counts_differ: bool = False  # whether any of the differences is about the sizes of the sources
    # {method: the method whose winners its "tuned" runs use}
    tuned_by: dict[str, str] = {}
    labels: dict[str, str] = Field(default_factory=built_in_labels)  # what the report calls each parameter
    cost: Cost = Cost()
    entries: list[str] = []  # the keys of the store that this sweep uses
    plan: str | None = None  # a digest of the given runs' stages, which a method's version changes too
    code: dict[str, str] = {}  # for each plugin, a hash of its syntax

    axes: dict[str, str] = {}  # for a variant, its value on each axis
    # The names of the sweep's variants, if any; the settings here are then the first variant's.
    variants: list[str] = []

    @property
    def variant(self) -> str | None:
        return variant_name(self.axes)

    @property
    def all_tasks(self) -> dict[str, TaskFacts]:
        return self.tasks | self.held_out

    @property
    def trained_methods(self) -> list[str]:
        return [method for method in self.spec.methods if self.methods[method].trains]

    @property
    def tuners(self) -> list[str]:
        """The methods that had studies of their own."""
        searched = self.spec.search.method if self.spec.search else []
        return [method for method in searched if self.tuned_by[method] == method]

    def sweep_file(self) -> dict[str, Any]:
        """The fields of a file that repeats this sweep."""
        fields = self.spec.model_dump(mode="json", exclude_none=True)
        if revision := self.backbone["revision"]:
            fields["backbone"]["revision"] = revision
        return fields

    def asked(self) -> list[Any]:
        """Lists all that decides the results. Rows and weights count by their content, not their path."""
        spec = self.spec
        return [
            spec.model_dump(exclude=_NO_BEARING_ON_RESULTS | {"params": True, "search": True}),
            [spec.params.of(task, method).in_effect() for method in spec.methods for task in spec.tasks],
            self._search_asked(),
            {name: facts.digest for name, facts in self.all_tasks.items()},
            [self.backbone[name] for name in ("digest", "precision")],
            sorted(self.code.values()),
            self.variants,
        ]

    def _search_asked(self) -> list[Any]:
        search = self.spec.search
        if search is None:
            return []
        return [
            search.model_dump(exclude={"method", "space", "default_ranges", "objective"}),
            self.tuned_by,
            [search.space.of(task, method) for method in self.tuners for task in self.spec.tasks],
            [search.objective for method in self.tuners if self.methods[method].forgets],
        ]

    def is_same_sweep(self, other: Self) -> bool:
        return self.asked() == other.asked() and (self.plan == other.plan or None in (self.plan, other.plan))
