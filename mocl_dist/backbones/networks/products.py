"""Products with a frozen weight, by the library that is fastest on the device.

On a CPU, PyTorch gives fp32 products to MKL. On AMD's processors with AVX-512, oneDNN takes half as long, but
PyTorch offers it only through a private operator.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

FEWEST_WEIGHTS = 2**17  # oneDNN builds a kernel for each shape, which a small product does not repay


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, for a weight and a bias that need no gradient."""
    if not suits_onednn(weight):
        return F.linear(inputs, weight, bias)
    # Reshaped out here, because a view that a `Function` returns may not be changed in place.
    outputs = OneDnnLinear.apply(inputs.reshape(-1, inputs.shape[-1]), weight, bias)
    return outputs if inputs.ndim == 2 else outputs.view(*inputs.shape[:-1], len(weight))


def suits_onednn(weight: Tensor) -> bool:
    if weight.device.type != "cpu" or weight.numel() < FEWEST_WEIGHTS:
        return False
    return weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu") and onednn_is_faster()


@cache
def onednn_is_faster() -> bool:
    """Judged by the processor and not by timing, so that a machine always rounds in the same way."""
    cpu: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # older releases do not say
    is_offered = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return is_offered and "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f", False)


class OneDnnLinear(torch.autograd.Function):
    """It reads the weight where it lies, in both passes, so it needs no packed copy."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = ctx.saved_tensors
        return OneDnnLinear.apply(gradient, weight.T, None), None, None
