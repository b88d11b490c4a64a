"""Labels for rows whose task is unknown. A row's result depends on that row alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mocl_dist.backbones.base import Readout
from mocl_dist.learning.inputs import Inputs
from mocl_dist.learning.methods.mocl import cosines
from mocl_dist.learning.predicting import Predictions, Predictor
from mocl_dist.learning.routers import Blend
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.spec.traits import MethodTraits


@torch.no_grad()
def route(
    predictor: Predictor,
    router: str,
    traits: MethodTraits,
    stages: Sequence[TaskWeights],
    inputs: Inputs,
    ready: dict[int, Predictions] | None = None,
) -> Predictions:
    """Infers each row's task with a router, and predicts the row under that task.

    `ready` maps some tasks to existing predictions for all rows, which are reused for the rows routed there.
    """
    result, chosen = Predictions.blank(len(inputs)), predictor.registry.router(router)
    for task, rows in _groups(chosen.pick(inputs.embeddings, stages)):
        if isinstance(chosen, Blend):
            result.put(rows, _blend(predictor, stages, stages[task], inputs.take(rows)))
        elif ready and task in ready:
            result.put(rows, ready[task].take(rows))
        else:
            result.put(rows, predictor.known(traits, stages, task, inputs.take(rows)))
    return result


def _blend(
    predictor: Predictor, stages: Sequence[TaskWeights], best: TaskWeights, inputs: Inputs
) -> Predictions:
    *earlier, last = stages
    config = replace(last.config, size=best.config.size, module_params=best.config.module_params)
    composition = predictor.compose([*earlier, replace(last, config=config)], inputs)
    if best.head or not best.config.task.label_tokens:  # it has no label words to pool with other tasks
        return predictor.with_lineage(stages, best.config.task, inputs, composition)
    words, names = _all_labels(stages)
    classes, labels, confidence = predictor.classify(
        inputs, composition, Readout(words, {}), [""] * len(words), best.config.scoring
    )
    # A word that several tasks use goes to the one whose key matches best.
    is_label = classes >= 0
    may_own = np.not_equal(names[classes], None) | ~is_label[:, None]  # type: ignore[call-overload]
    owners = np.where(may_own, cosines(inputs.embeddings, stages).numpy(), -np.inf).argmax(-1)
    tasks = np.array([stage.config.task.name for stage in stages], object)
    return Predictions(np.where(is_label, names[classes, owners], labels), confidence, tasks[owners])


def _all_labels(stages: Sequence[TaskWeights]) -> tuple[tuple[tuple[int, ...], ...], np.ndarray]:
    """Returns the distinct label words of all tasks, and the class that each word names in each task.

    The classes are an array of [words, tasks], with None where a task does not use the word.
    """
    tasks = [stage.config.task for stage in stages]
    classes = [dict(zip(task.label_tokens, task.classes, strict=True)) for task in tasks]
    words = tuple(dict.fromkeys(word for task in classes for word in task))
    return words, np.array([[task.get(word) for task in classes] for word in words], object)


def _groups(tasks: Tensor) -> Iterator[tuple[int, np.ndarray]]:
    chosen = tasks.cpu().numpy()
    for task in np.unique(chosen):
        yield int(task), np.flatnonzero(chosen == task)
