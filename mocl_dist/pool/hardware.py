"""Finds what the cluster has, and from that decides the number of workers and what each requests."""

import logging
import math
import os
import re
from dataclasses import dataclass
from typing import Any, Literal, Self

import psutil

from mocl_dist.backbones.execution.nvidia import count_nvidia_gpus
from mocl_dist.errors import InputError
from mocl_dist.pool import embedded
from mocl_dist.pool.context import require_device
from mocl_dist.spec.workers import WorkersSpec

log = logging.getLogger(__name__)

Resources = dict[str, float]
ACCELERATOR = "accelerator_type:"
CARDS_WITHOUT_BF16 = {"K80", "M60", "P4", "P40", "P100", "V100", "T4"}
# Ray counts the GPUs of AMD, Intel, MetaX and Apple ("M3-Pro") as "GPU" too. Only their types differ.
OTHER_MAKERS = re.compile(r"(AMD-|Intel-|MX).*|M\d(-\w+)?|Apple-Silicon")
NODE_GROUP = "ray.io/node-group"  # the label that KubeRay and Ray's cluster launcher give their nodes
HOW_TO_WAIT = "set workers.device (or MOCL_DIST_DEVICE) to cuda or cpu, and the sweep waits for such nodes"
MOST_CPU_THREADS = 4  # beyond this, more workers gain more than more threads


@dataclass(frozen=True)
class Cluster:
    nodes: list[Resources]
    # Whether nodes may yet join. Ray does not tell which kinds an autoscaler could add.
    growth: Literal["never", "by hand", "autoscaled"] = "never"
    local_gpus: int | None = None  # the NVIDIA GPUs that the driver sees, if the cluster is this machine

    @classmethod
    def of_this_machine(cls) -> Self:
        from mocl_dist.pool.ray_internals import local_accelerator_type, local_cpus

        gpus = count_nvidia_gpus()
        node = {"CPU": local_cpus(), "GPU": gpus, "memory": psutil.virtual_memory().total * 0.7}
        node |= {f"{ACCELERATOR}{local_accelerator_type()}": 1} if gpus else {}
        return cls([node], "never", gpus)

    @classmethod
    def of_ray(cls) -> Self:
        import ray

        alive = [node for node in ray.nodes() if node["Alive"]]
        nodes, labels = (
            [node["Resources"] for node in alive],
            {name for node in alive for name in node["Labels"]},
        )
        if NODE_GROUP in labels:
            return cls(nodes, "autoscaled")
        if embedded.LABEL in labels:
            return cls(nodes, "never", count_nvidia_gpus())
        # A cluster may hide its GPUs from a job's driver, so seeing none here proves nothing.
        seen = count_nvidia_gpus() if len(nodes) == 1 and nodes[0].get("GPU") else 0
        return cls(nodes, "by hand", seen or None)

    def has_nvidia_gpus(self) -> bool:
        if self.local_gpus is not None:
            return self.local_gpus > 0
        with_gpus = (node for node in self.nodes if node.get("GPU"))
        return any(not any(map(OTHER_MAKERS.fullmatch, _card_types(node))) for node in with_gpus)


def _card_types(resources: Resources) -> list[str]:
    return [name.removeprefix(ACCELERATOR) for name in resources if name.startswith(ACCELERATOR)]


def _local_bf16() -> list[bool]:
    """For each card here, whether it has bf16. A card's name may not tell: many are only "RTX".

    Raises InputError if PyTorch cannot use the cards.
    """
    require_device("cuda")
    import torch

    return [torch.cuda.get_device_capability(card)[0] >= 8 for card in range(torch.cuda.device_count())]


@dataclass(frozen=True)
class WorkerResources:
    device: str
    bf16: bool
    workers: int
    threads: int
    request: Resources  # what each worker asks Ray for; empty when this process does the work
    elastic: bool  # nobody fixed the number of workers, so it follows the cluster

    def actor_options(self) -> dict[str, Any]:
        cards = _card_types(self.request)
        options = {"num_cpus": self.request["CPU"], "num_gpus": self.request.get("GPU", 0)}
        return options | ({"accelerator_type": cards[0]} if cards else {})

    def __str__(self) -> str:
        return _describe(self.request)


