"""Dropout and attention, in the form that is fastest on each device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

LEVELS = 2**16  # of a CPU's draws, so a rate is rounded to a multiple of 1 / LEVELS
NEGLIGIBLE = -40.0  # this far under the best score, a share of attention is 4e-18 of the largest


def dropout(inputs: Tensor, rate: float, training: bool = True) -> Tensor:
    """On a CPU, PyTorch draws 64 bits for each element. Here they serve four."""
    if not (training and rate):
        return inputs
    if inputs.device.type != "cpu":
        return F.dropout(inputs, rate)
    words = torch.empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: inputs.numel()].view(inputs.shape)
    dropped = min(round(rate * LEVELS), LEVELS - 1)
    kept = draws.ge_(dropped - LEVELS // 2).to(inputs.dtype)
    return inputs * kept.mul_(LEVELS / (LEVELS - dropped))


def softmax(scores: Tensor) -> Tensor:
    """T5's scores are so far apart that shares become denormal numbers, on which a CPU is slow."""
    if scores.device.type == "cpu":
        scores = torch.threshold_(scores - scores.detach().amax(-1, keepdim=True), NEGLIGIBLE, -math.inf)
    return scores.softmax(-1)


def attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, rate: float, scale: float | None
) -> Tensor:
    """[rows, heads, tokens, head size]. A CPU's fused kernel has no dropout."""
    if query.device.type != "cpu" or not rate:
        return F.scaled_dot_product_attention(query, key, value, bias, rate, scale=scale)
    scores = (query.float() * (scale or query.shape[-1] ** -0.5)) @ key.float().mT
    return (dropout(softmax(scores + bias), rate) @ value.float()).to(query.dtype)
