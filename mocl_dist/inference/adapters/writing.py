"""The folder of an adapter: PEFT's two files, a model card, and an encoder's head if PEFT cannot hold it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from mocl_dist.backbones.base import Head
from mocl_dist.backbones.sources.identity import ModelId
from mocl_dist.errors import InputError, nearest
from mocl_dist.inference.adapters.card import model_card
from mocl_dist.inference.adapters.hosts import CLASSIFIER, ENCODER, HEAD_FILE, classifier_tensors, host_of
from mocl_dist.inference.adapters.layers import lora_config, pairs_by_layer
from mocl_dist.inference.adapters.updates import fixed_updates
from mocl_dist.inference.exports import Export, require_vacant, write_folder
from mocl_dist.inference.loading import find_backbone, registry_for
from mocl_dist.learning.predicting import lineage_for, readout_of
from mocl_dist.learning.weights import TaskWeights, Tensors, named, pack
from mocl_dist.modules.lora import Factors
from mocl_dist.runs.configs import traits_of

_FIXED = {"peft_type": "LORA", "bias": "none", "lora_dropout": 0.0, "inference_mode": True}


def write_adapter(
    folder: Path,
    export: Export,
    weights: Sequence[bytes],
    task: str | None = None,
    backbone: str | None = None,
    plugins: Sequence[str] = (),
) -> None:
    """Writes the adapter that answers `task`, or all of the run's tasks if one adapter can."""
    require_vacant(folder)
    names = [each.config.task.name for each in export.tasks]
    if task is not None and task not in names:
        raise InputError(f'--task: the run has no "{task}"; {nearest(task, names)}')
    registry = registry_for(export, folder, plugins)
    traits = traits_of(registry, export.method)
    stages = [
        TaskWeights.from_bytes(each.config, data, torch.device("cpu"))
        for each, data in zip(export.tasks, weights, strict=True)
    ]
    index = names.index(task or names[-1])
    lineage = lineage_for(traits, stages, index)
    updates = fixed_updates(registry, lineage)  # first, since a --task would not mend what this refuses
    if task is None and len(names) > 1 and not (traits.forgets and export.backbone.generates):
        own = "a head" if traits.forgets else "a module"
        raise InputError(
            f"--peft: this run has {own} for each task; choose one with --task: {', '.join(names)}"
        )

    model = replace(find_backbone(export, "cpu", backbone), precision=export.backbone.precision)
    files = adapter_files(model, updates, readout_of(lineage, export.tasks[index].config.task).head)
    card = model_card(export, [export.tasks[index]] if task else export.tasks, model)
    write_folder(folder, files | {"README.md": card.encode()})


def adapter_files(model: ModelId, updates: Factors, head: Head) -> dict[str, bytes]:
    host = host_of(model)
    layers = host.build(model)
    pairs = pairs_by_layer(layers, updates)
    origin = {"base_model_name_or_path": model.model, "revision": model.revision, "task_type": host.task_type}
    config: dict[str, Any] = _FIXED | origin | lora_config(layers, pairs)
    tensors: Tensors = {}
    files = {}
    for path, pair in pairs.items():
        tensors |= named(path, {"lora_A.weight": pair.a, "lora_B.weight": pair.b})
    if host == CLASSIFIER:
        tensors |= classifier_tensors(model, head)
        config["modules_to_save"] = ["classifier"]
    elif host == ENCODER:
        files[HEAD_FILE] = pack(head)
    return files | {
        "adapter_config.json": json.dumps(config, indent=1).encode(),
        "adapter_model.safetensors": pack(named("base_model.model", tensors)),
    }
