"""oneDNN's products give PyTorch's results. The tiny models are too small to get them unless forced."""

from unittest.mock import patch

import pytest
import torch
from torch.nn import functional as F

from mocl_dist.backbones.networks import products
from mocl_dist.backbones.sources.identity import identify
from mocl_dist.spec import BackboneSpec
from tests.backbones.cases import SMALLEST, Case, assert_identical, assert_same, backbone_of

pytestmark = pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(products, "onednn_is_faster", lambda: True)


@pytest.mark.parametrize("shape", [(7, 512), (7, 1, 512), (2, 5, 512)])
def test_a_product_and_its_two_derivatives_survive_an_operation_in_place(shape):
    torch.manual_seed(0)
    weight, bias = torch.randn(300, 512), torch.randn(300)
    inputs = torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))).requires_grad_()
    assert products.suits_onednn(weight) and not products.suits_onednn(weight.bfloat16())

    def results(linear):
        output = linear(inputs, weight, bias).relu_()
        (first,) = torch.autograd.grad(output.square().sum(), inputs, create_graph=True)
        return [output, first, *torch.autograd.grad(first.square().sum(), inputs)]

    assert_same(results(products.linear), results(F.linear), 1e-5)
    assert_identical(results(products.linear), results(products.linear))


@pytest.mark.parametrize("name", SMALLEST)
@pytest.mark.parametrize(
    "setting",
    [("torch", "resident"), pytest.param(("deepspeed", "offload"), marks=pytest.mark.slow)],
    ids=str,
)
def test_a_network_trains_and_scores_the_same(tmp_path, monkeypatch, name, setting):
    model = identify(BackboneSpec(model=str(SMALLEST[name](tmp_path))), bf16_device=False)
    backbone, results = backbone_of(model, *setting), []
    case = Case.of(backbone)
    for fewest in (products.FEWEST_WEIGHTS, 0):
        monkeypatch.setattr(products, "FEWEST_WEIGHTS", fewest)
        torch.manual_seed(0)
        with patch.object(products.OneDnnLinear, "apply", wraps=products.OneDnnLinear.apply) as onednn:
            results.append([*case.train(backbone), case.choose(backbone).confidence])
        assert onednn.called == (fewest == 0)
    assert_same(*results)
