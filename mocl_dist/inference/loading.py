"""What an export needs before it can predict: its plugins, its backbone, and tensors that fit."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from mocl_dist.backbones.sources.identity import ModelId, identify
from mocl_dist.errors import InputError
from mocl_dist.inference.exports import Export, damaged, task_file
from mocl_dist.learning.predicting import Predictor
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.registry import Registry
from mocl_dist.spec import BackboneSpec
from mocl_dist.spec.building import build

log = logging.getLogger(__name__)


def registry_for(export: Export, folder: Path, plugins: Sequence[str | os.PathLike[str]]) -> Registry:
    """Builds a registry from the plugins that the user names.

    The plugins that the export names are never loaded, and only appear in messages.
    """
    registry = Registry.of(map(str, [plugins] if isinstance(plugins, str | os.PathLike) else plugins))
    used = {
        (role, name): task.config.code.get(role, "")
        for task in export.tasks
        for role, name in task.config.components.items()
    }
    # A plugin and a built-in component may have the same name, and must not stand in for each other.
    codes = {component: code for component, code in used.items() if component[0] != "metric"}
    for role, name in [("method", export.method), *used]:
        was_plugin = Registry.is_plugins_code(codes.get((role, name), ""))
        if name in registry.names(role) and (registry.plugin_of(role, name) or not was_plugin):
            continue
        if not export.plugins:
            raise damaged(folder, f'it names the {role} "{name}", which does not match its description')
        raise InputError(
            f'{folder}: its {role} "{name}" comes from a plugin ({", ".join(export.plugins)}). An export '
            "runs no code by itself: if you trust that plugin, give it with --plugin, or plugins=[...]"
        )
    for (role, name), code in codes.items():  # a metric changes no prediction
        if (plugin := registry.plugin_of(role, name)) and not Registry.is_plugins_code(code):
            raise InputError(
                f'{folder}: it was trained with the built-in {role} "{name}", which {plugin.title} would '
                "replace; leave that plugin out"
            )
        if registry.code(role, name) != code:
            log.warning('the code of the %s "%s" has changed since it was trained', role, name)
    return registry


def find_backbone(export: Export, device: str, moved_to: str | None) -> ModelId:
    stored = export.backbone
    fields = {
        "model": moved_to or stored.model,
        "max_length": stored.max_length,
        "pooling": stored.pooling or "mean",
    }
    revision = None if moved_to and Path(moved_to).is_dir() else stored.revision
    model = identify(build(BackboneSpec, fields | {"revision": revision}, ("backbone",)), bf16_device=False)
    if model.digest != stored.digest:
        raise InputError(
            f'wrong backbone: the files of "{model.model}" are not those that this export was trained on '
            f"({stored.model}, revision {stored.revision or 'none'}); give those with --backbone"
        )
    # The sweep's precision reproduces its predictions, so use it on the same kind of device, if supported.
    same = device == export.device and (device == "cpu" or torch.cuda.get_device_capability()[0] >= 8)
    return replace(model, precision=stored.precision if same else "fp32")


def load_stages(
    export: Export, files: Sequence[bytes], folder: Path, predictor: Predictor
) -> list[TaskWeights]:
    stages = []
    for index, (task, data) in enumerate(zip(export.tasks, files, strict=True)):
        try:
            stages.append(TaskWeights.from_bytes(task.config, data, predictor.backbone.device))
            fits = _fits(stages[-1], predictor)
        except (SafetensorError, KeyError, ValueError):
            fits = False
        if not fits:
            raise damaged(folder, f"{task_file(index)} does not match its description")
    return stages


def _fits(stage: TaskWeights, predictor: Predictor) -> bool:
    """Whether the tensors are those that its config would have made on this backbone."""
    backbone, config, task = predictor.backbone, stage.config, stage.config.task
    width, generator = backbone.geometry.width, torch.Generator()
    if config.size > 4096 or len(task.label_tokens) != len(task.classes):
        return False
    predictor.method_of(config)  # checks its parameters
    module = predictor.kind_of(config).create(backbone.geometry, max(config.size, 1), generator)
    if "method" in config.code or (config.prune_threshold and not stage.module):
        module = stage.module  # a plugin may reshape it, and pruning drops it
    expected = replace(
        stage,
        module=module,
        task_key=torch.empty(width),
        head=backbone.new_head(len(task.classes), generator),
    )

    def shapes(weights: TaskWeights) -> dict[str, Any]:
        return {name: (tensor.shape, tensor.dtype) for name, tensor in weights.trainable().items()}

    means, scatter = stage.statistics["means"], stage.statistics["scatter"]
    return (
        shapes(stage) == shapes(expected) and means.shape[1:] == (width,) and scatter.shape == (width, width)
    )
