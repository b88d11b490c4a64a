"""How a sweep departs from the publication whose figures it shows."""

from collections.abc import Iterator, Mapping
from typing import Any

from mocl_dist.spec.data import TaskSizes
from mocl_dist.spec.loading import preset_names, read_preset
from mocl_dist.spec.schema import Published, SweepSpec
from mocl_dist.spec.tasks import TaskSpec


def differences(spec: SweepSpec, rows: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Describes each difference from the publication in a short phrase.

    `rows[task]` holds the sizes of the task's sources: "train", "test" and "all".
    """
    if spec.published is None:
        return []
    if spec.published.preset not in preset_names():
        return [f'no preset "{spec.published.preset}" to compare the settings with']
    preset = read_preset(spec.published.preset)
    found = [*_settings(spec, preset), *_tasks(spec, preset), *_params(spec, preset)]
    return found + list(_sizes(spec, spec.published, rows))


def row_counts_differ(spec: SweepSpec, rows: Mapping[str, Mapping[str, int]]) -> bool:
    """Whether any of the `differences` is about the number of rows in the sources."""
    published = spec.published
    return published is not None and published.preset in preset_names() and any(_sizes(spec, published, rows))


def _changes(ours: Mapping[str, Any], theirs: Mapping[str, Any], section: str) -> Iterator[str]:
    def shown(value: Any) -> str:
        return "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    for name, value in ours.items():
        if value != theirs.get(name):
            yield f"{section}{name} is {shown(value)}, not {shown(theirs.get(name))}"


def _settings(spec: SweepSpec, preset: SweepSpec) -> Iterator[str]:
    unstated = {"revision", "precision"}  # the publications give neither
    for section in ("backbone", "data", "compose"):
        ours, theirs = (
            getattr(each, section).model_dump(exclude={*unstated, "tasks"}) for each in (spec, preset)
        )
        yield from _changes(ours, theirs, f"{section}.")
    for task in filter(preset.tasks.__contains__, spec.tasks):
        own = [each.data.tasks.get(task, TaskSizes()).stated() for each in (spec, preset)]
        ours, theirs = (each.data.of(task).model_dump(include={*own[0], *own[1]}) for each in (spec, preset))
        yield from _changes(ours, theirs, f"data.tasks.{task}.")
    if spec.scoring != preset.scoring:
        yield f"scoring is {spec.scoring}, not {preset.scoring}"
    if len(spec.seeds) != len(preset.seeds):
        noun = "seeds" if len(spec.seeds) > 1 else "seed"
        yield f"{len(spec.seeds)} {noun}, not {len(preset.seeds)}"


def _tasks(spec: SweepSpec, preset: SweepSpec) -> Iterator[str]:
    if missing := [task for task in preset.learnt_tasks if task not in spec.learnt_tasks]:
        yield f"without {', '.join(missing)}"
    if added := [task for task in spec.learnt_tasks if task not in preset.learnt_tasks]:
        yield f"with {', '.join(added)} added"
    if spec.orders != preset.orders and not missing and not added:
        is_start = spec.orders == preset.orders[: len(spec.orders)]
        yield f"{len(spec.orders)} of the {len(preset.orders)} orders" if is_start else "other orders"
    for name, task in spec.tasks.items():
        if name in preset.tasks and (fields := _changed_fields(task, preset.tasks[name])):
            yield f"{name} has other {', '.join(fields)}"


def _changed_fields(task: TaskSpec, theirs: TaskSpec) -> list[str]:
    """The fields in which a task differs from both the preset's hub layout and its local one."""
    sources = [theirs, theirs.local or theirs]
    layout = ("text", "label", "labels", "where")
    changed = [name for name in layout if all(getattr(task, name) != getattr(each, name) for each in sources)]
    if task.hub not in (None, theirs.hub) or (task.hub and task.hub_config != theirs.hub_config):
        changed.append("hub data")
    own = ("split", "template", "truncate", "label_words", "metric", "max_new_tokens", "answer_pattern")
    return changed + [name for name in own if getattr(task, name) != getattr(theirs, name)]


def _params(spec: SweepSpec, preset: SweepSpec) -> Iterator[str]:
    tasks = [task for task in spec.learnt_tasks if task in preset.learnt_tasks]
    tasks_of: dict[str, dict[str, None]] = {}  # so that a change to every task is one phrase
    for task in tasks:
        for method in spec.methods:
            ours, theirs = spec.params.of(task, method), preset.params.of(task, method)
            for change in _changes(ours.in_effect(), theirs.in_effect(), ""):
                tasks_of.setdefault(change, {})[task] = None
    for change, changed in tasks_of.items():
        yield change if len(changed) == len(tasks) else f"{change} ({', '.join(changed)})"


def _sizes(spec: SweepSpec, published: Published, rows: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """Describes sources whose sizes differ from the published ones. A larger one is fine under a cap."""
    nouns = {"train": "training rows", "test": "test rows"}
    if (size := published.total_rows) and (total := sum(each["all"] for each in rows.values())) != size:
        yield f"the tasks have {total:,} rows, not {size:,}"
    for task, sizes in published.rows.items():
        data = spec.data.of(task)
        is_capped = {"train": data.train_rows or data.train_per_class, "test": data.test_rows}
        for split, size in sizes.items() if task in rows else ():
            count = rows[task][split]
            if count < size or (count > size and not is_capped[split]):
                yield f"{task} has {count:,} {nouns[split]}, not {size:,}"
