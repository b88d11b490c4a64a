"""Labels or texts for rows whose task is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np
import torch

from mocl_dist.backbones.base import Backbone, Head, Readout
from mocl_dist.backbones.sources.identity import ModelId, load_tokenizer
from mocl_dist.data.kinds import kind_of
from mocl_dist.data.prompts import decode_answer
from mocl_dist.data.rows import TaskInfo
from mocl_dist.learning.config import TrainConfig
from mocl_dist.learning.inputs import Inputs
from mocl_dist.learning.methods.base import Method
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.modules.base import ModuleKind
from mocl_dist.modules.composition import Composition
from mocl_dist.registry import Registry
from mocl_dist.spec.traits import MethodTraits


@dataclass(frozen=True)
class Predictions:
    labels: np.ndarray  # class names, or generated texts
    confidence: np.ndarray
    tasks: np.ndarray  # task names

    @classmethod
    def blank(cls, rows: int) -> Self:
        return cls(np.empty(rows, object), np.empty(rows), np.empty(rows, object))

    def take(self, rows: np.ndarray) -> "Predictions":
        return Predictions(self.labels[rows], self.confidence[rows], self.tasks[rows])

    def put(self, rows: np.ndarray, part: "Predictions") -> None:
        self.labels[rows], self.confidence[rows], self.tasks[rows] = part.labels, part.confidence, part.tasks


@dataclass(frozen=True)
class Predictor:
    backbone: Backbone
    decode: Callable[[Sequence[int]], str] = str  # generated tokens to text
    registry: Registry = field(default_factory=Registry)

    def method_of(self, config: TrainConfig) -> Method:
        return self.registry.method(config.method, **config.method_params)

    def kind_of(self, config: TrainConfig) -> ModuleKind:
        kind = self.registry.find("module", config.kind)
        return kind(lr=config.lr, **{kind.size_parameter: config.size}, **config.module_params)

    def compose(self, lineage: Sequence[TaskWeights], inputs: Inputs) -> Composition:
        """Composes the modules with the method and settings of the lineage's last stage."""
        config = lineage[-1].config
        return self.method_of(config).compose(self.kind_of(config), lineage, inputs)

    def known(
        self, traits: MethodTraits, stages: Sequence[TaskWeights], task: int, inputs: Inputs
    ) -> Predictions:
        """Predicts rows that are known to belong to the run's task at index `task`."""
        return self.with_lineage(lineage_for(traits, stages, task), stages[task].config.task, inputs)

    @torch.no_grad()
    def with_lineage(
        self,
        lineage: Sequence[TaskWeights],
        task: TaskInfo,
        inputs: Inputs,
        composition: Composition | None = None,
    ) -> Predictions:
        """Predicts rows of one of the lineage's tasks, by default with the last stage's composition."""
        # Use the task's own `scoring`, because a later generative task has no way of scoring labels.
        scoring = lineage[_place_of(task, lineage)].config.scoring
        composition = composition or self.compose(lineage, inputs)
        return self.answer(task, inputs, composition, scoring, readout_of(lineage, task).head)

    def answer(
        self, task: TaskInfo, inputs: Inputs, composition: Composition, scoring: str, head: Head | None = None
    ) -> Predictions:
        """Predicts rows of any task, learnt or not. Only an encoder needs a head."""
        model = _Answering(self, inputs, composition, Readout(task.label_tokens, head or {}), scoring)
        labels, confidence = kind_of(task).predict(task, model)
        return Predictions(labels, confidence, np.full(len(inputs), task.name, object))

    def classify(
        self, inputs: Inputs, composition: Composition, readout: Readout, names: Sequence[str], scoring: str
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's class (-1 for generated text that is no label), its name and the confidence."""
        if scoring != "generate":
            choices = self.backbone.choose(inputs.tokens, composition, readout, scoring == "likelihood")
            classes = choices.classes.numpy()
            return classes, np.array(names, object)[classes], choices.confidence.numpy()
        texts, confidence = self.generate(inputs, composition, max(map(len, readout.label_tokens)) + 1)
        class_of = {self.decode(tokens): index for index, tokens in enumerate(readout.label_tokens)}
        classes = np.array([class_of.get(text, -1) for text in texts])
        # The brackets keep stray text from matching a class whose label word is something else.
        labels = [
            names[index] if index >= 0 else f"<{text}>" for index, text in zip(classes, texts, strict=True)
        ]
        return classes, np.array(labels, object), confidence

    def generate(self, inputs: Inputs, composition: Composition, steps: int) -> tuple[list[str], np.ndarray]:
        outputs, probability = self.backbone.generate(inputs.tokens, composition, steps)
        return [self.decode(output) for output in outputs], probability.numpy()


@dataclass(frozen=True)
class _Answering:
    """Answers some rows by choosing classes or by generating text, as the kind of task asks."""

    predictor: Predictor
    inputs: Inputs
    composition: Composition
    readout: Readout
    scoring: str

    def choose_classes(self, task: TaskInfo) -> tuple[np.ndarray, np.ndarray]:
        found = self.predictor.classify(
            self.inputs, self.composition, self.readout, task.classes, self.scoring
        )
        return found[1:]

    def write_texts(self, task: TaskInfo) -> tuple[np.ndarray, np.ndarray]:
        texts, confidence = self.predictor.generate(self.inputs, self.composition, task.max_new_tokens)
        return np.array(texts, object), confidence


def lineage_for(traits: MethodTraits, stages: Sequence[TaskWeights], task: int) -> Sequence[TaskWeights]:
    """The stages whose composition answers the run's task at index `task`."""
    last = len(stages) - 1 if traits.forgets else task
    return stages[traits.lineage_start(last) : last + 1]


def readout_of(lineage: Sequence[TaskWeights], task: TaskInfo) -> Readout:
    """A task's label tokens and head. The head is its own stage's, unless the last stage retrained it."""
    index, again = _place_of(task, lineage), lineage[-1].old_heads
    return Readout(task.label_tokens, again[index] if index < len(again) else lineage[index].head)


def _place_of(task: TaskInfo, lineage: Sequence[TaskWeights]) -> int:
    return [stage.config.task.name for stage in lineage].index(task.name)


def decoder(model: ModelId) -> Callable[[Sequence[int]], str]:
    """Returns a function from tokens to text. It loads the tokenizer only when it is first called."""
    tokenizer = lru_cache(load_tokenizer)
    return lambda tokens: decode_answer(tokenizer(model), tokens)
