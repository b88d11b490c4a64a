"""What `check` does on one node, where a worker would be."""

import hashlib
import platform
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import mocl_dist
from mocl_dist.backbones.sources.identity import fetch_files
from mocl_dist.driver.check.timing import Timing, TimingSample, time_sample
from mocl_dist.errors import InputError, StorageError, WorkError, brief
from mocl_dist.pool.context import SharedFile, require_device, require_shared
from mocl_dist.registry import Registry
from mocl_dist.runs.jobs import RunnerSetup

PACKAGES = ("torch", "transformers", "deepspeed", "ray", "numpy", "pyarrow", "pydantic")
REINSTALL = "install the package on every node from one checkout, with constraints.txt"
SAME_PLUGINS = "install the driver's plugins, and what they import, on this node; only a .py file travels"
SAME_MODEL = "this node needs the driver's copy, in a shared folder or from `mocl-dist fetch`"


@dataclass(frozen=True)
class Failure:
    subject: str  # the step of the check that failed
    problem: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.problem}"


@dataclass
class NodeFacts:
    device: str | None = None  # the kind of device, or None on a node that takes no worker
    driver: str | None = None  # the version of NVIDIA's driver
    failures: list[Failure] = field(default_factory=list)


def installed_versions() -> dict[str, str]:
    """Lists the versions here. Checkouts share a version number, so mocl-dist's is a hash of its source."""
    source = b"".join(path.read_bytes() for path in sorted(Path(mocl_dist.__path__[0]).rglob("*.py")))
    versions = {"mocl-dist": hashlib.sha256(source).hexdigest()[:8], "Python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package).partition("+")[0]  # a head needs no CUDA build
    return versions


@dataclass(frozen=True)
class Probe:
    setup: RunnerSetup
    versions: dict[str, str]  # the versions that the driver has
    shared_file: SharedFile
    takes_workers: bool = True

    def host(self) -> str:
        return socket.gethostname()

    def inspect(self) -> NodeFacts:
        facts = NodeFacts()
        with _noting(facts.failures, "versions", REINSTALL, always=True):
            self._require_versions()
        with _noting(facts.failures, "store", "give --out a place that every node can write"):
            require_shared(self.shared_file)
        if self.takes_workers:
            with _noting(facts.failures, "plugins", SAME_PLUGINS, always=True):
                Registry(self.setup.plugins)
            with _noting(facts.failures, "model", SAME_MODEL, always=True):
                fetch_files(self.setup.model)
            with _noting(facts.failures, "device", "install a PyTorch built for this card and its driver"):
                facts.device, facts.driver = self._open_device()
        return facts

    def time(self, sample: TimingSample) -> Timing | Failure:
        """Times the sample on this node. If that fails, it returns the failure instead."""
        failures: list[Failure] = []
        with _noting(failures, "training", "for the traceback, run the sweep on that node with --workers 0"):
            return time_sample(self.setup, sample)
        return failures[0]

    def _require_versions(self) -> None:
        own = installed_versions()
        if differences := [
            f"{name} is {own.get(name, 'missing')}, and the driver's is {version}"
            for name, version in self.versions.items()
            if own.get(name) != version
        ]:
            raise WorkError("; ".join(differences))

    def _open_device(self) -> tuple[str, str | None]:
        require_device(self.setup.device)
        import torch

        from mocl_dist.backbones.loading import open_device

        device = open_device(self.setup.device, self.setup.limit_gib, self.setup.gpu_share)
        torch.ones(1, device=device).add(1).item()  # a build may see a card, and have no kernels for it
        if device.type == "cpu":
            return f"CPU ({torch.backends.cpu.get_cpu_capability()})", None
        card = torch.cuda.get_device_properties(device)
        if self.setup.model.precision == "bf16" and card.major < 8:
            raise InputError(
                f"the {card.name} has no bf16; set backbone.precision=fp32, or choose other cards with "
                "workers.accelerator_type"
            )
        return f"{card.name} ({card.total_memory / 2**30:.0f} GiB)", _driver_version()


def _driver_version() -> str | None:
    with suppress(OSError, IndexError):
        return re.findall(r"\d+\.\d+[.\d]*", Path("/proc/driver/nvidia/version").read_text())[0]
    return None


@contextmanager
def _noting(failures: list[Failure], subject: str, way_out: str, always: bool = False) -> Iterator[None]:
    """Records an error in `failures` and goes on, so that one failure does not hide the next.

    `way_out` is added as advice. Our own errors mostly give advice already, so they get it only if `always`
    is set, or for a StorageError.
    """
    try:
        yield
    except (InputError, WorkError) as error:
        advice = f"; {way_out}" if always or isinstance(error, StorageError) else ""
        failures.append(Failure(subject, str(error).removeprefix(f"{subject}: ") + advice))
    except Exception as error:
        failures.append(Failure(subject, f"{brief(error)}; {way_out}"))
