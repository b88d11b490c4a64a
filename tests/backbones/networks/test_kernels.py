import pytest
import torch
from torch.nn import functional as F

from mocl_dist.backbones.networks.kernels import attention, dropout, softmax
from tests.backbones.cases import assert_identical, assert_same


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    outputs = dropout(torch.ones(100_001, 4), rate)  # a row's four draws come from one word
    dropped = (outputs == 0).float()
    assert dropped.mean(0).tolist() == pytest.approx([rate] * 4, abs=4 * (rate * (1 - rate) / 1e5) ** 0.5)
    assert outputs.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)
    assert (dropped.T.corrcoef() - torch.eye(4)).abs().max() < 0.015


def test_dropout_follows_the_seed_and_masks_the_gradient_alike():
    inputs = torch.ones(7, 9, dtype=torch.bfloat16, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(inputs, 0.5), dropout(inputs, 0.5)
    torch.manual_seed(0)
    assert_identical(dropout(inputs, 0.5), first)
    assert not torch.equal(first, second)
    assert_identical(torch.autograd.grad(first.sum(), inputs)[0], first)
    assert dropout(inputs, 0.5, training=False) is inputs


def test_no_share_of_attention_is_denormal():
    scores = torch.linspace(-150, 20, 400)
    plain, shares = scores.softmax(-1), softmax(scores)
    smallest = torch.finfo(torch.float32).tiny
    assert plain[plain > 0].min() < smallest < 1e-15 * shares[shares > 0].min()
    torch.testing.assert_close(shares, plain, rtol=1e-5, atol=1e-17)


@pytest.mark.parametrize("scale", [None, 1.0])
def test_attention_with_dropout_is_pytorchs_with_its_shares_dropped(scale):
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, 3, tokens, 8, requires_grad=True) for tokens in (5, 7, 7))
    bias = torch.randn(2, 1, 5, 7).index_fill(3, torch.tensor([6]), -torch.inf)
    shares = F.scaled_dot_product_attention(query, key, torch.eye(7).expand(2, 3, 7, 7), bias, scale=scale)
    results = []
    for work in (
        lambda: attention(query, key, value, bias, 0.3, scale),
        lambda: dropout(shares, 0.3) @ value,
    ):
        torch.manual_seed(1)
        output = work()
        results.append([output, *torch.autograd.grad(output.square().sum(), (query, key, value))])
    assert_same(*results)
