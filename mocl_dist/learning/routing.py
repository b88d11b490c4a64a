"""Labels for rows whose task is unknown. A row's result depends on that row alone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mocl_dist.backbones.base import Readout
from mocl_dist.data.rows import TaskInfo
from mocl_dist.errors import InputError
from mocl_dist.learning.inputs import Examples, Inputs
from mocl_dist.learning.methods.mocl import cosines
from mocl_dist.learning.predicting import Predictions, Predictor, lineage_for, readout_of
from mocl_dist.learning.routers import AllClasses, Blend, Router
from mocl_dist.learning.weights import TaskWeights, Tensors
from mocl_dist.modules.composition import Composition
from mocl_dist.spec.traits import MethodTraits


@contextmanager
def _fixed_draws() -> Iterator[None]:
    """A router's stored results must not depend on what the worker did before."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def fit_router(router: Router, rows: Examples) -> Tensors:
    """Returns what the router keeps of a task, as it would be read back from a file."""
    with _fixed_draws():
        kept = router.fit(rows)
    if not isinstance(kept, Mapping) or not all(isinstance(each, Tensor) for each in kept.values()):
        raise InputError(
            f'the router "{router.name}" must return tensors by name from `fit`, not {kept!r:.60}'
        )
    # An export is put together with NumPy, which has no bfloat16.
    widened = {name: each.float() if each.dtype == torch.bfloat16 else each for name, each in kept.items()}
    return {name: each.detach().cpu().clone() for name, each in widened.items()}


@dataclass(frozen=True)
class Routing:
    """The stages of a run under one router. Each stage's `statistics` are the default fit."""

    predictor: Predictor
    router: Router | AllClasses
    traits: MethodTraits
    stages: Sequence[TaskWeights]
    fits: Sequence[Mapping[str, Tensor]] = ()  # for each stage, if the router has a `fit` of its own

    @torch.no_grad()
    def predict(
        self, inputs: Inputs, ready: dict[int, Predictions] | None = None, owner: TaskInfo | None = None
    ) -> Predictions:
        """Infers each row's task, and predicts the row under that task.

        `ready` maps some tasks to existing predictions for all rows, which serve the rows routed there.
        `owner` is the task of test rows. It changes no choice; see `favouring`.
        """
        if isinstance(self.router, AllClasses):
            return self._among_all_classes(inputs, owner)
        result = Predictions.blank(len(inputs))
        for task, rows in self._pick(inputs):
            if isinstance(self.router, Blend):
                result.put(rows, self._blend(task, inputs.take(rows)))
            elif ready and task in ready:
                result.put(rows, ready[task].take(rows))
            else:
                result.put(rows, self.predictor.known(self.traits, self.stages, task, inputs.take(rows)))
        return result

    @torch.no_grad()
    def predict_unlearnt(self, unlearnt: TaskInfo, scoring: str, inputs: Inputs) -> Predictions:
        """Answers a task that was not learnt. Each row gets the composition of the task picked for it."""
        result = Predictions.blank(len(inputs))
        for task, rows in self._pick(inputs):
            part = inputs.take(rows)
            result.put(rows, self.predictor.answer(unlearnt, part, self._compose(task, part), scoring))
            result.tasks[rows] = self.stages[task].config.task.name
        return result

    def _pick(self, inputs: Inputs) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each task that the router picks, with the rows that it is picked for."""
        assert isinstance(self.router, Router)
        stages = self.stages
        if self.fits:
            stages = [replace(stage, statistics=fit) for stage, fit in zip(stages, self.fits, strict=True)]
        with _fixed_draws():
            chosen = torch.as_tensor(self.router.pick(inputs.embeddings, stages)).cpu().numpy()
        if chosen.shape != (len(inputs),) or not np.isin(chosen, range(len(stages))).all():
            raise InputError(
                f'the router "{self.router.name}" must `pick` one index from 0 to {len(stages) - 1} for each '
                f"of the {len(inputs):,} rows, and gave {chosen.tolist()!r:.60}"
            )
        for task in np.unique(chosen):
            yield int(task), np.flatnonzero(chosen == task)

    def _compose(self, task: int, inputs: Inputs) -> Composition:
        if not isinstance(self.router, Blend):
            return self.predictor.compose(lineage_for(self.traits, self.stages, task), inputs)
        *earlier, last = self.stages
        best = self.stages[task].config
        config = replace(last.config, size=best.size, module_params=best.module_params)
        return self.predictor.compose([*earlier, replace(last, config=config)], inputs)

    def _blend(self, task: int, inputs: Inputs) -> Predictions:
        stages, best, composition = self.stages, self.stages[task], self._compose(task, inputs)
        if best.head or not best.config.task.label_tokens:  # it has no label words to pool with other tasks
            return self.predictor.with_lineage(stages, best.config.task, inputs, composition)
        tasks, matches = [stage.config.task for stage in stages], cosines(inputs.embeddings, stages).numpy()
        found = among_all_labels(self.predictor, tasks, inputs, composition, best.config.scoring, matches)
        found.tasks[~found.tasks.astype(bool)] = best.config.task.name
        return found

    def _among_all_classes(self, inputs: Inputs, owner: TaskInfo | None) -> Predictions:
        tasks, scoring = [stage.config.task for stage in self.stages], self.stages[-1].config.scoring
        composition = self.predictor.compose(self.stages, inputs)
        heads = [readout_of(self.stages, task).head for task in tasks]
        if not heads[-1]:
            return among_all_labels(
                self.predictor, tasks, inputs, composition, scoring, favouring(owner, tasks)
            )
        joined = {name: torch.cat([head[name] for head in heads]) for name in heads[-1]}
        names = [name for task in tasks for name in task.classes]
        readout = Readout(((),) * len(names), joined)
        classes, labels, confidence = self.predictor.classify(inputs, composition, readout, names, scoring)
        owners = np.array([task.name for task in tasks for _ in task.classes], object)
        return Predictions(labels, confidence, owners[classes])


def favouring(owner: TaskInfo | None, tasks: Sequence[TaskInfo]) -> np.ndarray:
    """Ranks the tasks that may share a label word: the rows' own task first, and otherwise the latest.

    Under `all_classes` a model chooses only a word, so the right word must not count as another task's class.
    """
    return np.array([len(tasks) if task == owner else place for place, task in enumerate(tasks)])


def among_all_labels(
    predictor: Predictor,
    tasks: Sequence[TaskInfo],
    inputs: Inputs,
    composition: Composition,
    scoring: str,
    matches: np.ndarray,
) -> Predictions:
    """Chooses among the label words of all the tasks. Generated text that is no label gets no task.

    A word that several tasks use goes to the best of them by `matches`, of [rows, tasks] or [tasks].
    """
    class_of = [dict(zip(task.label_tokens, task.classes, strict=True)) for task in tasks]
    words = tuple(dict.fromkeys(word for task in class_of for word in task))
    names = np.array([[task.get(word) for task in class_of] for word in words], object)  # [words, tasks]
    uses = np.array([[word in task for task in class_of] for word in words])
    chosen, texts, confidence = predictor.classify(
        inputs, composition, Readout(words, {}), [""] * len(words), scoring
    )
    owners = np.where(uses[chosen], matches, -np.inf).argmax(-1)
    labels, routed = names[chosen, owners], np.array([task.name for task in tasks], object)[owners]
    is_stray = chosen < 0
    labels[is_stray], routed[is_stray] = texts[is_stray], None
    return Predictions(labels, confidence, routed)
