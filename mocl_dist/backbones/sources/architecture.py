"""Reads a model's architecture from its configuration, and checks that its weights agree."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from mocl_dist.backbones.sources import native
from mocl_dist.backbones.sources.files import ModelFiles
from mocl_dist.backbones.sources.headers import Misshapen, stored_shapes
from mocl_dist.errors import InputError

Family = Literal["t5", "encoder", "decoder", "seq2seq"]


@dataclass(frozen=True)
class Architecture:
    family: Family
    parameters: int
    embeddings: int  # the size of its vocabulary
    positions: int | None  # the most tokens in a row
    takes_prefix: bool
    feed_forward_problem: str | None = None  # why modules do not fit its feed-forward blocks


def describe(files: ModelFiles) -> Architecture:
    """Reads a model's architecture. This imports PyTorch only if we have no network of our own for it."""
    config = files.config
    if problem := _unsupported(config):
        raise InputError(f'backbone.model: "{files.model}" {problem}')
    if not files.is_native:
        from mocl_dist.backbones.sources import pretrained

        return pretrained.describe(files)
    try:
        shapes = native.expected_shapes(config)
        parameters = sum(math.prod(shape) for shape in shapes.values())
        embeddings, positions = next(iter(shapes.values()))[0], native.positions(config)
    except TypeError as error:
        raise InputError(
            f'backbone.model: config.json of "{files.model}" has a wrong size: {error}'
        ) from error
    return Architecture(
        "t5" if config["model_type"] == "t5" else "encoder", parameters, embeddings, positions, True
    )


def check_weights(files: ModelFiles, pooled: bool) -> None:
    """Checks the weights' names and shapes in the files' headers. `pooled` also requires a pooler."""
    stored = stored_shapes(files)
    if stored is None:
        return
    if files.is_native:
        missing, misshapen = native.compare(files.config, stored)
    else:
        from mocl_dist.backbones.sources import pretrained

        missing, misshapen = pretrained.compare(files, stored)
    require_whole(files.model, missing, misshapen, pooled)


def require_whole(model: str, missing: Collection[str], misshapen: Misshapen, pooled: bool) -> None:
    """Refuses missing or misshapen weights, which Transformers would fill with random numbers."""
    if lacking := sorted(name for name in missing if not name.startswith("pooler.")):
        raise InputError(f'backbone.model: "{model}" lacks {len(lacking)} weights, such as {lacking[0]}')
    if missing and pooled:
        raise no_pooler(model)
    for name, (stored, expected) in sorted(misshapen.items()):
        raise InputError(
            f'backbone.model: the weights of "{model}" do not fit its config.json: {name} has the shape '
            f"{list(stored)}, not {list(expected)}"
        )


def no_pooler(model: str) -> InputError:
    return InputError(f'backbone.pooling: "{model}" has no trained pooler; use "mean" or "cls"')


def _unsupported(config: dict[str, Any]) -> str | None:
    kind = config.get("model_type")
    if not isinstance(kind, str):
        return 'has no model_type in its config.json; add it, such as "model_type": "bert" for an old BERT'
    if config.get("quantization_config"):
        return "is quantized, which is not supported; name the model that it was made from"
    if "vision_config" in config or "audio_config" in config:
        return "also reads images or sound, which is not supported; name a model for text alone"
    if any(str(name).endswith("T5EncoderModel") for name in config.get("architectures") or ()):
        return "is a T5 with no decoder to answer with; name a whole T5, or an encoder such as BERT"
    if kind in ("bert", "roberta", "xlm-roberta"):
        if (positions := config.get("position_embedding_type", "absolute")) != "absolute":
            return f'has the architecture "{kind} with {positions} positions", which is not supported'
        if config.get("is_decoder"):
            return f'has the architecture "{kind} decoder", which is not supported'
    return None
