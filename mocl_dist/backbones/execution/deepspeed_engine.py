"""A one-process DeepSpeed engine: ZeRO stage 0 while the weights fit, and ZeRO-3 to offload them.

It manages the frozen weights and nothing else. Modules, heads and the optimizer stay outside, so it neither
clips their gradients nor casts them to bf16, and one engine serves every stage.
"""

import io
import os
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import torch

from mocl_dist.backbones.networks.network import Network
from mocl_dist.errors import InputError

OFFLOAD = {
    "stage": 3,
    # Keep only the running layer on the device. Passes differ too much for prefetching to help.
    "stage3_prefetch_bucket_size": 0,
    "stage3_max_live_parameters": 0,
    "stage3_max_reuse_distance": 0,
    "memory_efficient_linear": False,  # it would replace `F.linear` for the whole process
}


class DeepSpeedEngine:
    can_offload = True

    def __init__(self, network: Network, device: torch.device) -> None:
        self._network, self._device = network, device
        self._deepspeed = _start_deepspeed(device)
        self._engine: Any = None
        self._is_offloaded = False

    def place(self, offload: bool) -> Callable[..., Any]:
        if self._engine is not None:
            # Offloading again would move the layer norms, which ZeRO-3 holds on the device, to the host.
            if self._is_offloaded or not offload:
                return self._engine
            self._engine.destroy()
            self._engine = None
        config: dict[str, Any] = {
            "train_batch_size": 1,  # required, but unused without an optimizer
            "gradient_clipping": 0.0,
            "bf16": {"enabled": self._network.dtype == torch.bfloat16},
            "zero_optimization": {"stage": 0},
        }
        if offload:
            # Layer norms stay on the device: they are tiny, and a recomputed layer reads them after ZeRO-3
            # would have released them.
            small = {"stage3_param_persistence_threshold": self._network.geometry.width}
            pinned = {"offload_param": {"device": "cpu", "pin_memory": self._device.type == "cuda"}}
            config["zero_optimization"] = OFFLOAD | small | pinned
            self._network.cpu()
            torch.cuda.empty_cache()
            # This moves one tensor at a time. `initialize` alone would first move the whole model to the
            # device.
            self._deepspeed.zero.Init(
                module=self._network, config_dict_or_path=config, dtype=self._network.dtype
            )
            for buffer_owner in self._network.modules():  # `zero.Init` leaves buffers where they are
                for name, buffer in buffer_owner.named_buffers(recurse=False):
                    setattr(buffer_owner, name, buffer.to(self._device))
        with redirect_stdout(io.StringIO()):  # it prints memory reports whatever its log level
            self._engine, *_ = self._deepspeed.initialize(model=self._network, config=config)
        self._is_offloaded = offload
        return self._engine


def _start_deepspeed(device: torch.device) -> Any:
    """Sets DeepSpeed up without compiling or a fixed port, so that many workers can share a machine."""
    os.environ.update(RANK="0", WORLD_SIZE="1", LOCAL_RANK=str(device.index or 0), DS_ACCELERATOR=device.type)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    # NCCL starts even for one rank, and a site's own network plugin would fail it there.
    os.environ.update(NCCL_NET="Socket", NCCL_NET_PLUGIN="none", NCCL_IB_DISABLE="1")
    try:
        import deepspeed
    except ImportError as error:
        raise InputError(f"engine: DeepSpeed cannot be imported ({error}); set engine: torch") from error

    if deepspeed.get_accelerator().device_name() != device.type:
        raise InputError(f"engine: this process has set DeepSpeed up for a device other than {device.type}")
    deepspeed.utils.logger.setLevel("WARNING")
    if device.type == "cpu":  # this op takes minutes to compile, and only helps several ranks
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if not torch.distributed.is_initialized():
        backend = "nccl" if device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(
            backend, store=torch.distributed.HashStore(), rank=0, world_size=1
        )
    return deepspeed
