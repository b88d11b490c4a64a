"""Turns a task into tokenized training, validation and test rows for every seed."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data import checks, splits, token_checks
from mocl_dist.data.digests import row_digests
from mocl_dist.data.kinds import kind_of
from mocl_dist.data.prompts import PromptTokenizer
from mocl_dist.data.rendering import Rendering, field_texts
from mocl_dist.data.rows import References, Rows, TaskInfo
from mocl_dist.data.tasks import LoadedTask, label_numbers
from mocl_dist.errors import InputError, counted, prefixed
from mocl_dist.registry import Registry
from mocl_dist.spec import DataSpec


@dataclass(frozen=True)
class PreparedTask:
    """A task's tokenized splits for every seed. All of its `Rows` share one array of token ids."""

    info: TaskInfo
    rendering: Rendering
    prompter: PromptTokenizer
    train: dict[int, Rows]  # by seed
    train_cuts: dict[int, np.ndarray]  # the training rows' `Prompts.cuts`, by seed
    validation: dict[int, Rows]
    test: Rows
    test_cuts: np.ndarray
    test_source_rows: np.ndarray  # for each test row, its place in its source, from 0
    shared_test_rows: int  # how many also have their text in the training or validation source
    available: dict[str, int]
    labelled_rows: int  # the distinct training and validation rows of all seeds
    commonest_class: str | None  # in the training source; None for a generative task
    findings: list[str]

    @property
    def splits(self) -> list[Rows]:
        return [*self.train.values(), *self.validation.values(), self.test]

    def require_validation_rows(self) -> None:
        if not all(map(len, self.validation.values())):
            raise InputError(
                f'task "{self.info.name}": no row is left to validate on; add rows or a `validation` file, '
                "raise data.validation_share, or set params.keep=last and run no search"
            )


def prepare_task(
    task: LoadedTask,
    data: DataSpec,
    seeds: Mapping[int, int | None],
    tokenizer: Any,
    max_length: int,
    family: str,
    registry: Registry | None = None,
) -> PreparedTask:
    """Splits and tokenizes a task. `seeds` maps each seed to a cap on validation rows per class, or None.

    `registry` is needed if the task's metric is a plugin's.
    """
    keeps_sources = (registry or Registry()).metric(task.info.metric).reads_source
    with prefixed(f'task "{task.name}"'):
        return _prepare(task, data.of(task.name), seeds, tokenizer, max_length, family, keeps_sources)


def _prepare(
    task: LoadedTask,
    data: DataSpec,
    seeds: Mapping[int, int | None],
    tokenizer: Any,
    max_length: int,
    family: str,
    keeps_sources: bool,
) -> PreparedTask:
    rows_end_lines = pc.mean(pc.not_equal(task.train["ending"], "")).as_py() > 0.5
    prompter = PromptTokenizer(task.rendering, tokenizer, max_length, family, rows_end_lines)
    kind = kind_of(task.info)
    info = kind.for_backbone(task.info, prompter)
    train, validation, shortfalls = _draw(task, data, seeds)
    # From here on, positions index the three tables joined end to end.
    everything = pa.concat_tables(
        each for each in (task.train, task.validation, task.test) if each is not None
    )
    test = np.arange(len(everything) - len(task.test), len(everything))
    is_used = np.zeros(len(everything), bool)
    for positions in (*train.values(), *validation.values(), test):
        is_used[positions] = True
    used, places = everything.filter(is_used), np.cumsum(is_used) - 1
    prompts = prompter.prompts(used)
    tokens = prompts.tokens
    found = [*task.findings, *shortfalls]
    found += token_checks.cut_texts(prompts.cuts, task.rendering, max_length)
    found += token_checks.unknown_tokens(tokens, task.rendering, tokenizer)
    found += token_checks.identical_texts(used, tokens)
    unlabelled = Rows(tokens, np.zeros(len(used), np.int64), (), "")
    whole = kind.with_targets(info, unlabelled, used, prompter, found)
    if keeps_sources and whole.references:
        whole = replace(whole, references=tuple(map(References, whole.references, field_texts(used))))
    digests = row_digests(used, prompts, whole, prompter, family)

    def rows(positions: np.ndarray) -> Rows:
        chosen = places[positions]
        table = used.select(["label"]).take(chosen)
        names = task.strata + tuple(sorted(set(pc.unique(table["label"]).to_pylist()) - set(task.strata)))
        digest = hashlib.sha256(digests[chosen].tobytes()).hexdigest()
        return replace(whole.take(chosen), labels=label_numbers(table, names), names=names, digest=digest)

    return PreparedTask(
        info=info,
        rendering=task.rendering,
        prompter=prompter,
        train={seed: rows(positions) for seed, positions in train.items()},
        train_cuts={seed: prompts.cuts[places[positions]] for seed, positions in train.items()},
        validation={seed: rows(positions) for seed, positions in validation.items()},
        test=rows(test),
        test_cuts=prompts.cuts[places[test]],
        test_source_rows=task.test["row"].to_numpy(),
        shared_test_rows=task.shared_test_rows,
        available=task.available,
        labelled_rows=len(used) - len(test),
        commonest_class=task.commonest_class,
        findings=found,
    )


def _draw(
    task: LoadedTask, data: DataSpec, seeds: Mapping[int, int | None]
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray], list[str]]:
    """Draws each seed's training and validation positions, and warns of splits that are too small.

    The positions of a validation file's rows come after those of `task.train`.
    """
    if not seeds:  # a held-out task has only test rows
        return {}, {}, []
    classes = len(task.strata)
    if data.train_rows and data.train_rows < classes:
        raise InputError(f"data.train_rows: {classes} classes need at least {classes} rows")
    labels, pool = label_numbers(task.train, task.strata), np.flatnonzero(~task.held_out)
    duplicate_of = np.searchsorted(pool, task.duplicate_of[pool])
    counts = np.bincount(labels[pool], minlength=classes)
    sizes = splits.plan_sizes(counts, np.bincount(labels), data, validate=task.validation is None)
    train, validation, most_dropped = {}, {}, 0
    for seed, cap in seeds.items():
        drawn, parts = splits.draw(labels[pool], duplicate_of, sizes, task.name, seed)
        train[seed], parts = pool[drawn], [pool[part] for part in parts]
        if task.validation is not None:
            order = np.argsort(splits.random_keys(len(task.validation), task.name, "validation", seed))
            own_labels = label_numbers(
                task.validation, tuple(pc.unique(task.validation["label"]).to_pylist())
            )
            parts = [
                len(labels) + part[: data.validation_per_class] for part in splits.by_class(order, own_labels)
            ]
        elif data.overlap == "drop" and sizes.validation.any():
            # The draw keeps copies of a text together, unless they are in two classes or fill a whole class.
            trained = task.duplicate_of[train[seed]]
            unseen = [part[~np.isin(task.duplicate_of[part], trained)] for part in parts]
            if not any(map(len, unseen)):
                raise InputError(
                    "every validation row repeats a training text; add different texts or a `validation` "
                    "file, or set data.overlap=keep"
                )
            most_dropped = max(most_dropped, sum(map(len, parts)) - sum(map(len, unseen)))
            parts = unseen
        validation[seed] = np.sort(np.concatenate([part[:cap] for part in parts]))
    found = list(checks.shortfalls(sizes, task.classes, data))
    if most_dropped:
        rows = counted(most_dropped, "validation row")
        found.append(f"left out up to {rows} for each seed, whose text is also in its training rows")
    return train, validation, found
