"""Shows a watcher the inputs and outputs of the adapted projections, without their padding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from mocl_dist.backbones.base import Keep, Site
from mocl_dist.backbones.networks.batching import IGNORED, Batch, send

_SHOW: ContextVar[Callable[[Site, Tensor, Tensor], None] | None] = ContextVar("mocl_dist_show", default=None)


def is_watched() -> bool:
    return _SHOW.get() is not None


def updated(projected: Tensor, update: Tensor | None, site: Site, inputs: Tensor) -> Tensor:
    """Adds a composition's update, if it has one, to a projection's output. `inputs` is [rows, tokens, _]."""
    if update is None:
        return projected
    outputs = projected + update
    if show := _SHOW.get():
        show(site, inputs, outputs)
    return outputs


def with_distinct_shapes(batch: Batch) -> Batch:
    """Pads the answers if they are as long as the prompts, because `watching` tells the two by shape."""
    if batch.targets.shape != batch.mask.shape:
        return batch
    return replace(batch, targets=F.pad(batch.targets, (0, 1), value=IGNORED))


@contextmanager
def watching(batch: Batch, keep: Keep, kept: dict[Site, list[Tensor]]) -> Iterator[None]:
    """Adds to `kept` what `keep` returns for each adapted projection that runs on `batch`.

    The batch is on the CPU, has distinct shapes, and is not rounded up, so packed tokens are all real.
    """
    masks = [batch.mask, batch.targets != IGNORED] if batch.targets.ndim == 2 else [batch.mask]
    real = {tuple(mask.shape): mask.flatten().nonzero()[:, 0] for mask in masks if not mask.all()}

    def show(site: Site, inputs: Tensor, outputs: Tensor) -> None:
        shape = tuple(inputs.shape[:2])
        inputs = inputs.flatten(0, 1)
        outputs = outputs.reshape(len(inputs), -1)
        if shape in real:
            places = real[shape] = send(real[shape], inputs.device)
            inputs, outputs = inputs.index_select(0, places), outputs.index_select(0, places)
        # Copies, because both `keep` and the layers that follow may change a tensor in place.
        copies = (each.to(torch.float32, copy=True) for each in (inputs, outputs))
        kept.setdefault(site, []).append(keep(*site, *copies))

    before = _SHOW.set(show)
    try:
        yield
    finally:
        _SHOW.reset(before)
