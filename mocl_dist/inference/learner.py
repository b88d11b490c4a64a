"""An exported model in use: predicting, and learning one more task. It needs no Ray."""

import logging
import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from mocl_dist.backbones.execution.nvidia import count_nvidia_gpus, cuda_problem
from mocl_dist.backbones.loading import load_backbone
from mocl_dist.backbones.sources.identity import ModelId, load_tokenizer, require_modules, require_room
from mocl_dist.data.prepare import prepare_task
from mocl_dist.data.tasks import load_task
from mocl_dist.data.tokens import Tokens
from mocl_dist.errors import InputError, nearest
from mocl_dist.inference.earlier_prompts import tokenize_as_trained
from mocl_dist.inference.exports import Export, ExportedTask, read_export, write_export
from mocl_dist.inference.fits import Fits
from mocl_dist.inference.loading import find_backbone, load_stages, registry_for
from mocl_dist.inference.settings import sort_settings
from mocl_dist.inference.texts import Texts, as_table, rendering_for
from mocl_dist.learning.attainable import check_attainable
from mocl_dist.learning.inputs import Examples, Inputs, inputs_of
from mocl_dist.learning.predicting import Predictions, Predictor, decoder
from mocl_dist.learning.routing import Routing
from mocl_dist.learning.task import Task
from mocl_dist.learning.trainer import Trainer, TrainResult
from mocl_dist.learning.weights import TaskWeights, pack
from mocl_dist.runs.configs import RunSettings, traits_of
from mocl_dist.spec.traits import ALL_AT_ONCE, ALL_CLASSES

log = logging.getLogger(__name__)

PREDICTED = ["prediction", "task", "confidence"]


