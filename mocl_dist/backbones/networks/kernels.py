"""Dropout and attention, in the form that is fastest on each device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

# a CPU draws 16 bits for each element, so a dropout rate is rounded to a multiple of 1 / LEVELS
LEVELS = 2**16
NEGLIGIBLE = -40.0  # a score this far below the best gets 4e-18 of its attention weight


def dropout(inputs: Tensor, rate: float, training: bool = True) -> Tensor:
    """Dropout that uses 16 random bits for each element on a CPU, where PyTorch would draw 64."""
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
    """A softmax that zeroes negligible weights on a CPU.

    T5's scores are so far apart that weights would become denormal numbers, on which a CPU is slow.
    """
    if scores.device.type == "cpu":
        scores = torch.threshold_(scores - scores.detach().amax(-1, keepdim=True), NEGLIGIBLE, -math.inf)
    return scores.softmax(-1)


def attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, rate: float, scale: float | None
) -> Tensor:
    """Attention over tensors of [rows, heads, tokens, head size].

    On a CPU with dropout it is computed step by step, because the fused kernel there has no dropout.
    """
    if query.device.type != "cpu" or not rate:
        return F.scaled_dot_product_attention(query, key, value, bias, rate, scale=scale)
    scores = (query.float() * (scale or query.shape[-1] ** -0.5)) @ key.float().mT
    return (dropout(softmax(scores + bias), rate) @ value.float()).to(query.dtype)
