"""From a model's identity to a backbone that is ready to work."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from mocl_dist.backbones.base import Backbone
from mocl_dist.backbones.encoder import Encoder
from mocl_dist.backbones.files import ModelFiles
from mocl_dist.backbones.frozen import FrozenBackbone
from mocl_dist.backbones.identity import ModelId, no_pooler
from mocl_dist.backbones.memory import allowed_fraction
from mocl_dist.backbones.network import Network
from mocl_dist.backbones.t5 import T5
from mocl_dist.errors import InputError

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


def load_backbone(
    model: ModelId, device: str, engine: str = "torch", limit_gib: float | None = None, gpu_share: float = 1.0
) -> Backbone:
    """`limit_gib` and `gpu_share` cap the whole process's GPU memory. A CPU has no cap."""
    place = open_device(device, limit_gib, gpu_share)
    return FrozenBackbone(load_network(model), place, engine)


def open_device(device: str, limit_gib: float | None = None, gpu_share: float = 1.0) -> torch.device:
    if device == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("workers.device: cuda was asked for, but PyTorch finds no GPU; use cpu")
    place = torch.device("cuda", torch.cuda.current_device())
    total = torch.cuda.get_device_properties(place).total_memory
    torch.cuda.set_per_process_memory_fraction(allowed_fraction(total, limit_gib, gpu_share), place)
    return place


def load_network(model: ModelId) -> Network:
    """On the CPU."""
    files = ModelFiles.find(model.model, model.revision)
    if files.digest(fetch_weights=True) != model.digest:
        raise InputError(
            f'backbone.model: the files of "{model.model}" are not those that this work began with'
        )
    if model.family == "t5":
        return T5(_pretrained(transformers.T5ForConditionalGeneration, files.folder, model))
    assert model.pooling is not None
    pooled = model.pooling == "pooler"
    source = _pretrained(transformers.AutoModel, files.folder, model, add_pooling_layer=pooled)
    # A pooler that was saved without ever being trained still has the zeros that its bias started with.
    if pooled and not source.pooler.dense.bias.any():
        raise no_pooler(model.model)
    return Encoder(source, model.pooling)


def _pretrained(architecture: Any, folder: Path, model: ModelId, **options: Any) -> Any:
    options |= {"dtype": DTYPES[model.precision], "trust_remote_code": False, "weights_only": True}
    try:
        with _quiet():
            source, report = architecture.from_pretrained(folder, output_loading_info=True, **options)
    except (OSError, ValueError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        raise InputError(f'backbone.model: cannot load the weights of "{model.model}": {error}') from error
    if missing := sorted(report["missing_keys"]):  # Transformers has filled them with random numbers
        if all(name.startswith("pooler.") for name in missing):
            raise no_pooler(model.model)
        raise InputError(
            f'backbone.model: "{model.model}" lacks {len(missing)} weights, such as {missing[0]}'
        )
    return source


@contextmanager
def _quiet() -> Iterator[None]:
    """Without the progress bar and the table of unused pretraining heads, in every worker's log."""
    logs = transformers.logging
    verbosity, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if bars:
            logs.enable_progress_bar()