def worker_resources(
    cluster: Cluster, spec: WorkersSpec, workers: int | None, model_bytes: int
) -> WorkerResources:
    workers = workers or _count_from_environment("MOCL_DIST_WORKERS")
    asked = _asked_device(spec)
    device = asked or ("cuda" if cluster.has_nvidia_gpus() else "cpu")
    if not asked and device == "cpu" and cluster.growth == "autoscaled":
        raise InputError(f"workers.device: this cluster has no GPU now, but may get some; {HOW_TO_WAIT}")
    if not asked and device == "cpu" and any(node.get("GPU") for node in cluster.nodes):
        log.info("only NVIDIA's GPUs are supported, and none is visible, so the workers use the CPU")
    if device == "cuda":
        request = {"CPU": spec.gpu_share, "GPU": spec.gpu_share}
        request |= {f"{ACCELERATOR}{spec.accelerator_type}": 0.001} if spec.accelerator_type else {}
        threads, count = 1, workers or capacity(cluster.nodes, request)
    else:
        threads, request, count = _share_cpus(cluster.nodes, workers, model_bytes)
    hosts = [node for node in cluster.nodes if capacity([node], request)]
    # This comes first, because a broken GPU driver also hides its cards from Ray, and is the cause to name.
    bf16 = device == "cuda" and _have_bf16(cluster, [*hosts, request])
    if not hosts:
        lack = (
            f"a worker needs {_describe(request)}, and no node offers that (the nodes have: "
            f"{'; '.join(sorted({_describe(node) for node in cluster.nodes}))})"
        )
        if cluster.growth == "never":
            raise InputError(f"{lack}. Change workers.device or workers.accelerator_type")
        if not asked:
            raise InputError(f"{lack}. If nodes will join, {HOW_TO_WAIT}")
        wanted = f"{workers} workers" if workers else "one worker (--workers asks for more)"
        log.warning("%s. The sweep will wait for nodes to join, for %s", lack, wanted)
    elastic = workers is None and (device == "cuda" or count == capacity(cluster.nodes, request))
    return WorkerResources(device, bf16, max(count, 1), threads, request, elastic)


def _have_bf16(cluster: Cluster, hosts: list[Resources]) -> bool:
    if cluster.local_gpus:
        return all(_local_bf16())
    return CARDS_WITHOUT_BF16.isdisjoint(card for host in hosts for card in _card_types(host))


def in_process_resources(spec: WorkersSpec) -> WorkerResources:
    asked = _asked_device(spec)
    uses_a_gpu = asked != "cpu" and count_nvidia_gpus() > 0
    device = asked or ("cuda" if uses_a_gpu else "cpu")
    threads = _count_from_environment("OMP_NUM_THREADS") or psutil.cpu_count(logical=False) or 1
    return WorkerResources(device, uses_a_gpu and _local_bf16()[0], 1, threads, {}, elastic=False)


def _asked_device(spec: WorkersSpec) -> str | None:
    device = spec.device if spec.device != "auto" else os.getenv("MOCL_DIST_DEVICE")
    if device and device not in ("cpu", "cuda"):
        raise InputError(f'MOCL_DIST_DEVICE: "{device}" is neither cpu nor cuda')
    return device or ("cuda" if spec.accelerator_type else None)


def capacity(nodes: list[Resources], request: Resources) -> int:
    def fits(node: Resources, name: str, amount: float) -> int:
        if name == "GPU":  # a share cannot span two cards
            return int(node.get(name, 0)) * math.floor(1 / amount + 1e-6)
        return math.floor(node.get(name, 0) / amount + 1e-6)

    return sum(min(fits(node, *need) for need in request.items()) for node in nodes)


def _share_cpus(nodes: list[Resources], workers: int | None, model_bytes: int) -> tuple[int, Resources, int]:
    """Divides the CPUs among workers. Returns each one's threads and request, and the number of workers."""
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    fixed = _count_from_environment("OMP_NUM_THREADS")
    if not cores:
        return fixed or 1, {"CPU": fixed or 1}, workers or 1
    if workers is None:
        threads = fixed or max(1, min(MOST_CPU_THREADS, min(cores) // 4))
        needed = 1.5e9 + 2 * model_bytes  # PyTorch itself, the weights, and as much again to work in
        counts = (min(node.get("CPU", 0) // threads, node.get("memory", 0) // needed) for node in nodes)
        workers = max(1, int(sum(counts)))
    share = min(min(cores) / math.ceil(workers / len(cores)), sum(cores) / workers)
    # Ray counts in whole CPUs above one, and in ten-thousandths below.
    request = math.floor(min(share, fixed or share)) or math.floor(share * 1000) / 1000
    return fixed or max(1, int(share)), {"CPU": request}, workers


def _count_from_environment(name: str) -> int | None:
    value = os.getenv(name, "").partition(",")[0]
    if value and not (value.isdecimal() and int(value)):
        raise InputError(f'{name}: "{value}" is not a positive whole number')
    return int(value) if value else None


def _describe(resources: Resources) -> str:
    amounts = [f"{resources[name]:g} {name}" for name in ("GPU", "CPU") if resources.get(name)]
    cards = [f"of type {card}" for card in _card_types(resources)]
    return " ".join([", ".join(reversed(amounts)) or "no CPU or GPU", *cards])
