import os
from ipaddress import ip_address

import psutil
import pytest
import torch

from tests.backbones.cases import Case, assert_same, backbone_of


@pytest.fixture(params=["resident", "offload"])
def setting(request):
    return request.param


def test_passes_go_through_a_real_engine_at_the_right_stage(tiny, setting, monkeypatch):
    backbone, stages = backbone_of(tiny("t5"), "deepspeed", setting), []
    from deepspeed import DeepSpeedEngine

    def forward(engine, *arguments, real=DeepSpeedEngine.forward):
        stages.append(engine.zero_optimization_stage())
        return real(engine, *arguments)

    monkeypatch.setattr(DeepSpeedEngine, "forward", forward)
    case = Case.of(backbone)
    case.train(backbone)
    case.choose(backbone)
    assert stages == [3 if setting == "offload" else 0] * 2


@pytest.mark.parametrize("kind", ["prefix", "lora"])
def test_offloading_holds_about_a_layer_at_a_time(tiny, kind):
    total = sum(weight.numel() for weight in backbone_of(tiny("flan")).network.decoder.parameters())
    backbone, held = backbone_of(tiny("flan"), "deepspeed", "offload"), []
    layers = backbone.network.decoder
    weights = list(layers.parameters())
    for layer in layers:
        layer.self_attention.attend.register_forward_hook(
            lambda *_: held.append(sum(map(torch.numel, weights)))
        )
    case = Case.of(backbone, kind)
    for _ in range(3):
        case.train(backbone)
        case.choose(backbone)
    assert len(held) >= 27
    assert 0 < max(held) < total / 2


def test_large_gradients_are_not_clipped_and_modules_stay_fp32(tiny, setting):
    model = tiny("bert", precision="bf16")
    plain, managed = backbone_of(model), backbone_of(model, "deepspeed", setting)
    case = Case.of(plain)
    case.readout.head["weight"].data *= 1000
    _, _, *gradients = results = case.train(managed)
    assert gradients[2].norm() > 2
    assert case.modules[-1]["prefix"].dtype == gradients[2].dtype == torch.float32
    assert_same(results, case.train(plain), tolerance=1e-5)


def test_it_compiles_nothing_patches_nothing_and_listens_only_on_loopback(tiny, setting):
    backbone_of(tiny("t5"), "deepspeed", setting)
    from deepspeed.comm.comm import cdb

    assert cdb.shm_comm_op is None
    assert torch.nn.functional.linear is torch._C._nn.linear
    for socket in psutil.Process(os.getpid()).net_connections():
        if socket.status == psutil.CONN_LISTEN:
            assert ip_address(socket.laddr.ip).is_loopback
            assert socket.laddr.port != 29500


def test_a_sites_own_nccl_network_is_not_used(tiny, monkeypatch):
    site = {"NCCL_NET": "gIB", "NCCL_NET_PLUGIN": "gib", "NCCL_IB_DISABLE": "0", "NCCL_SOCKET_IFNAME": "eth1"}
    for name, value in site.items():
        monkeypatch.setenv(name, value)
    backbone_of(tiny("t5"), "deepspeed")
    assert [os.environ[name] for name in site] == ["Socket", "none", "1", "lo"]