class Learner:
    """An exported model, which predicts and can learn more tasks. Get one from `Learner.load`.

    It works in the calling process, without Ray.
    """

    def __init__(
        self,
        export: Export,
        model: ModelId,
        predictor: Predictor,
        stages: list[TaskWeights],
        fits: Fits,
        fell_back_to_cpu: bool = False,
    ) -> None:
        self._fell_back_to_cpu = fell_back_to_cpu  # nobody asked for the CPU, but PyTorch offered no GPU
        self._export, self._model, self._predictor, self._stages = export, model, predictor, stages
        self._fits, self._traits = fits, traits_of(predictor.registry, export.method)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | None = None,
        backbone: str | None = None,
        plugins: Sequence[str | os.PathLike[str]] = (),
    ) -> Self:
        """Loads a folder that `mocl-dist export` or `save` wrote. It runs no code from that folder.

        Args:
            path: The export's folder.
            device: "cpu" or "cuda". By default, it uses a GPU if there is one.
            backbone: The backbone's folder or hub id, if it has moved since the export was written.
            plugins: The plugins that the export needs, as files or as names of installed modules.

        Raises:
            InputError: The export is damaged, or its backbone, a plugin or the device is not available.
        """
        folder = Path(path).expanduser()
        export, weights = read_export(folder)
        registry = registry_for(export, folder, plugins)
        offered = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
        fell_back_to_cpu = not device and "cuda" not in offered
        device = device or offered[0]
        if device not in offered:
            raise InputError(f'device: "{device}" is not available here; {nearest(device, offered)}')
        model = find_backbone(export, device, backbone)
        predictor = Predictor(load_backbone(model, device), decoder(model), registry)
        stages = load_stages(export, weights, folder, predictor)
        return cls(export, model, predictor, stages, Fits.load(export, weights, registry), fell_back_to_cpu)

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks, in the order in which they were learnt."""
        return [stage.config.task.name for stage in self._stages]

    def predict(
        self,
        texts: Texts,
        task: str | None = None,
        *,
        text: Sequence[str] | None = None,
        router: str = "gaussian",
    ) -> pa.Table:
        """Predicts a label, or generates a text, for each row.

        Args:
            texts: The rows: a list of strings, a list of dicts, or an Arrow or pandas table.
            task: The task that all the rows belong to. By default, it is inferred for each row.
            text: The columns to read. By default, those that the task was trained on.
            router: How the task is inferred: "gaussian", "key", a plugin's router, "blend" for MoCL, or
                "all_classes" for a method that forgets.

        Returns:
            An Arrow table with the columns `prediction`, `task` and `confidence`, and a row for each of
            `texts`, in order. A row with no text gets nulls.
        """
        if task is not None and task not in self.tasks:
            raise InputError(f'task: the model has no "{task}"; {nearest(task, self.tasks)}')
        routers = [
            each
            for each in self._predictor.registry.names("router")
            if each not in ALL_AT_ONCE or each in self._traits.routers
        ]
        if router not in routers and router in self._export.fitted_routers:
            raise InputError(
                f'router: "{router}" comes from a plugin; give it with --plugin, or plugins=[...]'
            )
        if router not in routers:
            raise InputError(f'router: {self._export.method} has no "{router}"; {nearest(router, routers)}')
        if router == ALL_CLASSES and not all(stage.config.task.classes for stage in self._stages):
            raise InputError(f"router: {router} chooses among classes, and the model has a generative task")
        table, columns = as_table(texts, text)
        found = self._predict(table, columns, task, router) if table.num_rows else Predictions.blank(0)
        confidence = pa.array(found.confidence, pa.float64(), mask=np.equal(found.labels, None))  # type: ignore[call-overload]
        return pa.table(
            [pa.array(found.labels, pa.string()), pa.array(found.tasks, pa.string()), confidence], PREDICTED
        )

    def learn(
        self, task: str, train: Any, *, text: Sequence[str], label: str | None = None, **settings: Any
    ) -> Self:
        """Trains one more task, without the earlier tasks' data. Call `save` to keep the result.

        Args:
            task: The new task's name.
            train: Its rows: a file, a pandas or Arrow table, or a `datasets.Dataset`.
            text: The columns that the model reads.
            label: The column that holds the labels. For a generative task, give `target=` instead.
            **settings: Any field of a sweep file's `params`, of its `data` or of a task, such as `lr=0.02`
                or `validation="dev.csv"`. The defaults are the `params` that the sweep gave to all tasks.

        Returns:
            This learner, which now has the task.

        Raises:
            InputError: The name is taken, a setting or the data is wrong, or the method needs old data.
        """
        if self._fell_back_to_cpu and count_nvidia_gpus() and (problem := cuda_problem()):
            raise InputError(
                f"{problem}. To train on the CPU instead, put CUDA_VISIBLE_DEVICES= before the command, or "
                'give Learner.load device="cpu"'
            )
        export, last, registry = self._export, self._export.tasks[-1], self._predictor.registry
        if not task or task in self.tasks:
            raise InputError(f'task: "{task}" is taken or empty; the model has {", ".join(self.tasks)}')
        if self._traits.keeps_old_data:
            raise InputError(
                f"{export.method} trains on earlier tasks' rows, and an export holds none; "
                "add the task to the sweep's `orders` instead"
            )
        self._fits.require_plugins()
        if self._traits.forgets:
            log.warning(
                "%s scores all tasks with its latest weights, so earlier predictions will change",
                export.method,
            )
        inherited = {"field_names": last.rendering.field_names, "chat_template": last.rendering.chat_template}
        given = {
            "train": train,
            "text": text if isinstance(text, str | Mapping) else list(text),
            "label": label,
        }
        params, data, source = sort_settings(
            export.params, inherited | settings | given, export.method, registry
        )
        if source.target and not self._model.generates:
            raise InputError(f"target: {self._model.model} is an encoder, and cannot generate text")
        loaded = load_task(task, source, data, hold_out_test=False)
        seed, family = last.config.seed, self._model.family
        ready = prepare_task(
            loaded, data, {seed: None}, self._tokenizer, self._model.max_length, family, registry
        )
        if params.keep == "best":
            ready.require_validation_rows()
        require_modules(self._model, [params])
        require_room(self._model, ready.info.longest_answer)
        log.info(
            "%s: %d training and %d validation rows",
            task,
            len(ready.train[seed]),
            len(ready.validation[seed]),
        )
        for finding in (*ready.findings, *check_attainable(registry, ready)):
            log.warning("%s: %s", task, finding)
        config = RunSettings(registry, export.method, seed, export.compose, export.scoring).config_for(
            ready.info, params, last.config
        )
        # A copy, since a plugin may edit it in place.
        history = deepcopy(self._stages[self._traits.lineage_start(len(self._stages)) :])
        examples, validation = (
            Examples(ready.info, each, self._inputs(each.tokens))
            for each in (ready.train[seed], ready.validation[seed])
        )
        fits = self._fits.with_task(examples)
        trained = _train(Task(self._predictor, config, history, examples, validation))
        added = ExportedTask(
            config=config,
            rendering=ready.rendering,
            validation=trained.validation,
        )
        plugins = list(dict.fromkeys([*export.plugins, *(plugin.title for plugin in registry.plugins)]))
        self._export = export.model_copy(update={"tasks": [*export.tasks, added], "plugins": plugins})
        self._stages, self._fits = [*self._stages, trained.weights], fits
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as an export, which `Learner.load` and the commands can read.

        Args:
            path: A new folder.
        """
        files = [pack(stage.tensors() | self._fits.tensors(n)) for n, stage in enumerate(self._stages)]
        write_export(Path(path).expanduser(), self._export, files)

    def _predict(
        self, table: pa.Table, columns: list[str] | None, task: str | None, router: str
    ) -> Predictions:
        known = {each.config.task.name: each.rendering for each in self._export.tasks}
        rendering = rendering_for(known, task, table, columns)
        rendered, found = rendering.render(table), Predictions.blank(len(table))
        rows = np.flatnonzero(pc.not_equal(rendered, ""))  # a row with no text gets no prediction
        if not len(rows):
            return found
        model = self._model
        inputs = self._inputs(
            tokenize_as_trained(table.take(rows), rendering, self._tokenizer, model.max_length, model.family)
        )
        if task is not None:
            found.put(rows, self._predictor.known(self._traits, self._stages, self.tasks.index(task), inputs))
            return found
        found.put(rows, self._routing(router).predict(inputs))
        for name in set(found.tasks[rows]) if router not in ALL_AT_ONCE else ():
            if rendering in known.values() and rendering != known[name]:
                continue  # they look like another task's rows, and the sweep scores such rows unchanged
            # Otherwise each task renders and truncates the rows that were routed to it in its own way.
            own = rendering_for(known, name, table, columns)
            if own != rendering or (own.truncate, own.rule) != (rendering.truncate, rendering.rule):
                sent = np.flatnonzero(found.tasks == name)
                found.put(sent, self._predict(table.take(sent), columns, name, router))
        return found

    def _routing(self, name: str) -> Routing:
        router, fits = self._fits.router(name), self._fits.by_router.get(name, ())
        return Routing(self._predictor, router, self._traits, self._stages, fits)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._model)

    def _inputs(self, tokens: Tokens) -> Inputs:
        return inputs_of(self._predictor.backbone, tokens)


def _train(task: Task) -> TrainResult:
    # Training seeds the global generators, so the caller's are restored. An unusable GPU has none to save.
    with torch.random.fork_rng(devices=None if torch.cuda.is_available() else []):
        trainer = Trainer(task)
        while not trainer.done:
            epoch = trainer.run_epoch()
            missing = "below the best" if epoch.validation_rows else "skipped"
            score = missing if epoch.validation is None else f"{epoch.validation:.3f}"
            log.info("epoch %d: loss %.3f, validation %s", len(trainer.epochs), epoch.loss, score)
        trained = trainer.finish()
    score = "" if trained.validation is None else f", with validation {trained.validation:.3f}"
    log.info("kept epoch %d%s", trained.best_epoch, score)
    trained.weights.statistics = task.predictor.registry.router("gaussian").fit(task.train)
    return trained
