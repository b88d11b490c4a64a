"""The one training loop, for every method, kind of module and backbone."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from mocl_dist.backbones.networks.batching import send
from mocl_dist.errors import DivergedError, InputError
from mocl_dist.learning.config import Epoch
from mocl_dist.learning.inputs import Examples, Inputs
from mocl_dist.learning.optimizer import Optimizer
from mocl_dist.learning.steps import Step
from mocl_dist.learning.task import Task
from mocl_dist.learning.validation import Validator
from mocl_dist.learning.weights import TaskWeights, Tensors, copied, named, pack, part
from mocl_dist.migrations.stages import upgraded_checkpoint


@dataclass(frozen=True)
class TrainResult:
    weights: TaskWeights
    validation: float | None  # None without validation rows
    best_epoch: int  # the one that was kept, counted from 1
    module_weight: float | None  # the new module's mean weight over the training rows


class Trainer:
    """Trains one stage. Call `run_epoch` until `done`, then `finish`.

    Every method trains a task key, though only MoCL composes with it, so that they can share first stages.
    """

    def __init__(self, task: Task, whole_curves: bool = False, with_module: bool = True) -> None:
        self.task, self.method, self.config, self.whole_curves = task, task.method, task.config, whole_curves
        self.params = task.config.training
        self.device = task.backbone.device
        self.epochs: list[Epoch] = []
        torch.manual_seed(task.seed("begin"))
        self.weights = self._begin(with_module)
        self.best: Tensors = {}
        self.train = self.method.training_rows(task)
        self.validator = Validator(task.predictor, self.method.validation_rows(task))
        self.trained = {name: each for name, each in self.weights.trainable().items() if each.requires_grad}
        self.steps_per_epoch = math.ceil(sum(map(len, self.train)) / self.params.batch_size)
        steps = self.params.epochs * self.steps_per_epoch
        self.optimizer = Optimizer(self.trained, self.config.lr, self.params, steps)

    @property
    def done(self) -> bool:
        return bool(self.epochs) and self.epochs[-1].last

    def run_epoch(self, on_step: Callable[[Step], None] = lambda step: None) -> Epoch:
        started, number = time.perf_counter(), len(self.epochs) + 1
        # Seeding each epoch anew is what lets a resumed stage equal an undisturbed one.
        torch.manual_seed(self.task.seed(f"dropout {number}"))
        total, seen = torch.zeros((), device=self.device), 0
        batches = self._batches(self.task.rng(f"order {number}"))
        for step, batch in enumerate(batches, len(self.epochs) * self.steps_per_epoch):
            total += self._backward(batch) * sum(map(len, batch))
            self.method.before_step(self.task, self.weights)
            self.optimizer.step(step)
            with torch.no_grad():
                self.method.after_step(self.task, self.weights)
            seen += sum(map(len, batch))
            on_step(Step(self.epochs, step % self.steps_per_epoch + 1, self.steps_per_epoch, total, seen))
        self._require_gradients()
        loss = self._finite(float(total) / sum(map(len, self.train)))
        kept_epoch, best = self._kept_so_far()
        keeps_last = self.params.keep == "last"
        score, rows = self._validate(self.weights, None if self.whole_curves or keeps_last else best)
        if keeps_last or best is None or (score is not None and score > best):
            kept_epoch, self.best = number, copied(self.weights.tensors())
        last = number == self.params.epochs or number - kept_epoch == self.params.patience
        self.epochs.append(Epoch(loss, score, time.perf_counter() - started, last, rows))
        return self.epochs[-1]

    def finish(self) -> TrainResult:
        task, weights = self.task, self._unfrozen(copied(self.best))
        best_epoch, validation = self._kept_so_far()
        with torch.no_grad():
            mixing = self.method.mixing_weights([*task.history, weights], task.train.inputs)
        torch.manual_seed(task.seed("end"))
        self.method.end_task(task, weights)
        if weights.head and not weights.module and self.weights.module:
            weights.head = self._head_without_module()
        ended = weights.trainable()
        if ended.keys() != self.weights.trainable().keys() or not all(
            torch.equal(tensor, self.best[name]) for name, tensor in ended.items()
        ):
            validation = self._validate(weights)[0]
        final = TaskWeights.from_tensors(self.config, copied(weights.tensors()), self.device)
        return TrainResult(
            final, validation, best_epoch, None if mixing is None else float(mixing[:, -1].mean())
        )

    def checkpoint(self) -> bytes:
        """Serializes everything that `resume` needs, apart from `epochs`."""
        saved = named("now", self.weights.tensors()) | named("best", self.best)
        saved |= named("optimizer", self.optimizer.state())
        return pack(saved | {"difficulty": torch.from_numpy(self.validator.difficulty)})

    @torch.no_grad()
    def resume(self, checkpoint: bytes, epochs: Sequence[Epoch]) -> None:
        rows = len(self.validator.difficulty)
        saved = upgraded_checkpoint(safetensors.torch.load(checkpoint), self.config.kind, rows)
        self.validator.difficulty = saved.pop("difficulty").numpy()
        saved = {name: each.to(self.device) for name, each in saved.items()}
        for name, tensor in self.weights.trainable().items():
            tensor.copy_(saved[f"now.{name}"])
        self.optimizer.restore(part("optimizer", saved))
        self.weights.state = part("now.state", saved)
        self.best, self.epochs = part("best", saved), list(epochs)

    def _begin(self, with_module: bool) -> TaskWeights:
        task, backbone, config = self.task, self.task.backbone, self.config
        module = task.kind.create(backbone.geometry, config.size, task.generator("module"))
        key = torch.rand(backbone.geometry.width, generator=task.generator("key"))
        if config.key_init == "mean":
            # Point the key where its loss is least, but keep the random key's length. Adam's steps have a
            # fixed size, so the first few would throw a unit vector off.
            key = normalize(normalize(task.train.inputs.embeddings, dim=-1).mean(0).cpu(), dim=0) * key.norm()
        seen = [*(train.task for train, _ in task.old), config.task]
        *old_heads, head = (
            backbone.new_head(len(each.classes), task.generator("head", each.name)) for each in seen
        )
        fresh = TaskWeights(config, module, key, head, old_heads=old_heads)
        weights = TaskWeights.from_tensors(config, fresh.tensors(), self.device)
        self.method.begin_task(task, weights)
        if not with_module:
            weights.module = {}
        # Copy the tensors, because a method may have taken them from an earlier stage.
        return self._unfrozen(copied(weights.tensors()))

    def _unfrozen(self, tensors: Tensors) -> TaskWeights:
        weights = TaskWeights.from_tensors(self.config, tensors, self.device)
        frozen = tuple(f"module.{name}." for name in self.method.frozen)
        for name, tensor in weights.trainable().items():
            tensor.requires_grad_(not f"{name}.".startswith(frozen))
        return weights

    def _batches(self, draws: np.random.Generator) -> Iterator[list[Examples]]:
        """Yields shuffled batches, each as a list with one `Examples` for each task among its rows."""
        ends = np.cumsum([len(each) for each in self.train])
        order = draws.permutation(ends[-1])
        for start in range(0, len(order), self.params.batch_size):
            rows = order[start : start + self.params.batch_size]
            parts = np.searchsorted(ends, rows, side="right")
            yield [
                self.train[n].take(rows[parts == n] - ends[n] + len(self.train[n])) for n in np.unique(parts)
            ]

    def _backward(self, batch: list[Examples]) -> Tensor:
        """Computes the batch's gradients, and returns the method's loss."""
        rows, total = sum(map(len, batch)), torch.zeros((), device=self.device)
        for examples in map(self._on_device, batch):
            # The backbone has run its backward pass by now, and `backward` only hands those gradients on.
            loss = self.method.loss(self.task, self.weights, examples)
            total += loss.detach() * (len(examples) / rows)
            if examples.task.name == self.config.task.name:
                loss = (
                    loss
                    + (1 - cosine_similarity(examples.inputs.embeddings, self.weights.task_key[None])).mean()
                )
            if loss.requires_grad:  # `_require_gradients` reports a loss that never has gradients
                (loss * (len(examples) / rows)).backward()
        return total

    def _require_gradients(self) -> None:
        """Raises if a module's tensor got no gradient in a whole epoch.

        A penalty alone also gives gradients, so the model's own loss must have given some.
        """
        idle = [name for name in self.trained if name.startswith("module.")]
        if self.task.backbone.has_given_gradients:
            idle = [name for name in idle if not self.optimizer.has_updated(name)]
        if idle:
            raise InputError(
                f"{self.config.method}: {', '.join(idle)} got no gradient from the model's loss in a whole "
                "epoch, so the module would be scored untrained. Look for a stray `detach` or `no_grad`. If "
                "it should not train, name it in the method's `frozen`; `begin_task` may set `self.frozen`"
            )

    def _on_device(self, batch: Examples) -> Examples:
        inputs = Inputs(
            batch.inputs.tokens,
            lambda: send(batch.inputs.embeddings, self.device),
            lambda: send(batch.inputs.word_embeddings, self.device),
        )
        return replace(batch, inputs=inputs)

    def _validate(self, weights: TaskWeights, to_beat: float | None = None) -> tuple[float | None, int]:
        score, rows = self.validator.score([*self.task.history, weights], to_beat)
        return score and self._finite(score), rows

    def _kept_so_far(self) -> tuple[int, float | None]:
        """The epoch that would be kept now, and its score. The first epoch wins a tie for the best."""
        if self.params.keep == "last" and self.epochs:
            return len(self.epochs), self.epochs[-1].validation
        scores = {n: each.validation for n, each in enumerate(self.epochs, 1) if each.validation is not None}
        return max(scores.items(), key=lambda item: item[1], default=(0, None))

    def _head_without_module(self) -> Tensors:
        """Trains the head again with no module, because the first head relied on the pruned one."""
        again = Trainer(replace(self.task), with_module=False)
        while not again.done:
            again.run_epoch()
        return part("head", again.best)

    def _finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise DivergedError(
                f"training diverged in epoch {len(self.epochs) + 1} at lr {self.config.lr:g}; lower the rate"
            )
        return value
