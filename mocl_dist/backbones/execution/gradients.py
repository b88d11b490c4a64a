"""A training step as a function of plain tensors, and its gradients handed back to autograd.

The backward pass runs with the forward pass, so that both can be one CUDA graph, and can be retried
together when memory runs out.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mocl_dist.backbones.execution.layout import Layout

Gradients = dict[Tensor, Tensor]  # by the tensor that each is for


def loss_and_gradients(
    loss: Callable[..., Tensor], layout: Layout, *tensors: Tensor, hidden: list[Tensor] | None = None
) -> tuple[Tensor, ...]:
    """Returns the loss, then each trainable tensor's gradient, which is empty if the loss ignores it.

    With `hidden`, it also looks for trainable tensors that the loss reads although they are not among its
    arguments. It puts them into that list, and their gradients come last.
    """
    value, trained = _on_leaves(loss, layout, tensors, hidden)
    found: Sequence[Tensor | None] = [None] * len(trained)
    if value.requires_grad:
        # The way to a hidden tensor leads through the caller's own graph, which must not be freed.
        found = torch.autograd.grad(value, trained, allow_unused=True, retain_graph=bool(hidden))
    return value.detach(), *(value.new_empty(0) if each is None else each for each in found)


def output_alone(
    work: Callable[..., Tensor], layout: Layout, *tensors: Tensor, hidden: list[Tensor] | None = None
) -> tuple[Tensor]:
    """The forward pass of `loss_and_gradients`, with the same kernels and so with the same dropout."""
    return (_on_leaves(work, layout, tensors, hidden)[0].detach(),)


def _on_leaves(
    work: Callable[..., Tensor], layout: Layout, tensors: Sequence[Tensor], hidden: list[Tensor] | None
) -> tuple[Tensor, list[Tensor]]:
    pairs = zip(tensors, layout.trainable, strict=True)
    leaves = [tensor.detach().requires_grad_(wanted) for tensor, wanted in pairs]
    output, trained = work(*layout.rebuild(leaves)), layout.trained(leaves)
    if hidden is not None:
        known = set(trained)
        hidden[:] = [leaf for leaf in leaves_under([output]) if leaf not in known]
    return output, trained + (hidden or [])


def leaves_under(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The trainable tensors that a backward pass from `outputs` would reach."""
    nodes = [torch.autograd.graph.get_gradient_edge(each).node for each in outputs if each.requires_grad]
    seen = {None, *nodes}
    for node in nodes:
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                nodes.append(earlier)
    return [node.variable for node in nodes if hasattr(node, "variable")]


def add_gradients(total: Gradients, tensors: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    """Adds the gradients from `loss_and_gradients` to `total`, but not the empty ones."""
    for tensor, gradient in zip(tensors, gradients, strict=True):
        if gradient.numel():
            total[tensor] = total[tensor] + gradient if tensor in total else gradient


class KnownGradients(torch.autograd.Function):
    """`apply(value, gradients, *tensors)` returns `value`, and backpropagates the given gradients."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: Sequence[Tensor], *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return value.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(scale * gradient for gradient in ctx.saved_tensors)


class LaterGradients(torch.autograd.Function):
    """`apply(parts, find, *tensors)` concatenates `parts`, and backpropagates what `find` returns.

    `find` is called in the backward pass, with the gradient of the concatenation.
    """

    @staticmethod
    def forward(
        ctx: Any, parts: Sequence[Tensor], find: Callable[[Tensor], Gradients], *tensors: Tensor
    ) -> Tensor:
        ctx.find, ctx.tensors = find, tensors
        ctx.save_for_backward(*tensors)
        return torch.cat(list(parts))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # this raises if one was changed in place, which would falsify the gradients
        with torch.enable_grad():
            found = ctx.find(gradient)
        return None, None, *map(found.get, ctx.tensors)
